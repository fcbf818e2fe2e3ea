//! The unary commands of `queries.proto` and `reports.proto`.

use bitshard_proto::v1::*;
use tonic::Result;

use super::{
    Finish,
    arguments::{Scope, identified, positive_expiry},
    replies::{self, count, unexpected},
};
use crate::{
    dispatch::{Counts, Request},
    query,
    report::{self, Report},
};

pub fn query_count(request: QueryCountRequest) -> Result<(Request, impl Finish<QueryCountResponse>)> {
    let scope = Scope::new(request.database, request.encoding)?;
    let query = query::compile(scope.db, &scope.bytes(request.expression)?)?;
    Ok((Request::Count(query), move |reply| {
        let counts = replies::counts(reply)?;
        let count = *counts.counts.first().ok_or_else(unexpected)?;
        Ok(QueryCountResponse { count, explanation: request.explain.then(|| explain(counts)) })
    }))
}

pub fn query_store(request: QueryStoreRequest) -> Result<(Request, impl Finish<QueryStoreResponse>)> {
    let scope = Scope::new(request.database, request.encoding)?;
    let store = Request::Store {
        query: query::compile(scope.db, &scope.bytes(request.expression)?)?,
        destination: scope.bytes(request.destination)?,
        expiry: positive_expiry(request.expiry)?,
        reply_count: true,
    };
    Ok((identified(request.request_id, store)?, count(|count| QueryStoreResponse { count })))
}

pub fn actives(request: ActivesRequest) -> Result<(Request, impl Finish<ActivesResponse>)> {
    plan::<report::Actives>(request)
}

pub fn retention(request: RetentionRequest) -> Result<(Request, impl Finish<RetentionResponse>)> {
    plan::<report::Retention>(request)
}

pub fn funnel(request: FunnelRequest) -> Result<(Request, impl Finish<FunnelResponse>)> {
    plan::<report::Funnel>(request)
}

pub fn overlap(request: OverlapRequest) -> Result<(Request, impl Finish<OverlapResponse>)> {
    plan::<report::Overlap>(request)
}

fn plan<R: Report + 'static>(request: R::Request) -> Result<(Request, impl Finish<R::Response>)> {
    let (report, query) = R::plan(&request)?;
    Ok((Request::Count(query), |reply| Ok(report.finish(replies::counts(reply)?))))
}

fn explain(counts: Counts) -> Explanation {
    let shards = counts.gathered.into_iter().map(|gathered| ShardRead {
        shard: gathered.shard,
        keys: gathered.keys,
        moved_bytes: gathered.bytes,
        cached: gathered.cached,
    });
    let (missing_keys, missing_binary_keys) = replies::split_keys(counts.missing);
    Explanation { evaluator: counts.evaluator, shards: shards.collect(), missing_keys, missing_binary_keys }
}
