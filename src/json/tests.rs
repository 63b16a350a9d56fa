use super::document::MAX_DEPTH;
use super::*;

fn differ_at(a: &str, b: &str, compare: &[Pointer]) -> Vec<String> {
    let (a, b) = (Json::parse(a).unwrap(), Json::parse(b).unwrap());
    differences(a.document().root(), b.document().root(), compare)
}

fn differ(a: &str, b: &str) -> Vec<String> {
    differ_at(a, b, &[Pointer::default()])
}

fn same(a: &str, b: &str) -> bool {
    let parts = |text: &str| {
        let mut parts = Vec::new();
        let document = Document::parse(text.as_bytes()).unwrap();
        write_canonical(document.root(), Nulls::Count, &mut |part| parts.push(part.to_vec()));
        parts
    };
    parts(a) == parts(b)
}

#[test]
fn spelling_does_not_count() {
    for (a, b) in [
        ("1", "1.0"),
        ("1e0", "10E-1"),
        ("-0.0", "0e9"),
        ("1200", "1.2e+3"),
        ("0.01", "1e-2"),
        ("1e400", "10e399"),
        (r#""é/😀""#, r#""\u00e9\/\ud83d\ude00""#),
        (r#""\ud800""#, r#""\uD800""#),
        (r#"{"a":1,"b":[true]}"#, "{ \"b\" : [ true ],\n\"\\u0061\": 1 }"),
        (r#"{"a":0,"a":1}"#, r#"{"a":1}"#),
    ] {
        assert!(differ(a, b).is_empty() && same(a, b), "{a} and {b}");
    }
}

#[test]
fn values_do_count_and_are_pointed_at() {
    for (a, b, at) in [
        ("9007199254740993", "9007199254740992", ""),
        ("0.1", "0.10000000000000001", ""),
        ("1", "-1", ""),
        ("1", r#""1""#, ""),
        ("10", "1", ""),
        ("[]", "{}", ""),
        ("[1]", "[1,2]", ""),
        ("true", "false", ""),
        ("[1,null]", "[1,2]", "/1"),
        (r#"{"a/b":{"~":[0,1]}}"#, r#"{"a/b":{"~":[0,2]}}"#, "/a~1b/~0/1"),
    ] {
        assert!(differ(a, b) == [at] && !same(a, b), "{a} and {b}");
    }
}

#[test]
fn null_and_absent_agree_with_anything_but_are_not_equal_to_it() {
    for (a, b) in
        [("null", "[1]"), (r#"{"a":null}"#, "{}"), (r#"[{"a":{"b":null}}]"#, r#"[{"a":{"b":2},"c":3}]"#)]
    {
        assert!(differ(a, b).is_empty() && differ(b, a).is_empty() && !same(a, b), "{a} and {b}");
    }
}

#[test]
fn depth_is_limited_outside_strings_only() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert!(Json::parse(nested(MAX_DEPTH)).is_ok() && Json::parse(nested(MAX_DEPTH + 1)).is_err());
    assert!(Json::parse(format!(r#"["\"{}",{}]"#, "[".repeat(500), ["{}"; 500].join(","))).is_ok());
    assert!(Json::parse(format!("[[],{}]", nested(MAX_DEPTH - 1))).is_ok());
    assert!(Json::parse(format!(r#"["]]",{}]"#, nested(MAX_DEPTH))).is_err());
    assert!(Json::parse(format!(r#"["\\",{}]"#, nested(MAX_DEPTH))).is_err());
}

#[test]
fn pointers_find_members_and_items() {
    let json = Json::parse(r#"{"a":0,"a":[7,{"b/c":-92}],"n":null}"#).unwrap();
    let find = |text| {
        json.document()
            .root()
            .find(&Pointer::parse(text).unwrap())
            .map(|found| found.scalar().unwrap_or_default())
    };
    assert_eq!(
        ["/a/0", "/a/1/b~1c", "/a/2", "/n"].map(find),
        [Some("7".into()), Some("-92".into()), None, None]
    );
}

#[test]
fn redaction_removes_names_at_any_depth_and_pointers_at_their_place_and_nothing_else() {
    let places = ["/a/token", "/l/0"].map(|text| Pointer::parse(text).unwrap().into()).into();
    let redaction = Redaction { names: vec!["secret".into()], places, ..Redaction::default() };
    let redact = |text: &str| redaction.apply(Document::parse(text.as_bytes()).unwrap().root());
    let body = r#"{"secret":1,"a":{"token":2,"n":9007199254740993}, "token":3,"l":[4,{"s\u0065cret":5,"k":"{"}],"secret":6}"#;
    assert_eq!(redact(body).unwrap(), r#"{"a":{"n":9007199254740993}, "token":3,"l":[null,{"k":"{"}]}"#);
    assert_eq!(redact(r#"{ "secret": 1, "secret": 2 }"#).unwrap(), "{  }");
    assert_eq!(redact(r#"{"text": "a \"secret\""}"#), None);
}

#[test]
fn a_pointer_has_known_escapes_and_starts_at_the_top() {
    assert_eq!(Pointer::parse("/a~1b/~01").unwrap().steps(), ["a/b", "~1"]);
    assert!(["a", "/a~2", "/~"].iter().all(|text| Pointer::parse(text).is_none()));
}

#[test]
fn each_difference_is_named_once_from_the_top() {
    let compare = ["/b", ""].map(|text| Pointer::parse(text).unwrap());
    assert_eq!(differ_at(r#"{"a":1,"b":1}"#, r#"{"a":2,"b":2}"#, &compare), ["/b", "/a"]);
}

#[test]
fn a_long_name_is_not_repeated_for_each_difference_below_it() {
    let wide = |item: &str| format!(r#"{{"{}":[{}]}}"#, "k".repeat(100_000), [item; 1000].join(","));
    assert_eq!(differ(&wide("1"), &wide("2")).len(), 1);
}
