//! The rules that keep data from being lost or doubled, entry by entry.

use bitshard_bitmap::Bitmap;
use bitshard_cluster::{map::Move, testing::map_of};
use bitshard_core::{
    Db, Expiry, Fault, IdSpace, Key, Kind, Malformed, Offset, SessionId, ShardId, StageId, Version,
    command::{Command, Expire, FieldAction, FieldOp, FieldType, IncrBy, Inspect, Op, Overflow, Persist, Put},
    fragment::Fragments,
    shard_batch::{ShardBatch, ShardReply},
    source::{Source, Staged},
};

use super::{
    proposal::{Batches, StageEntry},
    stored::Encoding,
    *,
};

pub(super) const SESSION: SessionId = SessionId(7);

#[derive(Clone)]
pub(super) struct Shard {
    pub state: State,
    pub index: u64,
    pub time: UnixMs,
}

pub(super) fn key() -> Key {
    Key::new(Db::default(), "k".into())
}

fn founding(incarnation: u64, slots: SlotSet, map: Option<ClusterMap>) -> Action {
    let (incarnation, feature_level, moving_slots) = (Incarnation(incarnation), FeatureLevel::ONE, SlotSet::default());
    Action::Found(Found { incarnation, feature_level, slots, moving_slots, finished_epoch: 0, map }.into())
}

fn batch(number: u64, confirmed: u64, ops: impl IntoIterator<Item = Op>) -> Action {
    let commands = ops.into_iter().map(|op| Command::new(key(), op)).collect();
    let batch =
        ShardBatch { session: Some(SESSION), number, confirmed, commands, atomic: false, divisible: false, step: None };
    Action::Batches(Batches { batches: vec![batch], full: None, allowance: None })
}

impl Shard {
    pub(super) fn owning(slots: SlotSet) -> Self {
        let mut shard = Self { state: State::new(1.into()), index: 0, time: UnixMs(1000) };
        shard.apply(founding(1, slots, None));
        shard.apply(Action::OpenSession(SESSION));
        shard
    }

    /// The action goes through its stored form, as it would in the log.
    fn try_apply(&mut self, action: Action) -> Result<BatchResults, AboveLevel> {
        self.index += 1;
        let proposal = Proposal::decode(&Proposal::encode(self.time, &action)).unwrap();
        self.state.apply(proposal, LogPosition { term: 1, index: self.index }, &|_| {})
    }

    pub(super) fn apply(&mut self, action: Action) -> BatchResults {
        self.try_apply(action).unwrap()
    }

    /// Returns the reply to one command on the key `k`, or `None` if the command is ignored.
    pub(super) fn send(&mut self, number: u64, confirmed: u64, op: impl Into<Op>) -> Option<Result<i64, Refusal>> {
        let Verdict::Final(result) = self.apply(batch(number, confirmed, [op.into()])).remove(0) else { return None };
        Some(BatchResult::clone(&result).and_then(|outcomes| match &outcomes[0] {
            LazyReply::Reply(ShardReply::Integers(integers)) => Ok(integers[0].unwrap()),
            LazyReply::Reply(ShardReply::Integer(integer)) => Ok(*integer),
            LazyReply::Reply(ShardReply::Fault(fault)) => Err((*fault).into()),
            _ => Ok(0),
        }))
    }

    pub(super) fn run(&mut self, op: impl Into<Op>) -> Result<i64, Refusal> {
        self.send(1000 + self.index, 0, op).unwrap()
    }

    fn stage(&mut self, id: u64, sequence: u32, fragments: Fragments) {
        self.apply(Action::Stage(StageEntry { id: StageId(id), sequence, fragments }));
    }

    fn version(&self) -> Version {
        self.state.reader(UnixMs(0)).version((&key()).into())
    }

    pub(super) fn through_a_snapshot(&self) -> Self {
        let mut state = State::from_header(self.state.header(), 2.into()).unwrap();
        let records = self.state.clone().into_records(Encoding::Pieces);
        records.for_each(|record| state.absorb(record.unwrap(), &Default::default()).unwrap());
        Self { state, ..*self }
    }
}

pub(super) fn increment() -> Op {
    let kind = FieldType::new(false, 8).unwrap();
    vec![FieldOp { kind, offset: Offset(0), overflow: Overflow::Wrap, action: FieldAction::Add(1) }].into()
}

