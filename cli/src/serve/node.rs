//! `bitshard node`.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use super::{
    ProcessArgs, expiry,
    http::{self, Health},
    listen::{self, Reach},
    services::Services,
    storage::StorageArgs,
    timings::TimingArgs,
};
use crate::client::{self, SecurityArgs};

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve routers and other nodes
    #[arg(long, value_name = "ADDR", value_parser = listen::address)]
    listen: SocketAddr,
    /// The folder for this node's data; it is made if missing
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// The address at which others reach this node, if not the one given to `cluster apply`
    #[arg(long, value_name = "HOST:PORT", value_parser = client::address)]
    advertise: Option<String>,
    /// Where to serve metrics and probes [default: nowhere]
    #[arg(long, value_name = "ADDR", value_parser = listen::address)]
    http: Option<SocketAddr>,
    #[command(flatten)]
    storage: StorageArgs,
    #[command(flatten)]
    timings: TimingArgs,
    #[command(flatten)]
    security: SecurityArgs,
    #[command(flatten)]
    pub(super) process: ProcessArgs,
}

pub async fn run(args: Args, stop: CancellationToken) -> Result<()> {
    let (timings, security) = (args.timings.check()?, args.security.load()?);
    let reach = if security.authenticates() || args.process.allow_unauthenticated {
        Reach::Anywhere
    } else if security.tls.is_some() {
        Reach::Loopback("this --cluster-tls-mode admits plain text, so set a cluster secret (--cluster-secret-file)")
    } else {
        Reach::Loopback("set a cluster secret (--cluster-secret-file) or mutual TLS (--cluster-tls-cert)")
    };
    let listener = reach.bind("--listen", args.listen)?;
    let http = args.http.map(|address| reach.bind("--http", address)).transpose()?;
    let node = args.storage.open(args.data.clone(), args.advertise, security.clone()).await?;
    let version = env!("CARGO_PKG_VERSION");
    tracing::info!(version, listen = %listener.local_addr()?, data = %args.data.display(), "node listening");

    if let Some(listener) = http {
        let (metrics, node, stop) = (http::metrics(), node.clone(), stop.clone());
        node.register(&mut metrics.lock().expect("no holder panics"));
        expiry::register(&metrics, None, &security);
        http::spawn(listener, metrics, None, move || match node.is_started() {
            false => Health::Starting,
            true if node.is_ready() && !stop.is_cancelled() => Health::Ready,
            true => Health::Unready,
        });
    }
    let mut services = Services::default();
    services.spawn(async move |shutdown| Ok(node.serve(Box::new(listener), timings, shutdown).await?));
    services.run_until(&stop).await
}
