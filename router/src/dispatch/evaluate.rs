//! BITOP and queries. One shard gathers the operands and evaluates them, so none of them passes through the router.
//!
//! Evaluating changes no key, so it can always be repeated. A store then installs its result with an ordinary command.
//!
//! A query first reads without locks, and the evaluating shard checks that its operands were all current at one instant.
//! If one of them has changed meanwhile, the query is asked again, and locks its operands until they are cloned.

use bitshard_cluster::{
    TraceId,
    peers::{ShardConnection, Traffic, cause, next_message},
};
use bitshard_core::{
    Error, Key, Refusal, ShardId, Unreachable, Wire,
    command::{Command, GetVersion, Recall},
    evaluation::{EvaluateRequest, EvaluateResponse, Evaluated, Goal, ListGoal, Query, StoreGoal},
    request::{Counts, Outcome, Page, Reply, Request, reply_does_not_fit},
    slot::Slot,
};
use bitshard_proto::internal as pb;
use bytes::Bytes;
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use prost::Message;
use tonic::{Response, Status, Streaming};

use super::{
    Dispatcher, only,
    receipt::RequestId,
    scope::Scope,
    transaction::{Footprint, Halt, Transaction, Tries},
};

type Responses = Streaming<pb::EvaluateResponse>;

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
/// keys that is today's, the only one that changes, so what is gathered from the other shards stays cached.
fn home_of(request: &EvaluateRequest) -> Slot {
    match request.goal {
        Goal::Store(_) => Slot::of(&request.destination),
        Goal::Count | Goal::List(_) => request.query.keys.iter().max().map_or(Slot::FIRST, |key| Slot::of(key)),
    }
}

/// A whole evaluation.
struct Evaluation {
    evaluator: ShardId,
    offsets: Vec<u64>,
    end: Evaluated,
}

impl Scope<'_, '_> {
    pub async fn count(&mut self, query: Query, trace: TraceId) -> Result<Reply, Halt> {
        let mut request = EvaluateRequest::new(query, Goal::Count);
        let Evaluation { evaluator, end, .. } = self.evaluate(&mut request, trace).await?;
        let Evaluated { counts, gathered, missing, dictionaries, .. } = end;
        let missing = missing.iter().filter_map(|&index| request.query.keys.get(index as usize)).cloned().collect();
        Ok(Reply::Counts(Counts { counts, evaluator, gathered, missing, dictionaries }.into()))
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
        let receipt = if id.is_given() { id.receipt(&[&request.to_message().encode_to_vec()]) } else { None };
        let Evaluation { evaluator, end, .. } = match self.evaluate(&mut request, trace).await {
            // An operand may have become a dictionary since the first attempt, whose reply still holds.
            Err(Halt::Own(error)) if receipt.is_some() => {
                let shard = self.dispatcher().0.directory.owners().of(key.slot());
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
        let dictionary = dictionary.map(|name| Key::new(query.db, name));
        let evaluation = self.evaluate(&mut EvaluateRequest::new(query, Goal::List(one_past(goal))), trace).await?;
        let mut page = page_of(evaluation.offsets, goal.limit);
        page.names = self.resolve(dictionary.as_ref(), &page.offsets).await?;
        Ok(Reply::Page(page.into()))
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
                let broken = |status: &Status| Refusal::Unreachable(Unreachable { shard, cause: cause(status) });
                let refused = |status| Halt::of_call(shard, Refusal::of(&status).unwrap_or_else(|| broken(&status)));
                (shard, read_to_end(responses).await.map_err(refused)?)
            }
        };
        Ok(Evaluation { evaluator, offsets, end })
    }
}

impl Transaction<'_> {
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
    /// Runs a count or a page of a list at one instant.
    pub(super) async fn query(&self, request: Request, trace: TraceId) -> Outcome {
        let dictionary = match &request {
            Request::List { query, dictionary: Some(name), .. } => Some(Key::new(query.db, name.clone())),
            _ => None,
        };
        let version = async || match &dictionary {
            Some(key) => only(self.forward(vec![Command::new(key.clone(), GetVersion)]).await),
            None => Ok(Reply::Nil),
        };
        let before = version().await?;
        let locks_inputs = match self.run_directly(request.clone(), RequestId::default(), trace).await {
            // An operand has changed between its clone and the second check.
            Err(Error::KeyChanged) => true,
            // The names were looked up later than the offsets.
            Ok(_) if version().await? != before => false,
            outcome => return outcome,
        };
        tracing::debug!(%trace, "a query has seen a change; asking again with locks");
        self.transact_one(request, RequestId::default(), locks_inputs, trace).await
    }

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
            let dictionary = dictionary.map(|name| Key::new(query.db, name));
            let (shard, responses) = this.begin_list(EvaluateRequest::new(query, Goal::List(goal)), trace).await?;
            let pages = stream::try_unfold((this, dictionary, responses), move |mut state| async move {
                let (this, dictionary, responses) = &mut state;
                let response = next_message(responses).await;
                let response = response.map_err(|status| Error::Unavailable { shard, cause: cause(&status) })?;
                let EvaluateResponse::Offsets(offsets) = response else { return Ok(None) };
                let names = Scope::Direct(this).resolve(dictionary.as_ref(), &offsets).await?;
                Ok(Some((Page { offsets, names, next: None }, state)))
            });
            Ok::<_, Error>(pages)
        };
        stream::once(pages).try_flatten().boxed()
    }

    async fn begin_list(&self, mut request: EvaluateRequest, trace: TraceId) -> Result<(ShardId, Responses), Error> {
        request.at_one_instant = self.has_transactions();
        let unlocked = &request;
        let call =
            |mut client: ShardConnection| async move { client.evaluate(trace.request(unlocked.to_message())).await };
        match self.call_owner(home_of(unlocked), call).await {
            Err(Error::KeyChanged) => {}
            begun => return begun,
        }
        let footprint = Footprint { inputs: request.query.operands().collect(), ..Footprint::default() };
        let mut tries = Tries::new(self, &footprint, true);
        loop {
            let begun = tries.begin().await?.begin_evaluation(&mut request, trace).await;
            match begun {
                Ok(begun) => return Ok(begun),
                Err(halt) => tries.after(halt).await?,
            }
        }
    }
}

/// Returns a list's offsets, and the evaluation's last message.
async fn read_to_end(mut responses: Responses) -> Result<(Vec<u64>, Evaluated), Status> {
    let mut offsets = Vec::new();
    loop {
        match next_message(&mut responses).await? {
            EvaluateResponse::Offsets(more) => offsets.extend(more),
            EvaluateResponse::End(end) => return Ok((offsets, end)),
        }
    }
}
