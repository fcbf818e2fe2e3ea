//! The wall clock and the threads that a simulated process is given.

use std::{
    sync::atomic::{AtomicI64, Ordering::Relaxed},
    time::Duration,
};

use bitshard_cluster::environment::{Clock, Job, Random, ThreadPool};
use bitshard_core::UnixMs;
use tokio::time::sleep;

use super::whose_turn;

/// Noon on the first day of 2001, which no real clock shows.
pub const START_MS: u64 = 978_350_400_000;

#[derive(Default)]
pub struct SkewedClock {
    pub ahead_ms: AtomicI64,
}

impl Clock for SkewedClock {
    fn now(&self) -> UnixMs {
        UnixMs(START_MS.saturating_add_signed(self.ahead_ms.load(Relaxed))).after(whose_turn().1)
    }
}

/// Runs every job as a task of its process, after a random delay. So jobs end in any order, as on real threads.
pub struct NoThreads {
    pub random: Random,
    pub longest_delay_ms: u64,
}

impl ThreadPool for NoThreads {
    fn spawn_computing(&self, job: Job) {
        let delay = Duration::from_millis(self.random.id::<u64>() % (self.longest_delay_ms + 1));
        tokio::spawn(async move {
            if !delay.is_zero() {
                sleep(delay).await;
            }
            job();
        });
    }

    fn spawn_blocking(&self, job: Job) {
        self.spawn_computing(job);
    }

    fn block_in_place(&self, work: &mut dyn FnMut()) {
        work();
    }
}
