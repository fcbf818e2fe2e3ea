//! A key's database and name, stored without an allocation when the name is short.

use std::sync::{Arc, LazyLock};

use xxhash_rust::xxh3::xxh3_64_with_seed;

const INLINE_BYTES: usize = 21;

/// Differs in each process, so that nobody can choose names that collide. No reply may depend on it.
static SEED: LazyLock<u64> = LazyLock::new(|| fastrand::u64(..));

pub fn hash(bytes: &[u8]) -> u64 {
    xxh3_64_with_seed(bytes, *SEED)
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Name {
    Short { db: u8, len: u8, bytes: [u8; INLINE_BYTES] },
    Long { db: u8, bytes: Arc<[u8]> },
}

impl Name {
    pub fn new(db: u8, name: &[u8]) -> Self {
        let mut bytes = [0; INLINE_BYTES];
        match bytes.get_mut(..name.len()) {
            Some(used) => used.copy_from_slice(name),
            None => return Self::Long { db, bytes: name.into() },
        }
        Self::Short { db, len: name.len() as u8, bytes }
    }

    pub fn db(&self) -> u8 {
        let (Self::Short { db, .. } | Self::Long { db, .. }) = self;
        *db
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
