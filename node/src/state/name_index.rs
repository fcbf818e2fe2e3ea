//! The keys of one slot in the order of their names, for finding those with a prefix.
//!
//! A table has no index until a query with a glob first looks at it. From then on, its writes keep the index current.

use std::{cmp::Ordering, collections::BTreeSet, sync::OnceLock};

use bitshard_core::Db;

use super::name::Name;

#[derive(Clone, Default)]
pub struct NameIndex(OnceLock<BTreeSet<Sorted>>);

#[derive(Clone, PartialEq, Eq)]
struct Sorted(Name);

impl Ord for Sorted {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.0.namespace(), self.0.bytes()).cmp(&(other.0.namespace(), other.0.bytes()))
    }
}

impl PartialOrd for Sorted {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

fn is_a_key(name: &Name) -> bool {
    Db::new(name.namespace().into()).is_some()
}

impl NameIndex {
    #[inline]
    pub fn insert(&mut self, name: &Name) {
        if let Some(names) = self.0.get_mut().filter(|_| is_a_key(name)) {
            names.insert(Sorted(name.clone()));
        }
    }

    #[inline]
    pub fn remove(&mut self, name: &Name) {
        if let Some(names) = self.0.get_mut() {
            names.remove(&Sorted(name.clone()));
        }
    }

    /// Yields a database's names that begin with `prefix`. `all` are the table's names, from which the index is built.
    pub fn with_prefix<'a>(
        &'a self,
        all: impl Iterator<Item = &'a Name>,
        db: Db,
        prefix: &'a [u8],
    ) -> impl Iterator<Item = &'a Name> {
        let names = self.0.get_or_init(|| all.filter(|name| is_a_key(name)).cloned().map(Sorted).collect());
        let from_prefix = names.range(Sorted(Name::new(db.into(), prefix))..).map(|sorted| &sorted.0);
        from_prefix.take_while(move |name| name.namespace() == u8::from(db) && name.bytes().starts_with(prefix))
    }
}
