//! The Raft log on disk, kept by the `raft-log` crate.
//!
//! Changes are buffered until [`Log::flush`], and reach the disk in order. A torn last record is cut off when the log
//! is opened; any other damage is an error that names the file.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Read, Write},
    ops::Range,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, mpsc},
    time::Duration,
};

use bitshard_proto::internal::{Entry, LogId, Payload, Vote};
use bytes::Bytes;
use prost::Message;
use raft_log::{
    RaftLog,
    api::raft_log_writer::RaftLogWriter,
    codeq::{Decode, Encode},
};

use super::FORMAT_VERSION;
use crate::Error;

/// The entries of the file that is being written all stay in memory, so files are small.
const FILE_BYTES: usize = 4 << 20;
const CACHE_BYTES: usize = 2 << 20;
/// What a disk writes whole or not at all.
const SECTOR_BYTES: usize = 512;

#[derive(Clone)]
pub struct Log(Arc<Mutex<Option<RaftLog<Records>>>>);

/// What the log knows besides its entries.
#[derive(Default)]
pub struct Marks {
    pub vote: Option<Vote>,
    pub purged: Option<LogId>,
    pub committed: Option<LogId>,
    pub last: Option<LogId>,
}

impl Log {
    pub(super) fn create(folder: &Path) -> Result<(), Error> {
        let create = || {
            fs::create_dir_all(folder)?;
            Self(Arc::new(Mutex::new(Some(RaftLog::open(config(folder))?)))).sync_blocking()
        };
        create().map_err(Error::io(folder))
    }

    pub(super) fn open(folder: &Path) -> Result<Self, Error> {
        let files = log_files(folder).map_err(Error::io(folder))?;
        let last = files.last().ok_or_else(|| Error::damaged(folder, "its files are missing"))?;
        // The library would remove a lone file that is too short, and start an empty log.
        if files.len() == 1 && fs::metadata(last).map_err(Error::io(last))?.len() < MIN_FILE_BYTES {
            return Err(Error::damaged(last, "it is cut short"));
        }
        let opened = RaftLog::open(config(folder)).or_else(|error| match cut_zeroed_tail(last)? {
            true => RaftLog::open(config(folder)),
            false => Err(error),
        });
        let log = Self(Arc::new(Mutex::new(Some(opened.map_err(|error| explain(error, folder, &files))?))));
        let Marks { purged, last, .. } = log.marks().map_err(Error::io(folder))?;
        let first = purged.map_or(0, |purged| purged.index + 1);
        if last != purged && log.read(first..first + 1, 0).map_err(Error::io(folder))?.is_empty() {
            return Err(Error::damaged(folder, "its first file is missing"));
        }
        // A killed process leaves writes that no sync has covered. From here on they count as being on disk.
        log.sync_blocking().map_err(Error::io(folder))?;
        Ok(log)
    }

    pub fn marks(&self) -> io::Result<Marks> {
        self.with(|log| {
            let state = log.log_state();
            Ok(Marks {
                vote: state.vote().map(|&((term, node), committed)| Vote { term, node, committed }),
                purged: state.purged().map(log_id),
                committed: state.committed().map(log_id),
                last: state.last().map(log_id),
            })
        })
    }

    /// Whether the log ends before this entry.
    pub fn is_behind(&self, id: &LogId) -> bool {
        self.with(|log| Ok(log.log_state().last() < Some(&place(*id)))).unwrap_or(false)
    }

    /// The entries at these indexes, up to the first that takes their size past `max_bytes`.
    pub fn read(&self, indexes: Range<u64>, max_bytes: usize) -> io::Result<Vec<Entry>> {
        self.with(|log| {
            let (mut entries, mut bytes) = (Vec::new(), 0);
            for record in log.read(indexes.start, indexes.end.max(indexes.start)) {
                let (place, Stored(payload)) = record?;
                bytes += payload.encoded_len();
                entries.push(Entry { id: Some(log_id(&place)), payload: Some(payload) });
                if bytes > max_bytes {
                    break;
                }
            }
            Ok(entries)
        })
    }

    pub fn append(&self, entries: impl IntoIterator<Item = (LogId, Payload)>) -> io::Result<()> {
        self.with(|log| log.append(entries.into_iter().map(|(id, payload)| (place(id), Stored(payload)))).map(drop))
    }

    pub fn save_vote(&self, vote: Vote) -> io::Result<()> {
        self.with(|log| log.save_vote(((vote.term, vote.node), vote.committed)).map(drop))
    }

    /// Only shortens the next start, so a mark that the log cannot take is left out.
    pub fn save_committed(&self, id: LogId) -> io::Result<()> {
        self.with(|log| {
            let (new, state) = (place(id), log.log_state());
            if state.committed() < Some(&new) && Some(&new) <= state.last() {
                log.commit(new).map(drop)
            } else {
                Ok(())
            }
        })
    }

