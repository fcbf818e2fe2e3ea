//! The bitshard database that keys are copied to. Key names are sent as base64, because a Redis key may be any bytes.

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bitshard_proto::v1::{
    Command, Encoding, ExpireTimeRequest, Expiry, GetRangeRequest, GetRequest, GetStreamRequest, PipelineRequest,
    SetRequest, SetStreamRequest, bitmaps_client::BitmapsClient, command::Request, command_result::Response,
    expiry::When, get_stream_request, set_request::Condition, set_stream_request,
};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use tonic::Code;
use xxhash_rust::xxh3::Xxh3Default;

use super::value::{Fingerprint, Held};
use crate::{
    client::{Connection, refused},
    transfer::quoted,
};

const ENCODING: i32 = Encoding::Base64 as i32;
const UNEXPECTED: &str = "the router sent an unexpected answer";

/// A key whose value is small enough to hold in memory whole.
pub struct Entry {
    pub key: Vec<u8>,
    pub value: Bytes,
    pub fingerprint: Fingerprint,
}

pub struct Target {
    pub router: BitmapsClient<Connection>,
    pub database: u32,
    /// Whether to overwrite existing keys. If false, a write also skips a key that was created after it was inspected.
    pub replace: bool,
}

impl Target {
    /// Returns what the cluster holds under each entry's key. Reads at most one byte more than the entry's value has,
    /// which is enough to detect a longer value.
    pub async fn inspect_all(&mut self, entries: &[Entry]) -> Result<Vec<Held>> {
        let (database, encoding) = (self.database, ENCODING);
        let requests = entries.iter().flat_map(|Entry { key, value, .. }| {
            let (key, end) = (BASE64_STANDARD.encode(key), value.len() as i64);
            [
                Request::GetRange(GetRangeRequest { key: key.clone(), start: 0, end, database, encoding }),
                Request::ExpireTime(ExpireTimeRequest { key, database, encoding }),
            ]
        });
        let responses = self.pipeline(requests.collect()).await?;
        let held = responses.chunks(2).zip(entries).map(|(pair, entry)| match pair {
            [Response::GetRange(_), Response::ExpireTime(time)] if !time.exists => Ok(Held::Nothing),
            [Response::GetRange(range), Response::ExpireTime(time)] => {
                Ok(Held::Value(Fingerprint::of(&range.value, time.at_unix_ms)))
            }
            [Response::Error(error), _] if error.code == Code::FailedPrecondition as i32 => Ok(Held::Dictionary),
            [Response::Error(error), _] | [_, Response::Error(error)] => {
                Err(anyhow!("cannot read {}: {}", quoted(&entry.key), error.message))
            }
            _ => bail!(UNEXPECTED),
        });
        held.collect()
    }

    pub async fn write_all(&mut self, entries: &[Entry]) -> Result<()> {
        let set = |entry: &Entry| SetRequest {
            value: entry.value.clone(),
            ..self.set(&entry.key, entry.fingerprint.deadline)
        };
        let requests = entries.iter().map(set).map(Request::Set).collect();
        for (response, entry) in self.pipeline(requests).await?.into_iter().zip(entries) {
            if let Response::Error(error) = response {
                bail!("cannot write {}: {}", quoted(&entry.key), error.message);
            }
        }
        Ok(())
    }

    /// Returns what the cluster holds under `key`. The value is streamed, so it may have any size.
    pub async fn inspect(&mut self, key: &[u8]) -> Result<Held> {
        let (database, encoding, encoded) = (self.database, ENCODING, BASE64_STANDARD.encode(key));
        let reading = async {
            let request = ExpireTimeRequest { key: encoded.clone(), database, encoding };
            let time = self.router.expire_time(request).await?.into_inner();
            let get = get_stream_request::Command::Get(GetRequest { key: encoded, database, encoding });
            let mut blocks = self.router.get_stream(GetStreamRequest { command: Some(get) }).await?.into_inner();
            let (mut exists, mut digest) = (false, Xxh3Default::new());
            while let Some(block) = blocks.message().await? {
                exists |= block.length.is_some();
                digest.update(&block.data);
            }
            let fingerprint = Fingerprint { digest: digest.digest128(), deadline: time.at_unix_ms };
            Ok::<_, tonic::Status>(if exists { Held::Value(fingerprint) } else { Held::Nothing })
        };
        match reading.await {
            Err(status) if status.code() == Code::FailedPrecondition => Ok(Held::Dictionary),
            held => held.map_err(refused).with_context(|| format!("cannot read {}", quoted(key))),
        }
    }

    /// Writes a value of any size. Nothing changes unless `blocks` yields exactly `length` bytes.
    pub async fn write(
        &mut self,
        key: &[u8],
        deadline: Option<i64>,
        length: usize,
        blocks: impl Stream<Item = Bytes> + Send + 'static,
    ) -> Result<()> {
        let command = Some(set_stream_request::Command::Set(self.set(key, deadline)));
        let first = SetStreamRequest { command, length: length as u64, data: Bytes::new() };
        let rest = blocks.map(|data| SetStreamRequest { data, ..SetStreamRequest::default() });
        let written = self.router.set_stream(stream::iter([first]).chain(rest)).await;
        written.map(drop).map_err(refused).with_context(|| format!("cannot write {}", quoted(key)))
    }

    fn set(&self, key: &[u8], deadline: Option<i64>) -> SetRequest {
        SetRequest {
            key: BASE64_STANDARD.encode(key),
            expiry: deadline.map(|at| Expiry { when: Some(When::AtUnixMs(at)) }),
            condition: Some(Condition::IfMissing(!self.replace)),
            database: self.database,
            encoding: ENCODING,
            ..SetRequest::default()
        }
    }

    async fn pipeline(&mut self, requests: Vec<Request>) -> Result<Vec<Response>> {
        let (count, mut responses) = (requests.len(), Vec::new());
        if count > 0 {
            let commands = requests.into_iter().map(|request| Command { request: Some(request) }).collect();
            let batch = stream::iter([PipelineRequest { commands, transaction: false }]);
            let mut answers = self.router.pipeline(batch).await.map_err(refused)?.into_inner();
            while let Some(answer) = answers.message().await.map_err(refused)? {
                responses.extend(answer.results.into_iter().filter_map(|result| result.response));
            }
        }
        ensure!(responses.len() == count, UNEXPECTED);
        Ok(responses)
    }
}
