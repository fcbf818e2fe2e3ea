//! Commands that concern every slot: DBSIZE, SCAN, KEYS and FLUSH.
//!
//! Each shard says which slots it covered, and the rest are asked for again, so every slot counts exactly once even
//! while slots move.

use std::collections::BTreeMap;

use bitshard_proto::{
    Error,
    internal::{Command, Flush, Kind, ScanRequest, SurveyRequest, SurveyResponse, command::Op, refusal::Reason},
    net::Lane,
    shards::Backoff,
    slot::{END_POSITION, POSITION_HASH_BITS, Slot, SlotSet},
};
use bytes::Bytes;
use futures_util::future::try_join_all;

use super::{Dispatcher, Outcome, Reply, check, deliver::Undelivered, receipt::RequestId, unexpected_reply};

/// How many keys one step of KEYS, or of another walk over all keys, looks at.
pub const WALK_STEP: u32 = 30_000;
/// The longest reply to KEYS.
const KEYS_BYTES: usize = 512 << 20;

impl Dispatcher {
    pub(super) async fn db_size(&self, db: u32) -> Outcome {
        let surveys = self.survey(db, SlotSet::full(), None).await?;
        Ok(Reply::Integer(surveys.iter().map(|survey| survey.count as i64).sum()))
    }

    /// The next cursor, and the keys up to it. A cursor is a place in an order that no move or resize changes.
    pub(super) async fn scan(
        &self,
        db: u32,
        cursor: u64,
        count: u32,
        pattern: Option<Bytes>,
        kind: Option<Kind>,
    ) -> Result<(u64, Vec<Bytes>), Error> {
        let slots = Slot::all().filter(|slot| u64::from(slot.number()) >= cursor >> POSITION_HASH_BITS).collect();
        let shards = self.0.shards.map().map_or(1, |map| map.shards.len() as u32);
        // More than an even share, since what a shard finds beyond the slowest one's reach is dropped.
        let count = count.div_ceil(shards).saturating_add(count.isqrt());
        let surveys = self.survey(db, slots, Some(ScanRequest { cursor, count, pattern, kind: kind.map(Into::into) }));
        let surveys = surveys.await?;
        let reached = surveys.iter().map(|survey| survey.reached).min().unwrap_or(END_POSITION);
        let found = surveys.into_iter().flat_map(|survey| survey.positions.into_iter().zip(survey.keys));
        let keys = found.filter(|(position, _)| *position < reached).map(|(_, key)| key).collect();
        Ok((reached % END_POSITION, keys))
    }

    pub(super) async fn keys(&self, db: u32, pattern: Bytes) -> Outcome {
        let (mut cursor, mut keys, mut bytes) = (0, Vec::new(), 0);
        loop {
            let found;
            (cursor, found) = self.scan(db, cursor, WALK_STEP, Some(pattern.clone()), None).await?;
            bytes += found.iter().map(|key| key.len() + size_of::<Bytes>()).sum::<usize>();
            check::within("the reply to KEYS (use SCAN), in bytes,", bytes, KEYS_BYTES)?;
            keys.extend(found);
            if cursor == 0 {
                return Ok(Reply::Keys { cursor, keys });
            }
        }
    }

    pub(super) async fn flush(&self, db: Option<u32>, id: RequestId) -> Outcome {
        let receipt = &id.receipt(&[b"flush", &db.unwrap_or(u32::MAX).to_le_bytes()]);
        self.cover(SlotSet::full(), |shard, slots| async move {
            let op = Some(Op::Flush(Flush { all_databases: db.is_none(), slots }));
            let command = Command { db: db.unwrap_or_default(), key: Bytes::new(), receipt: receipt.clone(), op };
            match self.deliver(shard, &[command], false).await {
                Ok(mut outcomes) => match outcomes.pop().transpose()? {
                    Some(Reply::Value(covered)) => Ok((covered.concat().into(), ())),
                    _ => Err(unexpected_reply()),
                },
                Err(Undelivered::Refused(reason)) => nothing_covered(reason, shard),
                Err(Undelivered::Failed(error)) => Err(error),
            }
        })
        .await?;
        Ok(Reply::Ok)
    }

    async fn survey(&self, db: u32, slots: SlotSet, scan: Option<ScanRequest>) -> Result<Vec<SurveyResponse>, Error> {
        let scan = &scan;
        self.cover(slots, |shard, slots| async move {
            let request = &SurveyRequest { db, slots, scan: scan.clone() };
            let call = |mut client: super::ShardClient<_>| async move { client.survey(request.clone()).await };
            match self.0.shards.call(shard, Lane::Bulk, self.deadline(), call).await {
                Ok(survey) => Ok((survey.get_ref().slots.clone(), survey.into_inner())),
                Err(reason) => nothing_covered(reason, shard),
            }
        })
        .await
    }

    /// Asks shards about slots until each slot has been covered once, and gives the answers that covered any.
    async fn cover<T, F: Future<Output = Result<(Bytes, T), Error>>>(
        &self,
        slots: SlotSet,
        ask: impl Fn(u32, Bytes) -> F,
    ) -> Result<Vec<T>, Error> {
        let (mut remaining, mut answers) = (slots, Vec::new());
        let mut record = |remaining: &mut SlotSet, (covered, answer): (Bytes, T)| {
            let covered = SlotSet::from_bytes(&covered);
            remaining.subtract(&covered);
            answers.extend((!covered.is_empty()).then_some(answer));
        };
        let asked = self.by_owner(&remaining).into_iter().map(|(shard, slots)| ask(shard, slots.to_bytes()));
        try_join_all(asked).await?.into_iter().for_each(|answer| record(&mut remaining, answer));

        // The map is behind, so any shard may have the rest. They are asked in turn, lest two cover one slot.
        let mut backoff = Backoff::lasting(self.0.patience);
        while let Some(slot) = remaining.first() {
            self.prepare_retry(Reason::Frozen(Default::default()), self.0.shards.owners().of(slot), &mut backoff)
                .await?;
            for shard in 0..self.0.shards.map().map_or(0, |map| map.shards.len() as u32) {
                if !remaining.is_empty() {
                    let answer = ask(shard, remaining.to_bytes()).await?;
                    record(&mut remaining, answer);
                }
            }
        }
        Ok(answers)
    }

    fn by_owner(&self, slots: &SlotSet) -> BTreeMap<u32, SlotSet> {
        let owners = self.0.shards.owners();
        let mut shares = BTreeMap::<u32, SlotSet>::new();
        slots.iter().for_each(|slot| shares.entry(owners.of(slot)).or_default().insert(slot));
        shares
    }
}

/// A shard that has left the cluster covers nothing. Any other refusal is an error.
pub fn nothing_covered<T: Default>(reason: Reason, shard: u32) -> Result<(Bytes, T), Error> {
    match reason {
        Reason::Moved(_) => Ok(Default::default()),
        reason => Err(Error::from_refusal(reason, shard)),
    }
}
