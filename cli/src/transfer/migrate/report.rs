//! Records the outcome for each key of a migration, and summarises the outcomes.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use indicatif::{HumanBytes, ProgressBar};
use serde_json::{Map, json};

use super::redis::BITMAP_LIMIT;
use crate::transfer::{
    counted,
    output::{Journal, Summary},
    quoted,
};

const DIFFERS: &str = "differs";
const OVER_BITMAP_LIMIT: &str = "over_bitmap_limit";

pub enum Outcome {
    /// The key was written, and read back unchanged.
    Copied {
        bytes: u64,
    },
    /// The cluster already had the same value and deadline.
    Identical,
    OtherType(String),
    /// The key expired or was deleted after the scan found it.
    Gone,
    KeyTooLong,
    ValueTooLong,
    /// Kvrocks is set not to send a bitmap of this size.
    OverBitmapLimit,
    /// The cluster has another value or deadline.
    Differs,
    /// The cluster lacks the key, and `--verify-only` prevented writing it.
    Missing,
}

/// The keys that were skipped for one cause.
struct Skipped {
    count: u64,
    explanation: String,
    example: String,
}

pub struct Report {
    /// The Redis database that is being copied now.
    pub database: u32,
    /// The number of strings and bitmaps that are missing or different in the cluster.
    unmatched: u64,
    copied: u64,
    copied_bytes: u64,
    identical: u64,
    skipped: BTreeMap<String, Skipped>,
    journal: Option<Journal>,
    progress: ProgressBar,
}

impl Report {
    pub fn new(journal: Option<Journal>, progress: ProgressBar) -> Self {
        let skipped = BTreeMap::new();
        Self { database: 0, unmatched: 0, copied: 0, copied_bytes: 0, identical: 0, skipped, journal, progress }
    }

    pub fn add(&mut self, key: &[u8], outcome: Outcome) -> Result<()> {
        self.progress.inc(1);
        let (cause, explanation) = match &outcome {
            Outcome::Copied { bytes } => {
                self.copied += 1;
                self.copied_bytes += bytes;
                return Ok(());
            }
            Outcome::Identical => {
                self.identical += 1;
                return Ok(());
            }
            Outcome::OtherType(kind) => (kind.as_str(), format!("of type {}", kind.escape_debug())),
            Outcome::Gone => ("gone", "that expired or went meanwhile".to_owned()),
            Outcome::KeyTooLong => ("key_too_long", "with a name over 64 KiB".to_owned()),
            Outcome::ValueTooLong => ("value_too_long", "with a value over 512 MiB".to_owned()),
            Outcome::OverBitmapLimit => (OVER_BITMAP_LIMIT, format!("over Kvrocks's {BITMAP_LIMIT}")),
            Outcome::Differs => (DIFFERS, "with another value or TTL in the cluster".to_owned()),
            Outcome::Missing => ("missing", "that the cluster lacks".to_owned()),
        };
        self.unmatched += u64::from(!matches!(outcome, Outcome::OtherType(_) | Outcome::Gone));
        let first = || Skipped { count: 0, explanation, example: quoted(key) };
        self.skipped.entry(cause.to_owned()).or_insert_with(first).count += 1;

        let Some(journal) = &mut self.journal else { return Ok(()) };
        journal.add(&match str::from_utf8(key) {
            Ok(key) => json!({ "database": self.database, "key": key, "cause": cause }),
            Err(_) => json!({ "database": self.database, "key_base64": BASE64_STANDARD.encode(key), "cause": cause }),
        })
    }

    /// Prints the summary, and fails if the cluster does not match Redis. If any key was skipped, the last line says
    /// how many were, so that a reader who looks at nothing else is not misled.
    pub fn finish(mut self, verify_only: bool, as_json: bool) -> Result<()> {
        self.progress.finish_and_clear();
        self.journal.as_mut().map(Journal::flush).transpose()?;
        let mut summary = self.summary(verify_only);
        let skipped: u64 = self.skipped.values().map(|skipped| skipped.count).sum();
        let in_all = format!("skipped {} of {}", skipped, counted(skipped + self.copied + self.identical, "key"));
        let listed = if self.journal.is_some() { "the --skipped file lists them" } else { "--skipped FILE lists them" };
        if skipped > 0 && self.unmatched == 0 {
            summary.text += &format!("\nIn all, {in_all}; {listed}.");
        }
        summary.print(as_json);
        if self.unmatched > 0 {
            let remedies = [
                (DIFFERS, "; --replace overwrites those that differ".to_owned()),
                (OVER_BITMAP_LIMIT, format!("; `CONFIG SET {BITMAP_LIMIT} 512` lets Kvrocks send any bitmap")),
            ];
            let remedies = remedies.into_iter().filter(|(cause, _)| self.skipped.contains_key(*cause));
            let remedies: String = remedies.map(|(_, remedy)| remedy).collect();
            bail!(
                "{in_all}, and the cluster does not match Redis in {}; {listed}{remedies}",
                counted(self.unmatched, "key")
            );
        }
        if skipped > 0 && as_json {
            eprintln!("warning: {in_all}; {listed}");
        }
        Ok(())
    }

    fn summary(&self, verify_only: bool) -> Summary {
        let Self { copied, copied_bytes, identical, .. } = *self;
        let mut text = if verify_only {
            format!("Found {} the same in both.", counted(identical, "key"))
        } else {
            let copied = counted(copied, "key");
            format!("Copied and verified {copied} ({}); {identical} needed no copy.", HumanBytes(copied_bytes))
        };
        let mut skipped = Map::new();
        for (cause, Skipped { count, explanation, example }) in &self.skipped {
            let verb = if verify_only { "Found" } else { "Skipped" };
            text += &format!("\n{verb} {} {explanation}, such as {example}.", counted(*count, "key"));
            skipped.insert(cause.clone(), json!(count));
        }
        let json = json!({ "copied": copied, "bytes": copied_bytes, "identical": identical, "skipped": skipped });
        Summary { json, text }
    }
}
