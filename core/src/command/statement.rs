//! What each operation states about itself. Routing, room, scheduling, metrics, permissions and upgrades all follow
//! from that statement, and keep no list of commands of their own.

use crate::{
    Db, Error, FeatureLevel, limits,
    slot::SlotSet,
    source::{Operand, Source},
    within,
};

/// An operation's statement.
pub trait Operation {
    const SPEC: Spec;

    /// Tells what the operation does with these arguments.
    fn effects(&self) -> Effects<'_>;

    /// Returns the feature level that these arguments need. The levels of the sources are added for every command.
    fn level(&self) -> FeatureLevel {
        Self::SPEC.level
    }

    /// Refuses arguments that are over a limit. The lengths of the key and of the sources are checked for every
    /// command, so an operation with no other list or text needs nothing here.
    fn check_limits(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Returns the values that the operation brings. A router stages those that are large.
    fn sources(&self) -> [Option<&Source>; 2] {
        [None, None]
    }

    /// Returns the same values as [`Self::sources`].
    fn sources_mut(&mut self) -> [Option<&mut Source>; 2] {
        [None, None]
    }
}

/// What holds for an operation whatever its arguments are.
#[derive(Debug, PartialEq, Eq)]
pub struct Spec {
    /// The operation's label in a node's metrics.
    pub name: &'static str,
    pub access: Access,
    /// The feature level that every shard must have reached before a router sends the operation with any arguments.
    pub level: FeatureLevel,
}

/// What an operation may do to its key. This decides whether it enters the log, and which token it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    /// The operation may change the key. One that changes no bit may still create or lengthen it.
    Write,
    /// The operation removes keys that it does not name, which only an administrator may do.
    Wipe,
}

/// What holds for an operation with certain arguments.
pub struct Effects<'a> {
    pub keys: Keys<'a>,
    pub growth: Growth,
    pub cost: Cost,
}

/// The keys that an operation uses. All of them are in one slot, except for [`Self::WholeSlots`].
#[derive(Clone, Copy)]
pub enum Keys<'a> {
    /// Only the command's own key.
    Own,
    /// The command's key, and it reads the keys among these operands.
    OwnAndOperands(&'a [Operand]),
    /// The command's key, and it reads or removes this other one.
    OwnAnd(Db, &'a [u8]),
    /// Every key of these slots, in all databases or in that of the command's key.
    WholeSlots { slots: &'a SlotSet, all_databases: bool },
}

/// What an operation can add to a shard. A shard that is out of memory or disk refuses whatever would add to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Growth {
    Nothing,
    /// The operation adds nothing to a key that exists, but creates a key that is missing.
    MissingKey,
    /// The operation adds about as much as its arguments hold.
    Data,
    /// The operation can add a whole value, however short its arguments are.
    Value,
}

impl Growth {
    pub fn adds_data(self) -> bool {
        matches!(self, Self::Data | Self::Value)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cost {
    pub work: Work,
    pub reply: ReplySize,
}

/// What the time that an operation takes grows with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Light,
    /// The operation handles this many offsets, names or fields, or takes about as long as that would.
    Items(u64),
    /// The operation reads whole values: about this many times the largest one that it names.
    Values {
        passes: u64,
    },
}

/// How much longer than its request an operation's reply may be. Frontends limit how many large ones run together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplySize {
    /// About as long as the request, or a few kilobytes of numbers or names.
    Small,
    /// Up to 4 KiB of a value.
    ShortRange,
    Large,
}

impl Cost {
    /// The cost of most operations.
    pub const SMALL: Self = Self { work: Work::Light, reply: ReplySize::Small };

    /// Returns the cost of work that grows with a list in the request.
    pub fn of_items(items: usize) -> Self {
        Self { work: Work::Items(items as u64), reply: ReplySize::Small }
    }
}

impl Work {
    /// Handling more offsets, names or fields than this is heavy.
    pub const LIGHT_ITEMS: u64 = 4096;

    pub fn whole_value_if(reads_it: bool) -> Self {
        if reads_it { Self::Values { passes: 1 } } else { Self::Light }
    }

    /// Returns whether the work may take long enough to hold up other commands.
    pub fn is_heavy(self) -> bool {
        match self {
            Self::Light => false,
            Self::Items(items) => items > Self::LIGHT_ITEMS,
            Self::Values { .. } => true,
        }
    }
}

impl ReplySize {
    pub fn large_if(is_large: bool) -> Self {
        if is_large { Self::Large } else { Self::Small }
    }
}

/// Refuses more offsets, names or fields than one command may have.
pub fn check_items(count: impl TryInto<usize>) -> Result<(), Error> {
    within("the number of items in one command", count.try_into().unwrap_or(usize::MAX), limits::ITEMS)
}
