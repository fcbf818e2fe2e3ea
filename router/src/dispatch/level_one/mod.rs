//! How requests across shards run while the cluster is at feature level 1, which has no transactions.
//!
//! They run as in the first release: step by step, in an order that is safe to repeat, but not at one instant. Nothing
//! here is used from level 2 on.

mod relocate;

use bitshard_cluster::{Backoff, TraceId, peers::ShardConnection};
use bitshard_core::{
    Db, Error, Refusal, ShardId, Wire,
    command::{Command, Flush},
    evaluation::{Query, StoreGoal},
    fragment::{DumpOf, DumpRequest},
    request::{Outcome, Reply, Request},
    slot::SlotSet,
};
use bytes::Bytes;

use super::{
    Dispatcher,
    attempts::Undelivered,
    deliver::Manner,
    dump::{Sink, relay},
    only,
    receipt::RequestId,
    scope::Scope,
    transaction::{Halt, key_of},
};

impl Dispatcher {
    pub(super) async fn run_at_level_one(&self, request: Request, id: RequestId, trace: TraceId) -> Outcome {
        match request {
            Request::Store { query, destination, goal } => {
                self.store_unlocked(query, destination, goal, id, trace).await
            }
            Request::Rename { source, destination, replace } => self.rename(source, destination, replace, id).await,
            Request::Copy { source, destination, replace } => self.copy(source, destination, replace, id).await,
            Request::Flush(db) => self.flush_each_shard(db, id).await,
            request => self.run_directly(request, id, trace).await,
        }
    }

    /// Streams each shard's keys as of an instant of its own.
    pub(super) async fn dump_each_shard(&self, sink: &Sink) -> Result<(), Error> {
        let (mut remaining, mut backoff) = (SlotSet::full(), Backoff::lasting(self.0.patience));
        loop {
            for shard in self.0.directory.shards() {
                let request = &DumpRequest { of: DumpOf::Slots(remaining.clone()), within: None };
                let call = |mut client: ShardConnection| async move { client.dump(request.to_message()).await };
                let covered = match self.call_shard(shard, call).await {
                    Ok(dump) => relay(shard, dump, sink).await?,
                    Err(Refusal::Moved(_)) => continue,
                    Err(refusal) => return Err(refusal.into_error(shard)),
                };
                remaining.subtract(&covered);
                if !covered.is_empty() {
                    backoff = Backoff::lasting(self.0.patience);
                }
            }
            // A slot that no shard has covered is on its way from one to another.
            let Some(slot) = remaining.first() else { return Ok(()) };
            self.prepare_retry(Refusal::Frozen, self.0.directory.owners().of(slot), &mut backoff).await?;
        }
    }

    /// Evaluating changes no key, so it can always be repeated. The command that installs the result is applied once.
    async fn store_unlocked(
        &self,
        query: Query,
        destination: Bytes,
        goal: StoreGoal,
        id: RequestId,
        trace: TraceId,
    ) -> Outcome {
        let mut backoff = Backoff::lasting(self.0.patience);
        loop {
            let (evaluator, install) =
                Scope::Direct(self).store(query.clone(), destination.clone(), goal, &id, trace).await?;
            match self.deliver_one(evaluator, install).await {
                Ok(outcome) => return outcome,
                Err(Undelivered::Failed(error)) => return Err(error),
                Err(Undelivered::Refused(refusal)) => self.prepare_retry(refusal, evaluator, &mut backoff).await?,
            }
        }
    }

    async fn flush_each_shard(&self, db: Option<Db>, id: RequestId) -> Outcome {
        let receipt = &id.of_flush(db);
        self.cover(SlotSet::full(), |shard, slots| async move {
            let op = Flush { all_databases: db.is_none(), slots }.into();
            match self.deliver_one(shard, Command { key: key_of(db), receipt: receipt.clone(), op }).await {
                Ok(outcome) => Ok((outcome?.expect()?, ())),
                // A shard that has left the cluster covers nothing.
                Err(Undelivered::Refused(Refusal::Moved(_))) => Ok(Default::default()),
                Err(undelivered) => Err(Halt::undelivered(shard, undelivered)),
            }
        })
        .await?;
        Ok(Reply::Ok)
    }

    async fn deliver_one(&self, shard: ShardId, command: Command) -> Result<Outcome, Undelivered> {
        self.deliver(shard, &[command], Manner::Divisible).await.map(only)
    }
}
