//! BITOP and queries. One shard gathers the operands and evaluates them; no bitmap passes through the router.
//!
//! Evaluating changes no key, so it can always be repeated. A store then installs its result with an ordinary
//! command, which is applied once.

use bitshard_proto::{
    Error,
    internal::{Command, Empty, EvaluateRequest, Evaluated, Expiry, Goal, ListGoal, StoreGoal, command::Op, goal},
    net::{TraceId, cause},
    shards::Backoff,
    slot::Slot,
};
use bytes::Bytes;
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use prost::Message;

use super::{
    Counts, Dispatcher, Outcome, Page, Query, Reply, check, cut_off, deliver::Undelivered, receipt::RequestId,
    unexpected_reply,
};

pub fn store_goal(expiry: Option<Expiry>, reply_count: bool) -> goal::Kind {
    goal::Kind::Store(StoreGoal { expiry, reply_count })
}

/// A page from offsets that were listed with a limit one higher.
pub fn page_of(mut offsets: Vec<u64>, limit: u64) -> Page {
    let next = if offsets.len() as u64 > limit { offsets.pop() } else { None };
    Page { offsets, names: Vec::new(), next }
}

fn request(query: Query, goal: goal::Kind, destination: Bytes) -> EvaluateRequest {
    let goal = Some(Goal { kind: Some(goal) });
    EvaluateRequest { db: query.db, keys: query.keys, program: Some(query.program), goal, destination }
}

/// A query is evaluated where its greatest key is. Among daily keys that is today's, the only one that changes, so
/// what is gathered from the other shards stays cached.
fn home_of(query: &Query) -> Slot {
    query.keys.iter().max().map(|key| Slot::of(key)).unwrap_or_default()
}

impl Dispatcher {
    pub(super) async fn count(&self, query: Query, trace: TraceId) -> Outcome {
        let home = home_of(&query);
        let request = request(query, goal::Kind::Count(Empty {}), Bytes::new());
        let (evaluator, (_, end)) = self.evaluate(home, &request, trace).await?;
        let missing = end.missing.iter().filter_map(|&index| request.keys.get(index as usize)).cloned().collect();
        Ok(Reply::Counts(Counts { counts: end.counts, evaluator, gathered: end.gathered, missing }.into()))
    }

    pub(super) async fn store(
        &self,
        query: Query,
        destination: Bytes,
        goal: goal::Kind,
        id: RequestId,
        trace: TraceId,
    ) -> Outcome {
        let request = request(query, goal, destination);
        let receipt = if id.is_given() { id.receipt(&[&request.encode_to_vec()]) } else { Bytes::new() };
        let mut backoff = Backoff::lasting(self.0.patience);
        loop {
            let (shard, (_, end)) = self.evaluate(Slot::of(&request.destination), &request, trace).await?;
            let op = Some(Op::Combine(end.remainder.ok_or_else(unexpected_reply)?.into()));
            let install = Command { db: request.db, key: request.destination.clone(), receipt: receipt.clone(), op };
            match self.deliver(shard, &[install], false).await {
                Ok(mut outcomes) => return outcomes.pop().ok_or_else(unexpected_reply)?,
                Err(Undelivered::Failed(error)) => return Err(error),
                Err(Undelivered::Refused(reason)) => self.prepare_retry(reason, shard, &mut backoff).await?,
            }
        }
    }

    pub(super) async fn page(
        &self,
        query: Query,
        from: u64,
        limit: u64,
        dictionary: Option<Bytes>,
        trace: TraceId,
    ) -> Outcome {
        let (db, home) = (query.db, home_of(&query));
        let request = request(query, goal::Kind::List(ListGoal { from, limit: limit + 1 }), Bytes::new());
        let (_, (offsets, _)) = self.evaluate(home, &request, trace).await?;
        let mut page = page_of(offsets, limit);
        page.names = self.resolve(db, dictionary.as_ref(), &page.offsets).await?;
        Ok(Reply::Page(page.into()))
    }

    /// The offsets of a query's first output, in pages, all from one evaluation.
    pub fn list(
        &self,
        query: Query,
        from: u64,
        limit: u64,
        dictionary: Option<Bytes>,
        trace: TraceId,
    ) -> BoxStream<'static, Result<Page, Error>> {
        let this = self.clone();
        let pages = async move {
            check::query(&query).and(check::keys(query.db, &dictionary))?;
            this.find_cluster().await?;
            let (db, home) = (query.db, home_of(&query));
            let request = request(query, goal::Kind::List(ListGoal { from, limit }), Bytes::new());
            let (shard, responses) = this
                .call_owner(home, |mut client| {
                    let request = trace.request(request.clone());
                    async move { Ok(client.evaluate(request).await?.into_inner()) }
                })
                .await?;
            let pages = stream::try_unfold((this, dictionary, responses), move |mut state| async move {
                let (this, dictionary, responses) = &mut state;
                let response = responses.message().await.and_then(|response| response.ok_or_else(cut_off));
                let response = response.map_err(|status| Error::Unavailable { shard, cause: cause(&status) })?;
                if response.end.is_some() {
                    return Ok(None);
                }
                let names = this.resolve(db, dictionary.as_ref(), &response.offsets).await?;
                Ok(Some((Page { offsets: response.offsets, names, next: None }, state)))
            });
            Ok::<_, Error>(pages)
        };
        stream::once(pages).try_flatten().boxed()
    }

    async fn evaluate(
        &self,
        home: Slot,
        request: &EvaluateRequest,
        trace: TraceId,
    ) -> Result<(u32, (Vec<u64>, Evaluated)), Error> {
        tracing::debug!(%trace, operands = request.keys.len(), "evaluating across shards");
        self.call_owner(home, |mut client| async move {
            let mut responses = client.evaluate(trace.request(request.clone())).await?.into_inner();
            let mut offsets = Vec::new();
            loop {
                let response = responses.message().await?.ok_or_else(cut_off)?;
                offsets.extend(response.offsets);
                if let Some(end) = response.end {
                    return Ok((offsets, end));
                }
            }
        })
        .await
    }
}
