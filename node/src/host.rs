//! What a node has whether or not it is a replica: its folder, its identity and its view of the cluster.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use bitshard_proto::{internal::Identity, net::Peers, shards::Shards};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{Config, Error, disk::Folder, metrics::Metrics, replica::Replica};

pub struct Host {
    pub config: Config,
    pub folder: Arc<Folder>,
    pub shards: Arc<Shards>,
    pub metrics: Arc<Metrics>,
    /// As it is on disk.
    pub identity: watch::Sender<Identity>,
    /// `None` while the node is blank, or loading its data.
    pub replica: watch::Sender<Option<Arc<Replica>>>,
    /// The controller's last complaints: about members, and about moves.
    pub obstacles: Mutex<[String; 2]>,
    pub closing: CancellationToken,
    has_loaded: AtomicBool,
}

impl Host {
    pub fn open(config: Config) -> Result<Self, Error> {
        let (folder, identity) = Folder::open(&config.data)?;
        let shards = Shards::new(Peers::new(config.security.clone()));
        if identity.assignment.is_some() {
            shards.offer(folder.read_map()?);
        }
        let metrics = Metrics::default();
        metrics.max_memory_bytes.set(config.max_memory_bytes.unwrap_or(0) as i64);
        Ok(Self {
            config,
            folder: Arc::new(folder),
            shards: Arc::new(shards),
            metrics: Arc::new(metrics),
            identity: watch::Sender::new(identity),
            replica: watch::Sender::new(None),
            obstacles: Mutex::default(),
            closing: CancellationToken::new(),
            has_loaded: AtomicBool::new(identity.assignment.is_none()),
        })
    }

    pub fn replica(&self) -> Option<Arc<Replica>> {
        self.replica.borrow().clone()
    }

    pub fn publish(&self, replica: Option<Arc<Replica>>) {
        self.replica.send_replace(replica);
        self.has_loaded.store(true, Relaxed);
    }

    pub fn is_started(&self) -> bool {
        self.has_loaded.load(Relaxed)
    }

    /// A blank node is ready, since a cluster cannot be created until its nodes are.
    pub fn is_ready(&self) -> bool {
        let is_blank = self.identity.borrow().assignment.is_none();
        is_blank || self.replica().is_some_and(|replica| replica.standing().is_current)
    }
}
