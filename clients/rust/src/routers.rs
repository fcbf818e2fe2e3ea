//! Which router gets a call, and when the call is sent again.
//!
//! A call is repeated only if that cannot apply a write twice. Once an attempt has left a write's outcome open, only a
//! success settles it: a later error still says that the write may have applied.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep, timeout};
use tonic::{Status, Streaming};

use crate::{
    Client, Result,
    error::{Failure, may_be_half_done},
    wire::Transport,
};

/// How long a router is passed over after its connection has failed.
const SHUNNED: Duration = Duration::from_secs(2);
/// No attempt starts later than this after the first. A cluster remembers a `request_id` for twice as long.
const LAST_START: Duration = Duration::from_secs(300);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// What sending a request twice would do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Read,
    /// It has an id, or its second run changes nothing.
    RepeatableWrite,
    Write,
}

pub struct Routers {
    all: Vec<Router>,
    turn: AtomicUsize,
    patience: Duration,
    timeout: Duration,
}

pub struct Router {
    pub transport: Transport,
    failed_at: Mutex<Option<Instant>>,
}

impl Router {
    pub fn new(transport: Transport) -> Self {
        Self { transport, failed_at: Mutex::new(None) }
    }

    pub fn shun(&self) {
        *self.failed_at.lock().expect("no holder panics") = Some(Instant::now());
    }

    fn is_shunned(&self) -> bool {
        self.failed_at.lock().expect("no holder panics").is_some_and(|time| time.elapsed() < SHUNNED)
    }
}

impl Routers {
    /// There must be a router.
    pub fn new(all: Vec<Router>, patience: Duration, timeout: Duration) -> Self {
        // Short-lived clients would otherwise all go to the first.
        Self { turn: AtomicUsize::new(fastrand::usize(..all.len())), all, patience, timeout }
    }

    pub fn next(&self) -> &Router {
        let take_turn = || &self.all[self.turn.fetch_add(1, Ordering::Relaxed) % self.all.len()];
        (0..self.all.len()).map(|_| take_turn()).find(|router| !router.is_shunned()).unwrap_or_else(take_turn)
    }
}

/// How much of a response an attempt waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    FirstMessage,
    End,
}

impl Client {
    /// Sends the messages until an attempt succeeds or may not be repeated. Returns the response's messages so far, and
    /// the rest of it.
    pub(crate) async fn send(
        &self,
        path: &'static str,
        messages: Vec<Bytes>,
        effect: Effect,
        wait: Wait,
    ) -> Result<(Vec<Bytes>, Streaming<Bytes>)> {
        let (routers, started) = (&self.routers, Instant::now());
        let (mut untried, mut pause, mut is_in_doubt) = (routers.all.len(), FIRST_PAUSE, false);
        loop {
            let router = routers.next();
            let attempt = async {
                let mut rest =
                    self.open(router.transport.clone(), path, stream::iter(messages.clone()).boxed()).await?;
                let mut received = Vec::new();
                while (wait == Wait::End || received.is_empty())
                    && let Some(message) = rest.message().await?
                {
                    received.push(message);
                }
                Ok::<_, Status>((received, rest))
            };
            let failure = match timeout(routers.timeout, attempt).await {
                Ok(Ok(response)) => return Ok(response),
                Ok(Err(status)) => Failure::from(status),
                Err(_) => Failure {
                    is_of_connection: true,
                    ..Status::deadline_exceeded(format!("no answer within {:?}", routers.timeout)).into()
                },
            };
            if failure.is_of_connection {
                router.shun();
            }
            let is_half_done = !failure.is_unsent && may_be_half_done(path, failure.error.code());
            is_in_doubt |= (failure.is_in_doubt || is_half_done) && effect != Effect::Read;
            untried = untried.saturating_sub(1);
            let has_other_router = failure.is_of_connection && untried > 0;
            let is_unsafe = is_in_doubt && effect == Effect::Write;
            let patience = if has_other_router { LAST_START } else { routers.patience.min(LAST_START) };
            if is_unsafe || !failure.may_pass() || started.elapsed() >= patience {
                return Err(failure.error.with_doubt(is_in_doubt));
            }
            if !has_other_router {
                sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        }
    }
}
