//! The limit on how many BITOPs, queries and other long reads a node works on at once.

use bitshard_core::Refusal;
use tokio::sync::{Semaphore, SemaphorePermit};

/// How many run at once, and how many may run or wait. One more is refused.
const RUNNING: usize = 32;
const ADMITTED: usize = 4096;

pub struct HeavyWork {
    admitted: Semaphore,
    running: Semaphore,
}

impl Default for HeavyWork {
    fn default() -> Self {
        Self { admitted: Semaphore::new(ADMITTED), running: Semaphore::new(RUNNING) }
    }
}

impl HeavyWork {
    /// Waits for a turn, which lasts until the result is dropped.
    pub async fn take_turn(&self) -> Result<[SemaphorePermit<'_>; 2], Refusal> {
        let admitted = self.admitted.try_acquire().map_err(|_| Refusal::Busy)?;
        Ok([admitted, self.running.acquire().await.map_err(|_| Refusal::Busy)?])
    }

    /// Returns how many are running or waiting.
    pub fn load(&self) -> usize {
        ADMITTED - self.admitted.available_permits()
    }
}
