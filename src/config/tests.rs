use super::*;
use crate::store;

const BASE: &str =
    "[clients.shop]\ntoken = 'hush-1'\nsources = ['exports']\n[sources.exports]\nsecrets = ['hush-2']\n";

#[test]
fn the_example_loads_as_saved_anywhere_and_with_everything_switched_on() {
    assert!(Config::parse(&format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n")), ".").is_ok());
    let is_setting = |line: &&str| {
        line.starts_with('[') || line.split_once(" = ").is_some_and(|(key, _)| !key.contains(' '))
    };
    let lines = EXAMPLE.lines().map(|line| line.strip_prefix("# ").filter(is_setting).unwrap_or(line));
    let all: Vec<_> = lines.filter(|line| !line.starts_with("path")).collect();
    let text = all
        .join("\n")
        .replace("{ env = \"ALERTS_SECRET\" }", "'whsec_aHVzaA'")
        .replace("{ env = \"EXPORTS_AUTH\" }", "'x'");
    let config = Config::parse(&text, ".").unwrap();
    assert!(config.alerts.is_some() && config.policy("exports").is_queried());
}

#[test]
fn a_mistake_names_its_line_and_the_fix_and_no_secret() {
    for (more, line, fix) in [
        ("tolerence = '5m'", 6, "did you mean `tolerance`"),
        ("tolerance = 'hush-3'", 6, "such as \"250ms\""),
        ("preset = 'strype'", 6, "did you mean `stripe`"),
        ("allow = ['succeeded->failed', 'failed->succeeded']\nfields.occurred_at = []", 6, "cycle"),
        ("allow = ['running->failed']", 6, "such as \"succeeded->failed\""),
        ("compare = [\n'rows']", 7, "JSON pointer"),
        ("unknown_task = 'adopt'", 6, "add `client"),
        ("client = 'shap'", 6, "did you mean `shop`"),
        ("retention = '2d'\nremember = '1d'", 7, "at least as long"),
        ("on_conflict = 'ask_provider'", 6, "add a `query` table"),
        ("signature.scheme = 'none'", 6, "hmac, twilio"),
        ("signature.signed = '{timestamp}'", 6, "must hold {body}"),
        ("signature.id_header = 'X-Id'", 6, "unless it is signed"),
        ("preset = 'stripe'\nkinds.report_run.cancel = {}", 7, "no safe way to cancel"),
        ("preset = 'twilio'", 4, "needs `public_url`"),
        ("preset = 'github'\nquery = {}", 7, "needs `account`"),
        ("query.url = 'https://hush-3@h/{taskId}'", 6, "put them in a header"),
        ("query.url = 'https://{taskId}.example/'", 6, "no placeholder in its host"),
        ("preset = 'stripe'\ncatch_up.url = '/{owner}/events'", 7, "the URL needs an `owner`"),
        ("preset = 'stripe'\ncatch_up.headers.From = 'of {owner}'", 7, "`from` needs an `owner`"),
        ("[sources.b]\nsecrets = ['']", 7, "is empty"),
        ("[sources.b]\nsecrets = ['s']\nredact = ['/a~2']", 8, "must be a JSON pointer"),
        ("[sources.b]\nsecrets = { env = 'SETTLEHOOK_UNSET' }", 7, "SETTLEHOOK_UNSET, which is not set"),
        ("[sources.b]\nsecrets = [hush-3]", 7, "not valid TOML"),
        ("[sources.'a/b']\nsecrets = 'x'", 6, "needs a name of"),
        ("[operators.a]\ntoken = 'hush-1'", 2, "same as another token"),
        ("[clients.b]\ntoken = 'x'\nsources = ['export']", 8, "did you mean `exports`"),
        ("[clients.b]\ntoken = 'x'\nsubscribe.export.tasks = true", 8, "did you mean `exports`"),
        ("[clients.b]\ntoken = 'x'\nsubscribe.exports = {}", 8, "subscribes to nothing"),
        ("[clients.shop.pull]\nlease = '2h'", 7, "at most \"1h\""),
        ("[clients.shop.pull]\n[clients.shop.notify]\nurl = 'http://h'\nsecret = 'aHVzaA'", 6, "keep one"),
        ("[alerts]\nurl = 'http://h'\nsecret = 'hush-3'", 8, "followed by base64"),
        ("[store]\nurl = 'redis://:hush-3@h:x'", 7, "port"),
        ("[store]\nurl = 'redis://h'\npath = 'data'", 8, "keep one"),
    ] {
        let error = Config::parse(&format!("{BASE}{more}"), ".").unwrap_err().to_string();
        assert!(
            error.starts_with(&format!("line {line}: ")) && error.contains(fix) && !error.contains("hush"),
            "{more}: {error}"
        );
    }
}

#[test]
fn files_lie_beside_the_config_and_lose_their_newline() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("token"), "hush-3\r\n").unwrap();
    std::fs::write(folder.path().join("c.toml"), "operators.ops.token = { file = 'token' }").unwrap();
    let config = Config::load(folder.path().join("c.toml")).unwrap();
    assert_eq!(config.operator_by_token(TokenDigest::of("hush-3")).map(|(name, ..)| name), Some("ops"));
    assert_eq!(config.store, store::Settings::Embedded(folder.path().join("data")));
}

