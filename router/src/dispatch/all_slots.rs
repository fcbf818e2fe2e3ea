//! Commands that concern every slot: DBSIZE, SCAN, KEYS and RANDOMKEY. They are not of one instant.
//!
//! Each shard says which slots it has covered, and the router asks again for the rest. So every slot counts exactly
//! once, even while slots move.

use bitshard_cluster::{Backoff, peers::ShardConnection};
use bitshard_core::{
    Db, Refusal, ShardId, Wire,
    request::{KeyPage, Reply, reply_does_not_fit},
    scan::{
        Deadlines, END_POSITION, Scan, SlotScanRequest, SlotScanResponse, position, slots_from, within_sorted_bytes,
    },
    slot::{Slot, SlotSet},
    within,
};
use bytes::Bytes;
use futures_util::future::try_join_all;

use super::{
    Dispatcher,
    scope::Scope,
    transaction::{Halt, slots_by_owner},
};

/// How many keys one step of KEYS, or of another walk over all keys, looks at.
pub const WALK_STEP: u32 = 30_000;
/// The longest reply to KEYS.
const KEYS_BYTES: usize = 512 << 20;
/// RANDOMKEY chooses among this many keys or more, so that the gaps between their positions hardly matter.
const SAMPLED_KEYS: usize = 8;

impl Scope<'_, '_> {
    pub async fn db_size(&mut self, db: Db) -> Result<Reply, Halt> {
        let responses = self.scan_slots(of_all_slots(db)).await?;
        Ok(Reply::Integer(total(&responses)))
    }

    pub async fn db_stats(&mut self, db: Db) -> Result<Reply, Halt> {
        let responses = self.scan_slots(SlotScanRequest { with_deadlines: true, ..of_all_slots(db) }).await?;
        let deadlines: Option<Deadlines> = responses.iter().map(|response| response.deadlines).collect();
        let now = self.dispatcher().environment().clock.now();
        let mean_ttl = deadlines.map(|all| all.mean_ms.saturating_sub(now.0) as i64);
        Ok(Reply::Integers(vec![Some(total(&responses)), deadlines.map(|all| all.count as i64), mean_ttl]))
    }

    /// Picks a key from those that follow a random position. It then picks again within that key's slot, since the keys of
    /// one hash tag are all close together.
    pub async fn random_key(&mut self, db: Db) -> Result<Option<Bytes>, Halt> {
        let random = &self.dispatcher().environment().random;
        let pick = |mut keys: Vec<Bytes>| {
            let at = random.id::<u64>().checked_rem(keys.len() as u64)?;
            Some(keys.swap_remove(at as usize))
        };
        let mut keys = self.sample(db, random.id::<u64>() % END_POSITION).await?;
        if keys.len() < SAMPLED_KEYS {
            keys.extend(self.sample(db, 0).await?);
        }
        let Some(key) = pick(keys) else { return Ok(None) };
        let slot = Slot::of(&key);
        let mut neighbours = self.sample(db, position(slot, random.id())).await?;
        neighbours.retain(|other| Slot::of(other) == slot);
        Ok(if neighbours.len() < SAMPLED_KEYS { Some(key) } else { pick(neighbours) })
    }

    /// Returns some keys from a position on: at least [`SAMPLED_KEYS`], unless fewer follow it.
    async fn sample(&mut self, db: Db, cursor: u64) -> Result<Vec<Bytes>, Halt> {
        let count = (SAMPLED_KEYS * self.dispatcher().0.directory.shards().len()) as u32;
        Ok(self.scan(db, Scan { cursor, count, ..Scan::default() }).await?.keys)
    }

