//! A value as the model keeps it. A search holds a great many, so only the set bits are stored.

use std::{collections::BTreeSet, fmt, sync::Arc};

use bytes::Bytes;

use crate::Value;

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Blob {
    /// In bytes.
    pub len: usize,
    /// The offsets of the set bits, ascending.
    pub ones: Arc<[usize]>,
}

impl Blob {
    pub fn new(bytes: &[u8]) -> Self {
        let used = bytes.iter().enumerate().filter(|(_, byte)| **byte != 0);
        let ones =
            used.flat_map(|(at, byte)| (0..8).filter(move |bit| byte & 0x80 >> bit != 0).map(move |bit| at * 8 + bit));
        Self { len: bytes.len(), ones: ones.collect() }
    }

    pub fn bytes(&self) -> Bytes {
        let mut bytes = vec![0; self.len];
        self.ones.iter().for_each(|one| bytes[one / 8] |= 0x80 >> (one % 8));
        bytes.into()
    }

    pub fn get(&self, offset: usize) -> bool {
        self.ones.binary_search(&offset).is_ok()
    }

    /// Returns the value with these bits written from `offset` on.
    pub fn with(&self, offset: usize, bits: &[bool]) -> Self {
        let written = offset..offset + bits.len();
        let mut ones: BTreeSet<usize> = self.ones.iter().copied().filter(|one| !written.contains(one)).collect();
        ones.extend(written.clone().filter(|at| bits[at - offset]));
        Self { len: self.len.max(written.end.div_ceil(8)), ones: ones.into_iter().collect() }
    }

    /// Stands for the value in a reply.
    pub fn to_reply(&self) -> Value {
        let numbers = [self.len].into_iter().chain(self.ones.iter().copied());
        Value::Set(numbers.map(|number| Value::Int(number as i64)).collect())
    }

    /// Gives each value in a server's reply the form of [`Self::to_reply`].
    pub fn condense(reply: Value) -> Value {
        match reply {
            Value::Bulk(bytes) => Self::new(&bytes).to_reply(),
            Value::Array(items) => Value::Array(items.into_iter().map(Self::condense).collect()),
            other => other,
        }
    }
}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{} bytes, with {:?}>", self.len, self.ones)
    }
}
