//! The rpcs that stream: long lists, large values, and whole databases.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures_util::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use prost::Message;

use crate::{
    Client, Error, Result,
    error::Failure,
    routers::{Effect, Wait},
    text::{all_keys, spell},
    v1::{get_stream_request::Command, *},
    wire::{decode, encode},
};

/// A response that arrives in parts. It is whole only if it ends without an error. Dropping it cancels the call.
pub struct Responses<T>(BoxStream<'static, Result<T>>);

impl<T> Responses<T> {
    /// Returns the next part, or `None` after the last.
    pub async fn message(&mut self) -> Result<Option<T>> {
        self.0.try_next().await
    }

    /// Reads all the remaining parts.
    pub async fn all(self) -> Result<Vec<T>> {
        self.0.try_collect().await
    }
}

impl<T: 'static> Responses<T> {
    fn items<U: Send + 'static>(self, items: fn(T) -> Vec<U>) -> Responses<U> {
        Responses(self.0.map_ok(move |message| stream::iter(items(message).into_iter().map(Ok))).try_flatten().boxed())
    }
}

impl<T> Stream for Responses<T> {
    type Item = Result<T>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        self.0.poll_next_unpin(cx)
    }
}

/// Streams.
impl Client {
    /// Lists the members of an expression in ascending order, all from one evaluation.
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> bitshard_client::Result<()> {
    /// # let (_cluster, address) = bitshard_tests::example_cluster().await;
    /// # let client = bitshard_client::Client::connect(&address).await?;
    /// client.set_bits("monday", [42, 7], true).await?;
    /// assert_eq!(client.members("monday & ~tuesday").await?.all().await?, [7, 42]);
    /// # Ok(()) }
    /// ```
    pub async fn members(&self, expression: impl AsRef<[u8]>) -> Result<Responses<u64>> {
        let (encoding, [expression]) = spell([expression.as_ref()]);
        let pages = self.query_list(QueryListRequest { expression, encoding, ..Default::default() }).await?;
        Ok(pages.items(|page| page.offsets))
    }

    /// Lists the members of an expression in pages, from a start, up to a limit, or with their names.
    pub async fn query_list(&self, request: QueryListRequest) -> Result<Responses<QueryListResponse>> {
        let request = QueryListRequest { database: self.database, ..request };
        self.download("/bitshard.v1.Bitmaps/QueryList", encode(&request)).await
    }

    /// KEYS: lists every key that matches a glob, once, in no order.
    pub async fn keys(&self, glob: impl AsRef<[u8]>) -> Result<Responses<Bytes>> {
        let (encoding, [glob]) = spell([glob.as_ref()]);
        let request = KeysRequest { pattern: Some(glob), database: self.database, encoding };
        let pages = self.download("/bitshard.v1.Bitmaps/Keys", encode(&request)).await?;
        Ok(pages.items(|page: KeysResponse| all_keys(page.keys, page.binary_keys)))
    }

    /// Reads a value of any size as of one instant. Returns its length and its blocks, or `None` if the key is missing.
    pub async fn get_stream(&self, key: impl AsRef<[u8]>) -> Result<Option<(u64, Responses<Bytes>)>> {
        let (encoding, [key]) = spell([key.as_ref()]);
        self.read_value(Command::Get(GetRequest { key, database: self.database, encoding })).await
    }

    /// Reads a part of a value, of any size. Both byte indexes are included, and a negative one counts from the end.
    pub async fn get_range_stream(&self, key: impl AsRef<[u8]>, start: i64, end: i64) -> Result<Responses<Bytes>> {
        let (encoding, [key]) = spell([key.as_ref()]);
        let request = GetRangeRequest { key, start, end, database: self.database, encoding };
        Ok(self.read_value(Command::GetRange(request)).await?.ok_or_else(Error::unexpected_answer)?.1)
    }

    async fn read_value(&self, command: Command) -> Result<Option<(u64, Responses<Bytes>)>> {
        let request = GetStreamRequest { command: Some(command) };
        value_of(self.download("/bitshard.v1.Bitmaps/GetStream", encode(&request)).await?).await
    }

    /// Sets, overwrites or appends up to 512 MiB. The command's own `value` must be empty, and nothing changes unless
    /// `blocks` brings exactly `length` bytes. The client cannot read the blocks twice, so it does not retry.
    pub async fn set_stream(
        &self,
        mut command: set_stream_request::Command,
        length: u64,
        blocks: impl Stream<Item = Bytes> + Send + 'static,
    ) -> Result<SetStreamResponse> {
        match &mut command {
            set_stream_request::Command::Set(request) => request.database = self.database,
            set_stream_request::Command::SetRange(request) => request.database = self.database,
            set_stream_request::Command::Append(request) => request.database = self.database,
        }
        only(self.upload("/bitshard.v1.Bitmaps/SetStream", value_messages(command, length, blocks)).await?).await
    }

    /// Sets a value as [`set_stream`](Self::set_stream) does, and returns the previous one as
    /// [`get_stream`](Self::get_stream) does.
    pub async fn get_set_stream(
        &self,
        request: SetRequest,
        length: u64,
        blocks: impl Stream<Item = Bytes> + Send + 'static,
    ) -> Result<Option<(u64, Responses<Bytes>)>> {
        let command = set_stream_request::Command::Set(SetRequest { database: self.database, ..request });
        value_of(self.upload("/bitshard.v1.Bitmaps/GetSetStream", value_messages(command, length, blocks)).await?).await
    }

    /// Sets bits in bulk, in any number of keys, and answers each request in order. It does not retry, but a request that
    /// was not answered is safe to send again. [`load`](Self::load) does that by itself.
    pub async fn ingest(
        &self,
        requests: impl Stream<Item = IngestRequest> + Send + 'static,
    ) -> Result<Responses<IngestResponse>> {
        let database = self.database;
        let messages = requests.map(move |request| encode(&IngestRequest { database, ..request }));
        self.upload(crate::load::INGEST, messages.boxed()).await
    }

    /// Reads one key in the compressed form that [`restore`](Self::restore) takes. A missing key has no records.
    pub async fn dump(&self, key: impl AsRef<[u8]>) -> Result<Responses<Record>> {
        let (encoding, [key]) = spell([key.as_ref()]);
        let request = DumpRequest { key, database: self.database, encoding };
        let messages = self.download("/bitshard.v1.Bitmaps/Dump", encode(&request)).await?;
        Ok(messages.items(|message: DumpResponse| message.records))
    }

    /// Reads every key of every database, as of one instant. It needs the admin token.
    pub async fn backup(&self) -> Result<Responses<BackupResponse>> {
        self.download("/bitshard.v1.Admin/Backup", encode(&BackupRequest {})).await
    }

    /// Installs the records of a backup or a dump. It needs the admin token. It does not retry, but is safe to repeat.
    pub async fn restore(
        &self,
        requests: impl Stream<Item = RestoreRequest> + Send + 'static,
    ) -> Result<RestoreResponse> {
        only(self.upload("/bitshard.v1.Admin/Restore", requests.map(|request| encode(&request)).boxed()).await?).await
    }

    async fn download<T: Message + Default + 'static>(
        &self,
        path: &'static str,
        request: Bytes,
    ) -> Result<Responses<T>> {
        let (first, rest) = self.send(path, vec![request], Effect::Read, Wait::FirstMessage).await?;
        let messages = stream::iter(first).map(Ok).chain(rest.map_err(|status| Failure::from(status).error));
        Ok(Responses(messages.map(|message| decode(message?)).boxed()))
    }