pub(super) fn expire_in(ms: i64) -> Op {
    Expire { expiry: Expiry::AfterMs(ms), ..Expire::default() }.into()
}

pub(super) fn step(epoch: u64) -> Move {
    Move { epoch, from: ShardId::FIRST, to: ShardId::new(1), slots: SlotSet::from_iter([key().slot()]) }
}

fn adopt_empty(epoch: u64) -> Action {
    Action::Adopt(Adopt { moving: step(epoch), staged: None, clock_ms: UnixMs(0) })
}

fn value_fragments() -> Fragments {
    let pieces = value::Value::Bitmap(Bitmap::from_bytes(&[41]).unwrap()).pieces();
    Fragments {
        fragments: pieces
            .map(|piece| stages::value_fragment(0, Kind::Bitmap, &IdSpace::RAW, true, piece.unwrap()))
            .collect(),
    }
}

fn install(id: u64, entries: u32) -> Put {
    Put::new(Source::Staged(Staged { id: StageId(id), entries, index: 0 }))
}

#[test]
fn a_repeated_batch_gets_its_first_reply_until_it_is_confirmed_and_is_then_ignored() {
    let mut shard = Shard::owning(SlotSet::full());
    assert_eq!(shard.send(1, 1, increment()), Some(Ok(1)));
    let mut shard = shard.through_a_snapshot();
    assert_eq!(shard.send(1, 1, increment()), Some(Ok(1)));
    assert_eq!(shard.send(2, 2, increment()), Some(Ok(2)));
    assert_eq!(shard.state.sessions.kept().count(), 1);
    assert_eq!(shard.through_a_snapshot().send(1, 1, increment()), None);
}

#[test]
fn a_kept_reply_outlives_its_slot_and_a_kept_refusal_its_cause() {
    let mut shard = Shard::owning(SlotSet::full());
    assert_eq!(shard.send(1, 1, increment()), Some(Ok(1)));
    shard.apply(Action::Freeze(step(5)));
    shard.apply(Action::Release(step(5)));
    assert_eq!(shard.send(1, 1, increment()), Some(Ok(1)));
    let moved = shard.send(2, 1, increment());
    assert!(matches!(moved, Some(Err(Refusal::Moved(moved))) if moved.to == Some(ShardId::new(1))));
    shard.apply(adopt_empty(6));
    assert_eq!(shard.through_a_snapshot().send(2, 1, increment()), moved);
}

#[test]
fn a_session_expires_through_the_log_and_then_applies_nothing() {
    let mut shard = Shard::owning(SlotSet::full());
    shard.time = shard.state.next_tick();
    shard.apply(Action::Tick);
    assert_eq!(shard.run(increment()), Err(Refusal::UnknownSession));
    assert_eq!(shard.state.keys.keys(), 0);
}

#[test]
fn a_stage_is_installed_only_if_it_is_whole() {
    let (mut shard, lost) = (Shard::owning(SlotSet::full()), Err(Refusal::StageLost));
    for (id, sequences) in [(1, &[0][..]), (2, &[0, 2]), (3, &[0, 0]), (4, &[0, 1]), (5, &[0, 1]), (6, &[0, 1])] {
        sequences.iter().for_each(|&sequence| shard.stage(id, sequence, value_fragments()));
    }
    shard.apply(Action::DiscardStage(StageId(6)));
    assert!([1, 2, 3, 6].into_iter().all(|id| shard.run(install(id, 2)) == lost));
    assert_eq!(shard.run(Inspect::Exists), Ok(0));

    let mut shard = shard.through_a_snapshot();
    assert_eq!(
        (shard.run(install(4, 2)), shard.run(increment()), shard.run(install(4, 2))),
        (Ok(0), Ok(42), lost.clone())
    );
    shard.time = shard.state.next_tick();
    shard.apply(Action::Tick);
    assert_eq!((shard.run(install(5, 2)), shard.state.stages.sizes().data), (lost, 0));
}

#[test]
fn a_frozen_slot_takes_no_write_and_late_steps_of_a_move_do_nothing() {
    let mut shard = Shard::owning(SlotSet::full());
    shard.apply(Action::Release(step(5)));
    assert_eq!(shard.run(increment()), Ok(1));
    shard.apply(Action::Freeze(step(5)));
    assert_eq!(shard.through_a_snapshot().run(increment()), Err(Refusal::Frozen));
    shard.apply(Action::Release(step(5)));
    assert_eq!(shard.state.keys.keys(), 0);

    shard.apply(adopt_empty(6));
    assert_eq!(shard.run(increment()), Ok(1));
    let mut shard = shard.through_a_snapshot();
    for late in [Action::Freeze(step(5)), Action::Release(step(5)), adopt_empty(4), adopt_empty(6)] {
        shard.apply(late);
    }
    assert_eq!(shard.run(increment()), Ok(2));
}

