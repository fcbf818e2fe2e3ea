//! What a frontend asks of a router's dispatcher, and what it gets back. Neither side knows a client protocol.
//!
//! Most requests are one [`Command`]. The others span several keys or all of them, and the dispatcher carries them out
//! as several commands and calls.

use std::{collections::BTreeSet, sync::Arc};

use bytes::Bytes;

use crate::{
    Db, DictionaryUse, Error, Expiry, FeatureLevel, IdSpace, Key, Kind, ShardId,
    block::Block,
    command::{self as op, Command, Operation, ReplySize, Spec},
    evaluation::{Gathered, ListGoal, Query, StoreGoal},
    limits,
    measure::{Figures, Statistic},
    routine::Routine,
    scan::Scan,
    slot::{Slot, SlotSet},
    within,
};

/// One client command. Each variant's comment begins with its [`Reply`].
#[derive(Clone, Debug)]
pub enum Request {
    /// The reply that the command's operation documents.
    Command(Command),
    /// `Integer`: how many of the keys were removed.
    Delete(Vec<Key>),
    /// `Integer`: how many of the keys exist, counting repeats.
    Exists(Vec<Key>),
    /// `List`: each key's value, or nil if it is missing, or an error if it is no bitmap.
    GetMany(Vec<Key>),
    /// `Integer`: 1, or 0 if any of the keys fails the condition.
    SetMany { pairs: Vec<(Key, Bytes)>, expiry: Expiry, only_if: Option<Presence> },
    /// `Integer`: the result's length in bytes, or its set bits if the goal says so.
    Store { query: Query, destination: Bytes, goal: StoreGoal },
    /// `Counts`: one for each output.
    Count(Query),
    /// `Counts`, with their figures. `key` is one of the query's, and has a value for every member of an output.
    Measure { key: Bytes, query: Query, statistic: Statistic },
    /// `Page`: offsets of the first output, and their names if there is a dictionary.
    List { query: Query, goal: ListGoal, dictionary: Option<Bytes> },
    /// `Integer`: 1, or 0 if the destination exists and `replace` is off. Fails if the source is missing.
    Rename { source: Key, destination: Key, replace: bool },
    /// `Integer`: 1, or 0 if the source is missing, or if the destination exists and `replace` is off.
    Copy { source: Key, destination: Key, replace: bool },
    /// `Keys`, with the next cursor. A sorted list has its count of keys in place of that.
    Scan(Db, Scan),
    /// `Keys`, with a cursor of 0.
    Keys { db: Db, pattern: Bytes },
    /// `Integer`.
    DbSize(Db),
    /// `Integers`: how many keys there are, how many of them have a deadline, and the mean time that those have left, in
    /// milliseconds. The last two are nil if a node is too old to tell.
    DbStats(Db),
    /// `Value`: a key's name, or nil if there is no key.
    RandomKey(Db),
    /// `Ok`. No other request may be in its transaction.
    SwapDatabases(Db, Db),
    /// `Ok`. The keys are locked first, and the routine's steps may use others too.
    Routine { keys: Vec<Key>, routine: Arc<dyn Routine> },
    /// `Ok`. Empties one database, or all of them.
    Flush(Option<Db>),
    /// `Integer`: how many bits changed. Setting gives offsets to new names, and clearing skips unknown names.
    MarkNames { dictionary: Key, key: Key, names: Vec<Bytes>, value: bool },
    /// `Forgotten`. The names' bits are cleared first. A dry run only tells what it would do.
    ForgetNames { dictionary: Key, names: Vec<Bytes>, clear: Clear, is_dry_run: bool },
    /// `Integer`: how many of the bitmaps that match the pattern were made to remember the dictionary, or to forget it.
    Attach { dictionary: Key, pattern: Bytes, detach: bool },
    /// Another request with a client's id, which makes it safe to repeat. Reads ignore the id.
    Identified { id: Bytes, request: Box<Request> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Missing,
    Present,
}

/// The bitmaps in which a forgotten name's bit is cleared.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Clear {
    Nowhere,
    /// Those that match a glob, and are not another dictionary's.
    Matching(Bytes),
    /// Those that remember the dictionary.
    Everywhere,
}

