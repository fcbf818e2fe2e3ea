//! Taking the shard batches that routers forward, and answering them. Those that write go to [`Writes`], and those that
//! only read to [`Reads`].

mod answers;
mod reads;
mod writes;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bitshard_bitmap::stored::Damage;
use bitshard_core::{
    Refusal, ValueHandle,
    block::StreamedBlock,
    command::Command,
    shard_batch::{Answer, BatchAnswer, ShardBatch},
};
use futures_util::Stream;
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};

pub use self::{answers::Answers, reads::Reads, writes::Writes};
use super::{Ticket, assemble::Tasks};
use crate::raft::StateView;

/// How many messages from routers may wait for the log, and as many for a read barrier. Then their streams wait.
const QUEUED_JOBS: usize = 1024;
/// How many batches with heavy writes may wait for their turn.
const QUEUED_HEAVY_BATCHES: usize = 4096;
/// A shard that is leaving waits until routers have been silent this long, but no longer than the limit in all.
const DRAIN_SILENCE: Duration = Duration::from_millis(300);
const DRAIN_LIMIT: Duration = Duration::from_secs(10);

/// Where one router's answers go.
pub type AnswerSink = mpsc::Sender<Vec<Answer>>;

pub struct Forwarding {
    write_queue: mpsc::Sender<Job>,
    /// Each job here is one batch that writes and has a heavy command.
    heavy_write_queue: mpsc::Sender<Job>,
    read_queue: mpsc::Sender<Job>,
    reads: Arc<Reads>,
    answers: Arc<Answers>,
    state: StateView,
    /// How many messages routers have forwarded.
    messages: AtomicU64,
}

/// Batches from one message of a router, and room for their answers.
struct Job {
    batches: Vec<ShardBatch>,
    /// About the encoded size of the batches, if they write.
    write_bytes: usize,
    sink: mpsc::OwnedPermit<Vec<Answer>>,
    /// The place of a job's one batch, if that has waited for a lock. It is kept until the batch is applied.
    ticket: Option<Ticket>,
    /// Whether the cold chunks of a job's one batch have just been loaded.
    is_loaded: bool,
}

/// Returns the answer for a refusal that did not come out of the log.
pub fn refused(number: u64, refusal: Refusal) -> Answer {
    Answer { number, result: BatchAnswer::Refused { refusal, is_logged: false } }
}

impl Forwarding {
    pub(super) fn start(
        writes: Writes,
        reads: Reads,
        answers: Arc<Answers>,
        state: &StateView,
        tasks: &mut Tasks,
    ) -> Self {
        let ((write_queue, write_jobs), (read_queue, read_jobs)) =
            (mpsc::channel(QUEUED_JOBS), mpsc::channel(QUEUED_JOBS));
        let ((heavy_write_queue, heavy_write_jobs), reads) = (mpsc::channel(QUEUED_HEAVY_BATCHES), Arc::new(reads));
        tasks.spawn(writes.run([write_jobs, heavy_write_jobs], [&write_queue, &heavy_write_queue].map(Clone::clone)));
        tasks.spawn(reads.clone().run(read_jobs));
        tasks.spawn(answers.clone().keep_expiring_handles());
        Self { write_queue, heavy_write_queue, read_queue, reads, answers, state: state.clone(), messages: 0.into() }
    }

    /// Takes the batches of one message, of which those that write took `write_bytes`. It waits while the router has
    /// too many unanswered messages, and returns `None` if the router or the replica has gone.
    pub async fn accept(&self, batches: Vec<ShardBatch>, write_bytes: usize, sink: &AnswerSink) -> Option<()> {
        self.messages.fetch_add(1, Relaxed);
        let (reads, mut writes): (Vec<_>, Vec<_>) = batches.into_iter().partition(|batch| !batch.is_logged());
        let bytes_per_batch = write_bytes / writes.len().max(1);
        let job = async |batches: Vec<ShardBatch>| {
            let sink = sink.clone().reserve_owned().await.ok()?;
            Some(Job { write_bytes: batches.len() * bytes_per_batch, batches, sink, ticket: None, is_loaded: false })
        };
        let heavy: Vec<_> = writes.extract_if(.., |batch| batch.commands.iter().any(Command::is_heavy)).collect();
        for batch in heavy {
            self.heavy_write_queue.send(job(vec![batch]).await?).await.ok()?;
        }
        if !writes.is_empty() {
            self.write_queue.send(job(writes).await?).await.ok()?;
        }
        if !reads.is_empty()
            && let Some(needs_barrier) = self.reads.answer_without_barrier(job(reads).await?).await
        {
            self.read_queue.send(needs_barrier).await.ok()?;
        }
        Some(())
    }

    /// Returns the bytes of a large value that a reply has named, unless the handle has been used or has expired.
    pub fn large_value(
        &self,
        handle: ValueHandle,
        may_compress: bool,
    ) -> Option<impl Stream<Item = Result<StreamedBlock, Damage>> + Send + use<>> {
        self.answers.take_value(handle, may_compress)
    }

    /// Waits until no router can still need this shard to learn the outcome of a write.
    pub async fn drain(&self) {
        let quiet = async {
            loop {
                let before = self.messages.load(Relaxed);
                sleep(DRAIN_SILENCE).await;
                if self.messages.load(Relaxed) == before && self.state.read().await.sessions.kept().next().is_none() {
                    return;
                }
            }
        };
        // A router that has died never confirms its last replies.
        let _ = timeout(DRAIN_LIMIT, quiet).await;
    }
}

impl Job {
    /// Gives every batch the same refusal.
    fn refuse(self, refusal: &Refusal) {
        self.sink.send(self.batches.iter().map(|batch| refused(batch.number, refusal.clone())).collect());
    }
}
