//! The names of keys: how they are stored, which takes no allocation for a short one, and how they are hashed.

use std::sync::Arc;

use bitshard_core::{Db, spread};
use xxhash_rust::xxh3::xxh3_64_with_seed;

const INLINE_BYTES: usize = 21;

/// Hashes names for a node's tables. Its seed differs on each node, so that nobody can choose names that collide. So no
/// reply may depend on a hash, or on the order of a table.
#[derive(Clone, Copy)]
pub struct NameHasher {
    seed: u64,
}

impl From<u64> for NameHasher {
    fn from(seed: u64) -> Self {
        Self { seed }
    }
}

impl NameHasher {
    #[inline]
    pub fn hash(self, name: &[u8]) -> u64 {
        xxh3_64_with_seed(name, self.seed)
    }
}

/// A record's namespace and name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Name {
    Short { namespace: u8, len: u8, bytes: [u8; INLINE_BYTES] },
    Long { namespace: u8, bytes: Arc<[u8]> },
}

impl Name {
    pub fn new(namespace: u8, name: &[u8]) -> Self {
        let mut bytes = [0; INLINE_BYTES];
        match bytes.get_mut(..name.len()) {
            Some(used) => used.copy_from_slice(name),
            None => return Self::Long { namespace, bytes: name.into() },
        }
        Self::Short { namespace, len: name.len() as u8, bytes }
    }

    pub fn namespace(&self) -> u8 {
        let (Self::Short { namespace, .. } | Self::Long { namespace, .. }) = self;
        *namespace
    }

    /// Returns the database of a key, or of the key that a lane belongs to. A receipt has none.
    pub fn owning_db(&self) -> Option<Db> {
        Db::new(self.namespace().into()).or(spread::lane_db(self.namespace()))
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Short { len, bytes, .. } => &bytes[..usize::from(*len)],
            Self::Long { bytes, .. } => bytes,
        }
    }

    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Short { .. } => 0,
            Self::Long { bytes, .. } => (2 * size_of::<usize>() + bytes.len()).next_multiple_of(16),
        }
    }
}
