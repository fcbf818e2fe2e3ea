//! Waiting on conditions. The limit only ends a test that hangs; it is far too long to measure anything.

use std::time::{Duration, Instant};

pub(crate) const PATIENCE: Duration = Duration::from_secs(90);

/// Paces a polling loop, and fails the test if the loop goes on for too long.
pub struct Wait {
    what: String,
    since: Instant,
    limit: Duration,
}

impl Wait {
    pub fn new(what: impl Into<String>) -> Self {
        Self::at_most(PATIENCE, what)
    }

    pub fn at_most(limit: Duration, what: impl Into<String>) -> Self {
        Self { what: what.into(), since: Instant::now(), limit }
    }

    /// Pauses before the next look, for longer as time passes.
    pub async fn tick(&self) {
        let waited = self.since.elapsed();
        assert!(waited < self.limit, "waited {waited:.0?} for {}", self.what);
        tokio::time::sleep((waited / 10).clamp(Duration::from_millis(2), Duration::from_millis(200))).await;
    }
}

/// Calls `look` until it finds something.
pub async fn wait_for<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let wait = Wait::new(what);
    loop {
        if let Some(found) = look().await {
            return found;
        }
        wait.tick().await;
    }
}

/// Calls `holds` until it is true.
pub async fn wait_until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    wait_for(what, async || holds().await.then_some(())).await;
}
