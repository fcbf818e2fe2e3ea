//! Commands that concern every slot: DBSIZE, SCAN, KEYS and FLUSH.
//!
//! Each shard says which slots it has covered, and the router asks again for the rest. So every slot counts exactly
//! once, even while slots move.

use std::collections::BTreeMap;

use bitshard_cluster::{
    Backoff,
    peers::{ShardConnection, Traffic},
};
use bitshard_core::{
    Db, Error, Key, Refusal, ShardId, Wire,
    command::{Command, Flush},
    request::{KeyPage, Outcome, Reply, reply_does_not_fit},
    scan::{END_POSITION, Scan, SlotScanRequest, SlotScanResponse, slots_from},
    slot::SlotSet,
    within,
};
use bytes::Bytes;
use futures_util::future::try_join_all;

use super::{Dispatcher, attempts::Undelivered, receipt::RequestId};

/// How many keys one step of KEYS, or of another walk over all keys, looks at.
pub const WALK_STEP: u32 = 30_000;
/// The longest reply to KEYS.
const KEYS_BYTES: usize = 512 << 20;

impl Dispatcher {
    pub(super) async fn db_size(&self, db: Db) -> Outcome {
        let responses = self.scan_slots(db, SlotSet::full(), None).await?;
        Ok(Reply::Integer(responses.iter().map(|response| response.count as i64).sum()))
    }

    pub(super) async fn scan(&self, db: Db, scan: Scan) -> Result<KeyPage, Error> {
        // Each shard is asked for more than an even share, since what it finds beyond the others' reach is dropped.
        let shards = self.0.directory.shards().len().max(1) as u32;
        let count = scan.count.div_ceil(shards).saturating_add(scan.count.isqrt());
        let responses = self.scan_slots(db, slots_from(scan.cursor), Some(Scan { count, ..scan })).await?;
        let reached = responses.iter().map(|response| response.reached).min().unwrap_or(END_POSITION);
        let found = responses.into_iter().flat_map(|response| response.keys);
        let keys = found.filter(|(position, _)| *position < reached).map(|(_, key)| key).collect();
        Ok(KeyPage { cursor: reached % END_POSITION, keys })
    }

    pub(super) async fn keys(&self, db: Db, pattern: Bytes) -> Outcome {
        let (mut cursor, mut keys, mut bytes) = (0, Vec::new(), 0);
        loop {
            let page = self.scan(db, Scan { cursor, count: WALK_STEP, pattern: Some(pattern.clone()), kind: None });
            let page = page.await?;
            bytes += page.keys.iter().map(|key| key.len() + size_of::<Bytes>()).sum::<usize>();
            within("the reply to KEYS (use SCAN), in bytes,", bytes, KEYS_BYTES)?;
            keys.extend(page.keys);
            cursor = page.cursor;
            if cursor == 0 {
                return Ok(Reply::Keys(KeyPage { cursor, keys }));
            }
        }
    }

    pub(super) async fn flush(&self, db: Option<Db>, id: RequestId) -> Outcome {
        let receipt = &id.receipt(&[b"flush", &db.map_or(u32::MAX, Db::number).to_le_bytes()]);
        self.cover(SlotSet::full(), |shard, slots| async move {
            let (key, op) =
                (Key::new(db.unwrap_or_default(), Bytes::new()), Flush { all_databases: db.is_none(), slots });
            match self.deliver_one(shard, Command { key, receipt: receipt.clone(), op: op.into() }).await {
                Ok(outcome) => Ok((outcome?.expect()?, ())),
                Err(Undelivered::Refused(refusal)) => nothing_if_gone(refusal, shard),
                Err(Undelivered::Failed(error)) => Err(error),
            }
        })
        .await?;
        Ok(Reply::Ok)
    }

    async fn scan_slots(&self, db: Db, slots: SlotSet, scan: Option<Scan>) -> Result<Vec<SlotScanResponse>, Error> {
        let scan = &scan;
        self.cover(slots, |shard, slots| async move {
            let request = &SlotScanRequest { db, slots, scan: scan.clone() };
            let call = |mut client: ShardConnection| async move { client.survey(request.to_message()).await };
            match self.0.directory.call(shard, Traffic::Bulk, self.deadline(), call).await {
                Ok(message) => {
                    let response = SlotScanResponse::from_message(message).map_err(|_| reply_does_not_fit())?;
                    Ok((response.slots.clone(), response))
                }
                Err(refusal) => nothing_if_gone(refusal, shard),
            }
        })
        .await
    }

    /// Asks shards about slots until each slot has been covered once. `ask` returns the slots that the shard covered,
    /// and its answer. The result has the answers that covered any slot.
    async fn cover<T, F: Future<Output = Result<(SlotSet, T), Error>>>(
        &self,
        slots: SlotSet,
        ask: impl Fn(ShardId, SlotSet) -> F,
    ) -> Result<Vec<T>, Error> {
        let (mut remaining, mut answers) = (slots, Vec::new());
        let mut record = |remaining: &mut SlotSet, (covered, answer): (SlotSet, T)| {
            remaining.subtract(&covered);
            answers.extend((!covered.is_empty()).then_some(answer));
        };
        let asked = self.by_owner(&remaining).into_iter().map(|(shard, slots)| ask(shard, slots));
        try_join_all(asked).await?.into_iter().for_each(|answer| record(&mut remaining, answer));

        // The map is behind, so any shard may have the rest. They are asked in turn, so that no two cover one slot.
        let mut backoff = Backoff::lasting(self.0.patience);
        while let Some(slot) = remaining.first() {
            self.prepare_retry(Refusal::Frozen, self.0.directory.owners().of(slot), &mut backoff).await?;
            for shard in self.0.directory.shards() {
                if !remaining.is_empty() {
                    let answer = ask(shard, remaining.clone()).await?;
                    record(&mut remaining, answer);
                }
            }
        }
        Ok(answers)
    }

    fn by_owner(&self, slots: &SlotSet) -> BTreeMap<ShardId, SlotSet> {
        let owners = self.0.directory.owners();
        let mut by_owner = BTreeMap::<ShardId, SlotSet>::new();
        slots.iter().for_each(|slot| by_owner.entry(owners.of(slot)).or_default().insert(slot));
        by_owner
    }
}

/// A shard that has left the cluster covers nothing, so its answer is an empty one. Any other refusal is an error.
pub fn nothing_if_gone<T: Default>(refusal: Refusal, shard: ShardId) -> Result<T, Error> {
    if matches!(refusal, Refusal::Moved(_)) { Ok(T::default()) } else { Err(refusal.into_error(shard)) }
}
