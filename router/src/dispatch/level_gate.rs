//! Keeps a command from the shards until every one of them has reached the command's feature level.
//!
//! A node of an older release would answer a command that it does not know with a fault, and go on, so its replica
//! would differ from the others. Levels never fall, so a router's copy of the map can only be too cautious.

use std::{sync::Arc, time::Duration};

use bitshard_cluster::{Detail, Directory, Survey, upgrade};
use bitshard_core::{Error, FeatureLevel};
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

/// How long one survey explains refusals, so that a flood of refused commands does not become a flood of surveys.
const SURVEY_LIFETIME: Duration = Duration::from_secs(1);
const STILL_RISING: &str = "every node allows it, but a shard has not risen yet; see `bitshard cluster status`";

pub struct LevelGate {
    directory: Arc<Directory>,
    patience: Duration,
    /// The latest survey, with the time at which it ended.
    survey: Mutex<Option<(Instant, Survey)>>,
}

/// Which of one call's requests may go to the shards.
pub struct Clearance {
    reached: FeatureLevel,
    /// What an operator must do for the other requests.
    remedy: String,
}

impl Clearance {
    pub fn check(&self, level: FeatureLevel) -> Result<(), Error> {
        if level <= self.reached { Ok(()) } else { Err(Error::NeedsUpgrade { level, remedy: self.remedy.clone() }) }
    }
}

impl LevelGate {
    pub fn new(directory: Arc<Directory>, patience: Duration) -> Self {
        Self { directory, patience, survey: Mutex::default() }
    }

    pub async fn clearance_for(&self, needed: FeatureLevel) -> Clearance {
        if needed == FeatureLevel::ONE || needed <= self.directory.level() {
            return Clearance { reached: needed, remedy: String::new() };
        }
        // Boxed, so that the usual future stays small.
        let remedy = Box::pin(self.wait_for(needed)).await.err().unwrap_or_default();
        Clearance { reached: self.directory.level(), remedy }
    }

    /// Waits for a level that is about to be reached. Fails at once, with the remedy, if some node stands in its way.
    async fn wait_for(&self, level: FeatureLevel) -> Result<(), String> {
        let deadline = Instant::now() + self.patience;
        let mut map = self.directory.watch_map();
        loop {
            let remedy = self.remedy(level).await;
            if self.directory.level() >= level {
                return Ok(());
            }
            if let Some(remedy) = remedy.or_else(|| (Instant::now() >= deadline).then(|| STILL_RISING.into())) {
                return Err(remedy);
            }
            let _ = timeout(SURVEY_LIFETIME, map.changed()).await;
        }
    }

    async fn remedy(&self, level: FeatureLevel) -> Option<String> {
        let map = self.directory.map()?;
        let mut latest = self.survey.lock().await;
        if latest.as_ref().is_none_or(|(ended, _)| ended.elapsed() >= SURVEY_LIFETIME) {
            let survey = Survey::take(self.directory.peers(), map.addresses(), Detail::MAP).await;
            // The router's own map may be a copy from which a program of the first release has dropped the levels.
            survey.maps().for_each(|(_, map)| _ = self.directory.offer(map));
            *latest = Some((Instant::now(), survey));
        }
        upgrade::remedy(&map, &latest.as_ref()?.1, level)
    }
}
