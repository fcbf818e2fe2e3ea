//! Lists of any length: a database's keys, and a query's members.

use bitshard_core::{
    evaluation::ListGoal,
    request::{KeyPage, Page, Request},
};
use bitshard_proto::v1::{KeysRequest, KeysResponse, QueryListRequest, QueryListResponse};
use bytes::Bytes;
use futures_util::TryStreamExt;
use tonic::{Result, codegen::BoxStream};

use super::{
    commands::{arguments::Scope, replies},
    limits::MESSAGE_BYTES,
    service::Context,
    streams::{Packer, Responses, produce},
};

/// The most that an offset takes as a varint.
const OFFSET_BYTES: usize = 5;

pub async fn keys(context: Context, request: KeysRequest) -> Result<BoxStream<KeysResponse>> {
    let scope = Scope::new(request.database, request.encoding)?;
    let pattern = scope.optional(request.pattern)?.unwrap_or(Bytes::from_static(b"*"));
    let KeyPage { keys, .. } = context.one(Request::Keys { db: scope.db, pattern }).await?;
    Ok(produce(|out| async move {
        let sized = keys.into_iter().map(|key| (key.len(), key));
        for keys in Packer::groups(sized) {
            let (keys, binary_keys) = replies::split_keys(keys);
            out.send(KeysResponse { keys, binary_keys }).await?;
        }
        Ok(())
    }))
}

pub async fn members(context: Context, request: QueryListRequest) -> Result<BoxStream<QueryListResponse>> {
    let scope = Scope::new(request.database, request.encoding)?;
    let query = bitshard_query::compile(scope.db, &scope.bytes(request.expression)?)?;
    let goal = ListGoal { from: request.start, limit: request.limit.unwrap_or(u64::MAX) };
    let dictionary = scope.optional(request.dictionary)?;
    let mut pages = context.frontend.dispatcher.list(query, goal, dictionary, context.caller.trace);
    // The wait for the first page is the query's latency, and so belongs before the response begins.
    let mut next = pages.try_next().await?;
    Ok(produce(|out| async move {
        while let Some(page) = next {
            send_page(&out, page).await?;
            next = pages.try_next().await?;
        }
        Ok(())
    }))
}

async fn send_page(out: &Responses<QueryListResponse>, page: Page) -> Result<()> {
    if page.names.is_empty() {
        for offsets in page.offsets.chunks(MESSAGE_BYTES / OFFSET_BYTES) {
            out.send(QueryListResponse { offsets: offsets.to_vec(), names: Vec::new() }).await?;
        }
        return Ok(());
    }
    let sized = page
        .offsets
        .into_iter()
        .zip(page.names)
        .map(|(offset, name)| (OFFSET_BYTES + name.as_ref().map_or(0, Bytes::len), (offset, replies::name(name))));
    for members in Packer::groups(sized) {
        let (offsets, names) = members.into_iter().unzip();
        out.send(QueryListResponse { offsets, names }).await?;
    }
    Ok(())
}
