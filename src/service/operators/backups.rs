//! Exports a store while it is being served.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use derive_new::new;
use futures_util::{Stream, StreamExt, stream};
use tokio::sync::Mutex;
use tokio_io_timeout::TimeoutWriter;
use tokio_util::io::ReaderStream;

use crate::maintenance::{Export, MaintenanceError};
use crate::store::StoreError;
use crate::txn::{Error, Result, Storage};

/// While a snapshot is open, the store cannot reuse its space. So a reader must not be able to keep one open.
const STALL: Duration = Duration::from_secs(10);
const BUFFER_BYTES: usize = 256 << 10;

#[derive(new)]
pub struct Backups {
    storage: Arc<Storage>,
    #[new(default)]
    running: Arc<Mutex<()>>,
}

impl Backups {
    /// The number of damaged records that are left out, and the export. Its stream ends with an error unless it is
    /// complete. This gives `None` for a store that has no snapshots.
    pub async fn export(
        &self,
        by: String,
    ) -> Result<Option<(usize, impl Stream<Item = io::Result<Bytes>> + use<>)>> {
        self.storage.admit().await?;
        let turn = self.running.clone().try_lock_owned().or(Err(Error::Busy("another export is running")))?;
        let Some(snapshot) = self.storage.env.store.snapshot().await? else { return Ok(None) };
        tracing::info!(by, "export begun");
        let export = Export::prepare(snapshot).await.map_err(|error| match error {
            MaintenanceError::Store(error) => error,
            error => StoreError::Unavailable(error.to_string()),
        })?;
        let left_out = export.bad_count();

        let (reader, writer) = tokio::io::duplex(BUFFER_BYTES);
        let mut writer = TimeoutWriter::new(writer);
        writer.set_timeout(Some(STALL));
        let writing = tokio::spawn(async move {
            let written = export.write(Box::pin(writer), || {}).await;
            drop(turn);
            match &written {
                Ok(exported) => tracing::info!(by, records = exported.count, left_out, "export finished"),
                Err(error) => tracing::warn!(by, "export ended early: {error}"),
            }
            written.map(|_| Bytes::new()).map_err(io::Error::other)
        });
        let end = stream::once(async { writing.await? });
        Ok(Some((left_out, ReaderStream::with_capacity(reader, BUFFER_BYTES).chain(end))))
    }
}
