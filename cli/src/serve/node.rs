//! `bitshard node`.

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use anyhow::Result;
use bitshard_cluster::{Environment, Security};
use bitshard_core::FeatureLevel;
use bitshard_node::{Config, Fsync, Node, SystemDisk};
use tokio_util::sync::CancellationToken;

use super::{
    ProcessArgs,
    http::{self, Health},
    listen::{self, Reach},
    services::Services,
};
use crate::{
    client::{self, SecurityArgs},
    units,
};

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
    security: SecurityArgs,
    #[command(flatten)]
    pub(super) process: ProcessArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Storage")]
pub struct StorageArgs {
    /// When a shard of one node syncs a write to disk; a replicated shard always does
    #[arg(long, value_name = "WHEN", default_value = "always", ignore_case = true)]
    fsync: FsyncPolicy,
    /// Refuse writes that grow a node's data past this size, such as 4GiB [default: no limit]
    #[arg(long, value_name = "SIZE", value_parser = units::some_bytes)]
    max_memory: Option<u64>,
    /// The most that a node keeps of operands and results, beyond its data; 0 turns the cache off
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = units::bytes)]
    cache_size: u64,
    /// Keep the cluster at or below this feature level, so that an upgrade can be rolled back [default: no limit]
    #[arg(long, value_name = "LEVEL", value_parser = clap::value_parser!(u32).range(1..))]
    max_feature_level: Option<u32>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FsyncPolicy {
    /// Before the write is acknowledged
    Always,
    /// Within a second; a power cut can lose that second
    Everysec,
}

impl StorageArgs {
    pub async fn open(&self, data: PathBuf, advertise: Option<String>, security: Security) -> Result<Node> {
        let fsync = match self.fsync {
            FsyncPolicy::Always => Fsync::Always,
            FsyncPolicy::Everysec => Fsync::EverySec,
        };
        let config = Config {
            data,
            advertise,
            fsync,
            max_memory_bytes: self.max_memory,
            cache_bytes: self.cache_size,
            security,
            max_feature_level: self.max_feature_level.map(FeatureLevel::new),
            environment: Environment::system(),
            disk: Arc::new(SystemDisk),
        };
        Ok(Node::open(config).await?)
    }
}

pub async fn run(args: Args, stop: CancellationToken) -> Result<()> {
    let security = args.security.load()?;
    let reach = if security.secret.is_some() || security.tls.is_some() || args.process.allow_unauthenticated {
        Reach::Anywhere
    } else {
        Reach::Loopback("set a cluster secret (--cluster-secret-file) or mutual TLS (--cluster-tls-cert)")
    };
    let listener = reach.bind("--listen", args.listen)?;
    let http = args.http.map(|address| reach.bind("--http", address)).transpose()?;
    let node = args.storage.open(args.data.clone(), args.advertise, security).await?;
    let version = env!("CARGO_PKG_VERSION");
    tracing::info!(version, listen = %listener.local_addr()?, data = %args.data.display(), "node listening");

    if let Some(listener) = http {
        let (metrics, node, stop) = (http::metrics(), node.clone(), stop.clone());
        node.register(&mut metrics.lock().expect("no holder panics"));
        http::spawn(listener, metrics, move || match node.is_started() {
            false => Health::Starting,
            true if node.is_ready() && !stop.is_cancelled() => Health::Ready,
            true => Health::Unready,
        });
    }
    let mut services = Services::default();
    services.spawn(async |shutdown| Ok(node.serve(Box::new(listener), shutdown).await?));
    services.run_until(&stop).await
}
