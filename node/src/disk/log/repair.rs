//! Making a damaged log open again, for an operator who has accepted the loss.
//!
//! What is kept is the newest run of whole records that goes on from the snapshot, so the state is one that the shard
//! once had. Nothing is destroyed: the other files, and a copy of the one that is cut, go to a folder of their own.

use std::{
    io::{self, Write},
    path::Path,
};

use bitshard_cluster::node_status::LogId;

use super::{
    Log,
    files::{Files, path_in},
    index::Index,
    record::Record,
};
use crate::Error;

/// Leaves only what can be used, given a snapshot of the entries up to `covered`. The rest goes to `aside`.
pub fn repair(files: &Files, covered: Option<LogId>, aside: &Path) -> Result<(), Error> {
    let listed = files.list().map_err(Error::io(&files.folder))?;
    let (first, end) = usable_positions(files, &listed, covered)?;
    let set_aside = || {
        files.disk.create_folder(aside)?;
        // The newest go first, so that a repair which is interrupted finds the same run again.
        for &(start, bytes) in listed.iter().rev() {
            if !(first..end).contains(&start) {
                files.disk.rename(&files.path(start), &path_in(aside, start))?;
            } else if bytes > end - start {
                let mut copy = files.disk.create(&path_in(aside, start))?;
                copy.write_all(&files.read(start, 0, bytes)?)?;
                copy.sync()?;
                files.disk.open(&files.path(start))?.truncate(end - start)?;
            }
        }
        files.disk.sync_folder(aside)
    };
    set_aside().map_err(Error::io(&files.folder))?;
    if first == end {
        Log::create(&*files.disk, &files.folder)?;
    }
    // The run may begin after entries that only the snapshot has.
    covered.map_or(Ok(()), |covered| append(files, &Record::Purge(covered))).map_err(Error::io(&files.folder))
}

/// Returns the positions at which the run that is kept begins and ends. They are equal if there is none.
fn usable_positions(files: &Files, listed: &[(u64, u64)], covered: Option<LogId>) -> Result<(u64, u64), Error> {
    let (mut first, mut index, mut is_whole) = (0, Index::default(), false);
    for &(start, bytes) in listed {
        if !is_whole || index.end() != start {
            let mut content = files.read(start, 0, bytes).map_err(Error::io(&files.path(start)))?;
            let Ok(Record::Checkpoint(before)) = Record::decode(&mut content) else { continue };
            if LogId::index_after(before.last) > LogId::index_after(covered) {
                continue;
            }
            (first, index) = (start, Index::starting_at(start));
        }
        is_whole = match files.replay(start, bytes, false, &mut index) {
            Ok(()) => true,
            Err(Error::Damaged { .. }) => false,
            Err(error) => return Err(error),
        };
    }
    Ok((first, index.end()))
}

fn append(files: &Files, record: &Record) -> io::Result<()> {
    let (last, _) = files.list()?.pop().ok_or(io::ErrorKind::NotFound)?;
    let mut bytes = Vec::new();
    record.encode(&mut bytes);
    files.disk.open(&files.path(last))?.write_all(&bytes)
}