impl Clear {
    pub fn pattern(&self) -> Option<&Bytes> {
        if let Self::Matching(pattern) = self { Some(pattern) } else { None }
    }
}

impl From<Command> for Request {
    fn from(command: Command) -> Self {
        Self::Command(command)
    }
}

impl Request {
    /// Returns the spec of the request's main operation, which gives the access and the feature level that it needs.
    #[inline]
    pub fn spec(&self) -> &'static Spec {
        match self {
            Self::Command(command) => command.op.spec(),
            Self::Delete(_) => &op::Delete::SPEC,
            Self::Exists(_) | Self::Scan(..) | Self::Keys { .. } | Self::DbSize(_) => &op::Inspect::SPEC,
            // Each step of a routine needs its own access.
            Self::DbStats(_) | Self::RandomKey(_) | Self::Routine { .. } => &op::Inspect::SPEC,
            Self::SwapDatabases(..) => &op::SwapDatabases::SPEC,
            Self::GetMany(_) => &op::Get::SPEC,
            Self::SetMany { .. } => &op::Put::SPEC,
            Self::Store { .. } => &op::Store::SPEC,
            Self::Count(_) | Self::Measure { .. } => &op::Count::SPEC,
            Self::List { .. } => &op::List::SPEC,
            Self::Rename { .. } | Self::Copy { .. } => &op::CopyFrom::SPEC,
            Self::Flush(_) => &op::Flush::SPEC,
            Self::MarkNames { .. } => &op::SetBits::SPEC,
            Self::ForgetNames { is_dry_run: true, .. } => &op::FindNames::SPEC,
            Self::ForgetNames { .. } => &op::ForgetNames::SPEC,
            Self::Attach { .. } => &op::ChangeIdSpace::SPEC,
            Self::Identified { request, .. } => request.spec(),
        }
    }

    pub fn writes(&self) -> bool {
        self.spec().access != op::Access::Read || matches!(self, Self::Routine { .. })
    }

    pub fn level(&self) -> FeatureLevel {
        match self {
            Self::Command(command) => command.level(),
            Self::ForgetNames { clear: Clear::Everywhere, .. } => op::GetIdSpace::SPEC.level,
            // Without transactions these could not keep Redis's promise.
            Self::GetMany(_) | Self::SetMany { .. } | Self::Routine { .. } => FeatureLevel::TWO,
            Self::Scan(_, Scan { sorted_from: Some(_), .. }) => FeatureLevel::TWO,
            Self::Identified { request, .. } => request.level(),
            _ => self.query().map_or(self.spec().level, Query::level),
        }
    }

    /// Returns the query that the request evaluates, if it has one.
    pub fn query(&self) -> Option<&Query> {
        match self {
            Self::Store { query, .. } | Self::Count(query) | Self::List { query, .. } | Self::Measure { query, .. } => {
                Some(query)
            }
            Self::Identified { request, .. } => request.query(),
            _ => None,
        }
    }

    /// Returns the same request with another query, if it has one and no id.
    pub fn with_query(&self, other: Query) -> Self {
        let mut request = self.clone();
        if let Self::Store { query, .. } | Self::Count(query) | Self::List { query, .. } | Self::Measure { query, .. } =
            &mut request
        {
            *query = other;
        }
        request
    }

    /// Returns whether the request has a query whose keys are not known yet.
    pub fn has_globs(&self) -> bool {
        self.query().is_some_and(|query| query.globs.is_some())
    }

    /// Returns the dictionary in which the request looks up the names of a query's members.
    pub fn naming_dictionary(&self) -> Option<Key> {
        let (Self::List { query, dictionary, .. }
        | Self::Measure { query, statistic: Statistic::Top { dictionary, .. }, .. }) = self
        else {
            return None;
        };
        Some(Key::new(query.db, dictionary.clone()?))
    }

    /// Adds the slot of each key that the request uses to `slots`. Returns false if the request may use other
    /// keys too, or is of a kind that never runs within one slot.
    pub fn add_slots(&self, slots: &mut Vec<Slot>) -> bool {
        let slot_of = |name: &Bytes| Slot::of(name);
        match self {
            _ if self.has_globs() => return false,
            Self::Command(command) => slots.push(command.key.slot()),
            Self::Delete(keys) | Self::Exists(keys) | Self::GetMany(keys) | Self::Routine { keys, .. } => {
                slots.extend(keys.iter().map(Key::slot));
            }
            Self::SetMany { pairs, .. } => slots.extend(pairs.iter().map(|(key, _)| key.slot())),
            Self::Store { query, destination, .. } => slots.extend(query.keys.iter().chain([destination]).map(slot_of)),
            Self::Count(query) | Self::List { query, dictionary: None, .. } => {
                slots.extend(query.keys.iter().map(slot_of));
                return !query.keys.is_empty();
            }
            Self::Rename { source, destination, .. } | Self::Copy { source, destination, .. } => {
                slots.extend([source.slot(), destination.slot()]);
            }
            Self::Identified { request, .. } => return request.add_slots(slots),
            Self::List { dictionary: Some(_), .. }
            | Self::Measure { .. }
            | Self::Scan(..)
            | Self::Keys { .. }
            | Self::DbSize(_)
            | Self::DbStats(_)
            | Self::RandomKey(_)
            | Self::SwapDatabases(..)
            | Self::Flush(_)
            | Self::MarkNames { .. }
            | Self::ForgetNames { .. }
            | Self::Attach { .. } => return false,
        }
        true
    }

    pub fn reply_size(&self) -> ReplySize {
        match self {
            Self::Command(command) => command.op.effects().cost.reply,
            Self::GetMany(_) | Self::List { .. } | Self::Scan(..) | Self::Keys { .. } | Self::ForgetNames { .. } => {
                ReplySize::Large
            }
            Self::Routine { .. } | Self::Measure { .. } => ReplySize::Large,
            Self::Count(_) if self.has_globs() => ReplySize::Large,
            Self::Identified { request, .. } => request.reply_size(),
            Self::Delete(_)
            | Self::Exists(_)
            | Self::SetMany { .. }
            | Self::Store { .. }
            | Self::Count(_)
            | Self::Rename { .. }
            | Self::Copy { .. }
            | Self::DbSize(_)
            | Self::DbStats(_)
            | Self::RandomKey(_)
            | Self::SwapDatabases(..)
            | Self::Flush(_)
            | Self::MarkNames { .. }
            | Self::Attach { .. } => ReplySize::Small,
        }
    }

    /// Refuses a request that is over one of the limits that hold for both frontends.
    pub fn check_limits(&self) -> Result<(), Error> {
        fn lengths<'a>(names: impl IntoIterator<Item = &'a Bytes>) -> Result<(), Error> {
            names.into_iter().try_for_each(|name| Key::check_length(name))
        }
        match self {
            Self::Command(command) => command.check_limits(),
            Self::Delete(keys) | Self::Exists(keys) => lengths(keys.iter().map(Key::name)),
            Self::GetMany(keys) | Self::Routine { keys, .. } => {
                lengths(keys.iter().map(Key::name)).and(op::check_items(keys.len()))
            }
            Self::SetMany { pairs, .. } => {
                lengths(pairs.iter().map(|(key, _)| key.name())).and(op::check_items(pairs.len()))
            }
            Self::Store { query, destination, .. } => query.check_limits().and(lengths([destination])),
            Self::Count(query) => query.check_limits(),
            Self::Measure { query, statistic: Statistic::Totals { percentiles }, .. } => {
                query.check_limits().and(within("the number of percentiles", percentiles.len(), limits::PERCENTILES))
            }
            Self::Measure { query, statistic: Statistic::Top { count, dictionary, .. }, .. } => {
                query.check_limits()?;
                lengths(dictionary).and(within("the number of top values", *count as usize, limits::TOP_VALUES))
            }
            Self::List { query, goal, dictionary } => {
                query.check_limits().and(lengths(dictionary)).and(op::check_items(goal.limit))
            }
            Self::Rename { source, destination, .. } | Self::Copy { source, destination, .. } => {
                lengths([source.name(), destination.name()])
            }
            Self::Scan(_, scan) => lengths(&scan.pattern),
            Self::Keys { pattern, .. } => lengths([pattern]),
            Self::DbSize(_) | Self::DbStats(_) | Self::RandomKey(_) | Self::SwapDatabases(..) | Self::Flush(_) => {
                Ok(())
            }
            Self::MarkNames { dictionary, key, names, .. } => {
                lengths([dictionary.name(), key.name()]).and(op::check_names(names))
            }
            Self::ForgetNames { dictionary, names, clear, .. } => {
                lengths(clear.pattern().into_iter().chain([dictionary.name()])).and(op::check_names(names))
            }
            Self::Attach { dictionary, pattern, .. } => lengths([dictionary.name(), pattern]),
            Self::Identified { id, request } => {
                within("a request id's length", id.len(), limits::REQUEST_ID_BYTES).and(request.check_limits())
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Nil,
    Ok,
    Integer(i64),
    Integers(Vec<Option<i64>>),
    Value(Vec<Block>),
    Names(Vec<Option<Bytes>>),
    Kind(Kind),
    Slots(SlotSet),
    Keys(KeyPage),
    Counts(Box<Counts>),
    Page(Box<Page>),
    Forgotten(Box<Forgotten>),
    List(Vec<Outcome>),
}

/// The reply to a request, or why it failed.
pub type Outcome = Result<Reply, Error>;

#[derive(Clone, Debug, PartialEq)]
pub struct KeyPage {
    /// Where the next step of a SCAN starts, or 0 after the last.
    pub cursor: u64,
    pub keys: Vec<Bytes>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Counts {
    /// One for each output of the program.
    pub counts: Vec<u64>,
    /// The shard that evaluated the program.
    pub evaluator: ShardId,
    /// Every shard that held an operand, the evaluator included.
    pub gathered: Vec<Gathered>,
    /// The keys that did not exist and counted as empty, and the globs that matched none.
    pub missing: Vec<Bytes>,
    /// The dictionaries that the keys remember.
    pub dictionaries: Vec<DictionaryUse>,
    /// How many keys the query has.
    pub keys: u32,
    /// How many of the keys are spread. If any is, each shard in `gathered` has evaluated a share.
    pub spread_keys: u32,
    /// The query's [groups](Query::groups).
    pub groups: Vec<Bytes>,
    /// Only a request that measures has any.
    pub figures: Figures,
}

impl Counts {
    /// Returns counts that say nothing of where their operands were, as those of a transaction within one slot do.
    pub fn unexplained(counts: Vec<u64>) -> Self {
        let (gathered, missing, dictionaries, keys, spread_keys, groups, figures) = Default::default();
        Self { counts, evaluator: ShardId::FIRST, gathered, missing, dictionaries, keys, spread_keys, groups, figures }
    }

    /// Returns whether the shards had to send each other so much that spreading the keys would be faster.
    pub fn would_spreading_help(&self) -> bool {
        self.gathered.iter().map(|gathered| gathered.uncached_bytes).sum::<u64>() >= limits::PIECE_BYTES as u64
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Page {
    pub offsets: Vec<u64>,
    /// One for each offset, if a dictionary was given.
    pub names: Vec<Option<Bytes>>,
    /// Where the next page starts, unless this is the last.
    pub next: Option<u64>,
}

/// What a FORGET has done, or would do.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Forgotten {
    /// How many of the names the dictionary held, and their offsets.
    pub names: u64,
    pub offsets: Vec<u32>,
    /// The bitmaps in which any of those bits was cleared.
    pub cleared: KeyList,
    /// The bitmaps that have any of those bits, and were left alone though they may be the dictionary's.
    pub passed_over: KeyList,
}

/// A count of keys, with the names of as many as fit in a megabyte.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KeyList {
    pub count: u64,
    pub keys: BTreeSet<Bytes>,
    bytes: usize,
}

impl KeyList {
    pub fn push(&mut self, key: &Bytes) {
        self.count += 1;
        self.bytes += size_of::<Bytes>() + key.len();
        if self.bytes <= limits::PIECE_BYTES {
            self.keys.insert(Bytes::copy_from_slice(key));
        }
    }
}

/// The error for a node that answers with another kind or number of replies than its commands promise.
pub fn reply_does_not_fit() -> Error {
    Error::Internal("a shard's reply does not fit the command".into())
}

impl Reply {
    pub fn value(bytes: Bytes) -> Self {
        Self::Value(vec![Block::Raw(bytes)])
    }

    /// Takes the reply as the type that its request promises.
    pub fn expect<T: FromReply>(self) -> Result<T, Error> {
        T::from_reply(self).ok_or_else(reply_does_not_fit)
    }
}

/// A type that a [`Reply`] can be taken as. `Option<T>` takes nil too.
pub trait FromReply: Sized {
    /// Returns `None` if the reply is of another kind.
    fn from_reply(reply: Reply) -> Option<Self>;
}

/// A value's bytes.
pub struct Blocks(pub Vec<Block>);

impl Blocks {
    pub fn expanded_len(&self) -> usize {
        self.0.iter().map(Block::len).sum()
    }

    /// Returns the bytes in one piece.
    pub fn join(&self) -> Bytes {
        if let [only] = &self.0[..] {
            return only.expand();
        }
        let mut bytes = Vec::with_capacity(self.expanded_len());
        self.0.iter().for_each(|block| bytes.extend_from_slice(&block.expand()));
        bytes.into()
    }
}

macro_rules! from_reply {
    ($($type:ty: $pattern:pat => $value:expr;)*) => {$(
        impl FromReply for $type {
            fn from_reply(reply: Reply) -> Option<Self> {
                if let $pattern = reply { Some($value) } else { None }
            }
        }
    )*};
}

from_reply! {
    (): Reply::Ok => ();
    i64: Reply::Integer(integer) => integer;
    u64: Reply::Integer(count) => count.try_into().ok()?;
    bool: Reply::Integer(flag) => flag != 0;
    Vec<Option<i64>>: Reply::Integers(integers) => integers;
    Vec<u64>: Reply::Integers(integers) => integers.into_iter().map(|item| item?.try_into().ok()).collect::<Option<_>>()?;
    Blocks: Reply::Value(blocks) => Blocks(blocks);
    Vec<Option<Bytes>>: Reply::Names(names) => names;
    Kind: Reply::Kind(kind) => kind;
    SlotSet: Reply::Slots(slots) => slots;
    KeyPage: Reply::Keys(page) => page;
    Counts: Reply::Counts(counts) => Some(*counts).filter(|counts| !counts.counts.is_empty())?;
    Page: Reply::Page(page) => *page;
    Forgotten: Reply::Forgotten(forgotten) => *forgotten;
    Vec<Outcome>: Reply::List(outcomes) => outcomes;
    IdSpace: Reply::Names(names) => names.into_iter().flatten().collect();
}

/// The two numbers of an [`Increment`](op::Increment).
impl<T: std::str::FromStr> FromReply for [T; 2] {
    fn from_reply(reply: Reply) -> Option<Self> {
        let number = |text: Option<Bytes>| str::from_utf8(&text?).ok()?.parse().ok();
        let [value, added] = <[_; 2]>::try_from(Vec::<Option<Bytes>>::from_reply(reply)?).ok()?.map(number);
        Some([value?, added?])
    }
}

impl<T: FromReply> FromReply for Option<T> {
    fn from_reply(reply: Reply) -> Option<Self> {
        if matches!(reply, Reply::Nil) { Some(None) } else { T::from_reply(reply).map(Some) }
    }
}
