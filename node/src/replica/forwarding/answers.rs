//! Turning the results of shard batches into answers.
//!
//! A large or cold value is answered with a handle, and the router fetches it on the bulk connection. So it holds up no small
//! reply. A handle keeps a clone of the value, which costs nothing until the key changes.

use std::{
    collections::HashMap,
    ops::Range,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use bitshard_bitmap::{Bitmap, stored::Damage};
use bitshard_cluster::{
    Environment,
    environment::{Effort, Random, Threads},
};
use bitshard_core::{
    ValueHandle,
    block::{Block, StreamedBlock},
    limits::{INLINE_VALUE_BYTES, PIECE_BYTES},
    shard_batch::{Answer, BatchAnswer, ShardBatch, ShardReply},
};
use futures_util::Stream;
use tokio::time::{Instant, sleep};

use crate::{
    metrics::Metrics,
    state::{BatchResult, cold::chunks_of, commands::LazyReply},
};

/// The most that the values in one answer may take together. Further values get handles, however small they are.
const INLINE_BYTES: u64 = 8 << 20;
const READ_AHEAD_BYTES: u64 = 4 << 20;
const HANDLE_LIFETIME: Duration = Duration::from_secs(60);
const EXPIRE_EVERY: Duration = Duration::from_secs(1);
/// When there are this many handles, all are dropped. A router that finds its handle gone sends the batch again.
const HANDLES: usize = 1 << 20;

pub struct Answers {
    large_values: Mutex<HashMap<ValueHandle, LargeValue>>,
    metrics: Arc<Metrics>,
    random: Random,
    threads: Threads,
}

struct LargeValue {
    value: Bitmap,
    bytes: Range<u64>,
    since: Instant,
}

impl Answers {
    pub fn new(metrics: &Arc<Metrics>, env: &Environment) -> Arc<Self> {
        Arc::new(Self {
            large_values: Mutex::default(),
            metrics: metrics.clone(),
            random: env.random.clone(),
            threads: env.threads.clone(),
        })
    }

    /// Returns the answer to a batch, and counts its commands. A batch with a session has come out of the log.
    pub(super) fn answer(&self, batch: &ShardBatch, result: BatchResult) -> Answer {
        let result = match result {
            Err(refusal) => BatchAnswer::Refused { refusal, is_logged: batch.session.is_some() },
            Ok(lazy_replies) => {
                self.metrics.count(&batch.commands, &lazy_replies);
                let mut room = INLINE_BYTES;
                BatchAnswer::Replies(
                    lazy_replies.into_iter().map(|lazy_reply| self.reply(lazy_reply, &mut room)).collect(),
                )
            }
        };
        Answer { number: batch.number, result }
    }

    fn reply(&self, lazy_reply: LazyReply, room: &mut u64) -> ShardReply {
        let (value, bytes) = match lazy_reply {
            LazyReply::Reply(reply) => return reply,
            LazyReply::Value(value, bytes) => (value, bytes),
        };
        let len = bytes.end.saturating_sub(bytes.start);
        if len == 0 || (len <= (*room).min(INLINE_VALUE_BYTES as u64) && value.is_ready(chunks_with(&bytes))) {
            *room -= len;
            return ShardReply::Value(value.to_bytes(bytes).into());
        }
        let (handle, mut values) = (self.random.id(), self.large_values());
        if values.len() >= HANDLES {
            values.clear();
        }
        values.insert(handle, LargeValue { value, bytes, since: Instant::now() });
        ShardReply::Handle(handle)
    }

    /// Returns a large value's bytes, and makes each block only when it is asked for.
    pub(super) fn take_value(
        &self,
        handle: ValueHandle,
        may_compress: bool,
    ) -> Option<impl Stream<Item = Result<StreamedBlock, Damage>> + Send + use<>> {
        let LargeValue { value, bytes, .. } = self.large_values().remove(&handle)?;
        let effort = Effort::of(false, !value.is_ready(chunks_with(&bytes)));
        let (end, total, mut total_sent) = (bytes.end, bytes.end - bytes.start, None);
        let ranges = bytes.step_by(PIECE_BYTES).map(move |start| start..end.min(start + PIECE_BYTES as u64));
        let blocks = ranges.clone().map(move |bytes| {
            value.load(0..0)?;
            value.prefetch(chunks_with(&(bytes.start..end.min(bytes.start + READ_AHEAD_BYTES))));
            value.load(chunks_with(&bytes))?;
            let size = |bytes| Block::compressed_size(&value, &bytes).unwrap_or(bytes.end - bytes.start);
            let total_sent =
                *total_sent.get_or_insert_with(|| if may_compress { ranges.clone().map(size).sum() } else { total });
            Ok(StreamedBlock { block: Block::of(&value, bytes, may_compress), total, total_sent })
        });
        Some(self.threads.each(effort, blocks))
    }

    pub(super) async fn keep_expiring_handles(self: Arc<Self>) {
        loop {
            sleep(EXPIRE_EVERY).await;
            let mut values = self.large_values();
            values.retain(|_, value| value.since.elapsed() < HANDLE_LIFETIME);
            values.shrink_to_fit();
        }
    }

    fn large_values(&self) -> MutexGuard<'_, HashMap<ValueHandle, LargeValue>> {
        self.large_values.lock().expect("no holder panics")
    }
}

fn chunks_with(bytes: &Range<u64>) -> Range<u32> {
    chunks_of(bytes.start * 8..bytes.end * 8)
}
