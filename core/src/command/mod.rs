//! Commands: one operation on one key, as a shard runs it.
//!
//! Each operation is a struct in one of this folder's files, with its [statement](Operation) and its conversion from
//! and to its message, and has a line in the list below. `node/src/state/commands` has what each one means.

mod bits;
mod counters;
mod dictionaries;
mod expressions;
mod fields;
mod id_spaces;
mod keys;
mod list;
mod numbers;
mod spread;
mod statement;
#[cfg(test)]
mod tests;
mod transactions;
mod values;

use bitshard_proto::internal as pb;
use bytes::Bytes;

use self::list::operations;
pub use self::{
    bits::*, counters::*, dictionaries::*, expressions::*, fields::*, id_spaces::*, keys::*, numbers::*, spread::*,
    statement::*, transactions::*, values::*,
};
use crate::{
    Db, DbSet, Error, FeatureLevel, Key, Malformed, Wire,
    slot::{Slot, SlotSet},
    source::{Operand, Source, Staged},
    spread::Lane,
    wire::check,
};

// Each line has the operation's struct and, after `=`, its variant of `Command.op` in command.proto. Where several
// operations share a variant, a function after `if` recognises the message. `Box` keeps a large struct out of line, so
// that a pipeline's commands stay small.
operations! {
    ReadOp {
        GetBit(GetBit) = GetBit,
        GetBits(GetBits) = GetBits,
        GetFields(GetFields) = BitField if fields::only_reads,
        BitCount(BitCount) = BitCount,
        BitPos(BitPos) = BitPos,
        ListBits(ListBits) = ListBits,
        Get(Get) = Get,
        GetRange(GetRange) = GetRange,
        Inspect(Inspect) = Inspect,
        Recall(Recall) = Recall,
        Count(Box<Count>) = Combine if expressions::counts,
        List(Box<List>) = Combine if expressions::lists,
        FindNames(FindNames) = FindNames,
        ResolveOffsets(ResolveOffsets) = ResolveOffsets,
        GetIdSpace(GetIdSpace) = GetIdSpace,
        LastBit(LastBit) = LastBit,
        GetVersion(GetVersion) = GetVersion,
        Expect(Expect) = Expect,
        LockDatabase(Box<LockDatabase>) = LockDatabase,
        GetLayout(GetLayout) = GetLayout,
        Digest(Digest) = Digest,
        GetNumbers(GetNumbers) = GetNumbers,
    }
    WriteOp {
        SetBit(SetBit) = SetBit,
        SetBits(Box<SetBits>) = SetBits,
        FillBits(FillBits) = FillBits,
        BitField(BitField) = BitField,
        Claim(Claim) = Claim,
        Put(Box<Put>) = Put,
        WriteRange(Box<WriteRange>) = WriteRange,
        IncrBy(IncrBy) = IncrBy,
        Delete(Delete) = Delete,
        Expire(Expire) = Expire,
        Persist(Persist) = Persist,
        CopyFrom(Box<CopyFrom>) = Copy,
        Flush(Flush) = Flush,
        Store(Box<Store>) = Combine,
        AssignNames(AssignNames) = AssignNames,
        ForgetNames(ForgetNames) = ForgetNames,
        ChangeIdSpace(Box<ChangeIdSpace>) = ChangeIdSpace,
        SkipOffsets(SkipOffsets) = SkipOffsets,
        Remember(Box<Remember>) = Remember,
        PutHead(Box<PutHead>) = PutHead,
        Increment(Box<Increment>) = Increment,
        GetAndExpire(GetAndExpire) = GetAndExpire,
        DeleteIf(Box<DeleteIf>) = DeleteIf,
        SwapDatabases(Box<SwapDatabases>) = SwapDatabases,
        SetNumbers(Box<SetNumbers>) = SetNumbers,
        AddNumbers(Box<AddNumbers>) = AddNumbers,
        DeleteNumbers(DeleteNumbers) = DeleteNumbers,
        CreateNumbers(CreateNumbers) = CreateNumbers,
    }
}

/// One operation on one key. Any other key that the operation names is in the same slot. On a lane, it means
/// the same lane of those keys.
#[derive(Clone, Debug, PartialEq)]
pub struct Command {
    pub key: Key,
    /// The name of the receipt that a write with a client's request id leaves. A write that finds its receipt in the
    /// key's slot has been applied before: it returns the recorded reply and changes nothing.
    pub receipt: Option<Bytes>,
    pub op: Op,
}

impl Command {
    #[inline]
    pub fn new(key: Key, op: impl Into<Op>) -> Self {
        Self { key, receipt: None, op: op.into() }
    }

    /// Returns whether the command must go through the log.
    #[inline]
    pub fn writes(&self) -> bool {
        matches!(self.op, Op::Write(_))
    }

    /// Returns the slot that a shard must serve to run the command. A command on whole slots needs none: it leaves out
    /// the slots that the shard does not serve.
    #[inline]
    pub fn required_slot(&self) -> Option<Slot> {
        match self.op.effects().keys {
            Keys::Own | Keys::OwnAndOperands(_) | Keys::OwnAnd(..) => Some(self.key.slot()),
            Keys::WholeSlots { .. } => None,
        }
    }

