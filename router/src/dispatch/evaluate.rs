//! BITOP and queries. One shard gathers the operands and evaluates them, so none of them passes through the router. If any
//! operand is spread, `spread` takes over.
//!
//! Evaluating changes no key, so it can always be repeated. A store then installs its result with an ordinary command.

use std::mem;

use bitshard_cluster::{
    TraceId,
    peers::{ShardConnection, Traffic, cause, next_message},
};
use bitshard_core::{
    Error, Key, ShardId, Wire,
    command::{Command, Recall, Store},
    evaluation::{EvaluateRequest, EvaluateResponse, Evaluated, Goal, ListGoal, Query, StoreGoal},
    measure::Measuring,
    program::Step,
    request::{Counts, Page, Reply, reply_does_not_fit},
    slot::Slot,
};
use bitshard_proto::internal as pb;
use bytes::Bytes;
use futures_util::{
    FutureExt, StreamExt, TryStreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use prost::Message;
use tonic::{Response, Status, Streaming};

use super::{
    Dispatcher,
    globs::TRIES_WITHOUT_LOCK,
    receipt::RequestId,
    scope::Scope,
    spread::Translator,
    transaction::{Footprint, Halt, Transaction},
};

type Responses = Streaming<pb::EvaluateResponse>;
type OffsetPages = BoxStream<'static, Result<Vec<u64>, Error>>;

/// Asks for one offset more than a page shows. That offset is where the next page starts.
pub fn one_past(goal: ListGoal) -> ListGoal {
    ListGoal { limit: goal.limit + 1, ..goal }
}

/// Returns the page for offsets that were listed with [`one_past`].
pub fn page_of(mut offsets: Vec<u64>, limit: u64) -> Page {
    let next = if offsets.len() as u64 > limit { offsets.pop() } else { None };
    Page { offsets, names: Vec::new(), next }
}

/// Returns the slot whose shard evaluates a request.
///
/// A store is evaluated where its destination is. Any other query is evaluated where its greatest key is. Among daily
/// keys that is today's, the only one that changes, so what is gathered from the other shards stays cached. Numbers are as
/// large as many bitmaps, so a query that reads any goes to them instead.
fn home_of(request: &EvaluateRequest) -> Slot {
    let Query { keys, program, .. } = &request.query;
    let compared = || program.steps().iter().find(|step| matches!(step, Step::Numbers(..)))?.operand();
    let numbers = request.measuring.as_ref().map(|measuring| measuring.operand).or_else(compared);
    match (request.goal, numbers) {
        (Goal::Store(_), _) => Slot::of(&request.destination),
        (_, Some(operand)) => Slot::of(&keys[operand as usize]),
        (_, None) => keys.iter().max().map_or(Slot::FIRST, |key| Slot::of(key)),
    }
}

/// A whole evaluation.
struct Evaluation {
    evaluator: ShardId,
    offsets: Vec<u64>,
    end: Evaluated,
}

impl Scope<'_, '_> {
    /// Counts each output's members, and takes the measure of their numbers if one is given.
    pub async fn count(&mut self, query: Query, measuring: Option<Measuring>, trace: TraceId) -> Result<Counts, Halt> {
        let mut query = self.expand(query).await?;
        let (groups, unmatched, wanted) =
            (mem::take(&mut query.groups), mem::take(&mut query.unmatched), measuring.clone());
        let keys = query.keys.len() as u32;
        let in_shares =
            self.if_spread(&query, move |translator, query| translator.count(query, wanted.clone()).boxed());
        let counts = match in_shares.await? {
            Some(counts) => counts,
            None => {
                let mut request = EvaluateRequest { measuring, ..EvaluateRequest::new(query, Goal::Count) };
                let Evaluation { evaluator, end, .. } = self.evaluate(&mut request, trace).await?;
                let Evaluated { counts, gathered, missing, dictionaries, figures, .. } = end;
                let missing =
                    missing.iter().filter_map(|&index| request.query.keys.get(index as usize)).cloned().collect();
                Counts { evaluator, gathered, missing, dictionaries, figures, ..Counts::unexplained(counts) }
            }
        };
        Ok(Counts { keys, groups, missing: [unmatched, counts.missing].concat(), ..counts })
    }

    /// Stages a result. Returns the shard that has the stage, and the command that installs it.
    pub async fn store(
        &mut self,
        query: Query,
        destination: Bytes,
        goal: StoreGoal,
        id: &RequestId,
        trace: TraceId,
    ) -> Result<(ShardId, Command), Halt> {
        let key = Key::new(query.db, destination.clone());
        let mut request = EvaluateRequest { destination, ..EvaluateRequest::new(query, Goal::Store(goal)) };
        // A retry must find the receipt even if other keys match the globs by then.
        let receipt = id.is_given().then(|| {
            let (message, globs) = (request.to_message().encode_to_vec(), request.query.globs.iter());
            id.receipt(&Vec::from_iter(
                [&message[..]].into_iter().chain(globs.flat_map(|it| &it.globs).map(|it| &it[..])),
            ))
        });
        let receipt = receipt.flatten();
        request.query = self.expand(request.query).await?;
        let shard = self.owners().of(key.slot());
        if let Self::Within(transaction) = self
            && transaction.has_spread_operand(&request.query, &key).await?
        {
            // The transaction translates this, so it may name keys of any slot.
            return Ok((shard, Command { key, receipt, op: Store { expression: request.query.into(), goal }.into() }));
        }
        let Evaluation { evaluator, end, .. } = match self.evaluate(&mut request, trace).await {
            // An operand may have become a dictionary since the first attempt, whose reply still holds.
            Err(Halt::Own(error)) if receipt.is_some() => {
                let recall = Command { key, receipt, op: Recall.into() };
                return self.one::<Option<i64>>(recall.clone()).await?.map(|_| (shard, recall)).ok_or(Halt::Own(error));
            }
            evaluated => evaluated?,
        };
        Ok((evaluator, Command { key, receipt, op: end.remainder.ok_or_else(reply_does_not_fit)?.into() }))
    }

    pub async fn page(
        &mut self,
        query: Query,
        goal: ListGoal,
        dictionary: Option<Bytes>,
        trace: TraceId,
    ) -> Result<Reply, Halt> {
        let (dictionary, query) = (dictionary.map(|name| Key::new(query.db, name)), self.expand(query).await?);
        let asked = one_past(goal);
        let offsets =
            match self.if_spread(&query, move |translator, query| translator.list(query, asked).boxed()).await? {
                Some(bits) => bits.ones_from(asked.from).take(asked.limit as usize).collect(),
                None => self.evaluate(&mut EvaluateRequest::new(query, Goal::List(asked)), trace).await?.offsets,
            };
        let mut page = page_of(offsets, goal.limit);
        page.names = self.resolve(dictionary.as_ref(), &page.offsets).await?;
        Ok(Reply::Page(page.into()))
    }

    /// Evaluates a query in shares, if any of its operands is spread.
    async fn if_spread<T: Send>(
        &mut self,
        query: &Query,
        evaluate: impl for<'t> Fn(&'t mut Translator<'_, '_>, Query) -> BoxFuture<'t, Result<T, Halt>>
        + Clone
        + Send
        + Sync
        + 'static,
    ) -> Result<Option<T>, Halt> {
        match self {
            Self::Within(transaction) => match transaction.has_spread(query.operands().collect()).await? {
                true => evaluate(&mut Translator::within(transaction), query.clone()).await.map(Some),
                false => Ok(None),
            },
            Self::Direct(dispatcher) if dispatcher.may_be_spread(query.operands()) => {
                let read = dispatcher.read_without_locks(|translator| {
                    let (query, evaluate) = (query.clone(), evaluate.clone());
                    Box::pin(async move {
                        match translator.has_spread(query.operands().collect()).await? {
                            true => evaluate(translator, query).await.map(Some),
                            false => Ok(None),
                        }
                    })
                });
                Ok(Box::pin(read).await?)
            }
            Self::Direct(_) => Ok(None),
        }
    }

    async fn evaluate(&mut self, request: &mut EvaluateRequest, trace: TraceId) -> Result<Evaluation, Halt> {
        tracing::debug!(%trace, operands = request.query.keys.len(), "evaluating across shards");
        request.at_one_instant = self.dispatcher().has_transactions();
        let (evaluator, (offsets, end)) = match self {
            // If the stream breaks, the evaluation starts again.
            Self::Direct(dispatcher) => {
                let request = &*request;
                let call = |mut client: ShardConnection| async move {
                    let responses = client.evaluate(trace.request(request.to_message())).await?;
                    read_to_end(responses.into_inner()).await.map(Response::new)
                };
                dispatcher.call_owner(home_of(request), call).await?
            }
            Self::Within(transaction) => {
                let (shard, responses) = transaction.begin_evaluation(request, trace).await?;
                (shard, read_to_end(responses).await.map_err(|status| Halt::of_stream(shard, &status))?)
            }
        };
        Ok(Evaluation { evaluator, offsets, end })
    }
}

