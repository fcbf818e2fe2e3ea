//! The unary commands of `queries.proto` and `reports.proto`.

use bitshard_core::{
    UnixMs,
    evaluation::StoreGoal,
    request::{Counts, Request},
};
use bitshard_proto::v1::*;
use bitshard_query::{
    breakdown::break_down,
    compile, compile_by, count_response,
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
    let by = scope.breakdown(request.by)?;
    let query = compile_by(scope.db, &scope.bytes(request.expression)?, by.as_ref())?;
    let response = move |counts: Counts| {
        let (explanation, limit) = (request.explain.then(|| explain(&counts)), by.map_or(0, |by| by.limit));
        QueryCountResponse { explanation, ..break_down(counts, limit, count_response) }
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

pub fn lifecycle(mut request: LifecycleRequest, now: UnixMs) -> Result<(Request, impl Finish<LifecycleResponse>)> {
    report::default_today(&mut request.today, now);
    plan::<report::Lifecycle>(request)
}

pub fn frequency(mut request: FrequencyRequest, now: UnixMs) -> Result<(Request, impl Finish<FrequencyResponse>)> {
    report::default_today(&mut request.today, now);
    plan::<report::Frequency>(request)
}

pub fn experiment(request: ExperimentRequest) -> Result<(Request, impl Finish<ExperimentResponse>)> {
    plan::<report::Experiment>(request)
}

fn plan<R: Report>(request: R::Request) -> Result<(Request, impl Finish<R::Response>)> {
    let (report, query) = R::plan(&request)?;
    Ok((Request::Count(query), respond(|counts| report.finish(counts))))
}

fn explain(counts: &Counts) -> Explanation {
    let (spread_keys, spreading_would_help) = (counts.spread_keys, counts.would_spreading_help());
    let shards = counts.gathered.iter().map(|gathered| ShardRead {
        shard: gathered.shard.number(),
        keys: gathered.keys,
        moved_bytes: gathered.bytes,
        cached: gathered.cached,
    });
    let (missing_keys, missing_binary_keys) = replies::split_keys(counts.missing.clone());
    Explanation {
        evaluator: counts.evaluator.number(),
        shards: shards.collect(),
        missing_keys,
        missing_binary_keys,
        spread_keys,
        spreading_would_help,
    }
}
