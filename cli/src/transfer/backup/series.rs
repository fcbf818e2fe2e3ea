//! A series: the backups in one folder or under one S3 prefix, each named after the time at which it began.
//!
//! A backup gets its name only once it is complete, so every name in a series stands for a whole backup. Nothing with
//! a name of another form is ever read or deleted, and neither is anything in a folder further down.

use std::{
    fmt, fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use jiff::{Timestamp, civil::DateTime, tz::Offset};

use super::{place::Location, s3};
use crate::transfer::output::remove_abandoned_drafts;

const NAME_START: &str = "bitshard-";
/// Names sort by time, and have no character that a file system or a URL treats specially.
const NAME_PATTERN: &str = "bitshard-%Y%m%dT%H%M%S%.3fZ.backup";

pub enum Series {
    Folder(PathBuf),
    Prefix(s3::Url),
}

impl Series {
    /// Returns the location of the backup that began at this time.
    pub fn location(&self, started: Timestamp) -> Location {
        match self {
            Self::Folder(folder) => Location::File(folder.join(name(started))),
            Self::Prefix(prefix) => Location::Object(prefix.join(&name(started))),
        }
    }

    /// Makes a folder ready for another backup. It does not make the folder's parent, which may be a missing volume.
    pub fn prepare(&self) -> Result<()> {
        let Self::Folder(folder) = self else { return Ok(()) };
        if !folder.is_dir() {
            fs::create_dir(folder).with_context(|| format!("cannot make the folder {self}"))?;
        }
        remove_abandoned_drafts(folder);
        Ok(())
    }

    /// Returns when each backup began, the oldest first.
    pub async fn list(&self) -> Result<Vec<Timestamp>> {
        let names = match self {
            Self::Folder(folder) => files_in(folder).map_err(Into::into),
            Self::Prefix(prefix) => prefix.names_starting_with(NAME_START).await,
        };
        let names = names.with_context(|| format!("cannot list {self}"))?;
        let mut times: Vec<_> = names.iter().filter_map(|name| time_in(name)).collect();
        times.sort();
        Ok(times)
    }

    pub async fn newest(&self) -> Result<Location> {
        let newest = self.list().await?.pop();
        Ok(self.location(newest.with_context(|| format!("{self} has no backup named {NAME_START}TIME.backup"))?))
    }

    /// Deletes all but the newest `keep` backups, and returns those that it deleted. `written` always stays, even if a
    /// wrong clock has made it look old.
    pub async fn prune(&self, keep: usize, written: Timestamp) -> Result<Vec<Location>> {
        let mut old = self.list().await?;
        old.truncate(old.len().saturating_sub(keep));
        let old: Vec<_> = old.into_iter().filter(|&time| time != written).map(|time| self.location(time)).collect();
        for location in &old {
            let deleted = match location {
                Location::File(path) => match fs::remove_file(path) {
                    // Another backup's run has deleted it.
                    Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                    removed => removed.map_err(Into::into),
                },
                Location::Object(url) => url.delete().await,
            };
            deleted.with_context(|| format!("cannot delete {location}"))?;
        }
        Ok(old)
    }
}

impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(f),
            Self::Prefix(prefix) => write!(f, "{}/", prefix.to_string().trim_end_matches('/')),
        }
    }
}

fn name(started: Timestamp) -> String {
    started.strftime(NAME_PATTERN).to_string()
}

/// The parser allows other spellings of a time, so the name must also be the one that this time would get.
fn time_in(text: &str) -> Option<Timestamp> {
    let time = Offset::UTC.to_timestamp(DateTime::strptime(NAME_PATTERN, text).ok()?).ok()?;
    (name(time) == text).then_some(time)
}

fn files_in(folder: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().into_string().ok();
        names.extend(name.filter(|name| name.starts_with(NAME_START) && entry.path().is_file()));
    }
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_of_the_exact_form_is_a_backup() {
        for (time, expected) in [
            ("2026-03-01T03:00:00Z", "bitshard-20260301T030000.000Z.backup"),
            ("2026-12-31T23:59:59.25Z", "bitshard-20261231T235959.250Z.backup"),
        ] {
            let time = time.parse().unwrap();
            assert_eq!((&*name(time), time_in(expected)), (expected, Some(time)));
        }
        for other in [
            "bitshard-20260301T030000Z.backup",
            "bitshard-20260301T030000.000Z.backup.gz",
            "bitshard-20260231T030000.000Z.backup",
            "copy-of-bitshard-20260301T030000.000Z.backup",
            "bitshard-monday.backup",
        ] {
            assert_eq!(time_in(other), None, "{other}");
        }
    }
}
