//! Writes every record as a line of text.
//!
//! The first line names the format, and the last has a SHA-256 of all before it. Each line between is a key in
//! hexadecimal, a space, and its value in base64. Indexes are not exported, because they follow from the records.

use std::io::{self, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sha2::{Digest, Sha256};

use super::error::MaintenanceError;
use super::scan::{each_value, survey};
use crate::schema::{BadRecord, footprint};
use crate::store::{FORMAT_VERSION, Key, Store};

pub const HEADER: &str = "settlehook-export ";
pub const TRAILER: &str = "end ";

pub struct Exported {
    pub count: u64,
    /// The records that were left out, so that the rest can be imported.
    pub left_out: Vec<BadRecord>,
}

fn line(key: Key, value: &[u8]) -> String {
    format!("{} {}\n", hex::encode(key.bytes()), STANDARD.encode(value))
}

/// Writes all that is whole in a stopped store. `progress` is called for each record.
pub async fn export(
    store: &dyn Store,
    mut out: impl Write,
    progress: impl Fn(),
) -> Result<Exported, MaintenanceError> {
    let survey = survey(store, |_, _| {}).await?;
    let mut exported = Exported { count: 0, left_out: survey.bad_records().collect() };
    let mut checksum = Sha256::new();
    let mut write = |line: String| -> io::Result<()> {
        checksum.update(line.as_bytes());
        out.write_all(line.as_bytes())
    };
    write(format!("{HEADER}{FORMAT_VERSION}\n"))?;
    each_value(store, |key, value| {
        if survey.bad.contains_key(&key) || survey.unused_blobs.contains(&key) {
            return Ok(());
        }
        // Each value is checked again as it is written, so that no export succeeds that an import would refuse.
        if let Err(bad) = footprint(key, &value) {
            exported.left_out.push(bad);
            return Ok(());
        }
        exported.count += 1;
        progress();
        write(line(key, &value))
    })
    .await?;
    writeln!(out, "{TRAILER}{}", hex::encode(checksum.finalize()))?;
    out.flush()?;
    Ok(exported)
}
