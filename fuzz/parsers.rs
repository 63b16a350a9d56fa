//! `PARSER=json cargo fuzz run --sanitizer none parsers`; the names are in `src/fuzzing.rs`.
#![no_main]

use std::sync::LazyLock;

use settlehook::fuzzing::{PARSERS, Parser};

static CHOSEN: LazyLock<Parser> = LazyLock::new(|| {
    let wanted = std::env::var("PARSER").unwrap_or_default();
    PARSERS.iter().find(|(name, _)| *name == wanted).expect("PARSER names a parser").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| CHOSEN(input));
