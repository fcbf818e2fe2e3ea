//! A router's link to one shard: one stream to the shard's leader, which carries whatever shard batches are waiting.
//!
//! No batch is sent before the node has accepted the stream, so a batch that finds no leader is known to be unapplied.

use std::{
    collections::{BTreeMap, VecDeque},
    convert::Infallible,
    mem,
    sync::{Arc, Mutex, MutexGuard},
    task::{Context, Poll, Waker},
    time::Duration,
};

use bitshard_cluster::{
    Backoff, Directory, Route,
    peers::{Traffic, cut_off, in_time},
};
use bitshard_core::{
    Error, Refusal, SessionId, ShardId, Wire, limits,
    transaction::{Step, TransactionId},
};
use bitshard_proto::internal::{Answer, Empty, ForwardRequest, ShardBatch};
use futures_util::stream;
use prost::Message;
use tokio::{
    sync::oneshot,
    time::{Instant, interval, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Response, Status};

use super::{
    attempts::Undelivered,
    sequencer::{OpenNumber, Sequencer},
};

/// How long a node is given to accept a stream before the next node is tried.
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(1);
/// How often a router names its transactions to a shard, and an idle one confirms its last replies.
const CONFIRM_INTERVAL: Duration = Duration::from_millis(200);
/// How many large values a router sends to a shard at once. They share their syncs, as the lanes of one key should, and
/// each takes a few megabytes of the node's memory.
pub const STAGES_AT_ONCE: usize = 8;

pub struct Link {
    shard: ShardId,
    directory: Arc<Directory>,
    pub sequencer: Arc<Sequencer>,
    /// Has a permit for each large value that may be on its way to the shard.
    pub staging: tokio::sync::Semaphore,
    /// The current stream, and the task that reads its answers.
    stream: Mutex<Option<(Arc<Stream>, AbortOnDropHandle<()>)>>,
    opening_session: tokio::sync::Mutex<()>,
    alive: Arc<Alive>,
}

/// The router's transactions that may hold locks at the shard, with when each was first sent there. The shard gives up one
/// that the router stops naming.
type Alive = Mutex<BTreeMap<TransactionId, Instant>>;

/// Why a batch got no answer.
pub struct Lost {
    /// Whether the batch may have reached the node.
    pub was_sent: bool,
    pub cause: String,
}

/// One `Forward` call to one node.
pub struct Stream {
    pub route: Route,
    queues: Mutex<Queues>,
}

type Recipient = oneshot::Sender<Result<Answer, Lost>>;

struct Unsent {
    batch: ShardBatch,
    bytes: usize,
    /// `None` for a batch that gets no answer.
    recipient: Option<Recipient>,
}

/// Each client has at most one batch in flight, so the limit on clients bounds both queues.
#[derive(Default)]
struct Queues {
    is_accepted: bool,
    /// Why the stream ended, once it has.
    broken: Option<String>,
    unsent: VecDeque<Unsent>,
    unanswered: BTreeMap<u64, Recipient>,
    /// The transactions that the next message names.
    alive: Vec<TransactionId>,
    writer: Option<Waker>,
}

impl Link {
    pub fn new(shard: ShardId, directory: Arc<Directory>) -> Self {
        let (sequencer, stream, opening_session, alive) = Default::default();
        Self {
            shard,
            directory,
            sequencer,
            staging: tokio::sync::Semaphore::new(STAGES_AT_ONCE),
            stream,
            opening_session,
            alive,
        }
    }

    /// Returns whether the shard's leader is on the line.
    pub fn is_up(&self) -> bool {
        self.stream.lock().expect("no holder panics").as_ref().is_some_and(|(stream, _)| stream.is_up())
    }

    /// The same, but begins to connect if the leader is not.
    pub fn is_up_or_dial(&self) -> bool {
        self.stream().is_some_and(|stream| stream.is_up())
    }

    /// Waits until the leader is on the line and there is a session, unless the caller's keys turn out to be elsewhere.
    /// Returns the session, and a number that is higher than any before it.
    pub async fn get_ready(
        &self,
        deadline: Instant,
        is_elsewhere: impl Fn() -> bool,
    ) -> Result<(SessionId, u64), Undelivered> {
        let (mut backoff, mut cause) = (Backoff::until(deadline), None);
        while let Some(stream) = self.stream().filter(|_| !is_elsewhere()) {
            if stream.is_up() {
                return self.number_write(deadline).await.map(|open| (open.session, open.number));
            }
            let has_time = backoff.pause().await;
            cause = stream.queues().broken.clone().or(cause);
            if !has_time {
                let cause = cause.unwrap_or_else(|| format!("it did not answer in time ({})", stream.route.address));
                return Err(Error::Unavailable { shard: self.shard, cause }.into());
            }
        }
        Err(Undelivered::Refused(Refusal::SHARD_GONE))
    }

    pub fn keep_alive(&self, id: TransactionId) {
        self.alive.lock().expect("no holder panics").entry(id).or_insert_with(Instant::now);
    }

    pub fn let_go(&self, id: TransactionId) {
        self.alive.lock().expect("no holder panics").remove(&id);
    }

    /// Sends a step that gets no answer, ahead of any later batch. If it is lost, the shard settles with the home.
    pub fn tell(&self, step: Step) {
        let batch = ShardBatch { step: Some(step.to_message().into()), ..ShardBatch::default() };
        let _ =
            self.stream().map(|stream| stream.enqueue(Unsent { bytes: batch.encoded_len(), batch, recipient: None }));
    }

    /// Numbers a write, after opening a session if there is none.
    pub async fn number_write(&self, deadline: Instant) -> Result<OpenNumber<'_>, Undelivered> {
        loop {
            if let Some(number) = self.sequencer.number_write() {
                return Ok(number);
            }
            let _only_opener = self.opening_session.lock().await;
            if let Some(number) = self.sequencer.number_write() {
                return Ok(number);
            }
            let open = self.directory.call(self.shard, Traffic::Small, deadline, |mut client| async move {
                in_time(deadline - Instant::now(), client.open_session(Empty {})).await.map(Response::new)
            });
            match Box::pin(open).await {
                Ok(session) => self.sequencer.begin_session(SessionId(session.id)),
                // The call has used up the request's time.
                Err(refusal @ Refusal::Unreachable(_)) => return Err(refusal.into_error(self.shard).into()),
                Err(refusal) => return Err(Undelivered::Refused(refusal)),
            }
        }
    }

    /// Returns the stream to the presumed leader, or `None` if the shard has left the cluster.
    pub fn stream(&self) -> Option<Arc<Stream>> {
        let mut current = self.stream.lock().expect("no holder panics");
        if let Some((stream, _)) = current.as_ref().filter(|(stream, _)| stream.queues().broken.is_none()) {
            return Some(stream.clone());
        }
        let stream = Arc::new(Stream { route: self.directory.route(self.shard)?, queues: Mutex::default() });
        let reader =
            tokio::spawn(stream.clone().run(self.directory.clone(), self.sequencer.clone(), self.alive.clone()));
        *current = Some((stream.clone(), AbortOnDropHandle::new(reader)));
        Some(stream)
    }
}

