//! A node's calls to the leaders of other shards, for operands, keys, moves and transactions.

use std::{sync::Arc, time::Duration};

use bitshard_cluster::{
    Directory,
    map::{ClusterMap, Move, Owners},
    peers::{ShardConnection, Traffic, cause, in_time, next_message},
};
use bitshard_core::{
    Refusal, ShardId, Unreachable, Wire,
    transaction::{SettleRequest, SettleResponse},
};
use tokio::time::Instant;
use tonic::{Response, Status, Streaming};

/// How long a node looks for another shard's leader before it tells its own caller.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct OtherShards(Arc<Directory>);

impl OtherShards {
    pub fn new(directory: Arc<Directory>) -> Self {
        Self(directory)
    }

    pub fn map(&self) -> Option<Arc<ClusterMap>> {
        self.0.map()
    }

    pub fn owners(&self) -> Owners {
        self.0.owners()
    }

    /// Corrects the owners of the slots that a refusal tells about.
    pub fn learn_from(&self, refusal: &Refusal) {
        self.0.learn_from(refusal);
    }

    /// Asks a move's target whether it serves the move's slots.
    pub async fn has_arrived(&self, step: &Move) -> Result<bool, Refusal> {
        self.0.has_arrived(step).await
    }

    pub async fn settle(&self, shard: ShardId, request: &SettleRequest) -> Result<SettleResponse, Refusal> {
        let call = |mut client: ShardConnection| async move {
            in_time(PATIENCE, client.settle(request.to_message())).await.map(Response::new)
        };
        Ok(Wire::from_message(self.call_over(Traffic::Small, shard, call).await?)?)
    }

    /// Calls a shard's leader. The call must be safe to repeat.
    pub async fn call<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        shard: ShardId,
        call: impl FnMut(ShardConnection) -> F,
    ) -> Result<T, Refusal> {
        self.call_over(Traffic::Bulk, shard, call).await
    }

    pub async fn call_over<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        traffic: Traffic,
        shard: ShardId,
        call: impl FnMut(ShardConnection) -> F,
    ) -> Result<T, Refusal> {
        let answer = self.0.call(shard, traffic, Instant::now() + PATIENCE, call).await;
        answer.inspect_err(|refusal| self.learn_from(refusal))
    }

    /// Returns the next message of a shard's stream, which must have one.
    pub async fn next<T: Wire>(shard: ShardId, stream: &mut Streaming<T::Message>) -> Result<T, Refusal> {
        next_message(stream).await.map_err(|status| match Refusal::of(&status) {
            Some(damage @ Refusal::Damaged(_)) => damage,
            _ => Refusal::Unreachable(Unreachable { shard, cause: cause(&status) }),
        })
    }
}
