//! A running member of a shard's Raft group.
//!
//! Only the leader serves. Every change is a proposal that the log orders; every read follows a check that this node
//! still leads. Whatever waits on Raft gives up as soon as the node stops leading, so that callers can go elsewhere.

mod answers;
mod compaction;
mod keys;
mod moves;
mod reads;
mod staging;
mod standing;
mod start;
mod upkeep;
mod voters;
mod writes;

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, AtomicU64},
};

use bitshard_proto::{
    internal::{Answer, Part},
    net::Target,
};
use tokio::{
    sync::{RwLock, mpsc, watch},
    time::Instant,
};

use self::{answers::Tickets, standing::Standing};
use crate::{
    disk::{Log, Snapshots},
    gather::Gatherer,
    host::Host,
    raft::Raft,
    state::State,
};

/// With less room than this on the disk, writes that add data are refused. The rest is for deletes and for Raft.
pub const DISK_RESERVE_BYTES: u64 = 64 << 20;

pub struct Replica {
    pub host: Arc<Host>,
    pub shard: u32,
    /// What calls that are meant for this replica name.
    pub target: Target,
    pub raft: Raft,
    pub state: Arc<RwLock<State>>,
    pub gatherer: Gatherer,
    log: Log,
    snapshots: Arc<Snapshots>,
    standing: watch::Sender<Standing>,
    /// When a leader last called, and how far it had committed.
    heard: Mutex<Option<(Instant, u64)>>,
    writes: mpsc::Sender<Job>,
    reads: mpsc::Sender<Job>,
    tickets: Tickets,
    disk_free_bytes: AtomicU64,
    has_unsynced_entries: AtomicBool,
    /// How many messages routers have forwarded.
    forwarded: AtomicU64,
    /// One of each at a time.
    ticking: tokio::sync::Mutex<()>,
    sending_slots: tokio::sync::Mutex<()>,
}

/// Parts from one router, and room for their answers.
struct Job {
    parts: Vec<Part>,
    answers: mpsc::OwnedPermit<Vec<Answer>>,
}
