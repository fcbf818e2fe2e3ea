//! The receipts of writes that go through a head.
//!
//! A receipt stays in the key's own slot, in the form that a whole key's write leaves. So a retry finds it even if the
//! key has been converted since.

use std::collections::BTreeMap;

use bitshard_core::{
    Error, Fault, ShardId, Wire,
    command::{Command, GetLayout, Need, Op, Recall, Remember},
    request::{Blocks, Outcome, Reply},
    shard_batch::ShardReply,
    source::Source,
    spread::Layout,
};
use bytes::Bytes;
use prost::Message;

use super::translator::{Pending, Translator};
use crate::dispatch::transaction::Halt;

/// What a translated write can fail with.
const FAULTS: [Fault; 11] = [
    Fault::WrongType,
    Fault::TooLong,
    Fault::BadDigest,
    Fault::TooComplex,
    Fault::NotAnInteger,
    Fault::NotAFloat,
    Fault::Malformed,
    Fault::Overflow,
    Fault::TooManyDigits,
    Fault::NumberOutOfRange,
    Fault::OtherScale,
];

/// Commands are named by their index in the list that is being translated.
#[derive(Default)]
pub struct Receipts {
    by_command: BTreeMap<usize, Lookup>,
    /// The commands whose receipts the translator must leave.
    owed: Vec<usize>,
}

enum Lookup {
    /// The reply at this place tells whether the slot has the receipt.
    Asked(usize),
    /// This earlier command is another attempt at the same request.
    Repeats(usize),
}

impl Receipts {
    /// Has the translator's next round look for the commands' receipts.
    pub fn look_up(commands: &[Command], translator: &mut Translator) -> Self {
        let (mut receipts, mut first_with) = (Self::default(), BTreeMap::<&Bytes, usize>::new());
        for (at, command) in commands.iter().enumerate().filter(|(_, command)| command.op.need() == Need::Lanes) {
            let Some(name) = &command.receipt else { continue };
            let lookup = match *first_with.entry(name).or_insert(at) {
                first if first < at => Lookup::Repeats(first),
                _ => Lookup::Asked(translator.push(with_op(command, GetLayout))),
            };
            receipts.by_command.insert(at, lookup);
        }
        receipts
    }

    /// Returns the outcome of an earlier attempt at a command, if there was one.
    pub async fn recall(
        &self,
        at: usize,
        command: &Command,
        translator: &mut Translator<'_, '_>,
    ) -> Result<Option<Pending>, Halt> {
        Ok(match self.by_command.get(&at) {
            None => None,
            // `settle` puts the first attempt's outcome in its place.
            Some(Lookup::Repeats(_)) => Some(Pending::Known(Ok(Reply::Nil))),
            Some(&Lookup::Asked(place)) => {
                let has_receipt = translator.replies::<Layout>(place..place + 1).await?[0].has_receipt;
                has_receipt.then(|| Pending::Same(translator.push(with_op(command, Recall))))
            }
        })
    }

    /// Notes that no shard runs the command as it is, so none will leave its receipt.
    pub fn owe(&mut self, at: usize, outcome: Pending) -> Pending {
        self.owed.extend(self.by_command.contains_key(&at).then_some(at));
        outcome
    }

    pub fn are_owed(&self) -> bool {
        !self.owed.is_empty()
    }

    /// Has the translator's next round leave the receipts that are owed.
    pub fn settle(self, commands: &[Command], outcomes: &mut [Outcome], translator: &mut Translator) {
        let remember = |&at: &usize| Some(with_op(&commands[at], remember(&outcomes[at])?));
        translator.push_all(self.owed.iter().filter_map(remember));
        for (at, lookup) in self.by_command {
            if let Lookup::Repeats(first) = lookup {
                outcomes[at] = outcomes[first].clone();
            }
        }
    }
}

fn with_op(command: &Command, op: impl Into<Op>) -> Command {
    Command { key: command.key.clone(), receipt: command.receipt.clone(), op: op.into() }
}

fn remember(outcome: &Outcome) -> Option<Remember> {
    let reply = match outcome.clone() {
        Ok(Reply::Value(blocks)) => {
            return Some(Remember { source: Source::Raw(Blocks(blocks).join()), is_reply: false });
        }
        Ok(Reply::Nil) => ShardReply::Nil,
        Ok(Reply::Ok) => ShardReply::Ok,
        Ok(Reply::Integer(integer)) => ShardReply::Integer(integer),
        Ok(Reply::Integers(integers)) => ShardReply::Integers(integers),
        Ok(other) => unreachable!("no write to a bitmap answers {other:?}"),
        Err(error) => ShardReply::Fault(FAULTS.into_iter().find(|&fault| own_error(fault) == error)?),
    };
    Some(Remember { source: Source::Raw(reply.to_message().encode_to_vec().into()), is_reply: true })
}

/// Returns the error for one of [`FAULTS`], none of which names a shard.
pub fn own_error(fault: Fault) -> Error {
    Error::from_fault(fault, ShardId::FIRST)
}
