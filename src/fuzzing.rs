//! What has to hold for any input to the parsers that are our own. `fuzz/` searches for inputs.

use std::sync::LazyLock;
use std::time::Duration;

use encoding_rs::UTF_8;
use hyper::Method;
use hyper::header::HeaderValue;

use crate::config::Config;
use crate::domain::{Hasher, Time};
use crate::json::{Document, Item, Json, Nulls, Pointer, Redaction, differences, split};
use crate::maintenance::check_export;
use crate::provider::presets::PRESETS;
use crate::provider::signature::{Location, PrivateKey, PublicKey};
use crate::provider::{Imitation, RawRequest, ReceiveError, form};
use crate::schema::Entry;

/// Panics if an input breaks what must hold.
pub type Parser = fn(&[u8]);

/// Each by its name.
pub const PARSERS: [(&str, Parser); 8] = [
    ("signature", signature),
    ("signed", signed),
    ("keys", keys),
    ("json", json),
    ("split", batch),
    ("form", form),
    ("cursor", cursor),
    ("import", import),
];

/// The seed of an Ed25519 key, and its public half.
const PRIVATE_KEY: &str = "whsk_AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=";
const PUBLIC_KEY: &str = "O2onvM62pC1io6jQKm8Nc2UyFXcd4kOmOsBIoYtZ2ik=";

/// Every preset. Those that sign with a private key have their own scheme in one source, and one that we can sign in another.
static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    let mut text = String::new();
    for name in
        PRESETS.iter().map(|preset| preset.name).filter(|name| !["custom", "dashscope"].contains(name))
    {
        let decrypts = ["wechatpay", "feishu", "dingtalk"].contains(&name);
        let common = format!(
            "preset = '{name}'\nsecrets = 'abcd0123abcd0123'\npublic_url = 'https://h/'\nverify_token = 't'
            account = 'arn:aws:sns:r:1:t'\ndecrypt_keys = [{}]\n",
            match (decrypts, name) {
                (true, "dingtalk") => format!("'{PUBLIC_KEY}'"),
                (true, _) => "'0123456789abcdef'".into(),
                (false, _) => String::new(),
            }
        );
        text += &format!("[sources.{name}]\n{common}keys_url = 'https://h/'\n");
        if ["wechatpay", "alipay", "aws-sns", "google-pubsub", "sendgrid"].contains(&name) {
            text += &format!(
                "[sources.{name}-by-token]\n{common}signature = {{ scheme = 'token', header = 'token' }}\n"
            );
        }
    }
    Config::parse(&text, "").unwrap()
});

/// No input is a valid proof.
fn signature(input: &[u8]) {
    let keys = PublicKey::parse_all(PUBLIC_KEY).unwrap();
    for source in CONFIG.sources.values() {
        let places =
            source.schemes.iter().flat_map(|scheme| [&scheme.proof, &scheme.timestamp, &scheme.id]).flatten();
        let names =
            places.filter_map(|at| if let Location::Header(name) = at { Some(name.clone()) } else { None });
        let values = input.split(|byte| *byte == b'\n').filter_map(|line| HeaderValue::from_bytes(line).ok());
        let request = RawRequest {
            method: if input.len().is_multiple_of(2) { Method::POST } else { Method::GET },
            query: String::from_utf8_lossy(input).into(),
            headers: names.zip(values.cycle()).collect(),
            body: input.to_vec().into(),
            ..RawRequest::default()
        };
        let holds_secret = source.redaction.mask_tokens(input).is_some();
        assert!(
            holds_secret
                || source.verify_and_parse(&request, Some(&keys), Time::default(), Duration::MAX).is_err()
        );
    }
}

/// Whatever is signed passes verification, and goes through the later stages without a panic.
fn signed(input: &[u8]) {
    let (private_key, keys) = (PrivateKey::parse(PRIVATE_KEY), PublicKey::parse_all(PUBLIC_KEY).unwrap());
    for source in CONFIG.sources.values() {
        let private_key = private_key
            .as_ref()
            .filter(|_| source.schemes.iter().all(|scheme| !scheme.kind.key_types().is_empty()));
        let imitation =
            Imitation { source, private_key, event_id: "id", now: Time::default(), random: [7; 16] };
        if let Ok(request) = imitation.request(input.to_vec().into()) {
            let refusal =
                source.verify_and_parse(&request, Some(&keys), Time::default(), Duration::MAX).err();
            let signs_bytes = source.schemes[0].signed.covers_body();
            assert!(!signs_bytes || refusal != Some(ReceiveError::Wrong), "{}", source.name);
        }
    }
}

