//! One connection to the primary.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, FuturesUnordered};
use tokio::time::timeout;
use tokio_postgres::error::Severity;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{AsyncMessage, Client, Config, Row};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use crate::store::contract::StoreError;

/// A host that has not answered in this time is still waited for, but the next one is tried beside it.
const NEXT_HOST_AFTER: Duration = Duration::from_millis(500);

pub type Parameters<'a> = &'a [(&'a (dyn ToSql + Sync), Type)];

pub struct Connection {
    pub client: Client,
    /// Whether the server has sent a warning since [`Connection::take_warning`] was called.
    was_warned: Arc<AtomicBool>,
    /// Dropping this closes the socket, even if the server never answers again.
    _driver: AbortOnDropHandle<()>,
}

impl Connection {
    /// Connects to the first of the hosts that takes writes.
    pub async fn open(hosts: &[Config], tls: &MakeRustlsConnect) -> Result<Self, StoreError> {
        let mut untried = hosts.iter();
        let mut attempts = FuturesUnordered::new();
        let mut failure = StoreError::timeout();
        loop {
            attempts.extend(untried.next().map(|host| Self::open_host(host, tls.clone())));
            match timeout(NEXT_HOST_AFTER, attempts.next()).await {
                Ok(Some(Ok(connection))) => return Ok(connection),
                // A wrong setting says more than another host that is down or is a standby.
                Ok(Some(Err(error))) if !matches!(failure, StoreError::Misconfigured(_)) => failure = error,
                Ok(None) => return Err(failure),
                Ok(Some(Err(_))) | Err(_) => {}
            }
        }
    }

    async fn open_host(host: &Config, tls: MakeRustlsConnect) -> Result<Self, StoreError> {
        let (client, mut socket) = host.connect(tls).await?;
        let was_warned = Arc::new(AtomicBool::new(false));
        let flag = was_warned.clone();
        // The driver gives a notice to this loop before it gives the statement's end to the client.
        let driver = tokio::spawn(async move {
            let mut messages = stream::poll_fn(|cx| socket.poll_message(cx));
            while let Some(Ok(message)) = messages.next().await {
                if matches!(message, AsyncMessage::Notice(notice) if notice.parsed_severity() == Some(Severity::Warning))
                {
                    flag.store(true, SeqCst);
                }
            }
        });
        Ok(Self { client, was_warned, _driver: AbortOnDropHandle::new(driver) })
    }

    pub async fn query(
        &self,
        sql: &str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<Row>, tokio_postgres::Error> {
        self.client.query_typed(sql, parameters).await
    }

    pub fn take_warning(&self) -> bool {
        self.was_warned.swap(false, SeqCst)
    }
}
