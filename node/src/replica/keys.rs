//! Whole keys and whole slots: counting, scanning and dumping them, and fetching a key from another shard.
//!
//! Each works from a clone that was taken at one instant, and says which slots that clone covered.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use bitshard_bitmap::stored::Damage;
use bitshard_cluster::{
    Environment,
    environment::{Clock, Effort, Threads},
};
use bitshard_core::{
    DbSet, Incarnation, Key, Refusal, UnixMs, Wire,
    fragment::{DumpEnd, DumpOf, DumpRequest, DumpResponse, Fragment, Fragments, PullRequest, Pulled},
    limits::INLINE_VALUE_BYTES,
    scan::{Scan, SlotScanRequest, SlotScanResponse},
    slot::SlotSet,
    source::{Encoded, Source},
    spread::{Census, CensusRequest},
    transaction::Within,
};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::time::timeout;

use super::{HeavyWork, OtherShards, ReadBarrier, Stager};
use crate::{
    hooks,
    state::{
        State,
        commands::Reader,
        fragments::in_groups,
        glob,
        keyspace::{Keyspace, Record},
        spread::take_census,
        stages::value_fragment,
        stored::Encoding,
        transactions::Claim,
    },
};

/// How long a count for INFO waits for transactions. Past that it leaves their writes out, since INFO would leave out all keys.
const STATISTICS_PATIENCE: Duration = Duration::from_millis(250);

pub struct KeyAccess {
    barrier: Arc<ReadBarrier>,
    stager: Arc<Stager>,
    heavy_work: Arc<HeavyWork>,
    others: OtherShards,
    incarnation: Incarnation,
    threads: Threads,
    clock: Arc<dyn Clock>,
}

/// Some of the shard's keys at one instant.
struct Cloned {
    keys: Keyspace,
    /// The slots that the keys are from.
    slots: SlotSet,
    /// Keys that had expired by this time may still be among `keys`.
    clock: UnixMs,
}

impl Cloned {
    fn of(slots: &SlotSet, state: &State, reader: &Reader) -> Self {
        let slots = state.ownership.served_of(slots);
        let (keys, clock) = reader.clone_slots(&slots);
        Self { keys, slots, clock }
    }
}

impl KeyAccess {
    pub fn new(
        barrier: &Arc<ReadBarrier>,
        stager: &Arc<Stager>,
        heavy_work: &Arc<HeavyWork>,
        others: &OtherShards,
        incarnation: Incarnation,
        env: &Environment,
    ) -> Self {
        let (barrier, stager, heavy_work) = (barrier.clone(), stager.clone(), heavy_work.clone());
        Self {
            barrier,
            stager,
            heavy_work,
            others: others.clone(),
            incarnation,
            threads: env.threads.clone(),
            clock: env.clock.clone(),
        }
    }

    pub async fn scan(
        &self,
        SlotScanRequest { db, slots, scan, within, with_deadlines, globs }: SlotScanRequest,
    ) -> Result<SlotScanResponse, Refusal> {
        // A scan is not of one instant, but it must see every write that was acknowledged before it.
        let unfinished = |state: &State| state.transactions.unfinished_writes(&slots);
        if !globs.is_empty() {
            let clone = |state: &State, reader: &Reader| {
                let last_creation = globs.iter().map(|glob| reader.last_creation(db, glob::prefix_of(glob))).max();
                Ok((Cloned::of(&slots, state, reader), last_creation.unwrap_or(0)))
            };
            let (Cloned { keys, slots, clock }, last_creation) = self.barrier.read(within, unfinished, clone).await?;
            let matches = self.threads.compute(true, move || keys.matches(db, clock, &globs)).await;
            return Ok(SlotScanResponse { slots, last_creation, ..matches });
        }
        let patience = if with_deadlines { STATISTICS_PATIENCE } else { Duration::MAX };
        let Cloned { keys, slots, clock } = match timeout(patience, self.clone_slots(&slots, within, unfinished)).await
        {
            Ok(cloned) => cloned?,
            Err(_) => self.clone_slots(&slots, within, |_| Claim::default()).await?,
        };
        let reads_bits = scan.as_ref().is_some_and(|scan| !scan.having_any.0.is_empty());
        let scan = move || match &scan {
            Some(scan @ Scan { sorted_from: Some(from), .. }) => Ok(keys.sorted(db, clock, scan, from)),
            Some(scan) => keys.scan(db, clock, scan),
            None => Ok(keys.count(db, clock, with_deadlines)),
        };
        Ok(SlotScanResponse { slots, ..self.threads.run(Effort::of(true, reads_bits), scan).await? })
    }

