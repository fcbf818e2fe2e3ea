//! The thread that runs one script, and the guard that stops it.
//!
//! Lua 5.1 cannot suspend a script inside `pcall` or a callback, so each script has a thread that waits while its command
//! runs. The thread runs only while a job of the router's pool waits for it, so a simulation stays deterministic.
//!
//! The router never waits for a stopped script. It frees the script's locks at once, and the thread ends a moment later.

use std::{
    ops::Range,
    sync::{Arc, OnceLock, mpsc},
    thread,
};

use bitshard_cluster::environment::Threads;
use bitshard_core::Error;
use tokio::{
    sync::OwnedSemaphorePermit,
    time::{Instant, timeout_at},
};

use super::{
    Script, ScriptLimits,
    sandbox::{self, Job},
};
use crate::resp::{args::ErrorReply, limits::SCRIPT_REPLY_DEPTH, value::Value};

/// Ample for the deepest nesting that Lua, a pattern and JSON allow together. Only what is used takes memory.
const STACK_BYTES: usize = 16 << 20;

/// Why a script was stopped. No `pcall` can catch any of these.
#[derive(Clone, Copy)]
pub enum Cause {
    Time,
    Memory,
    Depth,
    Killed,
    /// The script has ended, or its transaction has been given up.
    Unwanted,
}

pub struct Guard {
    limits: ScriptLimits,
    cause: OnceLock<Cause>,
}

impl Guard {
    pub fn new(limits: ScriptLimits) -> Self {
        Self { limits, cause: OnceLock::new() }
    }

    pub fn memory_bytes(&self) -> usize {
        self.limits.memory_bytes
    }

    /// Returns whether the script was still running.
    pub fn stop(&self, cause: Cause) -> bool {
        self.cause.set(cause).is_ok()
    }

    /// Stops the script from within, and returns the error that unwinds it.
    pub fn halt(&self, cause: Cause) -> mlua::Error {
        self.stop(cause);
        mlua::Error::runtime("the script has been stopped")
    }

    /// Every loop that a script can make long must call this.
    #[inline]
    pub fn check(&self) -> mlua::Result<()> {
        self.cause.get().map_or(Ok(()), |&cause| Err(self.halt(cause)))
    }

    /// Stops a script for which the router is about to build this much outside Lua's own memory.
    pub fn check_room(&self, bytes: usize) -> mlua::Result<()> {
        if bytes > self.limits.memory_bytes { Err(self.halt(Cause::Memory)) } else { self.check() }
    }

    fn error(&self) -> Error {
        let ScriptLimits { time, memory_bytes } = self.limits;
        let what = match self.cause.get() {
            Some(Cause::Time) => format!("ran for longer than the --script-timeout of {time:?}"),
            Some(Cause::Memory) => format!("needed more than the --script-memory of {memory_bytes} bytes"),
            Some(Cause::Depth) => format!("returned tables nested deeper than {SCRIPT_REPLY_DEPTH}"),
            Some(Cause::Killed) => "was killed by user with SCRIPT KILL".into(),
            Some(Cause::Unwanted) | None => "could not run".into(),
        };
        Error::invalid(format!("the script {what}, and has changed nothing"))
    }
}

/// A command's arguments, as the parser would give them.
#[derive(Default)]
pub struct Words {
    pub bytes: Vec<u8>,
    pub spans: Vec<Range<u32>>,
}

/// What a script does next.
pub enum Event {
    Calls(Words),
    /// An error of the script's own is a value too.
    Returns(Value),
    DoesNotCompile(ErrorReply),
}

/// The script's end of the line to the router.
pub struct Line {
    events: mpsc::Sender<Event>,
    replies: mpsc::Receiver<Option<Value>>,
}

impl Line {
    /// Returns `None` if the router has given the script up.
    pub fn call(&self, words: Words) -> Option<Value> {
        self.events.send(Event::Calls(words)).ok()?;
        self.replies.recv().ok()?
    }
}

/// The router's end. Dropping it stops the script.
pub struct Runner {
    pub deadline: Instant,
    guard: Arc<Guard>,
    replies: mpsc::Sender<Option<Value>>,
    events: Option<mpsc::Receiver<Event>>,
    threads: Threads,
}

impl Runner {
    pub fn start(
        script: Arc<Script>,
        job: Option<Job>,
        guard: Arc<Guard>,
        permit: OwnedSemaphorePermit,
        threads: Threads,
    ) -> Result<Self, Error> {
        let ((replies, their_replies), (their_events, events), their_guard) =
            (mpsc::channel(), mpsc::channel(), guard.clone());
        let run = move || {
            let (_permit, line) = (permit, Line { events: their_events.clone(), replies: their_replies });
            if line.replies.recv().is_ok() {
                sandbox::run(&script, job, line, &their_guard, |last| drop(their_events.send(last)));
            }
        };
        let builder = thread::Builder::new().name("script".into()).stack_size(STACK_BYTES);
        builder.spawn(run).map_err(|_| Error::Busy("threads"))?;
        Ok(Self { deadline: Instant::now() + guard.limits.time, guard, replies, events: Some(events), threads })
    }

    /// Lets the script run, with the reply to its last call, until its next event. Fails if the script has been stopped.
    pub async fn resume(&mut self, reply: Option<Value>) -> Result<Event, Error> {
        let (replies, events) = (self.replies.clone(), self.events.take().expect("a stopped script is not resumed"));
        let exchange = move || {
            replies.send(reply).ok()?;
            // The job owns the receiver while it waits, and gives it back.
            Some((events.recv().ok()?, events))
        };
        let exchanged = timeout_at(self.deadline, self.threads.blocking(exchange)).await;
        if exchanged.is_err() || Instant::now() >= self.deadline {
            self.guard.stop(Cause::Time);
        }
        let Ok(Some((event, events))) = exchanged else { return Err(self.guard.error()) };
        // Ending the script here settles a race with SCRIPT KILL, which may answer OK only if nothing commits.
        let may_go_on = if matches!(event, Event::Calls(_)) {
            self.guard.check().is_ok()
        } else {
            self.guard.stop(Cause::Unwanted)
        };
        self.events = Some(events);
        if may_go_on { Ok(event) } else { Err(self.guard.error()) }
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.guard.stop(Cause::Unwanted);
    }
}
