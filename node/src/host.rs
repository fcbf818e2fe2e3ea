//! What a node has whether or not it is a replica: its folder, its identity and its view of the cluster.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use bitshard_cluster::{Directory, Peers, node_status::Identity};
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::{Config, Error, controller::Obstacles, disk::Folder, metrics::Metrics, replica::Replica};

pub struct Host {
    pub config: Config,
    pub folder: Arc<Folder>,
    pub directory: Arc<Directory>,
    pub metrics: Arc<Metrics>,
    /// The identity that is on disk.
    pub identity: watch::Sender<Identity>,
    /// `None` while the node is blank, or loading its data.
    replica: watch::Sender<Option<Arc<Replica>>>,
    pub obstacles: Arc<Obstacles>,
    /// Is cancelled once the replica has stopped, which ends the gRPC server.
    pub closing: CancellationToken,
    has_loaded: AtomicBool,
    /// When the node last had reason to think that a shard lacks the replica at this address.
    missed_at: Mutex<Instant>,
}

impl Host {
    pub fn open(config: Config) -> Result<Self, Error> {
        let (folder, identity) = Folder::open(config.disk.clone(), &config.data, &config.environment.random)?;
        let directory = Directory::new(Peers::new(config.security.clone(), config.environment.connector.clone()));
        if identity.assignment.is_some() {
            let map = folder.read_map()?;
            if map.level > config.max_level() {
                tracing::warn!(level = map.level.number(), "--max-feature-level cannot lower the cluster's level");
            }
            directory.offer(&map);
        }
        let metrics = Metrics::default();
        metrics.max_memory_bytes.set(config.limits.max_memory_bytes.unwrap_or(0) as i64);
        metrics.max_data_bytes.set(config.limits.max_data_bytes.unwrap_or(0) as i64);
        Ok(Self {
            config,
            folder: Arc::new(folder),
            directory: Arc::new(directory),
            metrics: Arc::new(metrics),
            identity: watch::Sender::new(identity),
            replica: watch::Sender::new(None),
            obstacles: Arc::default(),
            closing: CancellationToken::new(),
            has_loaded: AtomicBool::new(identity.assignment.is_none()),
            missed_at: Mutex::new(Instant::now()),
        })
    }

    pub fn replica(&self) -> Option<Arc<Replica>> {
        self.replica.borrow().clone()
    }

    /// Sets the replica that the services call.
    pub fn publish(&self, replica: Option<Arc<Replica>>) {
        self.replica.send_replace(replica);
        self.has_loaded.store(true, Relaxed);
    }

    pub fn is_started(&self) -> bool {
        self.has_loaded.load(Relaxed)
    }

    /// Notes that a cluster expects a replica at this address, which this node is not.
    pub fn note_missed(&self) {
        *self.missed_at.lock().expect("no holder panics") = Instant::now();
    }

    /// A blank node cannot tell from its folder whether it is new or has lost its disk. But the peers of a lost replica
    /// keep calling it, and so does the controller. So a blank node is ready only after a silence.
    pub fn is_ready(&self) -> bool {
        if self.identity.borrow().assignment.is_none() {
            return self.missed_at.lock().expect("no holder panics").elapsed() >= self.config.blank_ready_after;
        }
        self.replica().is_some_and(|replica| replica.leadership.status().is_current)
    }
}
