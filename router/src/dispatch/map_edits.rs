//! Changing the cluster map from a router. Shard 0 takes a new map only in place of the one that it was made from.

use bitshard_cluster::{
    Backoff,
    map::{ClusterMap, PutMap},
    peers::{ShardConnection, Traffic, in_time},
};
use bitshard_core::{Error, ShardId, Wire};
use tonic::Response;

use super::Dispatcher;

impl Dispatcher {
    /// Applies `edit` to the current map, until it finds nothing left to change and returns `None`. Returns whether there
    /// was anything.
    pub(super) async fn edit_map(
        &self,
        edit: impl Fn(&ClusterMap) -> Result<Option<ClusterMap>, Error>,
    ) -> Result<bool, Error> {
        let (directory, deadline) = (&self.0.directory, self.deadline());
        let (mut backoff, mut has_edited) = (Backoff::until(deadline), false);
        let failure = |cause| Error::Unavailable { shard: ShardId::FIRST, cause };
        loop {
            let map = directory.map().ok_or(Error::NoCluster)?;
            let next = edit(&map)?;
            has_edited |= next.is_some();
            // The router's copy may be behind. A map with the same epoch replaces nothing, and fetches the current one.
            let next = next.map_or_else(|| ClusterMap::clone(&map), |next| ClusterMap { epoch: map.epoch + 1, ..next });
            let put = &PutMap { replaces_epoch: map.epoch, map: next };
            let replace = |mut client: ShardConnection| async move {
                in_time(self.0.patience, client.replace_map(put.to_message())).await.map(Response::new)
            };
            let answer = directory.call(ShardId::FIRST, Traffic::Small, deadline, replace).await;
            let answer = answer.map_err(|refusal| refusal.into_error(ShardId::FIRST))?;
            let current = ClusterMap::from_message(answer).map_err(|malformed| failure(malformed.to_string()))?;
            directory.offer(&current);
            if edit(&current)?.is_none() {
                return Ok(has_edited);
            }
            if !backoff.pause().await {
                return Err(failure("its map keeps changing".into()));
            }
        }
    }
}
