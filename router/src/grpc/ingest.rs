//! Bits in bulk. Setting a bit commutes and can be repeated, so a stream's requests are applied several at once.

use bitshard_core::{
    Expiry, Offsets,
    command::{Command, Expire, SetBits},
    request::Request,
};
use bitshard_proto::v1::{IngestRequest, IngestResponse};
use futures_util::{StreamExt, TryStreamExt};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tonic::{Result, Status, Streaming, codegen::BoxStream};

use super::{
    FRONTEND,
    commands::arguments::{Scope, positive_expiry},
    limits::{GROUP_COMMANDS, INGESTS_IN_FLIGHT},
    service::Context,
    streams::{produce, spawn, until_shutdown},
};

pub async fn serve(
    context: Context,
    requests: Streaming<IngestRequest>,
    shutdown: &CancellationToken,
) -> Result<BoxStream<IngestResponse>> {
    // A failure of the stream is reported in its turn, so that the requests before it are still answered.
    let tasks = until_shutdown(requests, shutdown).map(move |request| spawn(measured(context.clone(), request)));
    let mut responses = tasks.buffered(INGESTS_IN_FLIGHT);
    Ok(produce(|out| async move {
        while let Some(response) = responses.try_next().await? {
            out.send(response).await?;
        }
        Ok(())
    }))
}

async fn measured(context: Context, request: Result<IngestRequest>) -> Result<IngestResponse> {
    let started = Instant::now();
    let response = apply(&context, request?).await;
    let (telemetry, elapsed) = (&context.frontend.telemetry, started.elapsed());
    telemetry.meter(FRONTEND, "IngestRequest").record(elapsed, 1, response.is_err().into());
    telemetry.log_if_slow(FRONTEND, "IngestRequest", elapsed, context.caller.trace);
    response
}

async fn apply(context: &Context, request: IngestRequest) -> Result<IngestResponse> {
    let scope = Scope::new(request.database, request.encoding)?;
    let (mut bits, mut deadlines, now) = (Vec::new(), Vec::new(), context.now());
    for batch in request.batches {
        let key = scope.key(batch.key)?;
        if !batch.offsets.is_empty() {
            let remembers = batch.offsets_are_from_dictionary && context.frontend.dispatcher.has_id_spaces();
            let ids = scope.id_space(batch.dictionary.clone().filter(|_| remembers))?;
            let set = SetBits { ids, ..SetBits::new(Offsets(batch.offsets), true) };
            bits.push(Command::new(key.clone(), set).into());
        }
        let expiry = positive_expiry(batch.expiry, now)?;
        if expiry != Expiry::Never {
            deadlines.push(Command::new(key.clone(), Expire { expiry, ..Expire::default() }).into());
        }
        if !batch.names.is_empty() {
            let missing = || Status::invalid_argument("a batch of names needs a dictionary");
            let dictionary = scope.key(batch.dictionary.ok_or_else(missing)?)?;
            bits.push(Request::MarkNames { dictionary, key, names: scope.all(batch.names)?, value: true });
        }
    }
    let changed = sum(context, bits).await?;
    // Deadlines come last, so that a key which refused its bits, such as a dictionary, is not given their deadline.
    sum(context, deadlines).await?;
    Ok(IngestResponse { changed })
}

/// Runs requests that answer with integers, and adds those up.
async fn sum(context: &Context, requests: Vec<Request>) -> Result<u64> {
    let (mut requests, mut total) = (requests.into_iter(), 0);
    while requests.len() > 0 {
        for outcome in context.run(requests.by_ref().take(GROUP_COMMANDS).collect(), false).await {
            total += outcome?.expect::<u64>()?;
        }
    }
    Ok(total)
}
