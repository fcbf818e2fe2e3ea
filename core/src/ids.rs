//! The ids of clusters, shards, nodes and the things that they keep. Each has its own type, so none can be mixed up.

use std::fmt;

use crate::{Malformed, Wire, limits};

macro_rules! random_ids {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u64);

        impl $name {
            /// Reads a field in which zero means "none". No id that bitshard chooses is zero.
            pub fn unless_zero(number: u64) -> Option<Self> {
                (number != 0).then_some(Self(number))
            }

            /// Writes a field in which zero means "none".
            pub fn or_zero(id: Option<Self>) -> u64 {
                id.map_or(0, |id| id.0)
            }
        }

        impl From<u64> for $name {
            fn from(number: u64) -> Self {
                Self(number)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:x}", self.0)
            }
        }

        impl Wire for $name {
            type Message = u64;

            fn from_message(number: u64) -> Result<Self, Malformed> {
                Ok(Self(number))
            }

            fn to_message(&self) -> u64 {
                self.0
            }
        }
    )*};
}

random_ids! {
    /// Chosen when a cluster is created.
    ClusterId;
    /// One lifetime of a shard. A shard that is created again, after it lost its data, gets a new incarnation.
    Incarnation;
    /// Chosen when a node's folder is new, so a node that has lost its disk has another id.
    NodeId;
    /// A router's session with one shard, within which its writes are numbered.
    SessionId;
    /// A stage: large data that has entered a shard's log and waits to be installed.
    StageId;
    /// Stands for a large value in a reply, until the router fetches the value.
    ValueHandle;
}

/// A shard's position in the cluster map.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShardId(u8);

const _: () = assert!(limits::SHARDS == u8::MAX as usize + 1);

impl ShardId {
    /// Shard 0, which also keeps the cluster map.
    pub const FIRST: Self = Self(0);

    #[inline]
    pub const fn new(number: u8) -> Self {
        Self(number)
    }

    /// Every id that a shard can have, ascending.
    pub fn all() -> impl DoubleEndedIterator<Item = Self> + ExactSizeIterator + Clone {
        (0..=u8::MAX).map(Self)
    }

    #[inline]
    pub fn number(self) -> u32 {
        self.0.into()
    }

    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

impl fmt::Display for ShardId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Wire for ShardId {
    type Message = u32;

    fn from_message(number: u32) -> Result<Self, Malformed> {
        number.try_into().map(Self).map_err(|_| Malformed::Invalid("a shard's number"))
    }

    fn to_message(&self) -> u32 {
        self.number()
    }
}