    /// Returns the databases and the slots of a command on whole slots.
    #[inline]
    pub fn whole_slots(&self) -> Option<(DbSet, &SlotSet)> {
        let Keys::WholeSlots { slots, all_databases } = self.op.effects().keys else { return None };
        Some((DbSet::of((!all_databases).then(|| self.key.db())), slots))
    }

    /// Returns a slot whose shard the command must go to.
    #[inline]
    pub fn routing_slot(&self) -> Slot {
        self.whole_slots().and_then(|(_, slots)| slots.first()).unwrap_or(self.key.slot())
    }

    /// Returns the database and the name of each key that the command names besides its own.
    #[inline]
    pub fn other_keys(&self) -> impl Iterator<Item = (Db, &[u8])> {
        let (named, operands) = self.named_keys();
        named.into_iter().chain(operands.iter().filter_map(|operand| match operand {
            Operand::Key(name) => Some((self.key.db(), &name[..])),
            Operand::Result(_) => None,
        }))
    }

    /// Returns the staged values that the command uses.
    #[inline]
    pub fn staged_values(&self) -> impl Iterator<Item = &Staged> {
        let results = self.named_keys().1.iter().filter_map(|operand| match operand {
            Operand::Result(source) => Some(source),
            Operand::Key(_) => None,
        });
        self.op.sources().chain(results).filter_map(|source| match source {
            Source::Staged(staged) => Some(staged),
            Source::Raw(_) | Source::Encoded(_) => None,
        })
    }

    /// Returns the feature level that the command needs with these arguments.
    #[inline]
    pub fn level(&self) -> FeatureLevel {
        let own = if self.key.lane().is_some() { FeatureLevel::TWO } else { self.op.level() };
        self.op.sources().map(Source::level).fold(own, Ord::max)
    }

    #[inline]
    pub fn is_heavy(&self) -> bool {
        self.op.effects().cost.work.is_heavy()
    }

    /// Returns about the size of the command's message. It spares the most frequent commands from being encoded for that.
    #[inline]
    pub fn rough_bytes(&self) -> usize {
        const ITEM_BYTES: usize = 16;
        let fields = match &self.op {
            Op::Read(ReadOp::GetBit(_)) | Op::Write(WriteOp::SetBit(_)) => 0,
            Op::Read(ReadOp::GetFields(get)) => get.ops().len(),
            Op::Write(WriteOp::BitField(fields)) => fields.ops.len(),
            Op::Write(WriteOp::SetNumbers(set)) if set.0.ids.is_raw() => set.0.units.len(),
            Op::Write(WriteOp::AddNumbers(add)) if add.0.ids.is_raw() => add.0.units.len(),
            _ => return prost::Message::encoded_len(&self.to_message()),
        };
        self.key.name().len() + self.receipt.as_ref().map_or(0, Bytes::len) + (1 + fields) * ITEM_BYTES
    }

    #[inline]
    pub fn check_limits(&self) -> Result<(), Error> {
        Key::check_length(self.key.name())?;
        self.op.check_limits()?;
        self.op.sources().try_for_each(Source::check_length)
    }

    #[inline]
    fn named_keys(&self) -> (Option<(Db, &[u8])>, &[Operand]) {
        match self.op.effects().keys {
            Keys::Own | Keys::WholeSlots { .. } => (None, &[]),
            Keys::OwnAndOperands(operands) => (None, operands),
            Keys::OwnAnd(db, name) => (Some((db, name)), &[]),
        }
    }
}

impl Wire for Command {
    type Message = pb::Command;

    #[inline]
    fn from_message(pb::Command { db, key, receipt, lane, op }: pb::Command) -> Result<Self, Malformed> {
        let op = Op::from_message(op.ok_or(Malformed::Missing("a command's operation"))?)?;
        let receipt = (!receipt.is_empty()).then_some(receipt);
        let lane = lane.checked_sub(1).map(|lane| Lane::new(lane).ok_or(Malformed::Invalid("a lane"))).transpose()?;
        let command = Self { key: Key::or_lane(Db::from_message(db)?, key, lane), receipt, op };
        check(command.check_limits().is_ok(), "a command's size")?;
        let is_in_slot = |(_, name)| lane.is_some() || Slot::of(name) == command.key.slot();
        check(command.other_keys().all(is_in_slot), "a key in another slot")?;
        Ok(command)
    }

    #[inline]
    fn to_message(&self) -> pb::Command {
        pb::Command {
            db: self.key.db().number(),
            key: self.key.name().clone(),
            receipt: self.receipt.clone().unwrap_or_default(),
            lane: self.key.lane().map_or(0, |lane| lane.index() as u32 + 1),
            op: self.op.to_message(),
        }
    }
}

/// Stands in for a command that a leader of the first release logged though it could not run it. See
/// [`Op::Unreadable`].
struct Unreadable;

impl Operation for Unreadable {
    const SPEC: Spec = Spec { name: "unreadable", access: Access::Read, level: FeatureLevel::ONE };

    fn effects(&self) -> Effects<'_> {
        Effects { keys: Keys::Own, growth: Growth::Nothing, cost: Cost::SMALL }
    }
}