    pub async fn scan(&mut self, db: Db, scan: Scan) -> Result<KeyPage, Halt> {
        if scan.sorted_from.is_some() {
            return self.sorted_keys(db, scan).await;
        }
        // Each shard is asked for more than an even share, since what it finds beyond the others' reach is dropped.
        let shards = self.dispatcher().0.directory.shards().len().max(1) as u32;
        let count = scan.count.div_ceil(shards).saturating_add(scan.count.isqrt());
        let (slots, scan) = (slots_from(scan.cursor), Some(Scan { count, ..scan }));
        let responses = self.scan_slots(SlotScanRequest { slots, scan, ..of_all_slots(db) }).await?;
        let reached = responses.iter().map(|response| response.reached).min().unwrap_or(END_POSITION);
        let found = responses.into_iter().flat_map(|response| response.keys);
        let keys = found.filter(|(position, _)| *position < reached).map(|(_, key)| key).collect();
        Ok(KeyPage { cursor: reached % END_POSITION, keys })
    }

    async fn sorted_keys(&mut self, db: Db, scan: Scan) -> Result<KeyPage, Halt> {
        let wanted = scan.count as usize;
        let responses = self.scan_slots(SlotScanRequest { scan: Some(scan), ..of_all_slots(db) }).await?;
        let count = total(&responses) as u64;
        let mut keys = Vec::from_iter(responses.into_iter().flat_map(|response| response.keys).map(|(_, key)| key));
        keys.sort_unstable();
        Ok(KeyPage { cursor: count, keys: within_sorted_bytes(keys).take(wanted).collect() })
    }

    pub async fn keys(&mut self, db: Db, pattern: Bytes) -> Result<Reply, Halt> {
        let (mut cursor, mut keys, mut bytes) = (0, Vec::new(), 0);
        loop {
            let page =
                self.scan(db, Scan { cursor, count: WALK_STEP, pattern: Some(pattern.clone()), ..Scan::default() });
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

    /// Asks each shard about its part of the request's slots.
    pub async fn scan_slots(&mut self, whole: SlotScanRequest) -> Result<Vec<SlotScanResponse>, Halt> {
        let (dispatcher, whole, within) = (self.dispatcher(), &whole, self.within().await?);
        let ask = |shard, slots| async move {
            let request = &SlotScanRequest { slots, within, ..whole.clone() };
            let call = |mut client: ShardConnection| async move { client.survey(request.to_message()).await };
            match dispatcher.call_shard(shard, call).await {
                Ok(message) => {
                    let response = SlotScanResponse::from_message(message).map_err(|_| reply_does_not_fit())?;
                    Ok((response.slots.clone(), response))
                }
                // A shard that has left the cluster covers nothing.
                Err(Refusal::Moved(_)) => Ok(Default::default()),
                Err(refusal) => Err(Halt::Refused(shard, refusal)),
            }
        };
        dispatcher.cover(whole.slots.clone(), ask).await
    }
}

/// Returns the request that counts a database's keys, to which options can be added.
pub fn of_all_slots(db: Db) -> SlotScanRequest {
    SlotScanRequest { db, slots: SlotSet::full(), scan: None, within: None, with_deadlines: false, globs: Vec::new() }
}

fn total(responses: &[SlotScanResponse]) -> i64 {
    responses.iter().map(|response| response.count as i64).sum()
}

impl Dispatcher {
    /// Asks shards about slots until each slot has been covered once. `ask` returns the slots that the shard covered,
    /// and its answer. The result has the answers that covered any slot.
    pub(super) async fn cover<T, F: Future<Output = Result<(SlotSet, T), Halt>>>(
        &self,
        slots: SlotSet,
        ask: impl Fn(ShardId, SlotSet) -> F,
    ) -> Result<Vec<T>, Halt> {
        let (mut remaining, mut answers) = (slots, Vec::new());
        let mut record = |remaining: &mut SlotSet, (covered, answer): (SlotSet, T)| {
            remaining.subtract(&covered);
            answers.extend((!covered.is_empty()).then_some(answer));
        };
        let asked =
            slots_by_owner(&self.0.directory.owners(), &remaining).into_iter().map(|(shard, slots)| ask(shard, slots));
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
}
