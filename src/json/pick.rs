//! Copies some parts of a JSON value, each in its own place.

use std::collections::BTreeMap;

use super::document::Value;
use super::owned::Json;

/// What the paths lead to, or `None` if none leads anywhere. An array has null in place of the items before a picked one.
pub fn pick(value: Value, paths: &[&[String]]) -> Option<Json> {
    if paths.is_empty() {
        return None;
    } else if paths.iter().any(|path| path.is_empty()) {
        return Some(value.into());
    }
    let under = |name: &str| -> Vec<_> {
        let steps = paths.iter().filter_map(|path| path.split_first());
        steps.filter(|(step, _)| *step == name).map(|(_, rest)| rest).collect()
    };
    if value.is_array() {
        let mut items: Vec<_> = value
            .items()
            .enumerate()
            .map(|(position, item)| pick(item, &under(&position.to_string())))
            .collect();
        items.truncate(items.iter().rposition(Option::is_some)? + 1);
        return Some(Json::of(&items));
    }
    let members = value.members().filter_map(|member| {
        let name = String::from_utf8_lossy(&member.name).into_owned();
        pick(member.value, &under(&name)).map(|picked| (name, picked))
    });
    let members: BTreeMap<_, _> = members.collect();
    (!members.is_empty()).then(|| Json::of(&members))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::Pointer;

    #[test]
    fn items_keep_their_positions_and_an_object_with_numeric_names_stays_one() {
        let json = Json::parse(r#"{"a":[{"x":1,"y":2},{"x":3},4],"b":[5,6.0,7],"c":{"0":8},"d":9}"#).unwrap();
        let pointers =
            ["/a/0/x", "/a/1/x", "/b/1", "/c/0", "/d/e", "/f"].map(|text| Pointer::parse(text).unwrap());
        let picked = pick(json.document().root(), &pointers.each_ref().map(Pointer::steps)).unwrap();
        assert_eq!(picked.text(), r#"{"a":[{"x":1},{"x":3}],"b":[null,6.0],"c":{"0":8}}"#);
    }
}
