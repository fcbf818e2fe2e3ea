//! Combining only once the keys that no longer change.
//!
//! A month's actives are asked for again and again, and only today's key differs. So when a combination of many keys is
//! seen a second time, the keys that have not changed are combined into one bitmap. That bitmap stands in for them
//! until one of them changes. It is made after the answer has gone, so no query waits for it.

use std::{sync::Arc, time::Duration};

use bitshard_bitmap::Bitmap;
use bitshard_core::{
    Refusal, ShardId, Version,
    evaluation::Query,
    program::{NumberOperands, Program},
};
use tokio::time::sleep;

use super::{
    Gatherer,
    cache::{Cache, CacheKey, Combination, Entry},
    operands::{ChunkRange, Operands},
    plan::{self, Group},
};

/// A combination of fewer keys is not worth remembering.
const MIN_KEYS: usize = 4;
/// How many of one program's combinations are remembered.
const COMBINATIONS: usize = 8;
/// Combining waits this many times as long as the query took here. Other shards that have the same cores can then finish
/// their shares of the query first.
const PAUSE_RATIO: u32 = 4;

/// A combination that is worth making, with all that it is made from.
pub struct ToCombine {
    key: CacheKey,
    versions: Vec<Version>,
    members: Vec<bool>,
    program: Arc<bitshard_bitmap::Program>,
    ranges: Vec<ChunkRange>,
}

impl Gatherer {
    /// Replaces the operands that have not changed since an earlier query by their combination, and remembers this
    /// query. Returns the combinations that the next such query could use.
    pub(super) async fn reuse_unchanged(
        &self,
        operands: &mut Operands<'_>,
        query: &Query,
    ) -> Result<Vec<ToCombine>, Refusal> {
        let mut to_combine = Vec::new();
        // Combining reads the operands a second time, which is possible only for those that came from the cache.
        let can_read_twice = operands.remotes().iter().all(|remote| remote.gathered.cached);
        // Planning as if one shard had every key finds the program's largest combinations.
        let groups = plan::group(&query.program, &vec![Some(ShardId::FIRST); query.keys.len()]).into_values().flatten();
        let large =
            groups.filter_map(|group| Some((group.combiner.filter(|_| group.operands.len() >= MIN_KEYS)?, group)));
        for (combiner, group) in large.take(COMBINATIONS).collect::<Vec<_>>() {
            let key = CacheKey::combination(query.db, group.keys(query), operands.lanes);
            let versions: Vec<Version> = group.operands.iter().map(|&operand| operands.version(operand)).collect();
            let mut combined = None;
            if can_read_twice && let Some(Entry::Combination(last)) = self.cache.get(&key) {
                let unchanged: Vec<bool> = versions.iter().zip(&last.versions).map(|(now, then)| now == then).collect();
                let is_usable = |members: &[bool]| {
                    members.iter().zip(&unchanged).all(|(member, same)| *same || !member)
                        && operands.can_replace(&chosen(&group, members))
                };
                combined = last.combined.clone().filter(|(_, members)| is_usable(members));
                if combined.is_some() {
                    self.metrics.cache_hits.inc();
                } else if is_majority(&unchanged) && is_usable(&unchanged) {
                    let program = Program::combining(combiner.into(), chosen(&group, &unchanged));
                    to_combine.push(ToCombine {
                        key: key.clone(),
                        versions: versions.clone(),
                        members: unchanged,
                        program: Arc::new(program.compile(&NumberOperands::new())?.within(operands.lanes)),
                        ranges: operands.all_ranges().await?,
                    });
                }
            }
            if let Some((value, members)) = &combined {
                operands.substitute(combiner, &chosen(&group, members), value.clone());
            }
            remember(&self.cache, key, Combination { versions, combined });
        }
        Ok(to_combine)
    }

    /// Makes the combinations in the background, unless others are being made; a later query then asks for them again.
    pub(super) fn combine_later(&self, all: Vec<ToCombine>, query_time: Duration) {
        if !all.is_empty()
            && let Ok(turn) = self.combining.clone().try_lock_owned()
        {
            let cache = self.cache.clone();
            tokio::spawn(async move {
                sleep(query_time * PAUSE_RATIO).await;
                for to_combine in all {
                    to_combine.make(&cache).await;
                }
                drop(turn);
            });
        }
    }
}

impl ToCombine {
    async fn make(self, cache: &Cache) {
        let mut value = Bitmap::new();
        for range in self.ranges {
            match range.extend(&self.program, value).await {
                Ok(longer) if cache.takes(longer.heap_bytes()) => value = longer,
                _ => return,
            }
        }
        tracing::debug!("combined the keys that have not changed");
        remember(cache, self.key, Combination { versions: self.versions, combined: Some((value, self.members)) });
    }
}

fn remember(cache: &Cache, key: CacheKey, combination: Combination) {
    let combined_bytes = combination.combined.as_ref().map_or(0, |(value, _)| value.heap_bytes());
    let bytes = size_of_val(&combination.versions[..]) + combined_bytes;
    cache.put(key, Entry::Combination(Arc::new(combination)), bytes);
}

/// Returns the group's operands whose flag in `members` is set.
fn chosen(group: &Group, members: &[bool]) -> Vec<usize> {
    group.operands.iter().zip(members).filter(|(_, member)| **member).map(|(&operand, _)| operand).collect()
}

fn is_majority(members: &[bool]) -> bool {
    2 * members.iter().filter(|&&member| member).count() > members.len()
}
