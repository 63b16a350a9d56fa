//! settlehook inside an axum application of your own.
//!
//! Run `settlehook init`, and then `cargo run --example embed`.

use axum::Router;
use axum::routing::get;
use settlehook::{Config, Settlehook};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let settlehook = Settlehook::open(Config::load("settlehook.toml")?).await?;

    // Providers reach the hooks beside your own routes. The API stays on a private port.
    let public = Router::new().route("/", get(async || "my shop")).merge(settlehook.ingress_router());
    let private = settlehook.api_router().merge(settlehook.health_router());
    let public_port = TcpListener::bind("127.0.0.1:0").await?;
    let private_port = TcpListener::bind("127.0.0.1:0").await?;
    println!(
        "Listening on http://{}, API on http://{}",
        public_port.local_addr()?,
        private_port.local_addr()?
    );

    let shutdown = CancellationToken::new();
    let signal = shutdown.clone();
    tokio::spawn(async move {
        _ = tokio::signal::ctrl_c().await;
        signal.cancel();
    });

    let serve = async |listener, router: Router| {
        axum::serve(listener, router).with_graceful_shutdown(shutdown.clone().cancelled_owned()).await
    };
    let workers = async { settlehook.run_workers(shutdown.cancelled()).await.map_err(std::io::Error::other) };
    tokio::try_join!(serve(public_port, public), serve(private_port, private), workers)?;
    Ok(())
}