#[test]
fn the_clock_never_goes_back_even_across_a_move() {
    let (mut source, mut target) = (Shard::owning(SlotSet::full()), Shard::owning(SlotSet::default()));
    assert_eq!((source.run(increment()), source.run(expire_in(500))), (Ok(1), Ok(1)));
    let copy = fragments::in_groups(source.state.keys.clone().into_fragments(Encoding::Pieces, |_| true))
        .next()
        .unwrap()
        .unwrap();
    assert!(source.state.reader(UnixMs(1500)).record((&key()).into()).is_some(), "only the log expires a key");

    source.time = UnixMs(1500);
    assert_eq!(source.run(Inspect::Exists), Ok(0));
    source.time = UnixMs(1100);
    assert_eq!(source.run(Inspect::Exists), Ok(0));

    target.stage(1, 0, copy);
    let staged = Some(Staged { id: StageId(1), entries: 1, index: 0 });
    let (mut punctual, adopt) = (target.clone(), |clock_ms| Action::Adopt(Adopt { moving: step(5), staged, clock_ms }));
    punctual.apply(adopt(UnixMs(1000)));
    target.apply(adopt(source.state.clock));
    assert_eq!((punctual.run(Inspect::Exists), target.run(Inspect::Exists)), (Ok(1), Ok(0)));
}

#[test]
fn every_change_gives_a_key_a_new_version() {
    let mut shard = Shard::owning(SlotSet::full());
    let mut versions = vec![shard.version()];
    for op in [increment(), increment(), expire_in(500), Persist.into()] {
        shard.run(op).unwrap();
        assert!(!versions.contains(&shard.version()));
        versions.push(shard.through_a_snapshot().version());
        assert_eq!(versions.last(), Some(&shard.version()));
    }
    shard.apply(founding(2, SlotSet::full(), None));
    assert!(!versions.contains(&shard.version()), "a salvaged shard may have lost writes");
}

#[test]
fn a_map_replaces_only_the_one_that_it_was_made_from() {
    let map = |epoch| ClusterMap { epoch, ..map_of(1, 1, FeatureLevel::ONE) };
    let mut shard = Shard::owning(SlotSet::full());
    shard.apply(founding(2, SlotSet::default(), Some(map(1))));
    for (replaces_epoch, epoch) in [(1, 2), (1, 3)] {
        shard.apply(Action::PutMap(PutMap { replaces_epoch, map: map(epoch) }.into()));
    }
    assert_eq!(shard.through_a_snapshot().state.map.unwrap().epoch, 2);
}

#[test]
fn an_entry_is_applied_by_the_level_that_the_log_has_reached() {
    let (mut shard, add) = (Shard::owning(SlotSet::full()), || IncrBy { increment: 5 });
    assert!(shard.try_apply(batch(1, 0, [increment(), add().into()])).is_err());
    let put = PutMap { replaces_epoch: 0, map: map_of(1, 1, FeatureLevel::TWO) };
    assert!(shard.try_apply(Action::PutMap(put.into())).is_err());
    assert_eq!(shard.run(Inspect::Exists), Ok(0));

    shard.apply(Action::RaiseLevel(FeatureLevel::TWO));
    shard.apply(Action::RaiseLevel(FeatureLevel::ONE));
    shard.apply(founding(2, SlotSet::full(), None));
    shard.apply(Action::OpenSession(SESSION));
    assert_eq!(shard.through_a_snapshot().run(add()), Ok(5), "nothing lowers a level");
}

#[test]
fn an_unreadable_command_fails_alone_as_it_did_in_the_first_release() {
    let unreadable = Op::Unreadable(Malformed::Missing("its operation"));
    let verdict = Shard::owning(SlotSet::full()).apply(batch(1, 0, [unreadable, increment()])).remove(0);
    let Verdict::Final(result) = verdict else { panic!("the batch has no result") };
    assert_eq!(*result, Ok(vec![Fault::Malformed.into(), ShardReply::Integers(vec![Some(1)]).into()]));
}
