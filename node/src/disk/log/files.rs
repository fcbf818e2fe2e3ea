//! The files of the log: their names, and reading them back when a node starts.
//!
//! Each file begins with a checkpoint, and is begun only after the file before it is synced. So a crash can cut off
//! only the end of the log, beyond its [`Reach`], and that end is removed here. Any other damage is an error that names
//! the file, and changes nothing.

use std::{
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;

use super::{
    index::Index,
    reach::Reach,
    record::{BadRecord, Record},
};
use crate::{
    Error,
    disk::{Disk, DiskFile},
};

/// What a disk writes whole or not at all.
const SECTOR_BYTES: usize = 512;

#[derive(Clone)]
pub struct Files {
    pub disk: Arc<dyn Disk>,
    pub folder: PathBuf,
}

/// Returns the path of the file that starts at a position, such as `r-00_000_000_000_004_194_304.wal`.
pub fn path_in(folder: &Path, start: u64) -> PathBuf {
    let groups: String = (0..6).rev().map(|group| format!("_{:03}", start / 1000_u64.pow(group) % 1000)).collect();
    folder.join(format!("r-{:02}{groups}.wal", start / 1000_u64.pow(6)))
}

impl Files {
    pub fn path(&self, start: u64) -> PathBuf {
        path_in(&self.folder, start)
    }

    /// Reads some bytes of the file that starts at `start`.
    pub fn read(&self, start: u64, offset: u64, bytes: u64) -> io::Result<Bytes> {
        let (mut file, mut buffer) = (self.disk.open(&self.path(start))?, vec![0; bytes as usize]);
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(&mut buffer)?;
        Ok(buffer.into())
    }

    /// Replays the log, and cuts off a torn end. Returns the index, and the last file, which is synced.
    pub fn recover(&self, reach: Option<Reach>) -> Result<(Index, Box<dyn DiskFile>), Error> {
        let mut files = self.list().map_err(Error::io(&self.folder))?;
        let mut leftovers = Vec::new();
        while let [_, .., (newest, bytes)] = files[..]
            && self.is_unbegun(newest, bytes)?
        {
            leftovers.push(newest);
            files.pop();
        }
        let Some(&(last, _)) = files.last() else {
            self.check_reach(reach, 0)?;
            return Err(Error::damaged(&self.folder, "its files are missing"));
        };
        // A crash while purged files were being removed can leave some of them, with gaps between.
        let is_gap = |pair: &[(u64, u64)]| pair[0].0.checked_add(pair[0].1) != Some(pair[1].0);
        let (before_gap, connected) = files.split_at(files.windows(2).rposition(is_gap).map_or(0, |gap| gap + 1));

        let mut index = Index::starting_at(connected[0].0);
        for &(start, bytes) in connected {
            self.replay(start, bytes, start == last, &mut index)?;
        }
        if !index.is_complete() {
            return Err(match before_gap.last() {
                Some(&(start, _)) => Error::damaged(&self.path(start), "it is cut short, or the next file is missing"),
                None => Error::damaged(&self.folder, "its first file is missing"),
            });
        }
        self.check_reach(reach, index.end())?;
        leftovers.extend(before_gap.iter().map(|&(start, _)| start).chain(index.take_purged_files()));
        let tidy = || {
            let mut file = self.disk.open(&self.path(last))?;
            if self.disk.file_bytes(&self.path(last))? > index.end() - last {
                tracing::info!(file = %self.path(last).display(), "cutting off a torn end of the log");
            }
            file.truncate(index.end() - last)?;
            // A killed process leaves writes that no sync has covered. From here on they count as being on disk.
            file.sync()?;
            leftovers.iter().try_for_each(|&start| self.disk.remove(&self.path(start)))?;
            self.disk.sync_folder(&self.folder).map(|()| file)
        };
        let file = tidy().map_err(Error::io(&self.folder))?;
        Ok((index, file))
    }

    /// Checks that a log whose whole records end at `end` has lost none that were synced.
    fn check_reach(&self, reach: Option<Reach>, end: u64) -> Result<(), Error> {
        let Some(Reach { position, file_start, .. }) = reach.filter(|reach| end < reach.position) else {
            return Ok(());
        };
        let path = self.path(file_start);
        if !self.disk.exists(&path).map_err(Error::io(&path))? {
            return Err(Error::damaged(&path, "it is missing"));
        }
        let (left, synced) = (end.saturating_sub(file_start), position.saturating_sub(file_start));
        Err(Error::damaged(&path, format!("its whole records end at byte {left}, but {synced} bytes were synced")))
    }

    /// Returns where each file starts and how long it is, oldest first.
    pub fn list(&self) -> io::Result<Vec<(u64, u64)>> {
        let start_of = |path: &PathBuf| {
            let digits = path.file_name()?.to_str()?.strip_prefix("r-")?.strip_suffix(".wal")?.replace('_', "");
            digits.parse().ok().filter(|&start| self.path(start) == *path)
        };
        if !self.disk.exists(&self.folder)? {
            return Ok(Vec::new());
        }
        let mut starts: Vec<u64> = self.disk.list(&self.folder)?.iter().filter_map(start_of).collect();
        starts.sort_unstable();
        starts.into_iter().map(|start| Ok((start, self.disk.file_bytes(&self.path(start))?))).collect()
    }

    /// Returns whether a crash came before the file's checkpoint was written.
    fn is_unbegun(&self, start: u64, bytes: u64) -> Result<bool, Error> {
        let content = self.read(start, 0, bytes).map_err(Error::io(&self.path(start)))?;
        Ok(Record::decode(&mut content.clone()).is_err() && is_torn(&content, 0))
    }

    /// Adds a file's records to the index, as far as they are whole.
    pub fn replay(&self, start: u64, bytes: u64, is_last: bool, index: &mut Index) -> Result<(), Error> {
        let path = &self.path(start);
        let content = self.read(start, 0, bytes).map_err(Error::io(path))?;
        let mut rest = content.clone();
        loop {
            let offset = content.len() - rest.len();
            let damaged = |cause: &dyn std::fmt::Display| Error::damaged(path, format!("{cause}, at byte {offset}"));
            let record = match Record::decode(&mut rest) {
                Ok(record) => record,
                Err(_) if offset > 0 && (rest.is_empty() || (is_last && is_torn(&content, offset))) => return Ok(()),
                Err(bad) => return Err(damaged(&bad)),
            };
            if matches!(record, Record::Checkpoint(_)) != (offset == 0) {
                return Err(damaged(&"a file must have one checkpoint, as its first record"));
            }
            index.check(&record).map_err(|breach| damaged(&breach))?;
            index.apply(&record, (content.len() - rest.len() - offset) as u64);
        }
    }
}

/// Returns whether the bad record at `offset` is a write that was cut off. Either the file ends within the record, or a
/// power cut has left the file longer than what reached it, with only zeros from the record's start or some sector on.
fn is_torn(content: &Bytes, offset: usize) -> bool {
    let written = content.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    let written_sectors = written.next_multiple_of(SECTOR_BYTES).min(content.len());
    written <= offset || Record::decode(&mut content.slice(offset..written_sectors)) == Err(BadRecord::Incomplete)
}
