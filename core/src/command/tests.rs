//! Commands that are malformed are refused where they enter, and the rest survive the way to a message and back.

use std::collections::BTreeSet;

use bitshard_proto::internal::{command::Op as Message, goal, source::From as Origin};

use super::*;
use crate::{limits, shard_batch::ShardBatch};

fn command(op: Message) -> pb::Command {
    pb::Command { db: 3, key: "{a}1".into(), receipt: Bytes::new(), lane: 0, op: Some(op) }
}

fn source(from: Origin) -> pb::Source {
    pb::Source { from: Some(from) }
}

fn step(operator: pb::Operator, inputs: &[u32], argument: u32) -> pb::Step {
    pb::Step { operator: operator.into(), inputs: inputs.to_vec(), argument, selection: None }
}

/// A program of one operand, and then `last`.
fn combine(operand: &'static str, last: pb::Step, kind: goal::Kind) -> Message {
    let program = pb::Program { steps: vec![step(pb::Operator::Operand, &[], 0), last], outputs: vec![1] };
    let (operands, goal) = (vec![source(Origin::Key(operand.into()))], Some(pb::Goal { kind: Some(kind) }));
    Message::Combine(pb::Combine { program: Some(program), operands, goal }.into())
}

fn fields(bits: u32, change: Option<pb::field_op::Change>) -> Message {
    Message::BitField(pb::BitField { ops: vec![pb::FieldOp { bits, change, ..Default::default() }] })
}

const COUNT: goal::Kind = goal::Kind::Count(pb::Empty {});

#[test]
fn a_message_that_is_shared_becomes_a_read_or_a_write_by_its_content() {
    let not = || step(pb::Operator::Not, &[0], 0);
    for (op, writes) in [
        (fields(8, None), false),
        (fields(8, Some(pb::field_op::Change::Add(1))), true),
        (combine("{a}2", not(), COUNT), false),
        (combine("{a}2", not(), goal::Kind::List(pb::ListGoal { from: 1, limit: 2 })), false),
        (combine("{a}2", not(), goal::Kind::Store(Default::default())), true),
    ] {
        let checked = Command::from_message(command(op.clone())).unwrap();
        assert_eq!((checked.writes(), checked.to_message()), (writes, command(op)));
    }
}

#[test]
fn a_malformed_command_never_becomes_a_value() {
    let put = |source| Message::Put(pb::Put { source, ..Default::default() }.into());
    let copy = |from_db, key: &'static str| pb::Copy { from_db, from_key: key.into(), ..Default::default() }.into();
    for op in [
        fields(0, None),
        fields(64, None),
        Message::FillBits(pb::FillBits { first: 2, last: 1, value: true }),
        Message::Claim(pb::Claim { count: 0, capacity: 9 }),
        Message::Claim(pb::Claim { count: limits::ITEMS as u32 + 1, capacity: 9 }),
        Message::AssignNames(pb::NameList { names: vec![vec![0; limits::NAME_BYTES + 1].into()] }),
        Message::Inspect(99),
        put(None),
        put(Some(source(Origin::Key("{a}2".into())))),
        Message::Copy(copy(16, "{a}2")),
        Message::Copy(copy(0, "{b}2")),
        combine("{b}2", step(pb::Operator::Not, &[0], 0), COUNT),
        combine("{a}2", step(pb::Operator::Not, &[0, 0], 0), COUNT),
        combine("{a}2", step(pb::Operator::Or, &[1], 0), COUNT),
        combine("{a}2", step(pb::Operator::AtLeast, &[0], 0), COUNT),
        combine("{a}2", step(pb::Operator::Operand, &[], 1), COUNT),
    ] {
        assert!(Command::from_message(command(op.clone())).is_err(), "{op:?}");
    }
    assert!(Command::from_message(pb::Command { db: 16, ..command(Message::GetBit(0)) }).is_err());
    assert!(Command::from_message(pb::Command::default()).is_err());
}

#[test]
fn only_a_batch_with_a_session_may_write() {
    let commands = vec![command(Message::Persist(pb::Empty {}))];
    let batch = |session| pb::ShardBatch { session, commands: commands.clone(), ..Default::default() };
    assert!(ShardBatch::from_message(batch(0)).is_err());
    assert_eq!(ShardBatch::from_message(batch(7)).unwrap().to_message(), batch(7));
}

/// A node of a released level does not know any other operation, so the gate must never let one through to it.
#[test]
fn a_released_level_gains_no_operation() {
    let released = [(
        FeatureLevel::ONE,
        "assign_names bit_count bit_field bit_pos claim combine copy delete expire fill_bits find_names flush \
         forget_names get get_bit get_bits get_range inspect list_bits persist put recall resolve_offsets set_bit \
         set_bits unreadable write_range",
    )];
    for (level, names) in released {
        let found: BTreeSet<&str> = Op::SPECS.iter().filter(|spec| spec.level == level).map(|spec| spec.name).collect();
        assert_eq!(found, names.split(' ').collect());
    }
}
