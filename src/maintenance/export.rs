//! Writes every record as a line of text.
//!
//! The first line names the format, and the last has a SHA-256 of all before it. Each line between is a key in
//! hexadecimal, a space, and its value in base64. Indexes are not exported, because they follow from the records.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sha2::{Digest, Sha256};

use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::error::MaintenanceError;
use super::scan::{Survey, Values, survey};
use crate::schema::{BadRecord, footprint};
use crate::store::{FORMAT_VERSION, Key, ReadView};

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

/// An export whose records have been checked, but not yet written.
pub struct Export<'a> {
    view: Box<dyn ReadView + 'a>,
    survey: Survey,
}

impl<'a> Export<'a> {
    pub async fn prepare(view: Box<dyn ReadView + 'a>) -> Result<Self, MaintenanceError> {
        Ok(Self { survey: survey(&*view, |_, _| {}).await?, view })
    }

    /// How many records will be left out.
    pub fn bad_count(&self) -> usize {
        self.survey.bad.len()
    }

    /// Writes all that is whole. `progress` is called for each record.
    pub async fn write(
        self,
        mut out: impl AsyncWrite + Unpin,
        progress: impl Fn(),
    ) -> Result<Exported, MaintenanceError> {
        let mut exported = Exported { count: 0, left_out: self.survey.bad_records().collect() };
        let mut checksum = Sha256::new();
        let mut text = format!("{HEADER}{FORMAT_VERSION}\n");
        let mut values = Values::of(&*self.view);
        loop {
            checksum.update(text.as_bytes());
            out.write_all(std::mem::take(&mut text).as_bytes()).await?;
            let Some(some) = values.next().await? else { break };
            for (key, value) in some {
                if self.survey.bad.contains_key(&key) || self.survey.unused_blobs.contains(&key) {
                    continue;
                }
                // Each value is checked again as it is written, so that no export succeeds that an import would refuse.
                if let Err(bad) = footprint(key, &value) {
                    exported.left_out.push(bad);
                    continue;
                }
                exported.count += 1;
                progress();
                text += &line(key, &value);
            }
        }
        out.write_all(format!("{TRAILER}{}\n", hex::encode(checksum.finalize())).as_bytes()).await?;
        out.flush().await?;
        Ok(exported)
    }
}
