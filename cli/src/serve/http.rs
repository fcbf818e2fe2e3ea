//! The HTTP ports. Metrics and probes hold no keys or values, so they need no token and no TLS. The console needs what the
//! router's other frontends do. A port that has both tells TLS from plain text by the first byte.

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Router,
    body::Body,
    http::{Request, StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use bitshard_cluster::{socket::Socket, tls};
use bitshard_console::Connection;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use prometheus_client::{encoding::text::encode, metrics::info::Info, registry::Registry};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{sleep, timeout},
};

use super::{console::Site, resources::Usage};

const CONNECTIONS: usize = 256;
/// A connection serves one request. It has this long for its handshake, for its request's head, and to read the metrics.
const PROMPT: Duration = Duration::from_secs(10);
/// How long a connection may last if the port has the console, whose reports and downloads can be slow.
const CONSOLE_LIFETIME: Duration = Duration::from_secs(600);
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

/// A router's HTTP ports, bound.
pub struct Web {
    pub listener: TcpListener,
    /// The console, and its port if it has one of its own.
    pub console: Option<(Site, Option<TcpListener>)>,
}

impl Web {
    pub fn console_url(&self) -> io::Result<Option<String>> {
        let Some((site, own)) = &self.console else { return Ok(None) };
        Ok(Some(site.url(own.as_ref().unwrap_or(&self.listener).local_addr()?)))
    }

    pub fn spawn(self, metrics: Metrics, health: impl Fn() -> Health + Clone + Send + Sync + 'static) {
        let shared = match self.console {
            Some((site, Some(own))) => {
                tokio::spawn(accept(own, Router::new(), Some(site)));
                None
            }
            shared => shared.map(|(site, _)| site),
        };
        spawn(self.listener, metrics, shared, health);
    }
}

/// Serves until the process ends, so that a server that is draining still looks alive.
pub fn spawn(
    listener: TcpListener,
    metrics: Metrics,
    site: Option<Site>,
    health: impl Fn() -> Health + Clone + Send + Sync + 'static,
) {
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
    tokio::spawn(accept(listener, routes, site));
}

/// `axum::serve` would keep any number of silent connections for ever, and they would use up the clients' files.
async fn accept(listener: TcpListener, routes: Router, site: Option<Site>) {
    let room = Arc::new(Semaphore::new(CONNECTIONS));
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_RETRY).await;
            continue;
        };
        let Ok(place) = room.clone().try_acquire_owned() else { continue };
        let lifetime = if site.is_some() { CONSOLE_LIFETIME } else { PROMPT };
        let connection = serve(stream, routes.clone(), site.clone());
        tokio::spawn(async move {
            // How it ended concerns only the caller.
            let _ = timeout(lifetime, connection).await;
            drop(place);
        });
    }
}

async fn serve(stream: TcpStream, mut routes: Router, site: Option<Site>) -> anyhow::Result<()> {
    let (address, mut first) = (stream.local_addr()?.ip(), [0]);
    timeout(PROMPT, stream.peek(&mut first)).await??;
    let mut socket: Socket = Box::new(stream);
    if let Some(Site { console, tls }) = site {
        let tls = tls.filter(|_| first == [tls::HANDSHAKE_RECORD]);
        if let Some(tls) = &tls {
            socket = tls::accept(socket, tls.acceptors.get().others.clone(), false, PROMPT).await?;
        }
        let connection = Connection { address, is_tls: tls.is_some() };
        routes = routes.fallback(async move |request: Request<Body>| match console.get() {
            Some(console) => console.respond(request, connection).await,
            None => (StatusCode::SERVICE_UNAVAILABLE, [("refresh", "1")], "bitshard is starting\n").into_response(),
        });
    }
    let mut server = http1::Builder::new();
    server.keep_alive(false).timer(TokioTimer::new()).header_read_timeout(PROMPT);
    Ok(server.serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes)).await?)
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
