//! `bitshard up`: nodes and a router in one process, with real gRPC between them.
//!
//! Each node has the folder `shard-S-replica-R`, and a new loopback port on every run. Every folder is started, wanted
//! or not, since it may hold data that has yet to move; a node that has left empties its own folder. The cluster map
//! is the only record of the cluster's shape.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Write},
    net::Ipv4Addr,
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result};
use bitshard_cluster::{
    Credentials, Detail, Live, Security,
    layout::{ApplyOptions, apply},
    map::ClusterMap,
};
use bitshard_core::limits;
use bitshard_node::{Node, Timings};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{
    ProcessArgs, expiry,
    http::{self, Health, Metrics},
    listen,
    router::{FrontendArgs, Frontends},
    services::Services,
    storage::StorageArgs,
    timings::TimingArgs,
};
use crate::client;

const NEW_SHAPE: Shape = Shape { shards: 3, replicas: 1 };
const LOADING_POLL: Duration = Duration::from_millis(5);

#[derive(clap::Args)]
pub struct Args {
    /// How many shards; another number than last time moves the data [default: as last time, or 3]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=limits::SHARDS as i64))]
    shards: Option<u16>,
    /// How many nodes in each shard [default: as last time, or 1]
    #[arg(long, value_name = "N", value_parser = PossibleValuesParser::new(["1", "3", "5"]).try_map(|n| n.parse::<u16>()))]
    replicas: Option<u16>,
    /// The folder for all the data; it is made if missing
    #[arg(long, value_name = "DIR", default_value = "bitshard-data")]
    data: PathBuf,
    /// Start though a shard's folders are gone, and with them its keys
    #[arg(long)]
    accept_data_loss: bool,
    #[command(flatten)]
    frontends: FrontendArgs,
    #[command(flatten)]
    storage: StorageArgs,
    #[command(flatten)]
    timings: TimingArgs,
    #[command(flatten)]
    pub(super) process: ProcessArgs,
}

#[derive(Clone, Copy)]
struct Shape {
    shards: u16,
    replicas: u16,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    shard: u16,
    replica: u16,
}

impl Place {
    fn folder(self) -> String {
        format!("shard-{}-replica-{}", self.shard, self.replica)
    }

    fn of_folder(name: &str) -> Option<Self> {
        let (shard, replica) = name.strip_prefix("shard-")?.split_once("-replica-")?;
        Some(Self { shard: shard.parse().ok()?, replica: replica.parse().ok()? }).filter(|place| place.folder() == name)
    }
}

pub async fn run(args: Args, stop: CancellationToken) -> Result<()> {
    let timings = args.timings.check()?;
    let (frontends, web) = args.frontends.bind(args.process.allow_unauthenticated, true)?;
    let banner = format!(
        "  gRPC     {}\n  Redis    {}\n  metrics  http://{}/metrics\n{}Ctrl-C stops it, and keeps the data.",
        frontends.grpc.local_addr()?,
        frontends.resp.local_addr()?,
        web.listener.local_addr()?,
        web.console_url()?.map_or(String::new(), |url| format!("  console  {url}\n")),
    );
    let (metrics, serving) = (http::metrics(), CancellationToken::new());
    let (started, stopping) = (serving.clone(), stop.clone());
    web.spawn(metrics.clone(), move || match (started.is_cancelled(), stopping.is_cancelled()) {
        (false, _) => Health::Starting,
        (true, false) => Health::Ready,
        (true, true) => Health::Unready,
    });

    let mut nodes = Nodes::new(args.data, args.storage, timings)?;
    expiry::register(&metrics, frontends.tls.as_ref(), &nodes.security);
    let mut router = Services::default();
    let serve = async {
        nodes.start_existing().await?;
        let last = nodes.last_shape().await?.unwrap_or(NEW_SHAPE);
        let shape =
            Shape { shards: args.shards.unwrap_or(last.shards), replicas: args.replicas.unwrap_or(last.replicas) };
        router = nodes.form(shape, args.accept_data_loss, frontends, &metrics).await?;
        let Shape { shards, replicas } = shape;
        let plural = |count: u16, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        let (shards, replicas, data) = (plural(shards, "shard"), plural(replicas, "replica"), nodes.data.display());
        // Nobody need be reading.
        let _ = writeln!(io::stdout(), "bitshard is ready: {shards} of {replicas}, with data in {data}\n{banner}");
        serving.cancel();
        Err(tokio::select! {
            error = router.failure() => error,
            error = nodes.services.failure() => error,
        })
    };
    let served = stop.run_until_cancelled(serve).await.unwrap_or(Ok(()));
    // Commands in progress need their nodes.
    let drained = router.stop().await;
    served.and(drained).and(nodes.services.stop().await)
}

