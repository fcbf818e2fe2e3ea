//! BITOP and queries. One shard gathers the operands and evaluates them, so no bitmap passes through the router.
//!
//! Evaluating changes no key, so it can always be repeated. A store then installs its result with an ordinary command,
//! which is applied once.

use bitshard_cluster::{
    Backoff, TraceId,
    peers::{ShardConnection, cause, next_message},
};
use bitshard_core::{
    Error, Key, ShardId, Wire,
    command::Command,
    evaluation::{EvaluateRequest, EvaluateResponse, Evaluated, ListGoal, Query, StoreGoal},
    request::{Counts, Outcome, Page, Reply, reply_does_not_fit},
    slot::Slot,
};
use bytes::Bytes;
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use prost::Message;
use tonic::Response;

use super::{Dispatcher, attempts::Undelivered, receipt::RequestId};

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
    match request {
        EvaluateRequest::Store(_, _, destination) => Slot::of(destination),
        EvaluateRequest::Count(query) | EvaluateRequest::List(query, _) => {
            query.keys.iter().max().map_or(Slot::FIRST, |key| Slot::of(key))
        }
    }
}

/// A whole evaluation.
struct Evaluation {
    evaluator: ShardId,
    offsets: Vec<u64>,
    end: Evaluated,
}

impl Dispatcher {
    pub(super) async fn count(&self, query: Query, trace: TraceId) -> Outcome {
        let request = EvaluateRequest::Count(query);
        let Evaluation { evaluator, end, .. } = self.evaluate(&request, trace).await?;
        let keys = &request.query().keys;
        let missing = end.missing.iter().filter_map(|&index| keys.get(index as usize)).cloned().collect();
        Ok(Reply::Counts(
            Counts { counts: end.counts, evaluator, gathered: end.gathered, missing, dictionaries: end.dictionaries }
                .into(),
        ))
    }

    pub(super) async fn store(
        &self,
        query: Query,
        destination: Bytes,
        goal: StoreGoal,
        id: RequestId,
        trace: TraceId,
    ) -> Outcome {
        let key = Key::new(query.db, destination.clone());
        let request = EvaluateRequest::Store(query, goal, destination);
        let receipt = if id.is_given() { id.receipt(&[&request.to_message().encode_to_vec()]) } else { None };
        let mut backoff = Backoff::lasting(self.0.patience);
        loop {
            let Evaluation { evaluator, end, .. } = self.evaluate(&request, trace).await?;
            let op = end.remainder.ok_or_else(reply_does_not_fit)?.into();
            match self.deliver_one(evaluator, Command { key: key.clone(), receipt: receipt.clone(), op }).await {
                Ok(outcome) => return outcome,
                Err(Undelivered::Failed(error)) => return Err(error),
                Err(Undelivered::Refused(refusal)) => self.prepare_retry(refusal, evaluator, &mut backoff).await?,
            }
        }
    }

    pub(super) async fn page(
        &self,
        query: Query,
        goal: ListGoal,
        dictionary: Option<Bytes>,
        trace: TraceId,
    ) -> Outcome {
        let dictionary = dictionary.map(|name| Key::new(query.db, name));
        let evaluation = self.evaluate(&EvaluateRequest::List(query, one_past(goal)), trace).await?;
        let mut page = page_of(evaluation.offsets, goal.limit);
        page.names = self.resolve(dictionary.as_ref(), &page.offsets).await?;
        Ok(Reply::Page(page.into()))
    }

    /// Streams the offsets of a query's first output in pages, which all come from one evaluation.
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
            let request = &EvaluateRequest::List(query, goal);
            let call =
                |mut client: ShardConnection| async move { client.evaluate(trace.request(request.to_message())).await };
            let (shard, responses) = this.call_owner(home_of(request), call).await?;
            let pages = stream::try_unfold((this, dictionary, responses), move |mut state| async move {
                let (this, dictionary, responses) = &mut state;
                let response = next_message(responses).await;
                let response = response.map_err(|status| Error::Unavailable { shard, cause: cause(&status) })?;
                let EvaluateResponse::Offsets(offsets) = response else { return Ok(None) };
                let names = this.resolve(dictionary.as_ref(), &offsets).await?;
                Ok(Some((Page { offsets, names, next: None }, state)))
            });
            Ok::<_, Error>(pages)
        };
        stream::once(pages).try_flatten().boxed()
    }

    /// Reads a whole evaluation. If the stream breaks, the evaluation starts again.
    async fn evaluate(&self, request: &EvaluateRequest, trace: TraceId) -> Result<Evaluation, Error> {
        tracing::debug!(%trace, operands = request.query().keys.len(), "evaluating across shards");
        let call = |mut client: ShardConnection| async move {
            let mut responses = client.evaluate(trace.request(request.to_message())).await?.into_inner();
            let mut offsets = Vec::new();
            loop {
                match next_message(&mut responses).await? {
                    EvaluateResponse::Offsets(more) => offsets.extend(more),
                    EvaluateResponse::End(end) => return Ok(Response::new((offsets, end))),
                }
            }
        };
        let (evaluator, (offsets, end)) = self.call_owner(home_of(request), call).await?;
        Ok(Evaluation { evaluator, offsets, end })
    }
}
