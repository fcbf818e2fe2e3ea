//! The folder `segments`: immutable files that hold bitmaps' chunks, and the index of a snapshot.
//!
//! A segment is written once, synced, and then mapped. It is removed once nothing refers to it: no value, in the state or
//! in any clone of it, and not the snapshot on disk. A crash can leave segments that no snapshot lists, and the next start
//! removes those.

mod blocks;
mod file;
pub mod victims;
mod writer;

use std::{
    collections::BTreeMap,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, MutexGuard, RwLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use bitshard_bitmap::{
    Bitmap,
    stored::{Damage, Saved, SegmentRef},
};
use bitshard_cluster::environment::Random;
use bitshard_proto::internal::SegmentInfo;

pub use self::{file::SegmentFile, writer::SegmentWriter};
use super::Disk;
use crate::{
    Error,
    state::stored::{HoldsBitmaps, SegmentsById},
};

/// A segment is ended at about a thousandth of all of them together, within these sizes. Compacting one needs that much
/// free disk, and a process can map only so many files.
const SHARE_OF_ALL: u64 = 1024;
const LEAST_TARGET_BYTES: u64 = 32 << 20;
const MOST_TARGET_BYTES: u64 = 1 << 30;

pub struct Segments {
    disk: Arc<dyn Disk>,
    folder: PathBuf,
    random: Random,
    /// A bitmap of a smaller nominal size stays on the heap.
    min_stored_bytes: u64,
    files: Mutex<BTreeMap<u64, (SegmentRef, Arc<SegmentFile>)>>,
    /// Whoever changes the folder holds this for reading. It is `false` once the replica has stopped, since the folder may
    /// then be reused.
    is_open: RwLock<bool>,
    /// What the writers at work have written so far.
    writing_bytes: AtomicU64,
}

impl Segments {
    pub(super) fn new(disk: Arc<dyn Disk>, folder: PathBuf, random: Random, min_stored_bytes: u64) -> Self {
        let (files, writing_bytes) = Default::default();
        Self { disk, folder, random, min_stored_bytes, files, is_open: RwLock::new(true), writing_bytes }
    }

    /// Maps the segments that a snapshot lists. One that is missing or cut is damaged from the start.
    pub(super) fn open_listed(&self, listed: &[SegmentInfo]) -> Result<SegmentsById, Error> {
        let open = |info: &SegmentInfo| {
            let (segment, file) = self.add(info.id);
            file.open(&*self.disk, info.bytes as usize).map_err(Error::io(file.path()))?;
            Ok((info.id, segment))
        };
        listed.iter().map(open).collect()
    }

    /// Removes the files that a crash has left.
    pub fn remove_strays(&self) -> Result<(), Error> {
        let remove = || {
            let all = if self.disk.exists(&self.folder)? { self.disk.list(&self.folder)? } else { Vec::new() };
            let is_stray = |path: &&PathBuf| id_of(path).is_some_and(|id| !self.files().contains_key(&id));
            let strays: Vec<_> = all.iter().filter(is_stray).collect();
            // A killed process may have replaced the snapshot, and not yet have made that durable.
            self.folder
                .parent()
                .filter(|_| !strays.is_empty())
                .map_or(Ok(()), |parent| self.disk.sync_folder(parent))?;
            strays.into_iter().try_for_each(|path| self.disk.remove(path))
        };
        remove().map_err(Error::io(&self.folder))
    }

    /// Writes the dirty bitmaps of `holder`, and whatever its bitmaps have in retired segments. It changes no bitmap.
    pub fn save(&self, holder: &mut impl HoldsBitmaps) -> Result<Saved, Error> {
        self.write(|writer| {
            let (mut saved, mut result) = (Saved::default(), Ok(()));
            holder.exchange_bitmaps(&mut |bits: &Bitmap| {
                let belongs_in_segment = bits.nominal_bytes() >= self.min_stored_bytes || bits.stored_bytes() > 0;
                if result.is_ok() && (belongs_in_segment || bits.layout().is_some()) {
                    result = saved.save(bits, writer);
                }
                None
            });
            result.map(|()| saved)
        })
    }

    /// Moves the dirty bitmaps of `holder` to segments.
    pub fn spill(&self, holder: &mut impl HoldsBitmaps) -> Result<(), Error> {
        let saved = self.save(holder)?;
        holder.exchange_bitmaps(&mut |bits| saved.stored_form(bits));
        Ok(())
    }

    /// Makes segments of what `fill` appends. They are durable, and can be read, once this has returned.
    pub(super) fn write<T>(&self, fill: impl FnOnce(&mut SegmentWriter) -> io::Result<T>) -> Result<T, Error> {
        let written = self.while_open(|| {
            let mut writer = SegmentWriter::new(self);
            fill(&mut writer).and_then(|filled| writer.finish().map(|()| filled))
        });
        written.inspect_err(|_| self.remove_unused()).map_err(Error::io(&self.folder))
    }

    /// Removes the segments to which nothing refers. A file that cannot be removed is left for the next start.
    pub fn remove_unused(&self) {
        let _ = self.while_open(|| {
            let unused: Vec<_> = self.files().extract_if(.., |_, (segment, _)| !segment.is_shared()).collect();
            for (_, (_, file)) in unused {
                if let Some(error) = self.disk.remove(file.path()).err().filter(|it| it.kind() != ErrorKind::NotFound) {
                    tracing::warn!(%error, file = %file.path().display(), "cannot remove a segment");
                }
            }
            Ok(())
        });
    }

    pub fn file(&self, id: u64) -> Option<Arc<SegmentFile>> {
        self.files().get(&id).map(|(_, file)| file.clone())
    }

    pub fn all(&self) -> Vec<Arc<SegmentFile>> {
        self.files().values().map(|(_, file)| file.clone()).collect()
    }

    /// Notes damage in each segment whose file has been removed or cut.
    pub fn look_at_files(&self) {
        self.held(|_| true).iter().for_each(|(_, file)| file.look_at_file());
    }

    /// Checks up to this many blocks of the segments that await that.
    pub fn scrub(&self, mut most_blocks: usize) -> Result<(), Error> {
        for (_, file) in &self.held(SegmentFile::awaits_scrub) {
            if most_blocks > 0 {
                most_blocks -= file.scrub(&*self.disk, most_blocks).map_err(Error::io(file.path()))?;
            }
        }
        Ok(())
    }

    /// Returns some segments, whose files stay until the result is dropped.
    fn held(&self, is_wanted: impl Fn(&SegmentFile) -> bool) -> Vec<(SegmentRef, Arc<SegmentFile>)> {
        self.files().values().filter(|(_, file)| is_wanted(file)).cloned().collect()
    }

    /// Returns what is wrong with a segment, if anything is known to be.
    pub fn damage(&self) -> Option<Damage> {
        self.files().values().find_map(|(_, file)| file.damage())
    }

    /// Returns the size of the finished segments.
    pub fn disk_bytes(&self) -> u64 {
        self.files().values().map(|(_, file)| file.bytes()).sum()
    }

    pub fn writing_bytes(&self) -> u64 {
        self.writing_bytes.load(Relaxed)
    }

    /// Returns the size at which a new segment is ended.
    pub fn target_bytes(&self) -> u64 {
        (self.disk_bytes() / SHARE_OF_ALL).clamp(LEAST_TARGET_BYTES, MOST_TARGET_BYTES)
    }

    /// Waits for the writes in progress, and allows no others.
    pub(super) fn close(&self) {
        *self.is_open.write().expect("no holder panics") = false;
    }

    fn while_open<T>(&self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let is_open = self.is_open.read().expect("no holder panics");
        if *is_open { work() } else { Err(io::Error::other("the replica has stopped")) }
    }

    fn add(&self, id: u64) -> (SegmentRef, Arc<SegmentFile>) {
        let file = Arc::new(SegmentFile::new(id, self.folder.join(format!("{id:016x}.seg"))));
        let added = (SegmentRef::new(file.clone()), file);
        self.files().insert(id, added.clone());
        added
    }

    fn files(&self) -> MutexGuard<'_, BTreeMap<u64, (SegmentRef, Arc<SegmentFile>)>> {
        self.files.lock().expect("no holder panics")
    }
}

fn id_of(path: &Path) -> Option<u64> {
    u64::from_str_radix(path.file_name()?.to_str()?.strip_suffix(".seg")?, 16).ok()
}
