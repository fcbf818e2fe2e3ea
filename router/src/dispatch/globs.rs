//! Finding the keys that a query's globs stand for, as of the instant at which it is evaluated.
//!
//! A transaction has locked the whole database, so its listing holds. Otherwise the router lists the keys before the
//! evaluation and after it. Each listing also tells when a key that may match was last created. So if the two are the same,
//! no key has come or gone in between. If they keep differing, the query locks the database too.

use bitshard_core::{
    Error,
    evaluation::{Matches, Query},
    scan::{SlotScanRequest, SlotScanResponse},
};

use super::{all_slots::of_all_slots, scope::Scope, transaction::Halt};

/// How often a query is evaluated before it locks the database.
pub const TRIES_WITHOUT_LOCK: usize = 3;

/// Each shard's matches.
#[derive(PartialEq)]
pub struct Listing(Vec<SlotScanResponse>);

impl Scope<'_, '_> {
    /// Returns the query with the keys that match now.
    pub async fn expand(&mut self, query: Query) -> Result<Query, Halt> {
        if query.globs.is_none() { Ok(query) } else { Ok(self.list_matches(&query).await?.expand(&query)?) }
    }

    pub async fn list_matches(&mut self, query: &Query) -> Result<Listing, Halt> {
        let Some(globs) = &query.globs else { return Ok(Listing(Vec::new())) };
        self.scan_slots(SlotScanRequest { globs: globs.globs.clone(), ..of_all_slots(query.db) }).await.map(Listing)
    }
}

impl Listing {
    pub fn expand(&self, query: &Query) -> Result<Query, Error> {
        let Some(globs) = &query.globs else { return Ok(query.clone()) };
        let mut lists = vec![Vec::new(); globs.globs.len()];
        for (glob, key) in self.0.iter().flat_map(|response| &response.keys) {
            lists.get_mut(*glob as usize).into_iter().for_each(|keys| keys.push(key.clone()));
        }
        lists.iter_mut().for_each(|keys| keys.sort_unstable());
        let expanded = (globs.expand)(&Matches::from_iter(globs.globs.iter().cloned().zip(lists)))?;
        expanded.check_limits().map(|()| expanded)
    }
}
