//! The unary transaction, and the versions that its conditions name.

use bitshard_core::{
    Error,
    command::{Command, Expect},
};
use bitshard_proto::v1::{
    CommandResult, TransactionRequest, TransactionResponse, VersionsRequest, VersionsResponse,
    command_result::Response as Answer,
};
use prost::Message;
use tonic::{Result, Status};

use super::{
    commands::{
        arguments::{Scope, at_most, require},
        too_large,
    },
    limits::{RESPONSE_BYTES, TRANSACTION_COMMANDS, TRANSACTION_LARGE_READS},
    pipeline::{error, has_large_reply, plan},
    service::Context,
};
use crate::dispatch::{RequestId, Terms};

/// The most commands of a unary transaction. That many errors always fit a response.
const COMMANDS: usize = 10_000;

pub async fn versions(context: Context, request: VersionsRequest) -> Result<VersionsResponse> {
    at_most("the number of keys", request.keys.len(), TRANSACTION_COMMANDS)?;
    let keys = Scope::new(request.database, request.encoding)?.keys(request.keys)?;
    Ok(VersionsResponse { versions: context.frontend.dispatcher.versions(&keys, context.caller.trace).await? })
}

pub async fn run(context: Context, request: TransactionRequest) -> Result<TransactionResponse> {
    at_most("the number of commands in a transaction", request.commands.len(), COMMANDS)?;
    at_most("the number of conditions", request.conditions.len(), TRANSACTION_COMMANDS)?;
    at_most("the length of request_id", request.request_id.len(), bitshard_core::limits::REQUEST_ID_BYTES)?;
    let id = RequestId(request.request_id.clone().into());
    let receipt = id.is_given().then(|| id.receipt(&[b"transaction", &request.encode_to_vec()])).flatten();
    let mut terms = Terms { receipt, ..Terms::default() };
    for condition in request.conditions {
        require(!condition.version.is_empty(), || "a condition needs a version, from Versions")?;
        let key = Scope::new(condition.database, condition.encoding)?.key(condition.key)?;
        Command::new(key.clone(), Expect { version: condition.version.clone() }).check_limits()?;
        let other = terms.watched.insert(key, condition.version.clone());
        require(
            other.is_none_or(|other| other == condition.version),
            || "two conditions give one key different versions",
        )?;
    }
    let planned = request.commands.into_iter().enumerate().map(|(index, command)| {
        plan(command, &context)
            .1
            .map_err(|status| Status::new(status.code(), format!("command {index}: {}", status.message())))
    });
    let (requests, finishes): (Vec<_>, Vec<_>) = planned.collect::<Result<_>>()?;
    let large_reads = requests.iter().filter(|request| has_large_reply(request)).count();
    at_most("the number of large reads in a transaction", large_reads, TRANSACTION_LARGE_READS)?;
    // A transaction that only reads is safe to repeat, and must leave no receipt under a read-only token.
    terms.receipt.take_if(|_| !requests.iter().any(|request| request.writes()));

    let outcomes = match context.frontend.dispatcher.transaction(requests, &terms, context.caller.trace).await {
        Err(Error::KeyChanged) => return Ok(TransactionResponse { applied: false, results: Vec::new() }),
        outcomes => outcomes?,
    };
    let answers = finishes.into_iter().zip(outcomes).map(|(finish, outcome)| finish(outcome?));
    Ok(TransactionResponse { applied: true, results: fitting(answers.map(|answer| answer.unwrap_or_else(error))) })
}

/// The transaction has taken effect, so it must be answered. Its largest results give way to errors until the rest fit.
fn fitting(answers: impl Iterator<Item = Answer>) -> Vec<CommandResult> {
    const FRAME_BYTES: usize = 8;
    let mut results: Vec<_> = answers.map(|answer| CommandResult { response: Some(answer) }).collect();
    let mut bytes: usize = results.iter().map(|result| result.encoded_len() + FRAME_BYTES).sum();
    if bytes > RESPONSE_BYTES {
        let mut largest: Vec<&mut CommandResult> = results.iter_mut().collect();
        largest.sort_by_cached_key(|result| result.encoded_len());
        while let Some(result) = largest.pop().filter(|_| bytes > RESPONSE_BYTES) {
            bytes -= result.encoded_len();
            result.response = Some(error(too_large("the command has run, but use Pipeline to get its result")));
            bytes += result.encoded_len();
        }
    }
    results
}
