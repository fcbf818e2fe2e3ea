//! The time of the last complete backup. It is kept in the cluster map, so every router knows it and no restart loses
//! it. It never falls, and is never ahead of the clock of the router that recorded it.

use std::{fmt, sync::Arc};

use bitshard_cluster::{Directory, map::ClusterMap};
use bitshard_core::{Error, UnixMs};
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};

use super::Dispatcher;

impl Dispatcher {
    /// Records a backup that began at `started`. Returns false at feature level 1, whose map has no place for it.
    pub async fn record_backup(&self, started: UnixMs) -> Result<bool, Error> {
        self.find_cluster().await?;
        // A time in the future would silence the alert for an overdue backup until then.
        let last_backup = Some(started.min(self.0.environment.clock.now()));
        if !self.has_transactions() {
            return Ok(false);
        }
        let edit =
            |map: &ClusterMap| Ok((map.last_backup < last_backup).then(|| ClusterMap { last_backup, ..map.clone() }));
        self.edit_map(edit).await.map(|_| true)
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
