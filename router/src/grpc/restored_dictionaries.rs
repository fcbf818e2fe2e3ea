//! Makes each dictionary of a restore continue above every offset that is in use.
//!
//! A backup's dictionary may be older than bitmaps that have survived. If it gave out their offsets again, a new user
//! would inherit someone's history. So a dictionary is installed and told to skip those offsets in one step.

use std::collections::{BTreeMap, btree_map::Entry};

use bitshard_core::{
    Db, Error, Key,
    command::{Command, SkipOffsets},
    request::{Outcome, Request},
};
use bitshard_proto::v1::RestoreResponse;
use bitshard_query::quote;

use super::service::Context;
use crate::dispatch::OffsetsInUse;

/// The most dictionaries that a response names.
const NAMED_DICTIONARIES: usize = 16;

#[derive(Default)]
pub struct RestoredDictionaries(BTreeMap<u32, Database>);

#[derive(Default)]
struct Database {
    /// Whether the database had keys before the restore.
    had_keys: bool,
    /// The offsets that were in use when its first dictionary arrived.
    in_use: Option<OffsetsInUse>,
    dictionaries: Vec<Restored>,
}

struct Restored {
    key: Key,
    /// Whether the cluster's own dictionary has stayed, instead of the backup's.
    is_kept: bool,
    has_skipped: bool,
}

impl RestoredDictionaries {
    /// Must be called for each key before it is installed.
    pub async fn before_key(&mut self, context: &Context, db: Db) {
        if let Entry::Vacant(unknown) = self.0.entry(db.number()) {
            // A shard that is down must not stop the restore of other shards' bitmaps.
            let had_keys = context.one::<u64>(Request::DbSize(db)).await.map_or(true, |keys| keys > 0);
            unknown.insert(Database { had_keys, ..Database::default() });
        }
    }

    /// Runs the `Put` of a dictionary, and returns its outcome.
    pub async fn install(&mut self, context: &Context, put: Command, replace: bool) -> Outcome {
        let (key, dispatcher) = (put.key.clone(), &context.frontend.dispatcher);
        let database = self.0.entry(key.db().number()).or_default();
        let (mut floor, mut is_kept) = (0, false);
        if database.had_keys {
            let in_use = match &mut database.in_use {
                Some(in_use) => in_use,
                unknown => unknown.insert(dispatcher.offsets_in_use(key.db()).await?),
            };
            let current: u64 = dispatcher.one(skip(&key, 0), context.caller.trace).await?.expect()?;
            floor = in_use.by(key.name());
            // A bitmap without a dictionary may be this one's. A dictionary that stays has given out its offsets itself.
            is_kept = !replace && current > 0;
            if !is_kept {
                floor = floor.max(current.min(u32::MAX.into())).max(in_use.without_dictionary);
            }
        }
        let mut outcomes = context.run(vec![put.into(), skip(&key, floor)], true).await.into_iter();
        let mut next = || outcomes.next().expect("there is one outcome for each request");
        let (reply, next_offset) = (next()?, next()?.expect::<u64>()?);
        database.dictionaries.push(Restored { key, is_kept, has_skipped: (1..floor).contains(&next_offset) });
        Ok(reply)
    }

    /// Skips the offsets of the restored bitmaps too, and of those whose dictionary may have been renamed.
    pub async fn finish(self, context: &Context, response: &mut RestoreResponse) -> Result<(), Error> {
        let dispatcher = &context.frontend.dispatcher;
        for Database { had_keys, dictionaries, .. } in self.0.into_values() {
            let Some(db) = dictionaries.first().map(|first| first.key.db()) else { continue };
            let in_use = dispatcher.offsets_in_use(db).await?;
            let of_lost = if had_keys { dispatcher.offsets_of_lost_dictionaries(db, &in_use).await? } else { 0 };
            for Restored { key, is_kept, has_skipped } in dictionaries {
                let floor = in_use.by(key.name()).max(if is_kept { 0 } else { of_lost });
                let next_offset: u64 = dispatcher.one(skip(&key, floor), context.caller.trace).await?.expect()?;
                response.continued_dictionaries += u64::from(has_skipped || (1..floor).contains(&next_offset));
                if is_kept && has_skipped && response.restarted_dictionaries.len() < NAMED_DICTIONARIES {
                    response.restarted_dictionaries.push(quote(key.name()));
                }
            }
            response.uncounted_bitmaps += if had_keys { in_use.uncounted } else { 0 };
        }
        Ok(())
    }
}

fn skip(dictionary: &Key, to: u64) -> Request {
    Command::new(dictionary.clone(), SkipOffsets { to }).into()
}
