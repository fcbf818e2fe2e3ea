//! Pauses between attempts. There is none at first, since a refusal often names the right node. Then they double.

use std::time::Duration;

use tokio::time::{Instant, sleep};

const LONGEST_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Backoff {
    deadline: Option<Instant>,
    patience: Duration,
    attempts: u32,
}

impl Backoff {
    pub fn until(deadline: Instant) -> Self {
        Self { deadline: Some(deadline), patience: Duration::ZERO, attempts: 0 }
    }

    /// For attempts that may be long. The time counts from the first failure.
    pub fn lasting(patience: Duration) -> Self {
        Self { deadline: None, patience, attempts: 0 }
    }

    /// Waits, and returns whether there is time for another attempt.
    pub async fn pause(&mut self) -> bool {
        let deadline = *self.deadline.get_or_insert_with(|| Instant::now() + self.patience);
        self.attempts += 1;
        if self.attempts > 1 {
            sleep(Duration::from_millis(1 << (self.attempts - 2).min(6)).min(LONGEST_PAUSE)).await;
        }
        Instant::now() < deadline
    }
}
