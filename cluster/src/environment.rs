//! The inputs of a node or a router: its wall clock, random numbers, threads and network.
//!
//! The program passes [`Environment::system`]. A test can pass others, and so run the same code on one thread, from one
//! seed. Elapsed time is not among the inputs, because it is tokio's, which a test can pause and advance.

use std::{
    future::pending,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::{Arc, Mutex},
    time::{SystemTime, UNIX_EPOCH},
};

use bitshard_core::UnixMs;
use futures_util::{Stream, stream};
use tokio::sync::oneshot;

use crate::socket::{Connector, TcpConnector};

#[derive(Clone)]
pub struct Environment {
    pub clock: Arc<dyn Clock>,
    pub random: Random,
    pub threads: Threads,
    pub connector: Arc<dyn Connector>,
}

impl Environment {
    /// Returns the real machine's inputs.
    pub fn system() -> Self {
        Self {
            clock: Arc::new(SystemClock),
            random: Random::system(),
            threads: Threads::new(SystemThreads),
            connector: Arc::new(TcpConnector),
        }
    }
}

/// A wall clock. It may jump, and may differ between machines.
pub trait Clock: Send + Sync {
    fn now(&self) -> UnixMs;
}

struct SystemClock;

impl Clock for SystemClock {
    #[expect(clippy::disallowed_methods, reason = "this is the real clock")]
    fn now(&self) -> UnixMs {
        UnixMs(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64)
    }
}

/// A source of random numbers, for ids and seeds. It is not fit for secrets.
#[derive(Clone)]
pub struct Random(Option<Arc<Mutex<fastrand::Rng>>>);

impl Random {
    /// Draws from a generator of the calling thread, so that threads share no lock.
    pub fn system() -> Self {
        Self(None)
    }

    /// Gives the same numbers for the same seed. Clones draw from one sequence.
    pub fn seeded(seed: u64) -> Self {
        Self(Some(Arc::new(Mutex::new(fastrand::Rng::with_seed(seed)))))
    }

    /// Returns a new id. It is never zero, because messages use zero for "none".
    #[expect(clippy::disallowed_methods, reason = "this is the real generator")]
    pub fn id<T: From<u64>>(&self) -> T {
        T::from(match &self.0 {
            None => fastrand::u64(1..),
            Some(generator) => generator.lock().expect("no holder panics").u64(1..),
        })
    }
}

pub type Job = Box<dyn FnOnce() + Send>;

/// Runs work that would hold up the threads which serve small commands.
pub trait ThreadPool: Send + Sync {
    /// Starts a job that keeps a CPU busy.
    fn spawn_computing(&self, job: Job);
    /// Starts a job that waits for a disk.
    fn spawn_blocking(&self, job: Job);
    /// Calls `work` once, on this thread, and lets other threads take over this thread's tasks meanwhile.
    fn block_in_place(&self, work: &mut dyn FnMut());
}

struct SystemThreads;

#[expect(clippy::disallowed_methods, reason = "these are the real threads")]
impl ThreadPool for SystemThreads {
    fn spawn_computing(&self, job: Job) {
        rayon::spawn(job);
    }

    fn spawn_blocking(&self, job: Job) {
        tokio::task::spawn_blocking(job);
    }

    fn block_in_place(&self, work: &mut dyn FnMut()) {
        tokio::task::block_in_place(work);
    }
}

/// What a piece of work does to the thread that runs it.
#[derive(Clone, Copy)]
pub enum Effort {
    Light,
    /// It keeps a CPU busy.
    Heavy,
    /// It may wait for a disk.
    Waiting,
}

impl Effort {
    pub fn of(is_heavy: bool, may_wait: bool) -> Self {
        match (is_heavy, may_wait) {
            (_, true) => Self::Waiting,
            (true, false) => Self::Heavy,
            (false, false) => Self::Light,
        }
    }
}

/// A [`ThreadPool`], with methods that return the work's result.
#[derive(Clone)]
pub struct Threads(Arc<dyn ThreadPool>);

impl Threads {
    /// Work that reads fewer bytes than this takes less time than handing it to another thread.
    pub const LIGHT_BYTES: usize = 256 << 10;

    pub fn new(pool: impl ThreadPool + 'static) -> Self {
        Self(Arc::new(pool))
    }

    /// Runs `work` on the pool if it is heavy, and otherwise here. Work that is cancelled before it starts is skipped.
    pub async fn compute<T: Send + 'static>(&self, is_heavy: bool, work: impl FnOnce() -> T + Send + 'static) -> T {
        if !is_heavy {
            return work();
        }
        let (sender, result) = oneshot::channel();
        self.0.spawn_computing(Box::new(move || {
            if !sender.is_closed() {
                let _ = sender.send(catch_unwind(AssertUnwindSafe(work)));
            }
        }));
        result_of(result).await
    }

    /// Runs `work` where work of its kind belongs.
    pub async fn run<T: Send + 'static>(&self, effort: Effort, work: impl FnOnce() -> T + Send + 'static) -> T {
        match effort {
            Effort::Light => work(),
            Effort::Heavy => self.compute(true, work).await,
            Effort::Waiting => self.blocking(work).await,
        }
    }

    /// Returns an iterator's items as a stream, and makes each one only when it is asked for.
    pub fn each<I>(&self, effort: Effort, items: I) -> impl Stream<Item = I::Item> + Send + use<I>
    where
        I: Iterator<Item: Send + 'static> + Send + 'static,
    {
        stream::unfold((self.clone(), items), move |(threads, mut items)| async move {
            let (item, items) = threads.run(effort, move || items.next().map(|item| (item, items))).await?;
            Some((item, (threads, items)))
        })
    }

    /// Runs `work` that borrows its data, and so cannot move to the pool. If it is heavy, this thread's other tasks
    /// move.
    pub fn in_place<T>(&self, is_heavy: bool, work: impl FnOnce() -> T) -> T {
        if !is_heavy {
            return work();
        }
        let (mut work, mut result) = (Some(work), None);
        self.0.block_in_place(&mut || result = work.take().map(|work| work()));
        result.expect("the pool calls the work once")
    }

    /// Runs `work` that waits for a disk. The work goes on even if the caller stops waiting.
    pub async fn blocking<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let (sender, result) = oneshot::channel();
        self.spawn_blocking(move || drop(sender.send(catch_unwind(AssertUnwindSafe(work)))));
        result_of(result).await
    }

    /// Starts `work` that waits for a disk, and does not wait for it.
    pub fn spawn_blocking(&self, work: impl FnOnce() + Send + 'static) {
        self.0.spawn_blocking(Box::new(work));
    }
}

async fn result_of<T>(result: oneshot::Receiver<std::thread::Result<T>>) -> T {
    match result.await {
        Ok(result) => result.unwrap_or_else(|panic| resume_unwind(panic)),
        // A pool drops a job only when the process is ending.
        Err(_) => pending().await,
    }
}
