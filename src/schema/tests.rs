use std::collections::BTreeMap;
use std::fmt::Debug;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::checksum::{frame, unframe};
use super::v1::types;
use super::*;
use crate::domain::{self, Record};
use crate::store::Key;

const EXPORTS: [&str; 2] = [
    include_str!("../../tests/fixtures/format-1.export"),
    include_str!("../../tests/fixtures/format-1-variants.export"),
];

fn values_of(export: &str) -> impl Iterator<Item = (Key, Bytes)> {
    export.lines().filter_map(|line| {
        let (key, value) = line.split_once(' ')?;
        Some((Key::from_bytes(&hex::decode(key).ok()?)?, Bytes::from(STANDARD.decode(value).ok()?)))
    })
}

/// Every record of the exports of format 1, upgraded.
fn upgraded() -> Vec<(Key, v1::Upgraded)> {
    let values: BTreeMap<_, _> = EXPORTS.into_iter().flat_map(values_of).collect();
    let decode = |key: Key| v1::Record::decode(key, &values[&key]).unwrap();
    let upgrade = |key: Key| {
        let mut record = decode(key);
        if let Some(lender) = record.lender(key) {
            record.repay(key, &decode(lender), &values).unwrap();
        }
        (key, record.upgrade(key, &values).unwrap())
    };
    let is_record = |key: &Key| key.tag != keys::V1_VALUE && !keys::is_shared_state(*key);
    values.keys().copied().filter(is_record).map(upgrade).collect()
}

/// The shared state of the exports of format 1, in format 2.
fn upgraded_states() -> impl Iterator<Item = (Key, Bytes)> {
    let states = EXPORTS.into_iter().flat_map(values_of).filter(|(key, _)| keys::is_shared_state(*key));
    states.map(|(key, value)| (key, v2::encode_state(key, &decode_state(key, &value).unwrap().0)))
}

fn encode(key: Key, v1::Upgraded { record, blobs }: &v1::Upgraded) -> Bytes {
    v2::encode(key, record, &BlobTable::default(), |id| blobs.get(id)).unwrap().0
}

fn defect_of(key: Key, value: impl Into<Bytes>) -> Option<Defect> {
    v2::decode(key, &value.into()).err()
}

#[test]
fn each_byte_of_format_1_keeps_its_variant() {
    fn variants<Stored: DeserializeOwned + Into<Now>, Now: Debug>() -> String {
        let stored = (0..).map_while(|byte| postcard::from_bytes::<Stored>(&[byte]).ok());
        stored.map(|variant| format!("{:?}", variant.into())).collect::<Vec<_>>().join(" ")
    }
    assert_eq!(
        variants::<types::State, domain::State>(),
        "Pending Running Unknown Succeeded Failed Canceled"
    );
    assert_eq!(variants::<types::Via, domain::Via>(), "Callback Query Operator");
    assert_eq!(
        variants::<types::Outcome, domain::Outcome>(),
        "Duplicate Parked Progress Applied Stale AlreadySettled Conflict Superseded Forwarded Ignored"
    );
    assert_eq!(
        variants::<types::ConflictKind, domain::ConflictKind>(),
        "StateMismatch ResultMismatch Ownership Deadline UnknownTask Unreadable UnknownRequest RequestMismatch Overflow"
    );
    assert_eq!(
        variants::<types::Action, domain::Action>(),
        "Keep Accept Set Extend Adopt Replay Bind Reject Auto"
    );
    assert_eq!(variants::<types::Recheck, domain::conflict::Recheck>(), "None Wanted Sent");
    assert_eq!(
        variants::<types::RequestState, domain::snapshot::RequestState>(),
        "Submitting Accepted Rejected Unknown"
    );
    assert_eq!(variants::<types::End, domain::End>(), "Complete ClosedEarly Timeout TooLarge NotConnected");
    assert_eq!(
        variants::<types::Topic, domain::Topic>(),
        "TaskSettled TaskCorrected TaskUnknown RequestRejected RequestUnknown EventReceived ConflictOpened"
    );
    assert!(matches!(postcard::from_bytes(&[0]), Ok(types::Deadline::Never)));
    assert!(
        matches!(postcard::from_bytes(&[1, 9, 0]), Ok(types::Deadline::After(span)) if span.as_secs() == 9)
    );
}

#[test]
fn format_2_holds_all_that_format_1_did() {
    let records = upgraded();
    assert!(records.len() > 40);
    for (key, upgraded) in records {
        assert_eq!(v2::decode(key, &encode(key, &upgraded)).unwrap().0, upgraded.record);
    }
}