    async fn upload<T: Message + Default + 'static>(
        &self,
        path: &'static str,
        messages: BoxStream<'static, Bytes>,
    ) -> Result<Responses<T>> {
        let router = self.routers.next();
        let responses = self.open(router.transport.clone(), path, messages).await.map_err(|status| {
            let Failure { error, is_of_connection, is_unsent, .. } = status.into();
            if is_of_connection {
                router.shun();
            }
            // Any other failure may come after some of the messages have applied.
            let is_refused = matches!(error.code(), tonic::Code::PermissionDenied | tonic::Code::Unimplemented);
            error.with_doubt(!is_unsent && !is_refused)
        })?;
        let responses = responses.map(|message| decode(message.map_err(|status| Failure::from(status).error)?));
        Ok(Responses(responses.map_err(|error| error.with_doubt(true)).boxed()))
    }
}

async fn only<T>(responses: Responses<T>) -> Result<T> {
    responses.all().await?.pop().ok_or_else(|| Error::unexpected_answer().with_doubt(true))
}

async fn value_of(mut messages: Responses<GetStreamResponse>) -> Result<Option<(u64, Responses<Bytes>)>> {
    let first = messages.message().await?.ok_or_else(Error::unexpected_answer)?;
    let blocks = stream::iter([Ok(first.data)]).chain(messages.map_ok(|message| message.data));
    Ok(first.length.map(|length| (length, Responses(blocks.boxed()))))
}

fn value_messages(
    command: set_stream_request::Command,
    length: u64,
    blocks: impl Stream<Item = Bytes> + Send + 'static,
) -> BoxStream<'static, Bytes> {
    let first = SetStreamRequest { command: Some(command), length, data: Bytes::new() };
    let rest = blocks.map(|data| SetStreamRequest { data, ..Default::default() });
    stream::iter([first]).chain(rest).map(|message| encode(&message)).boxed()
}
