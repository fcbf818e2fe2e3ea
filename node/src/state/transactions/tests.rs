//! The rules of transactions at one shard, entry by entry. Each step is followed by a trip through a snapshot.

use bitshard_core::{
    FeatureLevel, Incarnation, Refusal,
    command::{Delete, Expect, Flush, Inspect, Op, Persist},
    shard_batch::{ShardBatch, ShardReply},
    transaction::{Part, Step, StepKind},
};

use super::*;
use crate::state::{
    Verdict,
    commands::LazyReply,
    proposal::{Action, Batches},
    tests::{SESSION, Shard, expire_in, increment, key, step},
};

const OTHER: ShardId = ShardId::new(1);

fn shard() -> Shard {
    let mut shard = Shard::owning(SlotSet::full());
    shard.apply(Action::RaiseLevel(FeatureLevel::TWO));
    shard
}

fn id(serial: u64) -> TransactionId {
    TransactionId { home: ShardId::FIRST, incarnation: Incarnation(1), epoch: 1, session: SESSION, serial }
}

impl Shard {
    fn log(&mut self, action: Action) -> Option<Verdict> {
        let verdict = self.apply(action).pop();
        *self = self.through_a_snapshot();
        verdict
    }

    fn take_step(&mut self, serial: u64, kind: StepKind, ops: Vec<Op>) -> Verdict {
        let session = matches!(kind, StepKind::Part(_)).then_some(SESSION);
        let commands = ops.into_iter().map(|op| Command::new(key(), op)).collect();
        let (number, step) = (1000 + self.index, Some(Step { id: id(serial), kind }.into()));
        let batch = ShardBatch { session, number, confirmed: 0, commands, atomic: true, divisible: false, step };
        self.log(Action::Batches(Batches { batches: vec![batch], full: None, allowance: None })).unwrap()
    }

    /// Returns the reply to a part's one command, or `None` if the part has met a lock.
    fn part(&mut self, serial: u64, is_first: bool, decides: bool, op: impl Into<Op>) -> Option<Result<i64, Refusal>> {
        let decision = decides.then(|| Decision { others: vec![OTHER], epoch: 1 });
        let part = Part { age: 0, is_first, is_alone: false, is_at_home: true, knows_layouts: false, decision };
        let Verdict::Final(result) = self.take_step(serial, StepKind::Part(part), vec![op.into()]) else { return None };
        Some((*result).clone().map(|replies| match &replies[0] {
            LazyReply::Reply(ShardReply::Integers(integers)) => integers[0].unwrap(),
            LazyReply::Reply(ShardReply::Integer(integer)) => *integer,
            _ => 0,
        }))
    }

    fn settle(&mut self, settlement: Settlement) {
        self.log(Action::Settle(settlement.into()));
    }

    fn expect_no_change(&self) -> Expect {
        Expect { version: self.state.reader(UnixMs(0)).watched_version((&key()).into()).to_vec().into() }
    }
}

#[test]
fn only_a_transaction_sees_its_writes_and_they_stay_only_if_it_commits() {
    for (ending, next) in [(StepKind::Commit, 3), (StepKind::Abort, 1)] {
        let mut shard = shard();
        assert_eq!(
            [true, false].map(|is_first| shard.part(1, is_first, false, increment())),
            [1, 2].map(|n| Some(Ok(n)))
        );
        assert_eq!(shard.state.keys.keys(), 0);
        assert_eq!((shard.send(5, 0, increment()), shard.part(2, true, false, increment())), (None, None));
        for _ in 0..2 {
            shard.take_step(1, ending.clone(), Vec::new());
        }
        assert_eq!(shard.send(5, 0, increment()), Some(Ok(next)), "a batch that met a lock has kept no result");
        assert_eq!(shard.part(1, false, false, increment()), Some(Err(Refusal::Aborted)));
        assert!(!shard.state.transactions.has_locks());
    }
}

#[test]
fn the_log_decides_between_a_fence_and_a_commit() {
    let mut shard = shard();
    shard.settle(Settlement { fence: vec![id(1)], ..Settlement::NOTHING });
    assert_eq!(shard.part(1, true, true, increment()), Some(Err(Refusal::Aborted)));

    assert_eq!(shard.part(2, true, true, increment()), Some(Ok(1)));
    shard.settle(Settlement { fence: vec![id(2)], confirmed: vec![id(2)], ..Settlement::NOTHING });
    assert!(shard.state.transactions.commits().contains_key(&id(2)), "the other shard has not confirmed it");
    shard.settle(Settlement { confirmed: vec![id(2)], confirmed_by: OTHER, ..Settlement::NOTHING });
    assert!(shard.state.transactions.commits().is_empty());
    assert_eq!(shard.run(increment()), Ok(2));
}

#[test]
fn a_slot_with_a_lock_is_not_frozen_and_a_frozen_one_is_not_locked() {
    let mut shard = shard();
    shard.part(1, true, false, Inspect::Exists);
    shard.log(Action::Freeze(step(5)));
    assert!(shard.state.ownership.frozen().is_none());
    shard.take_step(1, StepKind::Unlock(vec![key()]), Vec::new());
    shard.log(Action::Freeze(step(5)));
    assert_eq!(shard.part(2, true, false, Inspect::Exists), Some(Err(Refusal::Frozen)));
    assert_eq!(
        shard.part(3, true, false, Flush { all_databases: true, slots: SlotSet::full() }),
        Some(Err(Refusal::Frozen))
    );
}

#[test]
fn a_locked_key_does_not_expire_for_its_transaction() {
    let mut shard = shard();
    shard.run(increment()).unwrap();
    shard.run(expire_in(100)).unwrap();
    shard.part(1, true, false, Inspect::Exists);
    shard.time = UnixMs(5000);
    shard.log(Action::Tick);
    let scanned = |transaction| {
        let (keys, clock) = shard.state.reader_within(shard.time, transaction).clone_slots(&SlotSet::full());
        keys.into_tables().map(|(_, table)| table.count(key().db(), clock)).sum::<u64>()
    };
    assert_eq!([scanned(Some(id(1))), scanned(None)], [1, 0], "FORGET and KEYS find their keys by a scan");
    assert_eq!(shard.part(1, false, true, Persist), Some(Ok(1)));
    assert_eq!(shard.run(increment()), Ok(2));
}

#[test]
fn a_flush_locks_keys_to_come_and_spares_the_writes_after_it() {
    let mut shard = shard();
    shard.run(increment()).unwrap();
    shard.part(1, true, false, Flush { all_databases: false, slots: SlotSet::full() });
    assert_eq!((shard.state.keys.keys(), shard.send(5, 0, increment())), (1, None));
    assert_eq!(shard.part(1, false, true, increment()), Some(Ok(1)));
    assert_eq!(shard.run(increment()), Ok(2));
}

#[test]
fn a_missing_key_has_another_version_after_it_has_come_and_gone() {
    let mut shard = shard();
    let unchanged = shard.expect_no_change();
    assert_eq!(shard.run(unchanged.clone()), Ok(0));
    shard.part(1, true, false, increment());
    shard.part(1, false, true, Delete { if_version: None });
    assert_eq!(shard.run(unchanged), Err(Refusal::Changed));
}

#[test]
fn an_early_unlock_keeps_what_the_transaction_has_written() {
    let mut shard = shard();
    shard.part(1, true, false, increment());
    shard.take_step(1, StepKind::Unlock(vec![key()]), Vec::new());
    assert_eq!(shard.part(1, false, true, increment()), Some(Ok(2)));
}
