//! Combining only once the keys that no longer change.
//!
//! A month's actives are asked for again and again, and only today's key differs. So when a combination of many keys is
//! seen a second time, the keys that have not changed are combined into one bitmap. That bitmap stands in for them
//! until one of them changes. A query that is asked only once pays nothing for this.

use std::sync::Arc;

use bitshard_bitmap::{Bitmap, CHUNKS};
use bitshard_core::{Refusal, ShardId, Version, evaluation::Query, program::Program};

use super::{
    Gatherer,
    cache::{CacheKey, Combination, Entry},
    operands::Operands,
    plan::{self, Group},
};

/// A combination of fewer keys is not worth remembering.
const MIN_KEYS: usize = 4;
/// How many of one program's combinations are remembered.
const COMBINATIONS: usize = 8;

impl Gatherer {
    /// Replaces the operands that have not changed since an earlier query by their combination, and remembers this
    /// query.
    pub(super) async fn reuse_unchanged(&self, operands: &mut Operands<'_>, query: &Query) -> Result<(), Refusal> {
        // Combining reads the operands a second time, which is possible only for those that came from the cache.
        let can_read_twice = operands.remotes().iter().all(|remote| remote.gathered.cached);
        // Planning as if one shard had every key finds the program's largest combinations.
        let groups = plan::group(&query.program, &vec![Some(ShardId::FIRST); query.keys.len()]).into_values().flatten();
        let large =
            groups.filter_map(|group| Some((group.combiner.filter(|_| group.operands.len() >= MIN_KEYS)?, group)));
        for (combiner, group) in large.take(COMBINATIONS).collect::<Vec<_>>() {
            let key = CacheKey::combination(query.db, group.keys(query));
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
                    combined = self.combine(operands, &program).await?.map(|value| (value, unchanged));
                }
            }
            let mut bytes = size_of_val(&versions[..]);
            if let Some((value, members)) = &combined {
                operands.substitute(combiner, &chosen(&group, members), value.clone());
                bytes += value.heap_bytes();
            }
            self.cache.put(key, Entry::Combination(Arc::new(Combination { versions, combined })), bytes);
        }
        Ok(())
    }

    /// Evaluates a program over all the chunks, and rewinds the operands. Returns `None` if the cache would not take
    /// the result.
    async fn combine(&self, operands: &mut Operands<'_>, program: &Program) -> Result<Option<Bitmap>, Refusal> {
        let (program, mut value) = (Arc::new(program.compile()?), Bitmap::new());
        while self.cache.takes(value.heap_bytes())
            && let Some(range) = operands.next_range(CHUNKS).await?
        {
            value = range.extend(&program, value).await;
        }
        operands.rewind();
        Ok(Some(value).filter(|value| self.cache.takes(value.heap_bytes())))
    }
}

/// Returns the group's operands whose flag in `members` is set.
fn chosen(group: &Group, members: &[bool]) -> Vec<usize> {
    group.operands.iter().zip(members).filter(|(_, member)| **member).map(|(&operand, _)| operand).collect()
}

fn is_majority(members: &[bool]) -> bool {
    2 * members.iter().filter(|&&member| member).count() > members.len()
}
