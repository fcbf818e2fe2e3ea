//! The rules that keep data from being lost or doubled, entry by entry.

use bitshard_bitmap::Bitmap;
use bitshard_proto::{
    internal::{
        Aspect, Batch, BitField, Command, Empty, Expire, Expiry, FieldOp, Kind, Move, Part, Parts, Put, StageBatch,
        Staged, command::Op, field_op, reply, source,
    },
    slot::Slot,
};

use super::{keyspace::Key, *};

const SESSION: u64 = 7;

#[derive(Clone)]
struct Shard {
    state: State,
    index: u64,
    time_ms: u64,
}

impl Shard {
    fn owning(slots: SlotSet) -> Self {
        let mut shard = Self { state: State::default(), index: 0, time_ms: 1000 };
        shard.apply(Action::Found(Found { slots: slots.to_bytes(), incarnation: 1, ..Found::default() }));
        shard.apply(Action::OpenSession(SESSION));
        shard
    }

    fn apply(&mut self, action: Action) -> Verdicts {
        self.index += 1;
        self.state.apply(Proposal { time_ms: self.time_ms, action: Some(action) }, Stamp { term: 1, index: self.index })
    }

    /// The reply to one command on the key `k`, or `None` if it is ignored.
    fn send(&mut self, number: u64, confirmed: u64, op: Op) -> Option<Result<i64, Reason>> {
        let part = Part {
            session: SESSION,
            number,
            confirmed,
            commands: vec![Command::new(0, "k".into(), op)],
            atomic: false,
        };
        let verdict = self.apply(Action::Parts(Parts { parts: vec![part], full: None })).remove(0)?;
        Some(Verdict::clone(&verdict).map(|outcomes| match &outcomes[0] {
            Outcome::Reply(Some(reply::Kind::Integers(integers))) => integers.values[0],
            Outcome::Reply(Some(reply::Kind::Integer(integer))) => *integer,
            _ => 0,
        }))
    }

    fn run(&mut self, op: Op) -> Result<i64, Reason> {
        self.send(1000 + self.index, 0, op).unwrap()
    }

    fn stage(&mut self, id: u64, sequence: u32, batch: Batch) {
        self.apply(Action::Stage(StageBatch { id, sequence, batch: Some(batch) }));
    }

    fn version(&self) -> Version {
        version(self.state.incarnation, self.state.reader(0).record(Key::new(0, b"k").unwrap()))
    }

    fn through_a_snapshot(&self) -> Self {
        let mut state = State::from_header(self.state.header());
        self.state.clone().into_records().for_each(|record| state.absorb(record).unwrap());
        Self { state, ..*self }
    }
}

fn increment() -> Op {
    Op::BitField(BitField {
        ops: vec![FieldOp { bits: 8, change: Some(field_op::Change::Add(1)), ..FieldOp::default() }],
    })
}

fn exists() -> Op {
    Op::Inspect(Aspect::Exists.into())
}

fn expire_in(ms: i64) -> Op {
    Op::Expire(Expire { expiry: Some(Expiry::after_ms(ms)), ..Expire::default() })
}

fn step(epoch: u64) -> Move {
    Move { epoch, from: 0, to: 1, slots: SlotSet::from_iter([Slot::of(b"k")]).to_bytes() }
}

fn value_batch() -> Batch {
    let value = value::Value::Bitmap(Bitmap::from_bytes(&[41]).unwrap());
    Batch { fragments: fragments::of_pieces(stages::heading(0, Kind::Bitmap), value.pieces()).collect() }
}

fn install(id: u64, batches: u32) -> Op {
    Op::Put(
        Put { source: Some(source::From::Staged(Staged { id, batches, index: 0 }).into()), ..Put::default() }.into(),
    )
}

#[test]
fn a_repeated_part_gets_its_first_reply_until_it_is_confirmed_and_is_then_ignored() {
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
    assert!(matches!(moved, Some(Err(Reason::Moved(moved))) if moved.to == Some(1)));
    shard.apply(Action::Adopt(Adopt { moving: Some(step(6)), ..Adopt::default() }));
    assert_eq!(shard.through_a_snapshot().send(2, 1, increment()), moved);
}

#[test]
fn a_session_expires_through_the_log_and_then_applies_nothing() {
    let mut shard = Shard::owning(SlotSet::full());
    shard.time_ms = shard.state.next_tick_ms();
    shard.apply(Action::Tick(Empty {}));
    assert_eq!(shard.run(increment()), Err(Reason::UnknownSession(Empty {})));
    assert_eq!(shard.state.keys.keys(), 0);
}