impl Stream {
    fn is_up(&self) -> bool {
        let queues = self.queues();
        queues.is_accepted && queues.broken.is_none()
    }

    /// Sends a batch of about `bytes` bytes, and waits for its answer.
    pub async fn exchange(&self, batch: ShardBatch, bytes: usize, deadline: Instant) -> Result<Answer, Lost> {
        let number = batch.number;
        let (recipient, answer) = oneshot::channel();
        self.enqueue(Unsent { batch, bytes, recipient: Some(recipient) })?;
        if let Ok(Ok(answer)) = timeout_at(deadline, answer).await {
            return answer;
        }
        let mut queues = self.queues();
        let index = queues.unsent.iter().position(|unsent| unsent.batch.number == number);
        let was_sent = index.and_then(|index| queues.unsent.remove(index)).is_none();
        Err(Lost { was_sent, cause: format!("it did not answer in time ({})", self.route.address) })
    }

    fn enqueue(&self, unsent: Unsent) -> Result<(), Lost> {
        let mut queues = self.queues();
        if let Some(cause) = &queues.broken {
            return Err(Lost { was_sent: false, cause: cause.clone() });
        }
        queues.unsent.push_back(unsent);
        queues.wake_writer();
        Ok(())
    }

    /// Carries batches until the stream breaks, and then tells everyone who waits.
    async fn run(self: Arc<Self>, directory: Arc<Directory>, sequencer: Arc<Sequencer>, alive: Arc<Alive>) {
        let Err(status) = self.carry(&directory, &sequencer, &alive).await;
        let cause = directory.diagnose(&self.route, &status).unwrap_or_else(|refusal| refusal.to_string());
        tracing::debug!(shard = self.route.shard.number(), cause, "the stream to a shard ended");
        let queues = &mut *self.queues();
        let unsent = queues.unsent.drain(..).filter_map(|unsent| Some((unsent.recipient?, false)));
        let unanswered = mem::take(&mut queues.unanswered).into_values().map(|recipient| (recipient, true));
        for (recipient, was_sent) in unsent.chain(unanswered) {
            let _ = recipient.send(Err(Lost { was_sent, cause: cause.clone() }));
        }
        queues.broken = Some(cause);
        queues.wake_writer();
    }

