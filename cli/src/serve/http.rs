//! Metrics and probes over plain HTTP. They hold no keys or values, and need no token.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use prometheus_client::{encoding::text::encode, metrics::info::Info, registry::Registry};
use tokio::{
    net::TcpListener,
    sync::Semaphore,
    time::{sleep, timeout},
};

use super::resources::Usage;

const CONNECTIONS: usize = 256;
/// A connection serves one request, within this time.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(10);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Health {
    /// A node is loading its data.
    Starting,
    /// It has no leader or cluster map yet, is catching up, or is stopping.
    Unready,
    Ready,
}

/// A registry that parts may still join while it is served.
pub type Metrics = Arc<Mutex<Registry>>;

pub fn metrics() -> Metrics {
    let mut registry = Registry::default();
    registry.register("bitshard_build", "The program's version", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
    registry.register_collector(Box::new(Usage));
    Arc::new(Mutex::new(registry))
}

/// Serves until the process ends, so that a server that is draining still looks alive.
pub fn spawn(listener: TcpListener, metrics: Metrics, health: impl Fn() -> Health + Clone + Send + Sync + 'static) {
    let probe = |passes: fn(Health) -> bool| {
        let health = health.clone();
        get(async move || match health() {
            health if passes(health) => (StatusCode::OK, "ok\n"),
            Health::Starting => (StatusCode::SERVICE_UNAVAILABLE, "starting\n"),
            _ => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
        })
    };
    let routes = Router::new()
        .route("/metrics", get(async move || ([(CONTENT_TYPE, OPEN_METRICS)], exposition(&metrics))))
        .route("/livez", probe(|_| true))
        .route("/startupz", probe(|health| health != Health::Starting))
        .route("/readyz", probe(|health| health == Health::Ready));
    tokio::spawn(accept(listener, routes));
}

/// `axum::serve` would keep any number of silent connections for ever, and they would use up the clients' files.
async fn accept(listener: TcpListener, routes: Router) {
    let room = Arc::new(Semaphore::new(CONNECTIONS));
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_RETRY).await;
            continue;
        };
        let Ok(place) = room.clone().try_acquire_owned() else { continue };
        let service = TowerToHyperService::new(routes.clone());
        let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move {
            // How it ended concerns only the caller.
            let _ = timeout(CONNECTION_LIFETIME, connection).await;
            drop(place);
        });
    }
}

/// The nodes of `up` each register the same metrics, but the format allows a metric only one header and one block.
fn exposition(metrics: &Metrics) -> String {
    let mut text = String::new();
    encode(&mut text, &metrics.lock().expect("no holder panics")).expect("writing to a string cannot fail");
    let mut blocks = BTreeMap::<&str, String>::new();
    for block in text.trim_end_matches("# EOF\n").split("# HELP ").skip(1) {
        let name = block.split(' ').next().unwrap_or_default();
        let samples = block.split_inclusive('\n').skip(1).filter(|line| !line.starts_with('#'));
        blocks.entry(name).and_modify(|merged| merged.extend(samples)).or_insert_with(|| format!("# HELP {block}"));
    }
    blocks.into_values().collect::<String>() + "# EOF\n"
}
