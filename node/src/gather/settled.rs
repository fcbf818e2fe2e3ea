//! Combining once the keys that no longer change.
//!
//! A month's actives are asked for again and again, and only today's key differs. So when a combination of many keys is
//! seen a second time, those that have not changed are combined into one bitmap, which stands in for them until one of
//! them does. A query that is asked once pays nothing for this.

use std::sync::Arc;

use bitshard_bitmap::{Bitmap, CHUNKS};
use bitshard_proto::internal::{EvaluateRequest, FetchRequest, KeyGroup, Operator, Program, Version, refusal::Reason};
use prost::Message;

use super::{
    cache::{Entry, Sighting},
    plan::{self, Group},
    walk::Walk,
};
use crate::{replica::Replica, state::commands::compile};

/// Fewer keys are not worth it.
const MIN_KEYS: usize = 4;
/// How many of a program's combinations get this care.
const GROUPS: usize = 8;

pub async fn use_settled(
    replica: &Replica,
    walk: &mut Walk<'_>,
    request: &EvaluateRequest,
    program: &Program,
) -> Result<(), Reason> {
    // The walk must be able to go through the other shards' operands twice.
    let can_repeat = walk.remotes.iter().all(|remote| remote.gathered.cached);
    let (cache, groups) = (&replica.gatherer.cache, plan::group(program, &vec![Some(0); request.keys.len()]));
    let is_large = |group: &Group| group.operator != Operator::Operand && group.operands.len() >= MIN_KEYS;
    let groups: Vec<Group> = groups.into_values().flatten().filter(is_large).take(GROUPS).collect();
    for group in groups {
        let name = cache_key(request, &group);
        let versions: Vec<Version> = group.operands.iter().map(|&operand| walk.versions[operand]).collect();
        let mut settled = None;
        if can_repeat && let Some(Entry::Sighting(last)) = cache.get(&name) {
            let unchanged: Vec<bool> = versions.iter().zip(&last.versions).map(|(now, then)| now == then).collect();
            let is_current = |members: &[bool]| members.iter().zip(&unchanged).all(|(member, same)| *same || !member);
            settled =
                last.settled.clone().filter(|(_, members)| is_current(members) && can_replace(walk, &group, members));
            if settled.is_some() {
                replica.host.metrics.cache_hits.inc();
            } else if is_worth_it(&unchanged) && can_replace(walk, &group, &unchanged) {
                let operands = chosen(&group, &unchanged);
                let value =
                    combine(walk, plan::combination(group.operator, operands), |bytes| cache.takes(bytes)).await?;
                settled = value.map(|value| (value, unchanged));
            }
        }
        let mut bytes = size_of_val(&versions[..]);
        if let Some((value, members)) = &settled {
            walk.substitute(group.operator, &chosen(&group, members), value.clone());
            bytes += value.heap_bytes();
        }
        cache.put(name, Entry::Sighting(Arc::new(Sighting { versions, settled })), bytes);
    }
    Ok(())
}

/// Unlike any fetch's, whose first chunk is left out of its key.
fn cache_key(request: &EvaluateRequest, group: &Group) -> Vec<u8> {
    let keys = group.operands.iter().map(|&operand| request.keys[operand].clone()).collect();
    let groups = vec![KeyGroup { operator: group.operator.into(), keys }];
    FetchRequest { db: request.db, groups, first_chunk: CHUNKS, known: Vec::new() }.encode_to_vec()
}

fn chosen(group: &Group, members: &[bool]) -> Vec<usize> {
    group.operands.iter().zip(members).filter(|(_, member)| **member).map(|(&operand, _)| operand).collect()
}

fn is_worth_it(members: &[bool]) -> bool {
    2 * members.iter().filter(|&&member| member).count() > members.len()
}

/// Operands that a shard may have sent combined can be replaced only all together.
fn can_replace(walk: &Walk, group: &Group, members: &[bool]) -> bool {
    let mut is_member = vec![false; walk.versions.len()];
    chosen(group, members).into_iter().for_each(|operand| is_member[operand] = true);
    let mut sent =
        walk.remotes.iter().flat_map(|remote| &remote.groups).filter(|sent| sent.operator != Operator::Operand);
    sent.all(|sent| sent.operands.iter().all(|&operand| is_member[operand] == is_member[sent.operands[0]]))
}

/// `None` if the result does not fit. The walk is left where it was.
async fn combine(
    walk: &mut Walk<'_>,
    program: Program,
    fits: impl Fn(usize) -> bool,
) -> Result<Option<Bitmap>, Reason> {
    let (program, mut value) = (Arc::new(compile(&program, walk.versions.len())?), Bitmap::new());
    let resume_at = std::mem::take(&mut walk.position);
    while fits(value.heap_bytes())
        && let Some(stretch) = walk.next(CHUNKS).await?
    {
        value = stretch.extend(&program, value).await;
    }
    walk.position = resume_at;
    Ok(Some(value).filter(|value| fits(value.heap_bytes())))
}
