//! Lets a test stop a node at a named step, or break a promise to show that the test would notice.
//!
//! A release build has none of this. In a debug build, `BITSHARD_TEST_HOOKS` names a folder of marker files.
#![expect(clippy::disallowed_methods, reason = "the markers belong to the test, not to the node")]

use std::{env, fs, path::PathBuf, sync::LazyLock, time::Duration};

static FOLDER: LazyLock<Option<PathBuf>> = LazyLock::new(|| env::var_os("BITSHARD_TEST_HOOKS").map(PathBuf::from));

fn folder() -> Option<&'static PathBuf> {
    if cfg!(debug_assertions) { FOLDER.as_ref() } else { None }
}

#[derive(Clone, Copy)]
pub enum Sabotage {
    /// A repeated shard batch is applied again.
    NoDeduplication,
    /// A read does not wait for a lock.
    IgnoreLocks,
    /// A query does not check that its first operands are still current.
    SkipSecondCheck,
    /// A move freezes slots that have a lock.
    FreezeLockedSlots,
    /// A home forgets a commit before the other shards have confirmed it.
    ForgetOutcomes,
    /// A home answers its decision before that is synced.
    UnsyncedDecisions,
}

pub fn is_sabotaged(sabotage: Sabotage) -> bool {
    let marker = match sabotage {
        Sabotage::NoDeduplication => "no-deduplication",
        Sabotage::IgnoreLocks => "ignore-locks",
        Sabotage::SkipSecondCheck => "skip-second-check",
        Sabotage::FreezeLockedSlots => "freeze-locked-slots",
        Sabotage::ForgetOutcomes => "forget-outcomes",
        Sabotage::UnsyncedDecisions => "unsynced-decisions",
    };
    folder().is_some_and(|folder| folder.join(marker).exists())
}

/// If the file `pause-STEP` exists, writes `reached-STEP`, and waits here until either is removed.
pub async fn step(name: &str) {
    let Some(folder) = folder() else { return };
    let [pause, reached] = ["pause", "reached"].map(|marker| folder.join(format!("{marker}-{name}")));
    if pause.exists() && fs::write(&reached, "").is_ok() {
        while pause.exists() && reached.exists() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}
