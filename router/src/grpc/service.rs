//! Connects each rpc to the function that does its work.

use std::sync::Arc;

use bitshard_core::{
    UnixMs,
    request::{self, FromReply, Outcome},
};
use bitshard_proto::v1::{admin_server::Admin, bitmaps_server::Bitmaps, *};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Result, Streaming, codegen::BoxStream};

use super::{
    commands::{self, Finish, role_for, sendable, with_commands},
    ingest, lists,
    middleware::Caller,
    pipeline, records, spread,
    streams::Budget,
    transaction, values,
};
use crate::{dispatch::Terms, frontend::Frontend};

#[derive(Clone)]
pub struct Api {
    frontend: Arc<Frontend>,
    budget: Budget,
    shutdown: CancellationToken,
}

/// All that the work of one call may use.
#[derive(Clone)]
pub struct Context {
    pub frontend: Arc<Frontend>,
    pub budget: Budget,
    pub caller: Caller,
}

impl Api {
    pub fn new(frontend: Arc<Frontend>, shutdown: CancellationToken) -> Self {
        Self { frontend, budget: Budget::default(), shutdown }
    }

    async fn handle<T, R, F>(&self, request: Request<T>, work: impl FnOnce(Context, T) -> F) -> Result<Response<R>>
    where
        F: Future<Output = Result<R>>,
    {
        let context =
            Context { frontend: self.frontend.clone(), budget: self.budget.clone(), caller: Caller::of(&request) };
        work(context, request.into_inner()).await.map(Response::new)
    }
}

impl Context {
    pub fn now(&self) -> UnixMs {
        self.frontend.dispatcher.environment().clock.now()
    }

    pub async fn one<T: FromReply>(&self, request: request::Request) -> Result<T> {
        Ok(self.frontend.dispatcher.one(request, self.caller.trace).await?.expect()?)
    }

    /// Returns one outcome for each request. An error that concerns a whole transaction is the outcome of each.
    pub async fn run(&self, requests: Vec<request::Request>, is_transaction: bool) -> Vec<Outcome> {
        let (dispatcher, trace, count) = (&self.frontend.dispatcher, self.caller.trace, requests.len());
        if !is_transaction {
            return dispatcher.run(requests, trace).await;
        }
        let outcomes = Box::pin(dispatcher.transaction(requests, &Terms::default(), trace)).await;
        outcomes.unwrap_or_else(|error| vec![Err(error); count])
    }

    /// Runs what a function of `commands` has planned.
    pub async fn command<R>(&self, (request, finish): (request::Request, impl Finish<R>)) -> Result<R> {
        finish(self.frontend.dispatcher.one(request, self.caller.trace).await?)
    }
}

// `async_trait` cannot see into a macro, so the streaming rpcs are in here too.
macro_rules! implement_bitmaps {
    ($($name:ident: $op:ident, $module:ident::$plan:ident($request:ident $(, $now:ident)?) -> $response:ident;)*) => {
        #[tonic::async_trait]
        impl Bitmaps for Api {
            $(async fn $plan(&self, request: Request<$request>) -> Result<Response<$response>> {
                self.handle(request, |context, request| async move {
                    let planned = commands::$module::$plan(request $(, context.$now())?)?;
                    commands::assert_covers(role_for!($op), &planned.0);
                    sendable(role_for!($op), context.command(planned).await?)
                })
                .await
            })*

            type GetStreamStream = BoxStream<GetStreamResponse>;
            async fn get_stream(&self, request: Request<GetStreamRequest>) -> Result<Response<Self::GetStreamStream>> {
                self.handle(request, values::get).await
            }

            async fn set_stream(
                &self,
                request: Request<Streaming<SetStreamRequest>>,
            ) -> Result<Response<SetStreamResponse>> {
                self.handle(request, values::set).await
            }

            type GetSetStreamStream = BoxStream<GetStreamResponse>;
            async fn get_set_stream(
                &self,
                request: Request<Streaming<SetStreamRequest>>,
            ) -> Result<Response<Self::GetSetStreamStream>> {
                self.handle(request, values::get_set).await
            }

            type KeysStream = BoxStream<KeysResponse>;
            async fn keys(&self, request: Request<KeysRequest>) -> Result<Response<Self::KeysStream>> {
                self.handle(request, lists::keys).await
            }

            type QueryListStream = BoxStream<QueryListResponse>;
            async fn query_list(&self, request: Request<QueryListRequest>) -> Result<Response<Self::QueryListStream>> {
                self.handle(request, lists::members).await
            }

            type DumpStream = BoxStream<DumpResponse>;
            async fn dump(&self, request: Request<DumpRequest>) -> Result<Response<Self::DumpStream>> {
                self.handle(request, records::dump).await
            }

            type PipelineStream = BoxStream<PipelineResponse>;
            async fn pipeline(
                &self,
                request: Request<Streaming<PipelineRequest>>,
            ) -> Result<Response<Self::PipelineStream>> {
                self.handle(request, |context, batches| pipeline::serve(context, batches, &self.shutdown)).await
            }

            async fn versions(&self, request: Request<VersionsRequest>) -> Result<Response<VersionsResponse>> {
                self.handle(request, transaction::versions).await
            }

            async fn transaction(&self, request: Request<TransactionRequest>) -> Result<Response<TransactionResponse>> {
                self.handle(request, transaction::run).await
            }

            type IngestStream = BoxStream<IngestResponse>;
            async fn ingest(&self, request: Request<Streaming<IngestRequest>>) -> Result<Response<Self::IngestStream>> {
                self.handle(request, |context, requests| ingest::serve(context, requests, &self.shutdown)).await
            }
        }
    };
}
with_commands!(implement_bitmaps);

#[tonic::async_trait]
impl Admin for Api {
    type BackupStream = BoxStream<BackupResponse>;
    async fn backup(&self, request: Request<BackupRequest>) -> Result<Response<Self::BackupStream>> {
        self.handle(request, records::backup).await
    }

    async fn record_backup(&self, request: Request<RecordBackupRequest>) -> Result<Response<RecordBackupResponse>> {
        self.handle(request, records::record_backup).await
    }

    async fn restore(&self, request: Request<Streaming<RestoreRequest>>) -> Result<Response<RestoreResponse>> {
        self.handle(request, records::restore).await
    }

    async fn add_spread_prefix(
        &self,
        request: Request<AddSpreadPrefixRequest>,
    ) -> Result<Response<AddSpreadPrefixResponse>> {
        self.handle(request, spread::add).await
    }

    async fn remove_spread_prefix(
        &self,
        request: Request<RemoveSpreadPrefixRequest>,
    ) -> Result<Response<RemoveSpreadPrefixResponse>> {
        self.handle(request, spread::remove).await
    }

    async fn list_spread_prefixes(
        &self,
        request: Request<ListSpreadPrefixesRequest>,
    ) -> Result<Response<ListSpreadPrefixesResponse>> {
        self.handle(request, spread::list).await
    }

    async fn status(&self, _: Request<StatusRequest>) -> Result<Response<StatusResponse>> {
        Ok(Response::new(self.frontend.dispatcher.status().await?))
    }
}