struct Nodes {
    data: PathBuf,
    storage: StorageArgs,
    timings: Timings,
    security: Security,
    /// With their addresses.
    running: BTreeMap<Place, (Node, String)>,
    services: Services,
}

impl Nodes {
    fn new(data: PathBuf, storage: StorageArgs, timings: Timings) -> Result<Self> {
        // Without a secret, other users of this machine could go round the tokens by calling a node.
        let mut random = [0; 16];
        getrandom::fill(&mut random).map_err(|error| anyhow::anyhow!("cannot make a cluster secret: {error}"))?;
        let secrets = Credentials::parse(format!("{:032x}", u128::from_le_bytes(random)).as_bytes())?;
        let security = Security { secrets: Some(Live::new(secrets)), tls: None };
        Ok(Self { data, storage, timings, security, running: BTreeMap::new(), services: Services::default() })
    }

    async fn start_existing(&mut self) -> Result<()> {
        let names = fs::create_dir_all(&self.data)
            .and_then(|()| {
                fs::read_dir(&self.data)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()
            })
            .with_context(|| format!("cannot use the folder {}", self.data.display()))?;
        for place in names.iter().filter_map(|name| Place::of_folder(name.to_str()?)) {
            self.start(place).await?;
        }
        Ok(())
    }

    /// Starts a node unless it is running, and returns its address.
    async fn start(&mut self, place: Place) -> Result<String> {
        if let Some((_, address)) = self.running.get(&place) {
            return Ok(address.clone());
        }
        let listener = listen::bind((Ipv4Addr::LOCALHOST, 0).into()).context("cannot listen on a loopback port")?;
        let address = listener.local_addr()?.to_string();
        let node = self.storage.open(self.data.join(place.folder()), None, self.security.clone()).await?;
        self.running.insert(place, (node.clone(), address.clone()));
        let (span, timings) = (tracing::error_span!("node", folder = place.folder()), self.timings);
        self.services.spawn(async move |shutdown| {
            Ok(node.serve(Box::new(listener), timings, shutdown).instrument(span).await?)
        });
        Ok(address)
    }

    /// Returns the shape that was last asked for, once every node has loaded its data. A new cluster has none.
    async fn last_shape(&mut self) -> Result<Option<Shape>> {
        let peers = client::peers(self.security.clone());
        let newest = async {
            let mut maps: Vec<ClusterMap> = Vec::new();
            for (node, address) in self.running.values() {
                while !node.is_started() {
                    tokio::time::sleep(LOADING_POLL).await;
                }
                maps.extend(peers.describe(address, Detail::MAP).await?.map);
            }
            anyhow::Ok(maps.into_iter().max_by_key(|map| map.epoch))
        };
        let map = tokio::select! {
            biased;
            error = self.services.failure() => return Err(error),
            map = newest => map?,
        };
        let shards = map.map(|map| map.wanted.shards).unwrap_or_default();
        Ok(shards.first().map(|first| Shape { shards: shards.len() as u16, replicas: first.len() as u16 }))
    }

    /// Gives the cluster its shape, then opens the frontends.
    async fn form(
        &mut self,
        shape: Shape,
        accept_data_loss: bool,
        frontends: Frontends,
        metrics: &Metrics,
    ) -> Result<Services> {
        let mut layout = vec![Vec::new(); shape.shards.into()];
        for (shard, addresses) in (0..).zip(&mut layout) {
            for replica in 0..shape.replicas {
                addresses.push(self.start(Place { shard, replica }).await?);
            }
        }
        let mut also_ask = Vec::new();
        for (place, (node, address)) in &self.running {
            if place.shard < shape.shards && place.replica < shape.replicas {
                let mut registry = metrics.lock().expect("no holder panics");
                node.register(registry.sub_registry_with_label(("node".into(), place.folder().into())));
            } else {
                also_ask.push(address.clone());
            }
        }
        let peers = client::peers(self.security.clone());
        let formed = async {
            let options = ApplyOptions { also_ask, accept_data_loss, ..Default::default() };
            apply(&peers, &layout, options, |_| {}).await?;
            let dispatcher = frontends.dispatcher(layout.concat(), self.security.clone());
            dispatcher.ready().await;
            Ok(frontends.open(dispatcher, metrics))
        };
        tokio::select! {
            biased;
            error = self.services.failure() => Err(error),
            router = formed => router,
        }
    }
}
