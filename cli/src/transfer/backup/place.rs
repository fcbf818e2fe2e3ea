//! Where backups are: what the argument of `backup` and `restore` names.

use std::{fmt, path::PathBuf};

use anyhow::{Result, bail};

use super::{s3, series::Series};
use crate::transfer::output::is_standard_stream;

pub enum Place {
    One(Location),
    Series(Series),
}

/// Where one backup is.
#[derive(Clone)]
pub enum Location {
    /// Also a pipe, a device or `-`.
    File(PathBuf),
    Object(s3::Url),
}

impl Place {
    pub async fn of(argument: PathBuf) -> Result<Self> {
        let is_scheme = |text: &str| text.len() > 1 && text.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let text = argument.to_string_lossy();
        Ok(match text.split_once("://") {
            Some(("s3", rest)) => {
                let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
                let url = s3::Url::new(bucket, key).await?;
                if key.is_empty() || key.ends_with('/') {
                    Self::Series(Series::Prefix(url))
                } else {
                    Self::One(Location::Object(url))
                }
            }
            Some((scheme, _)) if is_scheme(scheme) => {
                bail!("{scheme}:// is not supported; name a file, a folder or an s3:// URL")
            }
            _ if text.ends_with('/') || (argument.is_dir() && !is_standard_stream(&argument)) => {
                Self::Series(Series::Folder(argument))
            }
            _ => Self::One(Location::File(argument)),
        })
    }
}

impl Location {
    pub fn is_standard_stream(&self) -> bool {
        matches!(self, Self::File(path) if is_standard_stream(path))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Object(url) => url.fmt(f),
        }
    }
}
