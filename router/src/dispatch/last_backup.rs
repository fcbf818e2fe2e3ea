//! The time of the last complete backup. It is kept in the cluster map, so every router knows it and no restart loses
//! it. It never falls, and is never ahead of the clock of the router that recorded it.

use std::{fmt, sync::Arc};

use bitshard_cluster::{
    Backoff, Directory,
    map::{ClusterMap, PutMap},
    peers::{ShardConnection, Traffic, in_time},
};
use bitshard_core::{Error, FeatureLevel, ShardId, UnixMs, Wire};
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};
use tonic::Response;

use super::Dispatcher;

impl Dispatcher {
    /// Records a backup that began at `started`. Returns false at feature level 1, whose map has no place for it.
    pub async fn record_backup(&self, started: UnixMs) -> Result<bool, Error> {
        self.find_cluster().await?;
        // A time in the future would silence the alert for an overdue backup until then.
        let last_backup = Some(started.min(self.0.environment.clock.now()));
        let (directory, deadline) = (&self.0.directory, self.deadline());
        let mut backoff = Backoff::until(deadline);
        let failure = |cause| Error::Unavailable { shard: ShardId::FIRST, cause };
        loop {
            let map = directory.map().ok_or(Error::NoCluster)?;
            if map.lowest_level() < FeatureLevel::TWO {
                return Ok(false);
            }
            if map.last_backup >= last_backup {
                return Ok(true);
            }
            let next = ClusterMap { epoch: map.epoch + 1, last_backup, ..ClusterMap::clone(&map) };
            let put = &PutMap { replaces_epoch: map.epoch, map: next };
            let replace = |mut client: ShardConnection| async move {
                in_time(self.0.patience, client.replace_map(put.to_message())).await.map(Response::new)
            };
            let answer = directory.call(ShardId::FIRST, Traffic::Small, deadline, replace).await;
            let answer = answer.map_err(|refusal| refusal.into_error(ShardId::FIRST))?;
            let current = ClusterMap::from_message(answer).map_err(|malformed| failure(malformed.to_string()))?;
            directory.offer(&current);
            // Another change of the map has come first.
            if current.last_backup < last_backup && !backoff.pause().await {
                return Err(failure("its map keeps changing".into()));
            }
        }
    }
}

/// Has no value until the router has a map, since 0 would say that there has been no backup.
pub struct Gauge(pub Arc<Directory>);

impl Collector for Gauge {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let Some(map) = self.0.map() else { return Ok(()) };
        let name = "bitshard_router_last_backup_timestamp_seconds";
        let help = "When the last complete backup began, or 0 if none is recorded.";
        let seconds = map.last_backup.map_or(0.0, |time| time.0 as f64 / 1e3);
        encoder.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&seconds)
    }
}

impl fmt::Debug for Gauge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gauge").finish_non_exhaustive()
    }
}
