//! The unary commands of `queries.proto` and `reports.proto`.

use bitshard_core::{
    UnixMs,
    evaluation::StoreGoal,
    request::{Counts, Request},
};
use bitshard_proto::v1::*;
use bitshard_query::{
    compile,
    report::{self, Report},
};
use tonic::Result;

use super::{
    Finish,
    arguments::{Scope, identified, positive_expiry},
    replies::{self, respond},
};

pub fn query_count(request: QueryCountRequest) -> Result<(Request, impl Finish<QueryCountResponse>)> {
    let scope = Scope::new(request.database, request.encoding)?;
    let query = compile(scope.db, &scope.bytes(request.expression)?)?;
    let response = move |counts: Counts| QueryCountResponse {
        count: counts.counts[0],
        mixed_dictionaries: report::mixed_dictionaries(&counts),
        explanation: request.explain.then(|| explain(counts)),
    };
    Ok((Request::Count(query), respond(response)))
}

pub fn query_store(request: QueryStoreRequest, now: UnixMs) -> Result<(Request, impl Finish<QueryStoreResponse>)> {
    let scope = Scope::new(request.database, request.encoding)?;
    let store = Request::Store {
        query: compile(scope.db, &scope.bytes(request.expression)?)?,
        destination: scope.bytes(request.destination)?,
        goal: StoreGoal { expiry: positive_expiry(request.expiry, now)?, reply_count: true },
    };
    Ok((identified(request.request_id, store)?, respond(|count| QueryStoreResponse { count })))
}

pub fn actives(mut request: ActivesRequest, now: UnixMs) -> Result<(Request, impl Finish<ActivesResponse>)> {
    report::default_today(&mut request.today, now);
    plan::<report::Actives>(request)
}

pub fn retention(mut request: RetentionRequest, now: UnixMs) -> Result<(Request, impl Finish<RetentionResponse>)> {
    report::default_today(&mut request.today, now);
    plan::<report::Retention>(request)
}

pub fn funnel(mut request: FunnelRequest, now: UnixMs) -> Result<(Request, impl Finish<FunnelResponse>)> {
    report::default_today(&mut request.today, now);
    plan::<report::Funnel>(request)
}

pub fn overlap(request: OverlapRequest) -> Result<(Request, impl Finish<OverlapResponse>)> {
    plan::<report::Overlap>(request)
}

fn plan<R: Report + 'static>(request: R::Request) -> Result<(Request, impl Finish<R::Response>)> {
    let (report, query) = R::plan(&request)?;
    Ok((Request::Count(query), respond(|counts| report.finish(counts))))
}

fn explain(counts: Counts) -> Explanation {
    let (spread_keys, spreading_would_help) = (counts.spread_keys, counts.would_spreading_help());
    let shards = counts.gathered.into_iter().map(|gathered| ShardRead {
        shard: gathered.shard.number(),
        keys: gathered.keys,
        moved_bytes: gathered.bytes,
        cached: gathered.cached,
    });
    let (missing_keys, missing_binary_keys) = replies::split_keys(counts.missing);
    Explanation {
        evaluator: counts.evaluator.number(),
        shards: shards.collect(),
        missing_keys,
        missing_binary_keys,
        spread_keys,
        spreading_would_help,
    }
}
