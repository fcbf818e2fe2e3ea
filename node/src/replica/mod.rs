//! A running member of a shard's Raft group.
//!
//! Only the leader serves. Every change is a proposal that the log orders, and every read follows a check that this
//! node still leads. Whatever waits on Raft gives up as soon as the node stops leading, so that callers can go
//! elsewhere.
//!
//! A replica is made of parts. Each keeps its own state private, and is given the parts that it uses by `assemble`.
//!
//! | part | its job |
//! |---|---|
//! | [`Leadership`] | Knows whether this node leads, serves and is up to date. |
//! | [`Witness`] | Notices that this node's folder is an older copy, and helps its peers to notice that of theirs. |
//! | [`Room`] | Knows whether memory and disk have room. |
//! | [`Proposer`] | Gets actions into the log. |
//! | [`LockWaits`] | Lets requests wait for transactions' locks, fairly and without deadlock. |
//! | [`ReadBarrier`] | Reads the state linearizably, without the log. |
//! | [`Forwarding`] | Takes routers' shard batches, and answers them. |
//! | [`Settler`] | Ends the transactions that their routers have left. |
//! | [`Stager`] | Gets large data into the log. |
//! | [`KeyAccess`] | Scans, dumps and fetches whole keys. |
//! | [`Gatherer`] | Evaluates BITOP and queries across shards. |
//! | [`Mover`] | Hands slots to another shard, and takes them. |
//! | [`Voters`] | Changes who votes and who leads. |
//! | [`Reporter`] | Tells the replica's status and gauges. |
//! | `Compactor`, `Purger`, `Founder` | Write snapshots, purge the log, and found the shard. They only run in the background. |

mod assemble;
mod barrier;
mod compaction;
mod damaged_keys;
mod forwarding;
mod founding;
mod heavy_work;
mod keys;
mod leadership;
mod lock_waits;
mod moves;
mod other_shards;
mod proposer;
mod purging;
mod reporting;
mod room;
mod scrubbing;
mod settling;
mod staging;
mod stored;
mod trail;
mod voters;

use std::sync::Arc;

use bitshard_cluster::peers::Target;

pub use self::{
    barrier::ReadBarrier,
    forwarding::{AnswerSink, Forwarding, refused},
    heavy_work::HeavyWork,
    keys::KeyAccess,
    leadership::Leadership,
    lock_waits::{LockWaits, Ticket, Waiter},
    moves::Mover,
    other_shards::OtherShards,
    proposer::Proposer,
    reporting::Reporter,
    room::Room,
    settling::Settler,
    staging::Stager,
    stored::Stored,
    voters::Voters,
};
use crate::{
    gather::Gatherer,
    raft::{Impasse, Raft, Witness},
};

/// The parts that the node's gRPC services call.
pub struct Replica {
    /// What a call must name to be meant for this replica.
    pub target: Target,
    pub raft: Raft,
    pub witness: Arc<Witness>,
    pub leadership: Arc<Leadership>,
    pub room: Arc<Room>,
    pub proposer: Arc<Proposer>,
    pub barrier: Arc<ReadBarrier>,
    pub forwarding: Forwarding,
    pub settler: Arc<Settler>,
    pub stager: Arc<Stager>,
    pub keys: KeyAccess,
    pub gatherer: Gatherer,
    pub mover: Arc<Mover>,
    pub voters: Voters,
    pub reporter: Arc<Reporter>,
    pub stored: Stored,
    impasse: Arc<Impasse>,
}
