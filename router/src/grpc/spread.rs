//! The rpcs that choose which keys are spread.

use bitshard_proto::v1::{
    AddSpreadPrefixRequest, AddSpreadPrefixResponse, ListSpreadPrefixesRequest, ListSpreadPrefixesResponse,
    RemoveSpreadPrefixRequest, RemoveSpreadPrefixResponse, SpreadPrefix,
};
use tonic::Result;

use super::{
    commands::{arguments::Scope, replies},
    service::Context,
};
use crate::dispatch::Progress;

pub async fn add(context: Context, request: AddSpreadPrefixRequest) -> Result<AddSpreadPrefixResponse> {
    let prefix = Scope::new(request.database, request.encoding)?.key(request.prefix)?;
    Ok(AddSpreadPrefixResponse { added: context.frontend.dispatcher.set_spread_prefix(&prefix, true).await? })
}

pub async fn remove(context: Context, request: RemoveSpreadPrefixRequest) -> Result<RemoveSpreadPrefixResponse> {
    let prefix = Scope::new(request.database, request.encoding)?.key(request.prefix)?;
    Ok(RemoveSpreadPrefixResponse { removed: context.frontend.dispatcher.set_spread_prefix(&prefix, false).await? })
}

pub async fn list(context: Context, _: ListSpreadPrefixesRequest) -> Result<ListSpreadPrefixesResponse> {
    let Progress { prefixes, census } = context.frontend.dispatcher.spread_progress().await?;
    let counts = census.spread.into_iter().zip(census.to_spread);
    let prefixes = prefixes.list().iter().zip(counts).map(|(prefix, (spread_keys, keys_to_spread))| SpreadPrefix {
        database: prefix.db().number(),
        prefix: Some(replies::name(Some(prefix.name().clone()))),
        spread_keys,
        keys_to_spread,
    });
    Ok(ListSpreadPrefixesResponse { prefixes: prefixes.collect(), keys_to_make_whole: census.to_make_whole })
}