    pub fn remove_from(&self, index: u64) -> io::Result<()> {
        self.with(|log| match log.log_state().last() {
            Some(&(_, last)) if index <= last => log.truncate(index).map(drop),
            _ => Ok(()),
        })
    }

    pub fn remove_through(&self, id: LogId) -> io::Result<()> {
        self.with(|log| log.purge(place(id)).map(drop))
    }

    /// Hands what is buffered to the operating system, and with `sync` to the disk. Then another thread calls `done`.
    pub fn flush(&self, sync: bool, done: impl FnOnce(io::Result<()>) + Send + Sync + 'static) -> io::Result<()> {
        self.with(|log| log.flush(sync, Some(Done(Some(Box::new(done))))))
    }

    pub async fn sync(&self) -> io::Result<()> {
        let (sender, synced) = tokio::sync::oneshot::channel();
        self.flush(true, |result| drop(sender.send(result)))?;
        synced.await.map_err(io::Error::other)?
    }

    pub fn sync_blocking(&self) -> io::Result<()> {
        let (sender, synced) = mpsc::channel();
        self.flush(true, move |result| drop(sender.send(result)))?;
        synced.recv().map_err(io::Error::other)?
    }

    pub fn disk_bytes(&self) -> u64 {
        self.with(|log| Ok(log.on_disk_size())).unwrap_or(0)
    }

    /// Frees the entries that can be read back from their files.
    pub fn trim_cache(&self) {
        self.0.lock().expect("no holder panics").iter().for_each(RaftLog::drain_cache_evictable);
    }

    /// Syncs and lets go of the files, whoever else still has a handle.
    pub fn close(&self) {
        let log = self.0.lock().expect("no holder panics").take();
        drop(log);
    }

    fn with<T>(&self, work: impl FnOnce(&mut RaftLog<Records>) -> io::Result<T>) -> io::Result<T> {
        self.0.lock().expect("no holder panics").as_mut().map_or(Err(io::Error::other("the log is closed")), work)
    }
}

/// The first record of a new log.
const MIN_FILE_BYTES: u64 = 18;

fn config(folder: &Path) -> Arc<raft_log::Config> {
    let mut config = raft_log::Config::new(folder.display());
    config.wal.chunk_max_size = Some(FILE_BYTES);
    config.wal.read_buffer_size = Some(1 << 20);
    // Writes are grouped before they become an entry, so the library need not wait for more.
    config.wal.flush_batch_wait = Some(Duration::ZERO);
    config.log_cache_capacity = Some(CACHE_BYTES);
    config.log_cache_max_items = Some(4096);
    Arc::new(config)
}

/// Oldest first.
fn log_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "wal"));
    files.sort();
    Ok(files)
}

/// A power cut can leave a file longer than what reached it, with zeros from some sector on. The library takes a record
/// that runs into them for damage, but one that runs into the end of the file for a torn write.
fn cut_zeroed_tail(file: &Path) -> io::Result<bool> {
    let bytes = fs::read(file)?;
    let written = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1).next_multiple_of(SECTOR_BYTES);
    if written < bytes.len() {
        File::options().write(true).open(file)?.set_len(written as u64)?;
    }
    Ok(written < bytes.len())
}

/// The library's errors name a file by the number in its name.
fn explain(error: io::Error, folder: &Path, files: &[PathBuf]) -> Error {
    let text = error.to_string();
    let is_named = |file: &&PathBuf| {
        let number = file.file_stem().and_then(|stem| stem.to_str()?.strip_prefix("r-"));
        number.is_some_and(|number| text.contains(number))
    };
    let path = files.iter().find(is_named).map_or(folder, |file| file);
    match error.kind() {
        ErrorKind::InvalidData | ErrorKind::UnexpectedEof | ErrorKind::Other => Error::damaged(path, text),
        _ => Error::io(path)(error),
    }
}

/// A leader's term and id, and an index. It sorts as Raft's log ids do.
type Place = ((u64, u64), u64);

fn place(id: LogId) -> Place {
    ((id.term, id.leader), id.index)
}

