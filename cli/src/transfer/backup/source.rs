//! A backup that is being read: once to verify it, and again to restore it.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek},
    os::fd::AsFd,
};

use anyhow::{Context, Result};

use super::{
    format::{Contents, Reader},
    place::Location,
    s3::Download,
};
use crate::client::progress_bar;

pub enum Source {
    /// A regular file, with its size.
    File(File, u64),
    /// It can be read only once.
    Pipe(File),
    Object(Download),
}

impl Source {
    pub async fn open(location: &Location) -> Result<Self> {
        Ok(match location {
            _ if location.is_standard_stream() => Self::Pipe(io::stdin().as_fd().try_clone_to_owned()?.into()),
            Location::File(path) => {
                let file = File::open(path)?;
                let metadata = file.metadata()?;
                if metadata.is_file() { Self::File(file, metadata.len()) } else { Self::Pipe(file) }
            }
            Location::Object(url) => Self::Object(Download::open(url).await?),
        })
    }

    /// Returns a source that can be read twice. For that, a pipe is copied to a temporary file.
    pub fn repeatable(self) -> Result<Self> {
        let Self::Pipe(mut pipe) = self else { return Ok(self) };
        let mut copy = tempfile::tempfile().context("cannot make a temporary file; set TMPDIR")?;
        let bytes = io::copy(&mut pipe, &mut copy).context("cannot copy it to a temporary file")?;
        Ok(Self::File(copy, bytes))
    }

    /// Returns a reader from the start. It blocks, and only one may be in use at a time.
    pub fn reader(&self) -> io::Result<Box<dyn Read + Send>> {
        Ok(match self {
            Self::File(file, _) => {
                let mut file = file.try_clone()?;
                file.rewind()?;
                Box::new(file)
            }
            Self::Pipe(pipe) => Box::new(pipe.try_clone()?),
            Self::Object(download) => Box::new(download.reader()),
        })
    }

    pub async fn verify(&self) -> Result<Contents> {
        let bytes = match self {
            Self::File(_, bytes) | Self::Object(Download { bytes, .. }) => Some(*bytes),
            Self::Pipe(_) => None,
        };
        let stream = BufReader::new(progress_bar("verifying", bytes, "bytes").wrap_read(self.reader()?));
        let verify = || {
            let mut reader = Reader::new(stream)?;
            while reader.next_records()?.is_some() {}
            Ok(reader.contents().clone())
        };
        tokio::task::spawn_blocking(verify).await?
    }
}