#[test]
fn a_stage_is_installed_only_if_it_is_whole() {
    let (mut shard, lost) = (Shard::owning(SlotSet::full()), Err(Reason::StageLost(Empty {})));
    for (id, sequences) in [(1, &[0][..]), (2, &[0, 2]), (3, &[0, 0]), (4, &[0, 1]), (5, &[0, 1])] {
        sequences.iter().for_each(|&sequence| shard.stage(id, sequence, value_batch()));
    }
    assert!((1..=3).all(|id| shard.run(install(id, 2)) == lost));
    assert_eq!(shard.run(exists()), Ok(0));

    let mut shard = shard.through_a_snapshot();
    assert_eq!(
        (shard.run(install(4, 2)), shard.run(increment()), shard.run(install(4, 2))),
        (Ok(0), Ok(42), lost.clone())
    );
    shard.time_ms = shard.state.next_tick_ms();
    shard.apply(Action::Tick(Empty {}));
    assert_eq!((shard.run(install(5, 2)), shard.state.stages.memory_bytes()), (lost, 0));
}

#[test]
fn a_frozen_slot_takes_no_write_and_late_steps_of_a_move_do_nothing() {
    let mut shard = Shard::owning(SlotSet::full());
    shard.apply(Action::Release(step(5)));
    assert_eq!(shard.run(increment()), Ok(1));
    shard.apply(Action::Freeze(step(5)));
    assert_eq!(shard.through_a_snapshot().run(increment()), Err(Reason::Frozen(Empty {})));
    shard.apply(Action::Release(step(5)));
    assert_eq!(shard.state.keys.keys(), 0);

    let adopt = |epoch| Action::Adopt(Adopt { moving: Some(step(epoch)), ..Adopt::default() });
    shard.apply(adopt(6));
    assert_eq!(shard.run(increment()), Ok(1));
    let mut shard = shard.through_a_snapshot();
    for late in [Action::Freeze(step(5)), Action::Release(step(5)), adopt(4), adopt(6)] {
        shard.apply(late);
    }
    assert_eq!(shard.run(increment()), Ok(2));
}

#[test]
fn the_clock_never_goes_back_even_across_a_move() {
    let (mut source, mut target) = (Shard::owning(SlotSet::full()), Shard::owning(SlotSet::default()));
    assert_eq!((source.run(increment()), source.run(expire_in(500))), (Ok(1), Ok(1)));
    let copy = fragments::batches(source.state.keys.clone().into_fragments(|_| true)).next().unwrap();
    assert!(source.state.reader(1500).record(Key::new(0, b"k").unwrap()).is_some(), "only the log expires a key");

    source.time_ms = 1500;
    assert_eq!(source.run(exists()), Ok(0));
    source.time_ms = 1100;
    assert_eq!(source.run(exists()), Ok(0));

    target.stage(1, 0, copy);
    let staged = Some(Staged { id: 1, batches: 1, index: 0 });
    let (mut punctual, adopt) =
        (target.clone(), |clock_ms| Action::Adopt(Adopt { moving: Some(step(5)), staged, clock_ms }));
    punctual.apply(adopt(1000));
    target.apply(adopt(source.state.clock_ms));
    assert_eq!((punctual.run(exists()), target.run(exists())), (Ok(1), Ok(0)));
}

#[test]
fn every_change_gives_a_key_a_new_version() {
    let mut shard = Shard::owning(SlotSet::full());
    let mut versions = vec![shard.version()];
    for op in [increment(), increment(), expire_in(500), Op::Persist(Empty {})] {
        shard.run(op).unwrap();
        assert!(!versions.contains(&shard.version()));
        versions.push(shard.through_a_snapshot().version());
        assert_eq!(versions.last(), Some(&shard.version()));
    }
    shard.apply(Action::Found(Found { slots: SlotSet::full().to_bytes(), incarnation: 2, ..Found::default() }));
    assert!(!versions.contains(&shard.version()), "a salvaged shard may have lost writes");
}

#[test]
fn a_map_replaces_only_the_one_that_it_was_made_from() {
    let map = |epoch| {
        let layout = bitshard_proto::internal::Replicas { addresses: vec!["a:1".into()] };
        let (owners, shards) = (vec![0; bitshard_proto::slot::SLOTS], vec![Default::default()]);
        let wanted = Some(bitshard_proto::internal::Layout { shards: vec![layout], owners: owners.clone() });
        Some(ClusterMap { epoch, owners, shards, wanted, ..ClusterMap::default() })
    };
    let mut shard = Shard::owning(SlotSet::full());
    shard.apply(Action::Found(Found { incarnation: 2, map: map(1), ..Found::default() }));
    for (replaces_epoch, epoch) in [(1, 2), (1, 3)] {
        shard.apply(Action::PutMap(PutMap { replaces_epoch, map: map(epoch) }));
    }
    assert_eq!(shard.through_a_snapshot().state.map.unwrap().epoch, 2);
}
