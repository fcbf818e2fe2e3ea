//! Reading a query at one instant, with as few locks as that takes.
//!
//! A query first reads without locks, and the evaluating shard checks that its operands were all current at one instant.
//! The router checks whatever else the answer rests on: a dictionary, the keys that match a glob, and the operands of
//! several evaluations. If anything has changed meanwhile, the query is asked again in a transaction.

use bitshard_cluster::TraceId;
use bitshard_core::{
    Error, Key, Kind,
    command::{Command, GetVersion, Inspect},
    evaluation::Query,
    measure::Statistic,
    request::{Outcome, Request},
};
use bitshard_query::quote;

use super::{Dispatcher, globs::TRIES_WITHOUT_LOCK, receipt::RequestId, scope::Scope};

impl Dispatcher {
    /// Runs a count, a measure or a page of a list.
    pub(super) async fn query(&self, request: Request, trace: TraceId) -> Outcome {
        let Some(query) = request.query().filter(|_| request.has_globs()) else {
            return self.query_known_keys(request, trace).await;
        };
        let mut listing = Scope::Direct(self).list_matches(query).await?;
        for _ in 0..TRIES_WITHOUT_LOCK {
            let outcome = self.query_known_keys(request.with_query(listing.expand(query)?), trace).await;
            let before = std::mem::replace(&mut listing, Scope::Direct(self).list_matches(query).await?);
            if before == listing {
                return outcome;
            }
        }
        tracing::debug!(%trace, "the keys that match a glob keep changing; locking the database");
        self.transact_one(request, RequestId::default(), false, trace).await
    }

    async fn query_known_keys(&self, request: Request, trace: TraceId) -> Outcome {
        let mut watched = Vec::from_iter(request.naming_dictionary());
        if let Request::Measure { query, statistic: Statistic::Totals { percentiles }, .. } = &request
            && !percentiles.is_empty()
        {
            watched.extend(query.operands());
        }
        let versions = async || {
            let outcomes = self.forward(watched.iter().map(|key| Command::new(key.clone(), GetVersion)).collect());
            outcomes.await.into_iter().collect::<Result<Vec<_>, _>>()
        };
        let before = versions().await?;
        let locks_inputs = match self.run_directly(request.clone(), RequestId::default(), trace).await {
            // An operand has changed between its clone and the second check, and would again unless it is locked.
            Err(Error::KeyChanged) => true,
            Err(Error::WrongType) => return Err(self.name_wrong_operand(request.query()).await),
            // A watched key has changed between two steps. A transaction locks those keys anyway.
            Ok(_) if versions().await? != before => false,
            outcome => return outcome,
        };
        tracing::debug!(%trace, "a query has seen a change; asking again with locks");
        self.transact_one(request, RequestId::default(), locks_inputs, trace).await
    }

    /// Returns the error for a query that has met a key of the wrong kind. If numbers are involved, it names the key.
    pub(super) async fn name_wrong_operand(&self, query: Option<&Query>) -> Error {
        let Some(query) = query else { return Error::WrongType };
        let keys: Vec<Key> = query.operands().collect();
        let kinds = Scope::Direct(self).on_each::<Option<Kind>>(&keys, Inspect::Kind.into(), 0).await;
        let kind_of = |operand: u32| *kinds.as_ref().ok()?.get(operand as usize)?;
        let Some(operand) = query.program.misread_operand(kind_of) else { return Error::WrongType };
        let name = &query.keys[operand as usize];
        let key = quote(&name[..name.len().min(200)]);
        Error::WrongOperand(match kind_of(operand) {
            Some(Kind::Numbers) => format!("{key} holds numbers, not a bitmap: compare it, as in {key} > 0"),
            Some(Kind::Bitmap) => format!("{key} is a bitmap, and holds no numbers"),
            _ => return Error::WrongType,
        })
    }
}