/// A change to this snapshot means that stored bytes have changed.
#[test]
fn the_bytes_of_format_2_stay() {
    // What zstd makes of a blob may differ between its versions, and 0.2.0 compressed from this size.
    let is_plain =
        |(_, upgraded): &(Key, v1::Upgraded)| upgraded.blobs.iter().all(|(_, blob)| blob.size() < 768);
    let records =
        upgraded().into_iter().filter(is_plain).map(|(key, upgraded)| (key, encode(key, &upgraded)));
    let values: BTreeMap<_, _> = records.chain(upgraded_states()).collect();
    let describe = |(key, value): (Key, Bytes)| {
        format!("{key} {} bytes, {}\n", value.len(), hex::encode(&domain::sha256(&value)[..8]))
    };
    insta::assert_snapshot!(values.into_iter().map(describe).collect::<String>());
}

#[test]
fn each_released_record_of_format_2_keeps_its_bytes_and_its_index_entries() {
    let values = values_of(include_str!("../../tests/fixtures/format-2-journal.export"));
    let mut entries = Vec::new();
    for (key, value) in values.filter(|(key, _)| key.tag != keys::BLOB) {
        let written_again = if keys::is_shared_state(key) {
            v2::encode_state(key, &v2::decode_state(key, &value).unwrap())
        } else {
            let (record, blobs) = v2::decode(key, &value).unwrap();
            v2::encode(key, &record, &blobs, |_| None).unwrap().0
        };
        assert_eq!(written_again, value, "{key}");
        let found = footprint(key, &value).unwrap().entries.into_iter();
        entries.extend(found.map(|(index, entry)| format!("{} {}", index.name, hex::encode(entry.member()))));
    }
    entries.sort();
    insta::assert_snapshot!(entries.join("\n"));
}

/// The fixtures cannot hold every variant, so this compares the layout with a list of its released numbers.
#[test]
fn each_released_number_of_format_2_keeps_its_name() {
    // The fixture has the names of 0.2.0. `Record` has no table, and every exported value has its numbers.
    let released = include_str!("../../tests/fixtures/format-2.numbers")
        .replace("4 dedup, ", "4 dedup\nSharedState: ")
        .replace("\nPause:", "\nThrottle:")
        .replace("3 pauses", "3 throttles")
        .replace("CallbackOutcome", "Outcome")
        + include_str!("../../tests/fixtures/release-0.3.0.numbers");
    let tables: BTreeMap<_, _> =
        include_str!("v2/layout.rs").split("!(").skip(1).filter_map(numbers_of).collect();
    assert!(released.lines().count() > 60);
    for (name, numbers) in released.lines().filter_map(numbers_of).filter(|(name, _)| *name != "Record") {
        let missing: Vec<_> = numbers.iter().filter(|number| !tables[name].contains(number)).collect();
        assert!(missing.is_empty(), "{name} has lost {missing:?}");
    }
}

/// The first word of a table, and each of its numbers with the word behind it.
fn numbers_of(table: &str) -> Option<(&str, Vec<(u32, &str)>)> {
    let words: Vec<_> = table.split([' ', '\n', ':', ',', '(']).filter(|word| !word.is_empty()).collect();
    let numbers = words.windows(2).filter_map(|pair| Some((pair[0].parse().ok()?, pair[1])));
    Some((words.first()?, numbers.collect()))
}

#[test]
fn any_flipped_bit_any_cut_and_another_key_are_damage() {
    let (key, upgraded) = upgraded().into_iter().find(|(key, _)| key.tag == keys::TASK).unwrap();
    let value = encode(key, &upgraded).to_vec();
    for position in 0..value.len() {
        assert_eq!(defect_of(key, value[..position].to_vec()), Some(Defect::Damaged));
        for bit in 0..8 {
            let mut flipped = value.clone();
            flipped[position] ^= 1 << bit;
            assert_eq!(defect_of(key, flipped), Some(Defect::Damaged));
        }
    }
    assert_eq!(defect_of(Key { tag: keys::EVENT, ..key }, value), Some(Defect::Damaged));
}

#[test]
fn a_field_that_is_not_known_makes_a_record_newer() {
    let key = keys::task(&"exports".into(), &"T-1".into());
    let record = Record::new("exports".into(), None);
    let value = v2::encode(key, &record, &BlobTable::default(), |_| None).unwrap().0;
    let content = unframe(key, &value).unwrap();
    // A field's key is four times the distance to the last field's number, plus 0 for a number or 1 for bytes.
    let unknown_field = [4 * 20, 7];
    let [_, length, inner @ ..] = content else { panic!("{content:?}") };
    let beside_the_record = [content, &unknown_field].concat();
    let inside_the_record = [&[content[0], length + 2], inner, &unknown_field].concat();
    for (content, expected) in [
        (content.to_vec(), None),
        (beside_the_record, Some(Defect::Newer)),
        (inside_the_record, Some(Defect::Newer)),
    ] {
        assert_eq!(defect_of(key, frame(key, 0, |out| out.extend(content))), expected);
    }
}