impl Transaction<'_> {
    /// Looks the destination up in the same round.
    async fn has_spread_operand(&mut self, query: &Query, destination: &Key) -> Result<bool, Halt> {
        let operands: Vec<Key> = query.operands().collect();
        let all = operands.iter().chain([destination]).cloned().collect();
        Ok(self.has_spread(all).await? && self.has_spread(operands).await?)
    }

    /// Returns once the evaluating shard has cloned the operands, and has unlocked those that nothing else needs.
    async fn begin_evaluation(
        &mut self,
        request: &mut EvaluateRequest,
        trace: TraceId,
    ) -> Result<(ShardId, Responses), Halt> {
        request.within = Some(self.within(self.holds_operands()).await?);
        let (dispatcher, shard, request) = (self.dispatcher, self.owners.of(home_of(request)), &*request);
        let call =
            |mut client: ShardConnection| async move { client.evaluate(trace.request(request.to_message())).await };
        let responses = dispatcher.0.directory.call(shard, Traffic::Bulk, dispatcher.deadline(), call).await;
        let responses = responses.map_err(|refusal| Halt::of_call(shard, refusal))?;
        self.unlock_inputs();
        Ok((shard, responses))
    }
}

impl Dispatcher {
    /// Streams the offsets of a query's first output in pages, which all come from one evaluation. Each page's names are
    /// looked up when the page is sent.
    pub fn list(
        &self,
        query: Query,
        goal: ListGoal,
        dictionary: Option<Bytes>,
        trace: TraceId,
    ) -> BoxStream<'static, Result<Page, Error>> {
        let this = self.clone();
        let pages = async move {
            query.check_limits()?;
            dictionary.iter().try_for_each(|name| Key::check_length(name))?;
            this.find_cluster().await?;
            this.0.level_gate.clearance_for(query.level()).await.check(query.level())?;
            let dictionary = dictionary.map(|name| Key::new(query.db, name));
            let offsets = match this.begin_list(&query, goal, trace).await {
                Err(Error::WrongType) => return Err(this.name_wrong_operand(Some(&query)).await),
                begun => begun?,
            };
            let page = move |offsets: Vec<u64>| {
                let (this, dictionary) = (this.clone(), dictionary.clone());
                async move {
                    let names = Scope::Direct(&this).resolve(dictionary.as_ref(), &offsets).await?;
                    Ok(Page { offsets, names, next: None })
                }
            };
            Ok::<_, Error>(offsets.and_then(page))
        };
        stream::once(pages).try_flatten().boxed()
    }

    async fn begin_list(&self, query: &Query, goal: ListGoal, trace: TraceId) -> Result<OffsetPages, Error> {
        for _ in 0..TRIES_WITHOUT_LOCK {
            let listing = Scope::Direct(self).list_matches(query).await?;
            let pages = self.begin_list_of_known_keys(listing.expand(query)?, goal, trace).await?;
            if Scope::Direct(self).list_matches(query).await? == listing {
                return Ok(pages);
            }
        }
        let database = Footprint { databases: [Some(query.db)].into(), ..Footprint::default() };
        let bits = self.work_with_locks(&database, |translator| translator.list(query.clone(), goal).boxed()).await?;
        Ok(stream::iter(goal.pages_of(bits).map(Ok)).boxed())
    }

    /// If no operand is spread and none changes, one shard holds the result while it streams. Otherwise the router does.
    async fn begin_list_of_known_keys(
        &self,
        query: Query,
        goal: ListGoal,
        trace: TraceId,
    ) -> Result<OffsetPages, Error> {
        if !self.may_be_spread(query.operands()) {
            let at_one_instant = self.has_transactions();
            let request = &EvaluateRequest { at_one_instant, ..EvaluateRequest::new(query.clone(), Goal::List(goal)) };
            let call =
                |mut client: ShardConnection| async move { client.evaluate(trace.request(request.to_message())).await };
            match self.call_owner(home_of(request), call).await {
                Err(Error::KeyChanged) => {}
                begun => return begun.map(|(shard, responses)| stream_offsets(shard, responses)),
            }
        }
        let keys = query.operands().collect();
        let bits = self.read_through_heads(keys, |translator| translator.list(query.clone(), goal).boxed()).await?;
        Ok(stream::iter(goal.pages_of(bits).map(Ok)).boxed())
    }
}

fn stream_offsets(shard: ShardId, responses: Responses) -> OffsetPages {
    let next = move |mut responses| async move {
        let response = next_message(&mut responses).await;
        let response = response.map_err(|status| Error::Unavailable { shard, cause: cause(&status) })?;
        Ok(if let EvaluateResponse::Offsets(offsets) = response { Some((offsets, responses)) } else { None })
    };
    stream::try_unfold(responses, next).boxed()
}

/// Returns a list's offsets, and the evaluation's last message.
async fn read_to_end(mut responses: Responses) -> Result<(Vec<u64>, Evaluated), Status> {
    let mut offsets = Vec::new();
    loop {
        match next_message(&mut responses).await? {
            EvaluateResponse::Offsets(more) => offsets.extend(more),
            EvaluateResponse::Piece(_) => return Err(reply_does_not_fit().into()),
            EvaluateResponse::End(end) => return Ok((offsets, *end)),
        }
    }
}
