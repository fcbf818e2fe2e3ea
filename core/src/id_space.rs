//! What a bitmap's offsets stand for.
//!
//! A key remembers each dictionary through which its bits were set, by the dictionary's name in the key's own database.
//! A key that remembers none holds raw offsets, or was filled before feature level 2.

use bitshard_proto::internal as pb;
use bytes::Bytes;

use crate::{FeatureLevel, Key, Malformed, Wire, limits, wire::check, wire_struct};

/// The dictionaries that a key remembers, in order and without repeats. More than one means that users were mixed.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct IdSpace(Vec<Bytes>);

impl IdSpace {
    pub const RAW: Self = Self(Vec::new());

    pub fn dictionaries(&self) -> &[Bytes] {
        &self.0
    }

    pub fn is_raw(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, dictionary: &[u8]) -> bool {
        self.0.iter().any(|known| known == dictionary)
    }

    /// Adds a dictionary, unless there are [`limits::KEY_DICTIONARIES`] already.
    pub fn add(&mut self, dictionary: &[u8]) {
        if let Err(place) = self.0.binary_search_by(|known| known[..].cmp(dictionary))
            && self.0.len() < limits::KEY_DICTIONARIES
        {
            // A copy, so that a key keeps no message alive.
            self.0.insert(place, Bytes::copy_from_slice(dictionary));
        }
    }

    /// Returns the feature level that a message with this id space needs.
    pub fn level(&self) -> FeatureLevel {
        if self.is_raw() { FeatureLevel::ONE } else { FeatureLevel::TWO }
    }
}

impl<T: AsRef<[u8]>> FromIterator<T> for IdSpace {
    fn from_iter<I: IntoIterator<Item = T>>(dictionaries: I) -> Self {
        let mut ids = Self::RAW;
        dictionaries.into_iter().for_each(|dictionary| ids.add(dictionary.as_ref()));
        ids
    }
}

impl Wire for IdSpace {
    type Message = Vec<Bytes>;

    fn from_message(names: Vec<Bytes>) -> Result<Self, Malformed> {
        let fits = names.len() <= limits::KEY_DICTIONARIES && names.iter().all(|name| Key::check_length(name).is_ok());
        check(fits, "a key's dictionaries").map(|()| names.into_iter().collect())
    }

    fn to_message(&self) -> Vec<Bytes> {
        self.0.clone()
    }
}

/// A dictionary that some operands of a query remember, and one of those operands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DictionaryUse {
    pub dictionary: Bytes,
    pub key: Bytes,
}
wire_struct!(DictionaryUse = pb::DictionaryUse { dictionary, key });

impl DictionaryUse {
    pub fn of_key<'a>(key: &'a Bytes, ids: &'a IdSpace) -> impl Iterator<Item = Self> + 'a {
        ids.0.iter().map(|dictionary| Self { dictionary: dictionary.clone(), key: key.clone() })
    }

    /// Returns one use of each dictionary, in order: that with the least key. It stops at [`limits::KEY_DICTIONARIES`].
    pub fn distinct(uses: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut uses = Vec::from_iter(uses);
        uses.sort_unstable_by(|a, b| (&a.dictionary, &a.key).cmp(&(&b.dictionary, &b.key)));
        uses.dedup_by(|a, b| a.dictionary == b.dictionary);
        uses.truncate(limits::KEY_DICTIONARIES);
        uses
    }
}