    async fn carry(
        self: &Arc<Self>,
        directory: &Directory,
        sequencer: &Sequencer,
        alive: &Alive,
    ) -> Result<Infallible, Status> {
        let mut client = directory.peers().shard(&self.route.address, Traffic::Small, self.route.target)?;
        let (this, mut yielded) = (self.clone(), false);
        let requests = stream::poll_fn(move |context| this.poll_request(context, &mut yielded));
        let mut responses = in_time(ACCEPT_TIMEOUT, client.forward(requests)).await?;
        {
            let mut queues = self.queues();
            queues.is_accepted = true;
            queues.wake_writer();
        }
        let mut confirm = interval(CONFIRM_INTERVAL);
        loop {
            tokio::select! {
                response = responses.message() => {
                    let response = response?.ok_or_else(cut_off)?;
                    let mut queues = self.queues();
                    for answer in response.answers {
                        if let Some(recipient) = queues.unanswered.remove(&answer.number) {
                            let _ = recipient.send(Ok(answer));
                        }
                    }
                }
                _ = confirm.tick() => {
                    self.name_transactions(alive);
                    if let Some((session, confirmed)) = sequencer.floor_to_send_if_idle() {
                        let batch = ShardBatch { session: session.0, confirmed, ..ShardBatch::default() };
                        let _ = self.enqueue(Unsent { batch, bytes: 0, recipient: None });
                    }
                }
            }
        }
    }

    /// A transaction that is over its time limit is left out, and so the shard aborts it.
    fn name_transactions(&self, alive: &Alive) {
        let (alive, mut queues) = (alive.lock().expect("no holder panics"), self.queues());
        queues.alive =
            alive.iter().filter(|(_, since)| since.elapsed() < limits::TRANSACTION_TIME).map(|(&id, _)| id).collect();
        if !queues.alive.is_empty() {
            queues.wake_writer();
        }
    }

    /// Takes the next message for the node: about a megabyte of the batches that wait.
    fn poll_request(&self, context: &Context<'_>, yielded: &mut bool) -> Poll<Option<ForwardRequest>> {
        let mut queues = self.queues();
        if queues.broken.is_some() {
            return Poll::Ready(None);
        }
        if !queues.is_accepted || (queues.unsent.is_empty() && queues.alive.is_empty()) {
            queues.writer = Some(context.waker().clone());
            return Poll::Pending;
        }
        // Tokio runs a task right after the one that woke it. Going to the back of tokio's queue once lets every other
        // client that is ready add its batch to this message.
        *yielded = !*yielded;
        if *yielded {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let (mut batches, mut total_bytes) = (Vec::with_capacity(queues.unsent.len()), 0);
        while total_bytes < limits::PIECE_BYTES
            && let Some(Unsent { batch, bytes, recipient }) = queues.unsent.pop_front()
        {
            match recipient {
                Some(recipient) if recipient.is_closed() => continue,
                Some(recipient) => drop(queues.unanswered.insert(batch.number, recipient)),
                None => {}
            }
            batches.push(batch);
            total_bytes += bytes;
        }
        Poll::Ready(Some(ForwardRequest { batches, alive: mem::take(&mut queues.alive).to_message() }))
    }

    fn queues(&self) -> MutexGuard<'_, Queues> {
        self.queues.lock().expect("no holder panics")
    }
}

impl Queues {
    fn wake_writer(&mut self) {
        if let Some(writer) = self.writer.take() {
            writer.wake();
        }
    }
}