fn keys(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    for key in PublicKey::parse_all(&text).unwrap_or_default() {
        assert!(!key.verifies(crate::provider::signature::Algorithm::Sha256, b"text", &[1; 64]));
    }
    _ = PrivateKey::parse(&text);
}

/// Each item is JSON, and is not split any further.
fn batch(input: &[u8]) {
    let Ok(document) = Document::parse(input) else { return };
    let pointers = ["/a/*/b/*", "/a/*/c/*"].map(|text| Pointer::parse(text).unwrap());
    for text in split(document.root(), &pointers).unwrap_or_default() {
        let item = Document::parse(text.as_bytes()).unwrap();
        assert_eq!(split(item.root(), &pointers).unwrap(), [text.as_str()]);
        assert!(text.contains(Item::locate(item.root(), &pointers).value.text().trim_start_matches("null")));
    }
}

/// Two values, split at a zero byte. Agreement is symmetric, and follows from an equal fingerprint.
fn json(input: &[u8]) {
    let values: Vec<_> = input.splitn(2, |byte| *byte == 0).flat_map(Json::parse).collect();
    let [a, b] = values.as_slice() else { return };
    let agree = |a: &Json, b: &Json| {
        differences(a.document().root(), b.document().root(), &[Pointer::default()]).is_empty()
    };
    let fingerprint =
        |json: &Json| Hasher::default().json(json.document().root(), Nulls::AreAbsent).fingerprint();
    assert_eq!(agree(a, b), agree(b, a));
    assert!(agree(a, b) || fingerprint(a) != fingerprint(b));
    let redacted = Redaction { names: vec!["a".into()], ..Redaction::default() }.apply(a.document().root());
    let redacted = redacted.map_or(a.clone(), |text| Json::parse(text).unwrap());
    assert!(agree(a, &redacted) && redacted.document().root().find(&Pointer::parse("/a").unwrap()).is_none());
}

fn form(input: &[u8]) {
    _ = Json::parse(input)
        .map(|params| form::from_json(params.document().root(), UTF_8, form::FormArrays::Indexed));
    let Ok(fields) = form::fields(input) else { return };
    let Ok(texts) = form::texts(&fields, UTF_8) else { return };
    let again = form_urlencoded::Serializer::new(String::new()).extend_pairs(texts.iter().rev()).finish();
    assert_eq!(fields, form::fields(again.as_bytes()).unwrap());
}

fn cursor(input: &[u8]) {
    if let Some(entry) = Entry::parse(input, None) {
        assert_eq!(Entry::parse(&entry.member(), None), Some(entry));
    }
}

/// As a whole file, and as the tag and value of one record. Neither has the right checksum.
fn import(input: &[u8]) {
    let (tag, value) = input.split_first().unwrap_or((&0, &[]));
    let value = crate::provider::signature::Encoding::Base64.encode(value);
    let record = format!("settlehook-export 1\n{:032x}{tag:02x} {value}\nend 0\n", 0);
    assert!(check_export(input).is_err() && check_export(record.as_bytes()).is_err());
}

#[test]
fn awkward_inputs_break_nothing() {
    let inputs: [&[u8]; 11] = [
        br#"{"a":[{"b":[1,null],"x":2,"c":{}},[],7],"a":{"b":[]}}"#,
        b"--b\r\ncontent-disposition: form-data; name=\"a\"\r\n\r\n1\r\n--b--\r\n",
        b"\x1f\x8b\x08\0",
        b"-----BEGIN CERTIFICATE-----AA-----",
        b"",
        b"t=18446744073709551615,v1=00\n99999999999\n\xff",
        b"1e170141183460469231731687303715884105727\x0010e170141183460469231731687303715884105727",
        b"{\"\\ud800\":1,\"\\u0061\":[]}\0{\"\\ud800\":2}",
        b"a=%ff&a=%FE&=&payload={",
        b"\xff\xff\xff\xff\xff\xff0123456789abcdeft",
        b"t\x01\xff\xff\xff\xff\xff\xff\xff\xff\x7f",
    ];
    PARSERS.iter().for_each(|(_, parser)| inputs.into_iter().for_each(parser));
}
