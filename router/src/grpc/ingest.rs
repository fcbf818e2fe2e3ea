//! Bits in bulk. Setting a bit commutes and can be repeated, so a stream's requests are applied several at once.

use std::time::Instant;

use bitshard_proto::{
    internal::{Command, Expire, SetBits, command::Op},
    v1::{IngestRequest, IngestResponse},
};
use futures_util::{StreamExt, TryStreamExt};
use tokio_util::sync::CancellationToken;
use tonic::{Result, Status, Streaming, codegen::BoxStream};

use super::{
    DOOR,
    commands::{
        arguments::{Scope, positive_expiry},
        replies::unexpected,
    },
    limits::{INGESTS_IN_FLIGHT, WAVE_COMMANDS},
    service::Context,
    streams::{produce, spawn, until_shutdown},
};
use crate::dispatch::{Reply, Request};

pub async fn serve(
    context: Context,
    requests: Streaming<IngestRequest>,
    shutdown: &CancellationToken,
) -> Result<BoxStream<IngestResponse>> {
    // A failure of the stream waits its turn, so that the requests before it are still answered.
    let tasks = until_shutdown(requests, shutdown).map(move |request| spawn(measured(context.clone(), request)));
    let mut responses = tasks.buffered(INGESTS_IN_FLIGHT);
    Ok(produce(|outlet| async move {
        while let Some(response) = responses.try_next().await? {
            outlet.send(response).await?;
        }
        Ok(())
    }))
}

async fn measured(context: Context, request: Result<IngestRequest>) -> Result<IngestResponse> {
    let started = Instant::now();
    let response = apply(&context, request?).await;
    let (telemetry, elapsed) = (&context.door.telemetry, started.elapsed());
    telemetry.meter(DOOR, "IngestRequest").record(elapsed, 1, response.is_err().into());
    telemetry.log_if_slow(DOOR, "IngestRequest", elapsed, context.caller.trace);
    response
}

async fn apply(context: &Context, request: IngestRequest) -> Result<IngestResponse> {
    let scope = Scope::new(request.database, request.encoding)?;
    let (mut bits, mut deadlines) = (Vec::new(), Vec::new());
    for batch in request.batches {
        let key = scope.bytes(batch.key)?;
        let command = |op| Request::Command(Command::new(scope.db, key.clone(), op));
        if !batch.offsets.is_empty() {
            bits.push(command(Op::SetBits(SetBits { offsets: batch.offsets, value: true, existing_only: false })));
        }
        if let Some(expiry) = positive_expiry(batch.expiry)? {
            deadlines.push(command(Op::Expire(Expire { expiry: Some(expiry), ..Expire::default() })));
        }
        if !batch.names.is_empty() {
            let dictionary = scope.optional(batch.dictionary)?;
            let dictionary =
                dictionary.ok_or_else(|| Status::invalid_argument("a batch of names needs a dictionary"))?;
            bits.push(Request::MarkNames {
                db: scope.db,
                dictionary,
                key,
                names: scope.all(batch.names)?,
                value: true,
            });
        }
    }
    let changed = sum(context, bits).await?;
    // Only now: a key that refused its bits, such as a dictionary, must not be given their deadline.
    sum(context, deadlines).await?;
    Ok(IngestResponse { changed })
}

/// Runs requests that answer with integers, and adds those up.
async fn sum(context: &Context, requests: Vec<Request>) -> Result<u64> {
    let (mut requests, mut total) = (requests.into_iter(), 0);
    while requests.len() > 0 {
        for outcome in context.run(requests.by_ref().take(WAVE_COMMANDS).collect(), false).await {
            let Reply::Integer(count) = outcome? else { return Err(unexpected()) };
            total += count as u64;
        }
    }
    Ok(total)
}
