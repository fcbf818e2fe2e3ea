//! BITOP and BITQUERY STORE where an operand or the destination is spread.
//!
//! If all of them are, each lane's shard logs the program and computes that lane of the result, so no bit moves. Otherwise
//! the result passes through the router.

use bitshard_core::{
    Error, IdSpace, Key,
    command::{BitCount, Command, Expression, PutHead, Store},
    evaluation::{ListGoal, StoreGoal},
    source::{Operand, Source},
    spread::{Lane, LaneSet, Layout},
};
use bytes::Bytes;

use super::{
    all_lanes::Contents,
    shares::Question,
    translator::{Pending, Translator},
};
use crate::dispatch::transaction::Halt;

/// A longer program is not worth logging once for each lane.
const MOST_LOGGED_BYTES: usize = 64 << 10;

impl Translator<'_, '_> {
    /// The operands may be of any slots, unless none is spread.
    pub(super) async fn store(&mut self, key: &Key, store: &Store) -> Result<Pending, Halt> {
        let operands: Vec<Key> = store.expression.keys().map(|name| Key::new(key.db(), name.clone())).collect();
        if !self.has_spread(operands.clone()).await? {
            return self.overwrite_head(key, store.clone()).await;
        }
        let layouts: Vec<&Layout> = operands.iter().map(|operand| self.layout(operand)).collect();
        if store.expression.program.misread_operand(|operand| layouts.get(operand as usize)?.kind).is_some() {
            return Err(Error::WrongType.into());
        }
        let ids: IdSpace = layouts.iter().flat_map(|layout| layout.ids.dictionaries()).collect();
        let lanes = layouts.iter().fold(LaneSet::NONE, |lanes, layout| lanes | layout.lanes);
        let are_spread = layouts.iter().all(|layout| layout.is_spread() || layout.kind.is_none());

        let Layout { deadline, clock, .. } = *self.layout(key);
        let (deadline, query) = (store.goal.expiry.deadline(clock, || deadline), store.expression.to_query(key.db()));
        let steps = query.program.steps().iter().map(|step| 8 + 2 * step.inputs().len());
        let is_short = steps.chain(query.keys.iter().map(|name| name.len())).sum::<usize>() <= MOST_LOGGED_BYTES;
        if !(are_spread && is_short && self.prefixes.cover(key) && !query.program.has_complement()) {
            let value = self.bits(Question::listing(query, ListGoal { from: 0, limit: u64::MAX })).await?;
            let reply = Pending::integer(if store.goal.reply_count { value.count() } else { value.len() });
            match value.is_empty() {
                true => self.remove(key),
                false => self.replace(key, Contents { value: value.into(), deadline, ids }).await,
            }
            return Ok(reply);
        }

        let goal = StoreGoal { expiry: deadline.into(), reply_count: false };
        let on_lane = |lane| {
            Command::new(key.in_lane(lane), Store { expression: in_lane(&store.expression, &layouts, lane), goal })
        };
        let stores: Vec<Command> = lanes.iter().map(on_lane).collect();
        let stores = self.push_all(stores);
        let counted = if store.goal.reply_count { lanes } else { LaneSet::NONE };
        let counts = self.push_on_lanes(key, counted, BitCount { span: None });
        let lens: Vec<u64> = self.replies(stores).await?;
        // The program need not read every operand, and a result with no length removes its lane.
        let used = lanes.iter().zip(&lens).filter(|(_, len)| **len > 0).map(|(lane, _)| lane).collect();
        self.put_head(key, PutHead { lanes: used, deadline, ids, scale: None });
        Ok(if store.goal.reply_count {
            Pending::sum(counts)
        } else {
            Pending::integer(lens.into_iter().max().unwrap_or(0))
        })
    }
}

/// Returns the expression with an empty value for each operand whose head does not list the lane. Such a lane may still be
/// there, if an earlier head was lost with its shard. There is one layout for each of the expression's keys.
fn in_lane(expression: &Expression, layouts: &[&Layout], lane: Lane) -> Expression {
    let mut expression = expression.clone();
    let keys = expression.operands.iter_mut().filter(|operand| matches!(operand, Operand::Key(_)));
    for (operand, _) in keys.zip(layouts).filter(|(_, layout)| !layout.lanes.contains(lane)) {
        *operand = Operand::Result(Source::Raw(Bytes::new()));
    }
    expression
}