fn log_id(&((term, leader), index): &Place) -> LogId {
    LogId { term, leader, index }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Records;

impl raft_log::Types for Records {
    type LogId = Place;
    type LogPayload = Stored;
    type Vote = ((u64, u64), bool);
    type Callback = Done;
    type UserData = u64;

    fn log_index(&(_, index): &Place) -> u64 {
        index
    }

    fn payload_size(payload: &Stored) -> u64 {
        payload.0.encoded_len() as u64
    }
}

/// Told of the outcome even if the library's writer dies first.
struct Done(Option<Box<dyn FnOnce(io::Result<()>) + Send + Sync>>);

impl raft_log::Callback for Done {
    fn send(mut self, result: io::Result<()>) {
        if let Some(done) = self.0.take() {
            done(result);
        }
    }
}

impl Drop for Done {
    fn drop(&mut self) {
        if let Some(done) = self.0.take() {
            done(Err(io::Error::other("an earlier write to the log failed")));
        }
    }
}

/// The format version, the message's length, a CRC-32 of those two, and the message. The library checksums the whole
/// record, but only after reading it, so a damaged length would pass for a torn tail.
#[derive(Clone, Debug)]
struct Stored(Payload);

impl Encode for Stored {
    fn encode<W: Write>(&self, mut writer: W) -> io::Result<usize> {
        // The same bytes as encoding the message whole, without copying a large proposal.
        let proposal = self.0.proposal.as_ref();
        let mut head = Payload { proposal: None, membership: self.0.membership.clone() }.encode_to_vec();
        if let Some(proposal) = proposal {
            prost::encoding::encode_key(1, prost::encoding::WireType::LengthDelimited, &mut head);
            prost::encoding::encode_varint(proposal.len() as u64, &mut head);
        }
        let proposal = proposal.map_or(&[][..], |proposal| proposal);
        let length = u32::try_from(head.len() + proposal.len()).map_err(io::Error::other)?;
        let numbers = [FORMAT_VERSION.to_le_bytes(), length.to_le_bytes()];
        let parts = [numbers.as_flattened(), &crc32fast::hash(numbers.as_flattened()).to_le_bytes(), &head, proposal];
        parts.iter().try_fold(0, |written, part| writer.write_all(part).map(|()| written + part.len()))
    }
}

impl Decode for Stored {
    fn decode<R: Read>(mut reader: R) -> io::Result<Self> {
        let invalid = |cause: String| io::Error::new(ErrorKind::InvalidData, cause);
        let mut numbers = [[0; 4]; 3];
        reader.read_exact(numbers.as_flattened_mut())?;
        let [version, length, checksum] = numbers.map(u32::from_le_bytes);
        if crc32fast::hash(numbers[..2].as_flattened()) != checksum {
            return Err(invalid("the checksum of an entry's length does not match".into()));
        }
        if version != FORMAT_VERSION {
            return Err(invalid(format!("an entry has the unknown format version {version}")));
        }
        let mut message = vec![0; length as usize];
        reader.read_exact(&mut message)?;
        Payload::decode(Bytes::from(message)).map(Self).map_err(|error| invalid(error.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A log of three entries of 2,000 bytes, and its one file.
    fn written() -> (tempfile::TempDir, PathBuf) {
        let folder = tempfile::tempdir().unwrap();
        Log::create(folder.path()).unwrap();
        let file = log_files(folder.path()).unwrap().remove(0);
        assert_eq!(fs::metadata(&file).unwrap().len(), MIN_FILE_BYTES);
        let payload = Payload { proposal: Some(vec![7; 2000].into()), membership: None };
        let entries = (0..3).map(|index| (LogId { term: 1, leader: 1, index }, payload.clone()));
        Log::open(folder.path()).unwrap().append(entries).unwrap();
        (folder, file)
    }

    fn entries_after(change: impl FnOnce(&mut Vec<u8>)) -> Result<usize, String> {
        let (folder, file) = written();
        let mut bytes = fs::read(&file).unwrap();
        change(&mut bytes);
        fs::write(&file, bytes).unwrap();
        match Log::open(folder.path()) {
            Ok(log) => Ok(log.read(0..9, usize::MAX).unwrap().len()),
            Err(error) => Err(error.to_string().replace(file.to_str().unwrap(), "FILE")),
        }
    }

    #[test]
    fn a_torn_tail_is_cut_off() {
        assert_eq!(entries_after(|_| {}), Ok(3));
        assert_eq!(entries_after(|bytes| bytes.truncate(5000)), Ok(2));
        assert_eq!(entries_after(|bytes| bytes[5120..].fill(0)), Ok(2));
        assert_eq!(entries_after(|bytes| bytes.resize(9000, 0)), Ok(3));
    }

    #[test]
    fn other_damage_names_the_file() {
        for place in (0..90).chain([1000, 3000, 6000]) {
            let error = entries_after(|bytes| bytes[place] ^= 0x40).unwrap_err();
            assert!(error.starts_with("FILE is damaged"), "byte {place}: {error}");
        }
        assert!(entries_after(Vec::clear).unwrap_err().starts_with("FILE is damaged"));
    }
}
