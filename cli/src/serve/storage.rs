//! The settings of a node's replica, which `node` and `up` share.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use bitshard_cluster::{Environment, Security};
use bitshard_core::FeatureLevel;
use bitshard_node::{Config, Fsync, Limits, Node, SystemDisk};

use crate::units;

#[derive(clap::Args)]
#[command(next_help_heading = "Storage")]
pub struct StorageArgs {
    /// When a shard of one node syncs a write to disk; a replicated shard always does
    #[arg(long, value_name = "WHEN", default_value = "always", ignore_case = true)]
    fsync: FsyncPolicy,
    /// If the log is damaged, go on with what is left of it, though acknowledged writes may be missing
    #[arg(long)]
    accept_log_loss: bool,
    /// If a shard of one node has damaged segments, remove the keys that they spoil, and log their names
    #[arg(long)]
    drop_damaged_keys: bool,
    /// The memory that a node's data, cache and transfers may take, such as 4GiB; the rest stays on disk [default: no limit]
    #[arg(long, value_name = "SIZE", value_parser = units::some_bytes)]
    max_memory: Option<u64>,
    /// Refuse writes that grow a shard's data past this size, in memory and on disk together [default: no limit]
    #[arg(long, value_name = "SIZE", value_parser = units::some_bytes)]
    max_data: Option<u64>,
    /// The most that a node keeps of operands and results, within a quarter of --max-memory; 0 turns the cache off
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = units::bytes)]
    cache_size: u64,
    /// Keep the cluster at or below this feature level, so that an upgrade can be rolled back [default: no limit]
    #[arg(long, value_name = "LEVEL", value_parser = clap::value_parser!(u32).range(1..))]
    max_feature_level: Option<u32>,
    /// How long a blank node stays unready, in case it has lost its disk and its shard has yet to find it
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = units::duration)]
    blank_ready_after: Duration,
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
        if self.max_memory.is_some() {
            super::resources::return_memory_promptly();
        }
        let config = Config {
            data,
            advertise,
            fsync,
            accepts_log_loss: self.accept_log_loss,
            drops_damaged_keys: self.drop_damaged_keys,
            limits: Limits {
                max_memory_bytes: self.max_memory,
                max_data_bytes: self.max_data,
                cache_bytes: self.cache_size,
            },
            security,
            max_feature_level: self.max_feature_level.map(FeatureLevel::new),
            blank_ready_after: self.blank_ready_after,
            slack_entries: Config::SLACK_ENTRIES,
            min_stored_bytes: Config::MIN_STORED_BYTES,
            environment: Environment::system(),
            disk: Arc::new(SystemDisk),
        };
        Ok(Node::open(config).await?)
    }
}
