//! Watching over the segments: what the page cache still has of them, and whether their files are sound.
//!
//! Every segment is read slowly and checked after a start, once a day, and whenever another program has written to it.

use std::{sync::Arc, time::Duration};

use bitshard_cluster::environment::Threads;
use tokio::time::{Instant, sleep};

use crate::disk::Snapshots;

/// For this long, a block that was found in memory is taken to be there still.
const STEP_EVERY: Duration = Duration::from_millis(200);
/// This makes about 8 MB a second.
const BLOCKS_PER_STEP: usize = 48;
const PASS_EVERY: Duration = Duration::from_secs(24 * 60 * 60);

pub async fn keep_scrubbing(snapshots: Arc<Snapshots>, threads: Threads) {
    let mut pass_began = Instant::now();
    loop {
        sleep(STEP_EVERY).await;
        let files = snapshots.segments.all();
        files.iter().for_each(|file| file.forget_ready());
        if files.iter().any(|file| file.awaits_scrub()) {
            let snapshots = snapshots.clone();
            if let Err(error) = threads.blocking(move || snapshots.segments.scrub(BLOCKS_PER_STEP)).await {
                tracing::warn!(%error, "cannot scrub a segment");
            }
        } else if pass_began.elapsed() >= PASS_EVERY {
            files.iter().for_each(|file| file.scrub_again());
            pass_began = Instant::now();
        }
    }
}
