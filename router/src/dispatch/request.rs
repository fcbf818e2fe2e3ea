//! What a front door asks of the dispatcher, and what it gets back. Neither knows a client protocol.

use bitshard_proto::{
    Error,
    internal::{Command, Expiry, Gathered, Kind, Program},
    net::TraceId,
};
use bytes::Bytes;

/// One client command.
#[derive(Clone, Debug)]
pub enum Request {
    /// A command on one key. Its reply is the one that `command.proto` gives for it.
    Command(Command),
    /// `Integer`: how many of the keys were removed.
    Delete { db: u32, keys: Vec<Bytes> },
    /// `Integer`: how many of the keys exist, counting repeats.
    Exists { db: u32, keys: Vec<Bytes> },
    /// `Integer`: the result's length in bytes, or with `reply_count` its set bits.
    Store { query: Query, destination: Bytes, expiry: Option<Expiry>, reply_count: bool },
    /// `Counts`: one for each output.
    Count(Query),
    /// `Page`: up to `limit` offsets of the first output, from `from` on; with a dictionary, their names too.
    List { query: Query, from: u64, limit: u64, dictionary: Option<Bytes> },
    /// `Integer`: 1, or 0 if the destination exists and `replace` is off. Fails if the source is missing.
    Rename { db: u32, source: Bytes, destination: Bytes, replace: bool },
    /// `Integer`: 1, or 0 if the source is missing or the destination stood in the way.
    Copy { db: u32, source: Bytes, destination_db: u32, destination: Bytes, replace: bool },
    /// `Keys`, with the next cursor.
    Scan { db: u32, cursor: u64, count: u32, pattern: Option<Bytes>, kind: Option<Kind> },
    /// `Keys`, with a cursor of 0.
    Keys { db: u32, pattern: Bytes },
    /// `Integer`.
    DbSize { db: u32 },
    /// `Ok`. Empties one database, or all.
    Flush { db: Option<u32> },
    /// `Integer`: how many bits changed. Setting gives offsets to new names; clearing skips unknown ones.
    MarkNames { db: u32, dictionary: Bytes, key: Bytes, names: Vec<Bytes>, value: bool },
    /// `Integer`: how many names were forgotten. Their bits are first cleared in the keys that match `clear`.
    ForgetNames { db: u32, dictionary: Bytes, names: Vec<Bytes>, clear: Option<Bytes> },
    /// A request with a client's id, which makes repeating it safe. Reads ignore the id.
    Identified { id: Bytes, request: Box<Request> },
}

/// A program, and the key that each of its operands stands for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Query {
    pub db: u32,
    pub keys: Vec<Bytes>,
    pub program: Program,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Nil,
    Ok,
    Integer(i64),
    Integers(Vec<Option<i64>>),
    /// A value's bytes, in blocks of at most a megabyte.
    Value(Vec<Bytes>),
    Names(Vec<Option<Bytes>>),
    Kind(Kind),
    Keys {
        cursor: u64,
        keys: Vec<Bytes>,
    },
    Counts(Box<Counts>),
    Page(Box<Page>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counts {
    pub counts: Vec<u64>,
    /// The shard that evaluated the program.
    pub evaluator: u32,
    /// Every shard that held an operand, the evaluator included. Empty in a one-slot transaction, as is `missing`.
    pub gathered: Vec<Gathered>,
    /// The keys that did not exist, and counted as empty.
    pub missing: Vec<Bytes>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Page {
    pub offsets: Vec<u64>,
    /// One for each offset, if a dictionary was given.
    pub names: Vec<Option<Bytes>>,
    /// Where the next page starts, unless this is the last.
    pub next: Option<u64>,
}

pub type Outcome = Result<Reply, Error>;

/// What holds for all the requests of one call.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// A MULTI. If all its keys share a slot it runs as one step; otherwise it only runs in order.
    pub transaction: bool,
    pub trace: TraceId,
}

impl Reply {
    pub(super) fn integer(self) -> Result<i64, Error> {
        if let Self::Integer(integer) = self { Ok(integer) } else { Err(super::unexpected_reply()) }
    }

    /// The counts or offsets in a list of integers, without its gaps.
    pub(super) fn naturals(self) -> Result<Vec<u64>, Error> {
        let Self::Integers(integers) = self else { return Err(super::unexpected_reply()) };
        Ok(integers.into_iter().flatten().map(i64::unsigned_abs).collect())
    }
}
