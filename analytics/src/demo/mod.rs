//! The demo's keys: synthetic activity, to try the reports on.
//!
//! The demo touches only its own keys and overwrites each one whole, so a second run leaves the same data as a first
//! run would. A marker key, written before the other keys, shows that they belong to the demo.

mod population;

use anyhow::{Result, ensure};
use bitshard_client::{Client, Code};
use futures_util::future::try_join_all;
use jiff::{ToSpan, civil::Date};
use tokio::task::block_in_place;

pub use self::population::DAYS;
use self::population::{EVENTS, FIRST_DAY, Population, SEGMENTS};

const MARKER: &str = "about";
const MARKER_TEXT: &str = "Synthetic data, written by `bitshard demo`.";
const SPEND: &str = "spend";
const VALUES_AT_ONCE: usize = 100_000;

#[derive(clap::Args)]
#[group(skip)]
pub struct Demo {
    /// What the demo's keys start with
    #[arg(long, default_value_t = Self::default().prefix, value_parser = prefix)]
    pub prefix: String,
    /// How many users to make up
    #[arg(long, default_value_t = Self::default().users)]
    #[arg(value_parser = clap::value_parser!(u32).range(100..=10_000_000))]
    pub users: u32,
    /// The same seed gives the same activity
    #[arg(long, default_value_t = Self::default().seed)]
    pub seed: u64,
}

impl Default for Demo {
    fn default() -> Self {
        Self { prefix: "demo:".into(), users: 1_000_000, seed: 1 }
    }
}

pub struct Written {
    pub keys: usize,
    /// False if the cluster is too old for numbers.
    pub has_numbers: bool,
}

/// Accepts only plain prefixes, because a prefix is put unescaped into patterns, expressions and printed commands.
fn prefix(text: &str) -> Result<String, &'static str> {
    let plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b":_.-".contains(&byte));
    let fits = text.len() <= 64 && text.starts_with(|first: char| first.is_ascii_alphanumeric());
    (plain && fits).then(|| text.to_owned()).ok_or("expected a letter or digit, then up to 63 more or any of :_.-")
}

impl Demo {
    /// Calls `day_written` for each of the [`DAYS`].
    pub async fn write(&self, client: &Client, day_written: impl Fn()) -> Result<Written> {
        self.check_keys_are_ours(client).await?;
        unless_forbidden(client.add_spread_prefix(&self.prefix).await)?;
        client.set(self.key(MARKER), MARKER_TEXT).await?;
        let mut population = block_in_place(|| Population::new(self.users as usize, self.seed));
        for (day, date) in dates().enumerate() {
            set_all(client, self.daily_keys(date), block_in_place(|| population.live(day, date))).await?;
            day_written();
        }
        set_all(client, SEGMENTS.map(|name| self.key(name)), block_in_place(|| population.segments())).await?;
        let has_numbers = self.set_spending(client, &population.spending()).await?;
        Ok(Written { keys: self.data_keys().len() + usize::from(has_numbers), has_numbers })
    }

    /// Returns how many keys were removed.
    pub async fn remove(&self, client: &Client) -> Result<u64> {
        self.check_keys_are_ours(client).await?;
        let removed = client.delete(self.data_keys()).await? + client.delete([self.key(MARKER)]).await?;
        unless_forbidden(client.remove_spread_prefix(&self.prefix).await).map(|()| removed)
    }

    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    fn daily_keys(&self, date: Date) -> [String; 4] {
        EVENTS.map(|event| self.key(&format!("{event}:{date}")))
    }

    /// Returns all of the demo's keys except the marker.
    fn data_keys(&self) -> Vec<String> {
        let others = SEGMENTS.iter().chain([&SPEND]).map(|name| self.key(name));
        dates().flat_map(|date| self.daily_keys(date)).chain(others).collect()
    }

    async fn check_keys_are_ours(&self, client: &Client) -> Result<()> {
        // Read one byte more than the marker's text, so that a longer value is not mistaken for the marker.
        if client.get_range(self.key(MARKER), 0, MARKER_TEXT.len() as i64).await? == MARKER_TEXT {
            return Ok(());
        }
        let taken = client.exists([self.data_keys(), vec![self.key(MARKER)]].concat()).await?;
        ensure!(taken == 0, "{} holds keys that the demo did not write: choose another --prefix", self.prefix);
        Ok(())
    }

    /// Returns false if the cluster is too old for numbers.
    async fn set_spending(&self, client: &Client, spending: &[(u64, i64)]) -> Result<bool> {
        let key = self.key(SPEND);
        client.delete([&key]).await?;
        match client.create_numbers(&key, 2).await {
            Err(error) if matches!(error.code(), Code::FailedPrecondition | Code::Unimplemented) => return Ok(false),
            created => created?,
        }
        for pairs in spending.chunks(VALUES_AT_ONCE) {
            client.set_numbers(&key, pairs.iter().copied(), 2).await?;
        }
        Ok(true)
    }
}

async fn set_all<const N: usize>(client: &Client, keys: [String; N], values: [Vec<u8>; N]) -> Result<()> {
    let writes = Vec::from_iter(keys.into_iter().zip(values).map(|(key, value)| client.set(key, value).into_future()));
    Ok(try_join_all(writes).await.map(drop)?)
}

/// The demo works without its spread prefix, so it goes on if it may not change those.
fn unless_forbidden(changed: bitshard_client::Result<bool>) -> Result<()> {
    match changed {
        Err(error)
            if matches!(error.code(), Code::PermissionDenied | Code::FailedPrecondition | Code::Unimplemented) =>
        {
            Ok(())
        }
        changed => Ok(changed.map(drop)?),
    }
}

fn dates() -> impl Iterator<Item = Date> {
    FIRST_DAY.series(1.day()).take(DAYS)
}
