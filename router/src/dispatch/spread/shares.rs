//! Evaluating a query over spread keys. Every shard evaluates its own lanes, all at once, and only the results travel.
//!
//! The answer counts only if every share reaches its end, so a shard that fails gives an error and never a lower count.

use std::{collections::BTreeMap, mem};

use bitshard_bitmap::{Bitmap, CHUNK_BITS, CHUNKS};
use bitshard_cluster::peers::{ShardConnection, Traffic, next_message};
use bitshard_core::{
    DictionaryUse, Error, Key, ShardId, Wire,
    evaluation::{EvaluateRequest, EvaluateResponse, Evaluated, Gathered, Goal, ListGoal, OperandLayout, Query, Share},
    measure::{Figures, Measuring},
    program::{Operator, Program},
    request::{Counts, reply_does_not_fit},
    source::decode_piece,
    spread::{self, LaneSet, Layout},
};
use bitshard_proto::internal as pb;
use futures_util::future::try_join_all;
use tonic::{Status, Streaming};

use super::translator::Translator;
use crate::dispatch::{scope::Scope, transaction::Halt};

pub(super) struct Question {
    pub query: Query,
    pub goal: Goal,
    /// A list needs no bit from this offset on.
    pub end: u64,
    /// A spread operand that is shorter than this, in bytes, counts as padded with zeros.
    pub min_len: u64,
    pub measuring: Option<Measuring>,
}

impl Question {
    pub fn listing(query: Query, goal: ListGoal) -> Self {
        Self { query, goal: Goal::List(goal), end: u64::MAX, min_len: 0, measuring: None }
    }

    pub fn about(key: &Key, operator: Operator, goal: ListGoal) -> Self {
        Self::listing(Query::new(key.db(), vec![key.name().clone()], Program::combining(operator, [0])), goal)
    }
}

/// What one shard has answered.
struct Answer {
    shard: ShardId,
    bits: Bitmap,
    end: Evaluated,
}

impl Translator<'_, '_> {
    pub async fn count(&mut self, query: Query, measuring: Option<Measuring>) -> Result<Counts, Halt> {
        let (keys, mut counts): (Vec<Key>, _) = (query.operands().collect(), vec![0; query.program.outputs().len()]);
        let question = Question { query, goal: Goal::Count, end: u64::MAX, min_len: 0, measuring: measuring.clone() };
        let (mut answers, mut gathered, mut figures) = (self.ask(question).await?, Vec::new(), Figures::default());
        if let Some(Measuring { operand, measure }) = measuring {
            figures.scale = self.layout(&keys[operand as usize]).scale.unwrap_or_default();
            figures.measured = measure.of_nothing(counts.len());
            answers
                .iter_mut()
                .for_each(|it| measure.merge(&mut figures.measured, mem::take(&mut it.end.figures.measured)));
        }
        for Answer { shard, end, .. } in answers {
            if end.counts.len() != counts.len() {
                return Err(reply_does_not_fit().into());
            }
            counts.iter_mut().zip(end.counts).for_each(|(total, count)| *total += count);
            let sum = |of: fn(&Gathered) -> u64| end.gathered.iter().map(of).sum();
            let (bytes, uncached_bytes) = (sum(|from| from.bytes), sum(|from| from.uncached_bytes));
            let cached = end.gathered.iter().any(|from| from.cached);
            gathered.push(Gathered { shard, keys: keys.len() as u32, bytes, cached, uncached_bytes });
        }
        let layouts = || keys.iter().map(|key| (key.name(), self.layout(key)));
        Ok(Counts {
            counts,
            evaluator: gathered.first().map_or(ShardId::FIRST, |share| share.shard),
            gathered,
            missing: layouts().filter(|(_, layout)| layout.kind.is_none()).map(|(name, _)| name.clone()).collect(),
            dictionaries: DictionaryUse::distinct(
                layouts().flat_map(|(name, layout)| DictionaryUse::of_key(name, &layout.ids)),
            ),
            spread_keys: layouts().filter(|(_, layout)| layout.is_spread()).count() as u32,
            keys: keys.len() as u32,
            groups: Vec::new(),
            figures,
        })
    }

    /// Returns the query's first output, as far as the list needs it.
    pub async fn list(&mut self, query: Query, goal: ListGoal) -> Result<Bitmap, Halt> {
        let query = self.scope.expand(query).await?;
        self.bits(Question::listing(query, goal)).await
    }

    /// The result has the output's own length if the question has no end.
    pub(super) async fn bits(&mut self, question: Question) -> Result<Bitmap, Halt> {
        let shares: Vec<Bitmap> = self.ask(question).await?.into_iter().map(|answer| answer.bits).collect();
        Ok(Bitmap::join(&shares))
    }

