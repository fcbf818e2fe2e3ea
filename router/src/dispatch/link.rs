//! The one stream from a router to a shard's leader, which carries whatever parts are waiting.
//!
//! No part is sent before the node has accepted the stream, so a part that finds no leader is known to be unapplied.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard},
    task::{Context, Poll, Waker},
    time::Duration,
};

use bitshard_proto::{
    internal::{Answer, Empty, ForwardRequest, Part, refusal::Reason},
    limits,
    net::{Lane, within},
    shards::{Route, Shards},
};
use futures_util::stream;
use tokio::{
    sync::oneshot,
    time::{Instant, interval, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use super::ledger::{Ledger, OpenNumber};

/// How long a node is given to accept a stream before the next one is tried.
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(1);
/// How often an idle router confirms its last replies.
const CONFIRM_INTERVAL: Duration = Duration::from_millis(200);

pub struct Link {
    shard: u32,
    shards: Arc<Shards>,
    pub ledger: Arc<Ledger>,
    pipe: Mutex<Option<(Arc<Pipe>, AbortOnDropHandle<()>)>>,
    opening_session: tokio::sync::Mutex<()>,
}

/// Why a part got no answer.
pub struct Lost {
    /// Whether it may have reached the node.
    pub sent: bool,
    pub cause: String,
}

/// One stream to one node.
pub struct Pipe {
    pub route: Route,
    traffic: Mutex<Traffic>,
}

type Recipient = oneshot::Sender<Result<Answer, Lost>>;

#[derive(Default)]
struct Traffic {
    accepted: bool,
    broken: Option<String>,
    /// Each client has one wave in flight, so the limit on clients bounds these two.
    unsent: VecDeque<(Part, usize, Option<Recipient>)>,
    unanswered: HashMap<u64, Recipient>,
    writer: Option<Waker>,
}

impl Link {
    pub fn new(shard: u32, shards: Arc<Shards>) -> Self {
        Self { shard, shards, ledger: Arc::default(), pipe: Mutex::default(), opening_session: Default::default() }
    }

    /// Numbers a write, opening a session first if there is none.
    pub async fn number_write(&self, deadline: Instant) -> Result<OpenNumber<'_>, Reason> {
        loop {
            if let Some(number) = self.ledger.number_write() {
                return Ok(number);
            }
            let _one_opener = self.opening_session.lock().await;
            if let Some(number) = self.ledger.number_write() {
                return Ok(number);
            }
            let open = self.shards.call(self.shard, Lane::Quick, deadline, |mut client| async move {
                within(deadline - Instant::now(), client.open_session(Empty {})).await
            });
            self.ledger.begin_session(Box::pin(open).await?.id);
        }
    }

    /// The stream to the presumed leader. `None` if the shard has left the cluster.
    pub fn pipe(&self) -> Option<Arc<Pipe>> {
        let mut current = self.pipe.lock().expect("no holder panics");
        if let Some((pipe, _)) = current.as_ref().filter(|(pipe, _)| pipe.traffic().broken.is_none()) {
            return Some(pipe.clone());
        }
        let pipe = Arc::new(Pipe { route: self.shards.route(self.shard)?, traffic: Mutex::default() });
        let reader = tokio::spawn(pipe.clone().run(self.shards.clone(), self.ledger.clone()));
        *current = Some((pipe.clone(), AbortOnDropHandle::new(reader)));
        Some(pipe)
    }
}

impl Pipe {
    /// Sends a part of about `bytes` bytes, and waits for its answer.
    pub async fn exchange(&self, part: Part, bytes: usize, deadline: Instant) -> Result<Answer, Lost> {
        let number = part.number;
        let (recipient, answer) = oneshot::channel();
        self.enqueue(part, bytes, Some(recipient))?;
        if let Ok(Ok(answer)) = timeout_at(deadline, answer).await {
            return answer;
        }
        let mut traffic = self.traffic();
        let unsent = traffic.unsent.iter().position(|(part, ..)| part.number == number);
        let sent = unsent.and_then(|place| traffic.unsent.remove(place)).is_none();
        Err(Lost { sent, cause: format!("it did not answer in time ({})", self.route.address) })
    }

    fn enqueue(&self, part: Part, bytes: usize, recipient: Option<Recipient>) -> Result<(), Lost> {
        let mut traffic = self.traffic();
        if let Some(cause) = &traffic.broken {
            return Err(Lost { sent: false, cause: cause.clone() });
        }
        traffic.unsent.push_back((part, bytes, recipient));
        traffic.wake_writer();
        Ok(())
    }

    async fn run(self: Arc<Self>, shards: Arc<Shards>, ledger: Arc<Ledger>) {
        let Err(status) = self.carry(&shards, &ledger).await;
        let cause = shards.diagnose(&self.route, &status).unwrap_or_else(|reason| reason.describe());
        tracing::debug!(shard = self.route.shard, cause, "the stream to a shard ended");
        let traffic = &mut *self.traffic();
        let unsent = traffic.unsent.drain(..).filter_map(|(.., recipient)| Some((recipient?, false)));
        for (recipient, sent) in unsent.chain(traffic.unanswered.drain().map(|(_, recipient)| (recipient, true))) {
            let _ = recipient.send(Err(Lost { sent, cause: cause.clone() }));
        }
        traffic.broken = Some(cause);
        traffic.wake_writer();
    }

    async fn carry(self: &Arc<Self>, shards: &Shards, ledger: &Ledger) -> Result<std::convert::Infallible, Status> {
        let mut client = shards.peers().shard(&self.route.address, Lane::Quick, self.route.target)?;
        let (pipe, mut yielded) = (self.clone(), false);
        let requests = stream::poll_fn(move |context| pipe.poll_request(context, &mut yielded));
        let mut responses = within(ACCEPT_TIMEOUT, client.forward(requests)).await?;
        {
            let mut traffic = self.traffic();
            traffic.accepted = true;
            traffic.wake_writer();
        }
        let mut confirm = interval(CONFIRM_INTERVAL);
        loop {
            tokio::select! {
                response = responses.message() => {
                    let response = response?.ok_or_else(super::cut_off)?;
                    let mut traffic = self.traffic();
                    for answer in response.answers {
                        if let Some(recipient) = traffic.unanswered.remove(&answer.number) {
                            let _ = recipient.send(Ok(answer));
                        }
                    }
                }
                _ = confirm.tick() => if let Some((session, confirmed)) = ledger.tell_floor_if_idle() {
                    let _ = self.enqueue(Part { session, confirmed, ..Part::default() }, 0, None);
                },
            }
        }
    }

    fn poll_request(&self, context: &Context<'_>, yielded: &mut bool) -> Poll<Option<ForwardRequest>> {
        let mut traffic = self.traffic();
        if traffic.broken.is_some() {
            return Poll::Ready(None);
        }
        if !traffic.accepted || traffic.unsent.is_empty() {
            traffic.writer = Some(context.waker().clone());
            return Poll::Pending;
        }
        // Tokio runs a task right after the one that woke it. Going to the back of its queue once lets every other
        // client that is ready add its part to this message.
        *yielded = !*yielded;
        if *yielded {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let (mut parts, mut total_bytes) = (Vec::with_capacity(traffic.unsent.len()), 0);
        while total_bytes < limits::PIECE_BYTES
            && let Some((part, bytes, recipient)) = traffic.unsent.pop_front()
        {
            match recipient {
                Some(recipient) if recipient.is_closed() => continue,
                Some(recipient) => drop(traffic.unanswered.insert(part.number, recipient)),
                None => {}
            }
            parts.push(part);
            total_bytes += bytes;
        }
        Poll::Ready(Some(ForwardRequest { parts }))
    }

    fn traffic(&self) -> MutexGuard<'_, Traffic> {
        self.traffic.lock().expect("no holder panics")
    }
}

impl Traffic {
    fn wake_writer(&mut self) {
        if let Some(writer) = self.writer.take() {
            writer.wake();
        }
    }
}
