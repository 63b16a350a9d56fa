//! One instance: its use cases, its routers and its workers.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::Router;
use futures_util::future::join_all;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::env::Env;
use crate::http::server::{Port, Server};
use crate::http::{self, HttpState};
use crate::service::Services;
use crate::store::{self, StoreError};
use crate::workers;

#[cfg(feature = "otlp")]
use crate::otlp::from_env as span_exporter;

/// A receiver on one store. Cloning it gives another handle to the same one.
#[derive(Clone)]
pub struct Settlehook(HttpState);

/// Why a [`Settlehook`] cannot start, go on or be reloaded. The message names the cause and the fix.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self(error.to_string())
    }
}

impl fmt::Debug for Settlehook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Settlehook").field(&self.0.config.get()).finish()
    }
}

impl Settlehook {
    /// Opens the store. A PostgreSQL or Redis that is not up yet is no error: requests get 503 until it is.
    ///
    /// No port is bound, so the config's `[server]` table plays no part. A Redis URL with TLS installs
    /// `ring` as the process's default provider for rustls, so install any other before this call.
    pub async fn open(config: Config) -> Result<Self, Error> {
        // After a crash the embedded store checks its whole file, which takes a while.
        let settings = config.store.clone();
        let opened = tokio::task::spawn_blocking(move || store::open(&settings)).await;
        let store = opened.map_err(|_| StoreError::Corrupt("it cannot be opened".into()))??;
        config.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        let mut env = Env::real(store);
        // Platforms set these variables for every process, so one that does not fit must not stop the start.
        env.spans =
            span_exporter().inspect_err(|why| tracing::warn!("no spans are exported: {why}")).ok().flatten();
        Ok(Self(HttpState::new(Arc::new(Services::start(env, config)))))
    }

    /// `POST /hooks/{source}`: the only route that providers need to reach.
    ///
    /// It limits the size, time and memory of bodies. Limits on connections and headers are your server's.
    pub fn ingress_router(&self) -> Router {
        http::ingress_router(self.0.clone())
    }

    /// `/v1`, `/admin`, `/console`, `/metrics` and `/openapi.json`. Keep it off the public internet.
    ///
    /// The console's links need it to be merged at the root, and not nested.
    pub fn api_router(&self) -> Router {
        http::api_router(self.0.clone())
    }

    /// `/healthz` and `/readyz`. The latter passes only while the workers run.
    pub fn health_router(&self) -> Router {
        http::health_router(self.0.clone())
    }

    /// Delivers, polls, submits and expires until `shutdown` completes, and then drains.
    ///
    /// Call it once. It fails early if the store is misconfigured, such as a Redis that may evict keys.
    pub async fn run_workers(&self, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
        let stop = &self.0.readiness.draining;
        if stop.is_cancelled() {
            return Err(Error("the workers have already run and stopped; open the store again".into()));
        }
        if !self.0.readiness.claim_workers() {
            return Err(Error("the workers are running already; call `run_workers` once".into()));
        }
        let mut running = std::pin::pin!(workers::run(self.0.services.clone()));
        let _stop_if_dropped = stop.clone().drop_guard();
        tokio::select! {
            ended = &mut running => return Ok(ended?),
            () = shutdown => stop.cancel(),
        }
        running.await?;
        if let Some(spans) = self.0.env.spans.clone() {
            _ = tokio::task::spawn_blocking(move || spans.shut_down()).await;
        }
        Ok(())
    }

    /// Swaps in new secrets, tokens, clients and sources, without dropping a request.
    ///
    /// A config that names another store is refused, and the old one stays.
    pub fn reload(&self, config: Config) -> Result<(), Error> {
        let has_other_store = config.store != self.0.config.get().store;
        self.0.metrics.set_reload_failed(has_other_store);
        if has_other_store {
            return Err(Error("`[store]` can change only with a restart".into()));
        }
        config.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        self.0.config.reload(config);
        Ok(())
    }

    /// Notes a reload that failed before it had a config.
    pub(crate) fn note_failed_reload(&self) {
        self.0.metrics.set_reload_failed(true);
    }

    pub(crate) fn config(&self) -> Arc<Config> {
        self.0.config.get()
    }

    /// Makes `/readyz` fail, while everything else goes on. It says whether that was so already.
    pub(crate) fn announce_shutdown(&self) -> bool {
        self.0.is_leaving.swap(true, Ordering::Relaxed)
    }

    /// Serves the ports and runs the workers, as the binary does.
    pub(crate) async fn serve(
        &self,
        listeners: Vec<(Port, TcpListener)>,
        stop: CancellationToken,
    ) -> Result<(), Error> {
        let workers = async {
            let _stop_serving = stop.clone().drop_guard();
            self.run_workers(stop.cancelled()).await
        };
        let servers = listeners.into_iter().map(|(port, listener)| {
            let router = http::port_router(&self.0, port);
            let ingress = (port != Port::Api).then(|| self.0.clone());
            Server {
                port,
                router,
                ingress,
                metrics: self.0.metrics.clone(),
                is_leaving: self.0.is_leaving.clone(),
            }
            .run(listener, stop.clone())
        });
        tokio::join!(workers, join_all(servers)).0
    }
}

#[cfg(not(feature = "otlp"))]
fn span_exporter() -> Result<Option<Arc<dyn crate::telemetry::SpanExporter>>, String> {
    Ok(None)
}
