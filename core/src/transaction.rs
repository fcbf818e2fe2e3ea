//! The messages of a transaction across shards. `docs/transactions.md` explains the protocol.

use bitshard_proto::internal::{self as pb, transaction_step::Kind};

use crate::{Incarnation, Key, Malformed, SessionId, ShardId, Wire, wire::check, wire_struct};

/// Names one attempt at a transaction, and the shard whose log decides it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TransactionId {
    pub home: ShardId,
    pub incarnation: Incarnation,
    /// The epoch of a map that has this home. A node with an older map cannot tell a new home from one that has left.
    pub epoch: u64,
    /// The router's session with the home.
    pub session: SessionId,
    /// Rises within the session.
    pub serial: u64,
}
wire_struct!(TransactionId = pb::TransactionId { home, incarnation, epoch, session, serial });

/// Orders the transactions that want one key. Only the lower, which is the older, may wait for the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// About when the transaction's first attempt began, in Unix milliseconds.
    pub age: u64,
    pub id: TransactionId,
}

/// Makes a shard batch a step of a transaction.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub id: TransactionId,
    pub kind: StepKind,
}
wire_struct!(Step = pb::TransactionStep { ; id, kind });

#[derive(Clone, Debug, PartialEq)]
pub enum StepKind {
    /// Locks the batch's keys, and runs its commands on copies of them.
    Part(Part),
    /// Frees keys that the transaction has only read.
    Unlock(Vec<Key>),
    /// Installs what the transaction has written at the shard, and frees its keys.
    Commit,
    Abort,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    pub age: u64,
    /// Whether the shard has had no part of this transaction before.
    pub is_first: bool,
    /// Whether the transaction holds no lock anywhere, and is asking for no other. It then cannot be in a deadlock.
    pub is_alone: bool,
    pub is_at_home: bool,
    /// Only at the home: commits the transaction in the same entry.
    pub decision: Option<Decision>,
    /// Whether the transaction has locked each key's head, and has made its commands fit.
    pub knows_layouts: bool,
}
wire_struct!(Part = pb::Part { age, is_first, is_alone, is_at_home, decision, knows_layouts });

#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    /// The other shards that hold a part.
    pub others: Vec<ShardId>,
    /// The epoch of a map that has those shards.
    pub epoch: u64,
}
wire_struct!(Decision = pb::Decision { others, epoch });

impl Step {
    /// Returns whether another shard will rely on this step, which must then survive a power cut.
    pub fn binds_other_shards(&self) -> bool {
        match &self.kind {
            StepKind::Part(part) => {
                !part.is_at_home || part.decision.as_ref().is_some_and(|decision| !decision.others.is_empty())
            }
            StepKind::Commit => true,
            StepKind::Unlock(_) | StepKind::Abort => false,
        }
    }
}

impl Wire for StepKind {
    type Message = Kind;

    fn from_message(message: Kind) -> Result<Self, Malformed> {
        Ok(match message {
            Kind::Part(part) => {
                check(part.is_at_home || part.decision.is_none(), "a decision away from the home")?;
                Self::Part(Wire::from_message(part)?)
            }
            Kind::Unlock(unlock) => Self::Unlock(Wire::from_message(unlock.keys)?),
            Kind::End(true) => Self::Commit,
            Kind::End(false) => Self::Abort,
        })
    }

    fn to_message(&self) -> Kind {
        match self {
            Self::Part(part) => Kind::Part(part.to_message()),
            Self::Unlock(keys) => Kind::Unlock(pb::Unlock { keys: keys.to_message() }),
            Self::Commit => Kind::End(true),
            Self::Abort => Kind::End(false),
        }
    }
}

/// Makes a read a part of a transaction, whose own writes it then sees.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Within {
    pub id: TransactionId,
    pub age: u64,
    /// Whether the read fails unless the transaction has locked all that it reads.
    pub holds_keys: bool,
}
wire_struct!(Within = pb::Within { age, holds_keys; id });

impl Within {
    pub fn rank(self) -> Rank {
        Rank { age: self.age, id: self.id }
    }
}

/// What one shard's leader asks and tells another's about the transactions that they share.
#[derive(Clone, Debug, Default)]
pub struct SettleRequest {
    /// The callee is their home, and must abort those that it has not committed.
    pub in_doubt: Vec<TransactionId>,
    /// The caller is their home, and has committed them.
    pub committed: Vec<TransactionId>,
}
wire_struct!(SettleRequest = pb::SettleRequest { in_doubt, committed });

#[derive(Debug)]
pub struct SettleResponse {
    /// Those of `in_doubt` that have committed.
    pub committed: Vec<TransactionId>,
    /// The homes of the transactions that still hold locks at the callee.
    pub awaited_homes: Vec<ShardId>,
}
wire_struct!(SettleResponse = pb::SettleResponse { committed, awaited_homes });