    async fn ask(&mut self, question: Question) -> Result<Vec<Answer>, Halt> {
        let shares = self.divide(&question).await?;
        self.flush().await?;
        let (dispatcher, mut request) = (self.scope.dispatcher(), EvaluateRequest::new(question.query, question.goal));
        request.measuring = question.measuring;
        if let Scope::Within(transaction) = &mut self.scope {
            request.within = Some(transaction.within(true).await?);
        }
        self.rounds += 1;
        let (request, trace) = (&request, dispatcher.new_trace());
        let begin = |(shard, share): (ShardId, Share)| async move {
            let message = &pb::EvaluateRequest { share: Some(share.to_message()), ..request.to_message() };
            let call =
                |mut client: ShardConnection| async move { client.evaluate(trace.request(message.clone())).await };
            let responses = dispatcher.0.directory.call(shard, Traffic::Bulk, dispatcher.deadline(), call).await;
            responses.map(|responses| (shard, responses)).map_err(|refusal| Halt::of_call(shard, refusal))
        };
        let begun = try_join_all(shares.into_iter().map(begin)).await?;
        if let Scope::Within(transaction) = &mut self.scope {
            transaction.unlock_all_if_only_inputs();
        }
        let read = |(shard, responses)| async move {
            read_to_end(shard, responses).await.map_err(|status| Halt::of_stream(shard, &status))
        };
        try_join_all(begun.into_iter().map(read)).await
    }

    /// Returns each shard's share. A shard that can add no bit to the result has none.
    async fn divide(
        &mut self,
        Question { query, goal, end, min_len, .. }: &Question,
    ) -> Result<BTreeMap<ShardId, Share>, Halt> {
        let keys: Vec<Key> = query.operands().collect();
        let has_spread = self.has_spread(keys.clone()).await?;
        if query.program.misread_operand(|operand| self.layout(&keys[operand as usize]).kind).is_some() {
            return Err(Error::WrongType.into());
        }
        // A transaction must lock the lanes in any case, and measuring them does that.
        let has_complement = query.program.has_complement();
        let lens = match has_complement || matches!(self.scope, Scope::Within(_)) {
            true => self.lens(&keys).await?,
            false => keys.iter().map(|key| self.layout(key).whole_len).collect(),
        };
        let layout_of = |(key, len): (&Key, u64)| match *self.layout(key) {
            Layout { lanes: LaneSet::NONE, scale, .. } => {
                OperandLayout { is_gathered: true, lanes: LaneSet::covering(0..len * 8), len, scale }
            }
            Layout { lanes, scale, .. } => OperandLayout { is_gathered: false, lanes, len: len.max(*min_len), scale },
        };
        let operands: Vec<OperandLayout> = keys.iter().zip(lens).map(layout_of).collect();
        let reach = |operand: &OperandLayout| match has_complement {
            true => LaneSet::covering(0..operand.len * 8),
            false => operand.lanes,
        };
        let start = if let Goal::List(list) = goal { list.from } else { 0 };
        let needed =
            operands.iter().map(reach).fold(LaneSet::NONE, |all, lanes| all | lanes) & LaneSet::covering(start..*end);

        let (owners, mut by_shard) = (self.scope.owners(), BTreeMap::<ShardId, LaneSet>::new());
        for lane in needed.iter() {
            // Whole keys alone are best evaluated where one of them is.
            let slot = if has_spread { spread::slot_of(lane) } else { keys[0].slot() };
            *by_shard.entry(owners.of(slot)).or_default() |= LaneSet::from_iter([lane]);
        }
        let end_chunk = end.div_ceil(CHUNK_BITS).min(CHUNKS.into()) as u32;
        let share = |lanes: LaneSet| {
            // Of a whole key that has no bit in the share, only the length matters.
            let fetch_only_if_needed = |&operand: &OperandLayout| match (operand.lanes & lanes).is_empty() {
                true => OperandLayout { is_gathered: false, ..operand },
                false => operand,
            };
            Share { lanes, operands: operands.iter().map(fetch_only_if_needed).collect(), end_chunk }
        };
        Ok(by_shard.into_iter().map(|(shard, lanes)| (shard, share(lanes))).collect())
    }
}

async fn read_to_end(shard: ShardId, mut responses: Streaming<pb::EvaluateResponse>) -> Result<Answer, Status> {
    let mut bits = Bitmap::new();
    loop {
        match next_message(&mut responses).await? {
            EvaluateResponse::Piece(piece) => bits.apply(&decode_piece(piece)?),
            EvaluateResponse::Offsets(_) => return Err(reply_does_not_fit().into()),
            EvaluateResponse::End(end) => return Ok(Answer { shard, bits, end: *end }),
        }
    }
}
