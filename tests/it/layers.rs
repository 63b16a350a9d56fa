//! Imports point one way: between modules, and between the files of one module.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// A module may use only those of the rows above its own.
const LAYERS: [&[&str]; 12] = [
    &["json"],
    &["domain"],
    &["clock_guard", "outbound", "telemetry"],
    &["otlp", "provider", "store"],
    &["config", "env"],
    &["schema"],
    &["txn", "view"],
    &["maintenance"],
    &["service"],
    &["http", "workers"],
    &["app"],
    &["cli"],
];

/// A file's module path, such as `["domain", "task", "poll"]`.
type Module = Vec<String>;

/// The code of each file, without its comments and its tests.
fn sources() -> BTreeMap<Module, String> {
    fn read(path: &Path, module: &[String], found: &mut BTreeMap<Module, String>) {
        for entry in std::fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()) {
            let name = entry.file_stem().unwrap().to_str().unwrap();
            let inner = if name == "mod" { module.to_vec() } else { [module, &[name.into()]].concat() };
            if [
                "allocations",
                "tests",
                "testing",
                "conformance",
                "lib",
                "main",
                "fuzzing",
                "simulation",
                "power_cuts",
            ]
            .contains(&name)
            {
                continue;
            } else if entry.is_dir() {
                read(&entry, &inner, found);
            } else if entry.extension().is_some_and(|extension| extension == "rs") {
                let text = std::fs::read_to_string(&entry).unwrap();
                let lines = text.split("mod tests {").next().unwrap().lines();
                found.insert(
                    inner,
                    lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n"),
                );
            }
        }
    }
    let mut found = BTreeMap::new();
    read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut found);
    found
}

/// The files that a file's paths lead to. The command line's use of the crate's root leads to none.
fn imports(own: &Module, sources: &BTreeMap<Module, String>) -> BTreeSet<Module> {
    // `a::{b, c::D}` becomes `a::b` and `a::c::D`. rustfmt's settings keep such groups from nesting.
    let mut code = sources[own].replace("pub(in crate", "").replace("$crate", "");
    while let Some((before, rest)) = code.split_once("::{") {
        let (group, after) = rest.split_once('}').unwrap();
        let prefix = before.rsplit([' ', '\n']).next().unwrap();
        let paths: Vec<_> = group.split(',').map(|name| format!("{prefix}::{}", name.trim())).collect();
        code = format!("{} {}{after}", before.strip_suffix(prefix).unwrap(), paths.join(" "));
    }
    let paths =
        code.split(|c: char| !c.is_alphanumeric() && c != '_' && c != ':').filter(|word| word.contains("::"));
    let file_of = |path: &str| {
        let mut module = own.clone();
        for segment in path.split("::") {
            match segment {
                "crate" => module.clear(),
                "super" => _ = module.pop(),
                "self" => {}
                name if sources.contains_key(&[&module[..], &[name.into()]].concat()) => {
                    module.push(name.into())
                }
                _ => break,
            }
        }
        module
    };
    paths.map(file_of).filter(|file| file != own && !file.is_empty()).collect()
}

#[test]
fn modules_use_only_the_layers_below_them() {
    let layer = |module: &Module| LAYERS.iter().position(|row| row.contains(&module[0].as_str())).unwrap();
    let sources = sources();
    for own in sources.keys() {
        for used in imports(own, &sources) {
            assert!(used[0] == own[0] || layer(&used) < layer(own), "{own:?} uses {used:?}");
        }
    }
    assert!(imports(&vec!["app".into()], &sources).contains(&vec!["http".into(), "server".into()]));
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let sources = sources();
    let mut left: BTreeMap<_, _> = sources.keys().map(|own| (own.clone(), imports(own, &sources))).collect();
    // A file that uses no other, or that no other uses, is on no circle.
    while let Some(end) = left.keys().find(|own| {
        !left[*own].iter().any(|used| left.contains_key(used))
            || !left.values().any(|used| used.contains(*own))
    }) {
        left.remove(&end.clone());
    }
    let describe = |(own, used): (&Module, &BTreeSet<Module>)| {
        let used = used.iter().filter(|used| left.contains_key(*used)).map(|used| used.join("::"));
        format!("{} uses {}", own.join("::"), used.collect::<Vec<_>>().join(", "))
    };
    assert!(left.is_empty(), "{:#?}", left.iter().map(describe).collect::<Vec<_>>());
}

#[test]
fn the_domain_is_pure() {
    let impure = [
        "tokio",
        "async ",
        "std::fs",
        "std::io",
        "SystemTime::now",
        "Instant",
        "rand::",
        "serde",
        "bilrost",
        "hyper",
        "axum",
    ];
    for (module, code) in sources().iter().filter(|(module, _)| module[0] == "domain") {
        assert_eq!(impure.iter().find(|word| code.contains(*word)), None, "{module:?}");
    }
}
