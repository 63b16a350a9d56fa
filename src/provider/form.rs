//! Form bodies, to and from JSON.

use std::borrow::Cow;
use std::collections::BTreeMap;

use bytes::Bytes;
use encoding_rs::Encoding;
use futures_util::{FutureExt, stream};
use percent_encoding::percent_decode;
use serde::Serialize;

use crate::domain::named;
use crate::json::{Json, Value};

named! {
    /// How the items of an array are named in a form: `a[0]` and `a[1]`, or `a` each time.
    pub enum FormArrays {
        Indexed = "indexed",
        Repeated = "repeated",
    }
}

/// The most fields in one form, which bounds the work that an unsigned body can cause.
pub const MAX_FIELDS: usize = 10_000;

/// A name and a value, still in the sender's charset, since that is what a signature covers.
pub type RawField = (Vec<u8>, Vec<u8>);

/// The distinct fields of a URL-encoded or multipart form, sorted by name and value. Files are left out.
pub fn fields(body: &[u8]) -> Result<Vec<RawField>, String> {
    let mut fields = match body.strip_prefix(b"--") {
        Some(rest) if rest.contains(&b'\n') => multipart_fields(body, rest)?,
        _ => body
            .split(|byte| *byte == b'&')
            .filter(|pair| !pair.is_empty())
            .take(MAX_FIELDS + 1)
            .map(decode_pair)
            .collect(),
    };
    if fields.len() > MAX_FIELDS {
        return Err(format!("the form has more than {MAX_FIELDS} fields"));
    }
    fields.sort_unstable();
    fields.dedup();
    Ok(fields)
}

fn decode_pair(pair: &[u8]) -> RawField {
    let spaced: Vec<u8> = pair.iter().map(|byte| if *byte == b'+' { b' ' } else { *byte }).collect();
    let mut halves = spaced.splitn(2, |byte| *byte == b'=').map(|half| percent_decode(half).collect());
    (halves.next().unwrap_or_default(), halves.next().unwrap_or_default())
}

/// The boundary is the body's first line, which `after_dashes` begins with.
fn multipart_fields(body: &[u8], after_dashes: &[u8]) -> Result<Vec<RawField>, String> {
    let boundary = after_dashes.split(|byte| *byte == b'\n').next().unwrap_or_default().trim_ascii_end();
    let whole = stream::iter([Ok::<_, std::convert::Infallible>(Bytes::copy_from_slice(body))]);
    let mut parts = multer::Multipart::new(whole, String::from_utf8_lossy(boundary));
    let read = async {
        let mut fields = Vec::new();
        while fields.len() <= MAX_FIELDS
            && let Some(part) = parts.next_field().await?
        {
            if let (Some(name), None) = (part.name().map(Vec::from), part.file_name()) {
                fields.push((name, part.bytes().await?.into()));
            }
        }
        Ok::<_, multer::Error>(fields)
    };
    // All of the body is at hand, so there is nothing to wait for. multer's errors can quote the body.
    read.now_or_never().and_then(Result::ok).ok_or_else(|| "the multipart form is not whole".into())
}

type TextField<'a> = (Cow<'a, str>, Cow<'a, str>);

/// Nothing is guessed or replaced: a field that is not in `charset` is an error.
pub fn texts<'a>(fields: &'a [RawField], charset: &'static Encoding) -> Result<Vec<TextField<'a>>, String> {
    let decode = |bytes: &'a [u8]| charset.decode_without_bom_handling_and_without_replacement(bytes);
    let texts: Option<_> = fields.iter().map(|(name, value)| decode(name).zip(decode(value))).collect();
    texts.ok_or_else(|| {
        format!(
            "a field of the form is not {}; if the form declares no charset, set the source's `charset`",
            charset.name()
        )
    })
}

/// An object of strings. A name with several values gets an array, since their order may be unsigned.
pub fn to_json(fields: &[(Cow<'_, str>, Cow<'_, str>)]) -> Json {
    #[derive(Serialize)]
    #[serde(untagged)]
    enum Values<'a> {
        One(&'a str),
        Many(Vec<&'a str>),
    }
    let members = fields.chunk_by(|a, b| a.0 == b.0).map(|same| match same {
        [(name, value)] => (name, Values::One(value)),
        _ => (&same[0].0, Values::Many(same.iter().map(|(_, value)| value.as_ref()).collect())),
    });
    Json::of(&members.collect::<BTreeMap<_, _>>())
}

/// Nested values are named with brackets, as in `metadata[order]` and `items[0]`. Nulls are left out.
pub fn from_json(object: Value, charset: &'static Encoding, arrays: FormArrays) -> String {
    let encode: &dyn Fn(&str) -> Cow<[u8]> = &|text| charset.encode(text).0;
    let mut form = form_urlencoded::Serializer::new(String::new());
    form.encoding_override(Some(encode));
    for member in object.members() {
        append(&mut form, &String::from_utf8_lossy(&member.name), member.value, arrays);
    }
    form.finish()
}

/// The bytes of all the names that [`from_json`] would build. A long name counts for each value below it.
pub fn size_of_names(value: Value, name: usize) -> usize {
    let members =
        value.members().map(|member| size_of_names(member.value, name + member.name.len() + "[]".len()));
    let items = value.items().map(|item| size_of_names(item, name + "[0]".len()));
    members.chain(items).fold(name, usize::saturating_add)
}

fn append(form: &mut form_urlencoded::Serializer<String>, name: &str, value: Value, arrays: FormArrays) {
    for member in value.members() {
        append(form, &format!("{name}[{}]", String::from_utf8_lossy(&member.name)), member.value, arrays);
    }
    for (position, item) in value.items().enumerate() {
        match arrays {
            FormArrays::Indexed => append(form, &format!("{name}[{position}]"), item, arrays),
            FormArrays::Repeated => append(form, name, item, arrays),
        }
    }
    if !value.is_object() && !value.is_array() && !value.is_null() {
        form.append_pair(name, &value.scalar().unwrap_or_else(|| value.text().into()));
    }
}

#[cfg(test)]
mod tests {
    use encoding_rs::UTF_8;

    use super::*;

    #[test]
    fn order_and_repeats_do_not_change_the_document() {
        let read =
            |body: &str| to_json(&texts(&fields(body.as_bytes()).unwrap(), UTF_8).unwrap()).text().to_owned();
        assert_eq!(read("b=2&a=x+%C3%A9&b=1&b=2"), r#"{"a":"x é","b":["1","2"]}"#);
        assert_eq!(read("b=1&b=2&a=x%20%c3%a9"), read("b=2&a=x+%C3%A9&b=1&b=2"));
    }

    #[test]
    fn nested_params_get_brackets_and_keep_their_digits() {
        let params =
            Json::parse(r#"{"n":9007199254740993,"m":{"k":"a&b"},"l":[true,1.50],"x":null}"#).unwrap();
        assert_eq!(
            from_json(params.document().root(), UTF_8, FormArrays::Indexed),
            "n=9007199254740993&m%5Bk%5D=a%26b&l%5B0%5D=true&l%5B1%5D=1.50"
        );
    }
}