#[test]
fn the_users_keys_win_over_a_presets_kinds_and_a_preset_never_queries() {
    let config =
        Config::parse(&format!("{BASE}preset = 'stripe'\ncompare = []\nkinds.refund.compare = ['/id']"), ".")
            .unwrap();
    let compared = |kind| config.policy("exports").rules(Some(kind)).compare.len();
    assert_eq!(
        (compared("payout"), compared("refund"), config.policy("exports").is_queried()),
        (0, 1, false)
    );
}

/// A key may be added to the snapshot, but never taken from it. Each has to be in the manual.
#[test]
fn keys_stay_and_are_documented() {
    use keys::*;
    let tables = [
        ("", ROOT),
        ("server.", SERVER),
        ("outbound.", OUTBOUND),
        ("store.", STORE),
        ("operators.*.", OPERATOR),
        ("clients.*.", CLIENT),
        ("notify.", NOTIFY),
        ("pull.", PULL),
        ("subscribe.*.", SUBSCRIBE),
        ("retry.", RETRY),
        ("secret.", SECRET),
        ("sources.*.", SOURCE),
        ("kinds.*.", KIND),
        ("signature.", SIGNATURE),
        ("handshake.", HANDSHAKE),
        ("fields.", FIELDS),
        ("fields.*.", JOIN),
        ("fields.*.", PART),
        ("unwrap.", UNWRAP),
        ("answer.", ANSWER),
        ("statuses.", STATUSES),
        ("submit.", SUBMIT),
        ("query.", QUERY),
        ("submit.callback_url.", CALLBACK_URL),
        ("oauth2.", OAUTH2),
        ("cancel.", CANCEL),
        ("auth.", AUTH),
        ("encryption.", ENCRYPTION),
        ("catch_up.", CATCH_UP),
    ];
    let manual = concat!(
        include_str!("../../docs/reference/configuration.md"),
        include_str!("../../docs/reference/provider-keys.md")
    );
    let mut all = Vec::new();
    for (table, key) in tables.iter().flat_map(|(table, keys)| keys.iter().map(move |key| (table, key))) {
        let forms = [
            format!("`{key}`"),
            format!("{key} ="),
            format!("[{key}"),
            format!(".{key}]"),
            format!(".{key}."),
        ];
        assert!(forms.iter().any(|form| manual.contains(form)), "{table}{key} is not documented");
        all.push(format!("{table}{key}"));
    }
    insta::assert_snapshot!(all.join("\n"));
}

#[test]
fn a_body_takes_secrets_and_a_full_cancel_url_takes_no_credentials_from_under_it() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("key"), "hush-{taskId}\n").unwrap();
    let more = "query = { url = 'http://h/', method = 'POST', body = { key = { file = 'key' }, id = { value = '{taskId}' } } }
        cancel = { url = 'http://h/stop', headers.Authorization = 'hush-3' }
        kinds.refund = { id_prefix = ['re_'], cancel.url = 'http://gateway/stop' }";
    let source = Config::parse(&format!("{BASE}{more}"), folder.path()).unwrap().sources["exports"].clone();
    let (mapping, values) = (
        source.mapping(Some("refund")),
        crate::provider::Values { task_id: Some("T"), ..Default::default() },
    );
    let query = &mapping.query.as_ref().unwrap().endpoint;
    assert_eq!(query.call(values).unwrap().body, r#"{"id":{"value":"T"},"key":"hush-{taskId}"}"#);
    assert!(query.is_repeated_in("hush-{taskId}"));
    assert!(mapping.cancel.as_ref().unwrap().endpoint.headers.is_empty());
}
