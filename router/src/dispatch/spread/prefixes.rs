//! The prefixes of the keys that should be spread. They are in the cluster map, so every router follows them.

use bitshard_cluster::{map::ClusterMap, peers::ShardConnection};
use bitshard_core::{
    Error, FeatureLevel, Key, ShardId, Wire,
    request::reply_does_not_fit,
    slot::Slot,
    spread::{Census, CensusRequest, Prefixes},
};
use futures_util::future::try_join_all;

use crate::dispatch::Dispatcher;

/// How far the keys agree with the prefixes. While slots move, a key may be counted twice or not at all.
pub struct Progress {
    pub prefixes: Prefixes,
    pub census: Census,
}

impl Dispatcher {
    /// Adds a prefix, or removes it. Returns whether that has changed anything.
    pub async fn set_spread_prefix(&self, prefix: &Key, is_listed: bool) -> Result<bool, Error> {
        self.find_cluster().await?;
        self.0.level_gate.clearance_for(FeatureLevel::TWO).await.check(FeatureLevel::TWO)?;
        let edit = |map: &ClusterMap| {
            Ok(map.spread.with(prefix, is_listed)?.map(|spread| ClusterMap { spread, ..map.clone() }))
        };
        self.edit_map(edit).await
    }

    /// Asks shard 0, since another router may just have changed them.
    pub async fn current_spread_prefixes(&self) -> Result<Prefixes, Error> {
        self.find_cluster().await?;
        self.edit_map(|_| Ok(None)).await.map(|_| self.spread_prefixes())
    }

    pub async fn spread_progress(&self) -> Result<Progress, Error> {
        let prefixes = self.current_spread_prefixes().await?;
        let counts = vec![0; prefixes.list().len()];
        let mut census = Census { spread: counts.clone(), to_spread: counts, ..Census::default() };
        let shards = self.0.directory.shards().take_while(|_| prefixes.generation > 0);
        for more in try_join_all(shards.map(|shard| self.take_census(shard, &prefixes)).collect::<Vec<_>>()).await? {
            census.spread.iter_mut().zip(more.spread).for_each(|(total, count)| *total += count);
            census.to_spread.iter_mut().zip(more.to_spread).for_each(|(total, count)| *total += count);
            census.to_make_whole += more.to_make_whole;
        }
        Ok(Progress { prefixes, census })
    }

    pub(super) async fn take_census(&self, shard: ShardId, prefixes: &Prefixes) -> Result<Census, Error> {
        let first_slot = Slot::of(&self.environment().random.id::<u64>().to_le_bytes());
        let request = &CensusRequest { prefixes: prefixes.clone(), first_slot };
        let call = |mut client: ShardConnection| async move { client.take_census(request.to_message()).await };
        let census = self.call_shard(shard, call).await.map_err(|refusal| refusal.into_error(shard))?;
        Census::from_message(census).map_err(|_| reply_does_not_fit())
    }
}
