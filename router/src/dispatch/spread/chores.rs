//! Converting the keys that disagree with the prefixes, and removing the spread keys that have expired.
//!
//! Every router asks each shard for such keys, and takes them one at a time. Each chore is a transaction that looks at the
//! key afresh, so it does no harm if several routers take the same one.

use std::{sync::Weak, time::Duration};

use bitshard_core::{Error, Key, ShardId};
use futures_util::FutureExt;
use tokio::time::{Instant, sleep};

use super::translator::Translator;
use crate::dispatch::{
    Dispatcher, Shared,
    transaction::{Footprint, Halt},
};

const BUSY_PAUSE: Duration = Duration::from_millis(10);
/// The least pause after a round that has found nothing to do.
const IDLE_PAUSE: Duration = Duration::from_secs(1);
/// A census reads every long key, so the pause is also this many times as long as the census was, up to the limit.
const IDLE_RATIO: u32 = 50;
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

impl Dispatcher {
    /// Runs until the dispatcher is dropped.
    pub(in crate::dispatch) async fn keep_doing_chores(shared: Weak<Shared>) {
        let mut pause = IDLE_PAUSE;
        loop {
            sleep(pause).await;
            let Some(this) = shared.upgrade().map(Self) else { return };
            let (start, mut done) = (Instant::now(), 0);
            for shard in this.0.directory.shards().take_while(|_| this.spread_prefixes().generation > 0) {
                match this.do_chores(shard).await {
                    Ok(count) => done += count,
                    Err(error) => {
                        tracing::warn!(%error, shard = shard.number(), "cannot convert or expire spread keys")
                    }
                }
            }
            pause = if done > 0 { BUSY_PAUSE } else { (start.elapsed() * IDLE_RATIO).clamp(IDLE_PAUSE, LONGEST_PAUSE) };
        }
    }

    /// Returns how many keys it has changed. One key's failure stops the rest only if they would all wait for a shard.
    async fn do_chores(&self, shard: ShardId) -> Result<usize, Error> {
        let (mut done, mut failure) = (0, None);
        for key in self.take_census(shard, &self.spread_prefixes()).await?.chores {
            let footprint = Footprint { kept: vec![key.clone()], ..Footprint::default() };
            match self.work_with_locks(&footprint, |translator| translator.tidy(key.clone()).boxed()).await {
                Ok(has_changed) => done += usize::from(has_changed),
                Err(error @ (Error::Unavailable { .. } | Error::OutcomeUnknown { .. })) => return Err(error),
                Err(error) => failure = Some(error),
            }
        }
        failure.filter(|_| done == 0).map_or(Ok(done), Err)
    }
}

impl Translator<'_, '_> {
    /// Gives a key the layout that it should have. Returns whether it has converted the key, or found it gone.
    async fn tidy(&mut self, key: Key) -> Result<bool, Halt> {
        // Looking a key up removes it if it has expired.
        let layout = self.current_layout(&key).await?;
        let spreads =
            if layout.is_spread() { self.prefixes.cover(&key) } else { self.belongs_spread(&key, layout.whole_len) };
        if spreads != layout.is_spread() {
            self.convert(&key, spreads).await?;
            self.scope.dispatcher().0.counters.conversions.inc();
        }
        Ok(spreads != layout.is_spread() || layout.kind.is_none())
    }
}