    pub async fn dump(
        &self,
        request: DumpRequest,
    ) -> Result<impl Stream<Item = Result<DumpResponse, Damage>> + use<>, Refusal> {
        let Cloned { keys, slots, clock } = match request.of {
            DumpOf::Slots(slots) => {
                let everything = |_: &State| Claim { databases: DbSet::ALL, ..Claim::default() };
                let cloned = self.clone_slots(&slots, request.within, everything).await?;
                // Only a router that dumps all shards at one instant can put spread keys together.
                if request.within.is_none() && cloned.keys.has_spread_keys() {
                    return Err(Refusal::Spread);
                }
                cloned
            }
            DumpOf::Key(key) => self.clone_key(&key, request.within).await?,
        };
        let effort = Effort::of(keys.sizes().data > Threads::LIGHT_BYTES as u64, keys.sizes().stored > 0);
        let spread = keys.has_spread_keys().then(|| keys.clone().into_spread_fragments(clock));
        let is_whole_key = move |record: &Record| record.db().is_some() && !record.is_head_or_lane();
        let whole =
            keys.into_fragments(Encoding::Pieces, move |record| is_whole_key(record) && !record.is_expired_at(clock));
        let groups = in_groups(whole).chain(in_groups(spread.into_iter().flatten()));
        let end = DumpResponse::End(DumpEnd { slots, incarnation: self.incarnation });
        Ok(self.threads.each(effort, groups.map(|group| group.map(DumpResponse::Fragments)).chain([Ok(end)])))
    }

    pub async fn take_census(&self, request: CensusRequest) -> Result<Census, Refusal> {
        let state = self.barrier.acknowledged_state().await?;
        let (tables, now) = (state.keys.tables_for_census(), state.clock.max(self.clock.now()));
        drop(state);
        Ok(self.threads.compute(!tables.is_empty(), move || take_census(tables, &request, now)).await)
    }

    /// Fetches a key from its shard, and returns it as the source of a `Put` on this shard. It changes no key.
    pub async fn pull(&self, PullRequest { db, key, within }: PullRequest) -> Result<Pulled, Refusal> {
        let _turn = self.heavy_work.take_turn().await?;
        let key = Key::new(db, key);
        let (shard, request) = (self.others.owners().of(key.slot()), &DumpRequest { of: DumpOf::Key(key), within });
        let mut dump =
            self.others.call(shard, |mut client| async move { client.dump(request.to_message()).await }).await?;
        let incarnation = OnceLock::new();
        let mut groups = Box::pin(stream::try_unfold(&mut dump, async |dump| {
            Ok::<_, Refusal>(match OtherShards::next(shard, dump).await? {
                DumpResponse::Fragments(group) => Some((group.fragments, dump)),
                DumpResponse::End(end) => incarnation.set(end.incarnation).ok().and(None),
            })
        }))
        .fuse();
        let mut start: Vec<Fragment> = Vec::new();
        let is_small = |all: &[Fragment]| all.iter().map(|it| it.piece.len()).sum::<usize>() <= INLINE_VALUE_BYTES;
        while is_small(&start)
            && let Some(group) = groups.try_next().await?
        {
            start.extend(group);
        }
        let Some(Fragment { kind, deadline, changed_at, ids, .. }) = start.first().cloned() else {
            return Ok(Pulled::Missing);
        };
        // A router of the first release would drop an id space that passed through it.
        let source = if ids.is_raw() && is_small(&start) {
            Source::Encoded(Encoded { kind, pieces: start.into_iter().map(|it| it.piece).collect(), ids })
        } else {
            let mut is_first = true;
            let mut staged = |it: Fragment| value_fragment(0, kind, &ids, std::mem::take(&mut is_first), it.piece);
            let groups = stream::iter([Ok(start)]).chain(groups);
            let groups = groups.map_ok(|group| Fragments { fragments: group.into_iter().map(&mut staged).collect() });
            Source::Staged(self.stager.stage(groups.boxed()).await?)
        };
        let incarnation = *incarnation.get().expect("the dump was read to its end");
        hooks::step("pulled").await;
        Ok(Pulled::Found { source, deadline, version: changed_at.version_in(incarnation) })
    }

    /// Clones those of the slots that the shard serves.
    async fn clone_slots(
        &self,
        slots: &SlotSet,
        within: Option<Within>,
        claim: impl Fn(&State) -> Claim,
    ) -> Result<Cloned, Refusal> {
        self.barrier.read(within, claim, |state: &State, reader: &Reader| Ok(Cloned::of(slots, state, reader))).await
    }

    async fn clone_key(&self, key: &Key, within: Option<Within>) -> Result<Cloned, Refusal> {
        let clone = |state: &State, reader: &Reader| {
            state.ownership.check(key.slot())?;
            let mut keys = Keyspace::new(reader.hasher());
            if let Some(record) = reader.record(key.into()) {
                if record.is_head_or_lane() {
                    return Err(Refusal::Spread);
                }
                keys.put(key.into(), record.value.clone(), record.deadline, record.changed_at);
            }
            Ok(Cloned { keys, slots: SlotSet::from_iter([key.slot()]), clock: UnixMs::default() })
        };
        self.barrier.read(within, |_| Claim::of_keys([key]), clone).await
    }
}
