//! The simulator. Each process is a tokio runtime whose time is paused, and one thread gives each a *slice* of time in turn.
//!
//! So a crash drops a runtime with every task in it, and a pause skips its turns. Computing takes no time. What a process
//! sends arrives in a later slice, and so the order of the turns cannot matter to any protocol.

mod cluster;
mod inputs;
mod network;
mod system;

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    future::pending,
    pin::pin,
    rc::Rc,
    time::Duration,
};

use tokio::{
    runtime::{Builder, Runtime},
    time::{Instant, advance, sleep, sleep_until},
};

pub use self::{
    cluster::{Cluster, OPERATOR, ROUTERS},
    inputs::START_MS,
    network::{Cut, Host, Network},
};

/// How long a test waits for anything.
const PATIENCE: Duration = Duration::from_secs(60);

thread_local! {
    static WHOSE_TURN: Cell<(Host, Duration)> = const { Cell::new((OPERATOR, Duration::ZERO)) };
}

/// Returns the host that is running, and the time at which its slice began.
pub fn whose_turn() -> (Host, Duration) {
    WHOSE_TURN.get()
}

#[derive(Clone)]
pub struct World {
    pub network: Network,
    processes: Rc<RefCell<Processes>>,
}

#[derive(Default)]
struct Processes {
    running: BTreeMap<Host, Process>,
    /// A runtime cannot be dropped from within another, so these wait for the end of the test's turn.
    killed: Vec<Process>,
}

struct Process {
    runtime: Runtime,
    /// What the runtime's clock showed at the start of the simulation.
    epoch: Instant,
    is_paused: bool,
}

impl Process {
    fn new(now: Duration) -> Self {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let epoch = {
            let _inside = runtime.enter();
            Instant::now() - now
        };
        Self { runtime, epoch, is_paused: false }
    }

    /// Runs the process's tasks, and `main`, from `start` to `end`.
    fn take_turn<T>(&self, start: Duration, end: Duration, main: impl Future<Output = T>) -> Option<T> {
        self.runtime.block_on(async {
            // After a pause, the timers that have run out meanwhile all fire at once.
            let missed = (self.epoch + start).saturating_duration_since(Instant::now());
            if !missed.is_zero() {
                advance(missed).await;
            }
            tokio::select! {
                biased;
                output = main => Some(output),
                () = sleep_until(self.epoch + end) => None,
            }
        })
    }
}

impl World {
    /// Runs `test` on the operator's host, with slices of this many milliseconds. Every process ends with it.
    pub fn run<T>(seed: u64, slice_ms: u64, test: impl AsyncFnOnce(World) -> T) -> T {
        let system = system::Replaced::with_seed(seed);
        let world = Self { network: Network::new(seed), processes: Rc::default() };
        let (operator, mut test) = (Process::new(Duration::ZERO), pin!(test(world.clone())));
        let (slice, mut start) = (Duration::from_millis(slice_ms), Duration::ZERO);
        loop {
            system.set_time(start);
            world.network.advance_to(start);
            WHOSE_TURN.set((OPERATOR, start));
            if let Some(output) = operator.take_turn(start, start + slice, &mut test) {
                drop(world.processes.take());
                return output;
            }
            let processes = &mut *world.processes.borrow_mut();
            processes.killed.clear();
            for (&host, process) in processes.running.iter().filter(|(_, process)| !process.is_paused) {
                WHOSE_TURN.set((host, start));
                process.take_turn(start, start + slice, pending::<()>());
            }
            start += slice;
        }
    }

    pub fn start(&self, host: Host, main: impl Future<Output = ()> + Send + 'static) {
        let process = Process::new(self.network.now());
        process.runtime.spawn(main);
        assert!(self.processes.borrow_mut().running.insert(host, process).is_none(), "host {host} has a process");
    }

    pub fn kill(&self, host: Host) {
        let Processes { running, killed } = &mut *self.processes.borrow_mut();
        killed.push(running.remove(&host).expect("the host has a process"));
    }

    pub fn is_running(&self, host: Host) -> bool {
        self.processes.borrow().running.contains_key(&host)
    }

    pub fn set_paused(&self, host: Host, is_paused: bool) {
        self.processes.borrow_mut().running.get_mut(&host).expect("the host has a process").is_paused = is_paused;
    }
}

/// Calls `look` until it finds something.
pub async fn eventually<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let since = Instant::now();
    loop {
        if let Some(found) = look().await {
            return found;
        }
        assert!(since.elapsed() < PATIENCE, "waited for {what}");
        sleep(Duration::from_millis(50)).await;
    }
}
