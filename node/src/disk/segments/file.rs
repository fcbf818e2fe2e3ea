//! One segment, as its readers use it.
//!
//! A block is checked before its first use, and again whenever it has left the page cache or its file has been changed.
//! A block that fails gives an error which names the file. The file's other blocks can still be read.

use std::{
    io::{self, ErrorKind, Read, Seek, SeekFrom},
    ops::Range,
    path::{Path, PathBuf},
    sync::{
        Mutex, OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use bitshard_bitmap::stored::{Damage, Segment};

use super::blocks::{BLOCK_BYTES, BlockSet, CHECKSUM_BYTES, REGION_BLOCKS, begin_checksum, blocks_of, regions_of};
use crate::disk::{Disk, Mapping, Stamp};

pub struct SegmentFile {
    id: u64,
    path: PathBuf,
    /// It is unset while the segment is being written, and if its file is missing or cut.
    mapped: OnceLock<Mapped>,
    /// The size without the checksums, once the segment is finished.
    bytes: OnceLock<usize>,
    /// The first damage that was found.
    damage: OnceLock<Damage>,
    /// Whether compaction has chosen the segment. Whatever is saved from then on is copied out of it.
    is_retired: AtomicBool,
    /// How many blocks the scrub has passed.
    scrubbed: AtomicUsize,
}

struct Mapped {
    mapping: Box<dyn Mapping>,
    /// The size of the blocks together. Their checksums follow.
    bytes: usize,
    stamp: Mutex<Stamp>,
    /// The blocks that were ever checked, those that have stayed in memory since, and those of which that was found
    /// just now.
    once_checked: BlockSet,
    checked: BlockSet,
    ready: BlockSet,
}

impl SegmentFile {
    pub(super) fn new(id: u64, path: PathBuf) -> Self {
        let (mapped, bytes, damage, is_retired, scrubbed) = Default::default();
        Self { id, path, mapped, bytes, damage, is_retired, scrubbed }
    }

    /// Maps a file that should have this many bytes of blocks. Fails only for a cause other than damage.
    pub(super) fn open(&self, disk: &dyn Disk, bytes: usize) -> io::Result<()> {
        self.bytes.get_or_init(|| bytes);
        let mapping = match disk.map(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.damaged("it is missing");
                return Ok(());
            }
            mapping => mapping?,
        };
        let (blocks, stamp) = (bytes.div_ceil(BLOCK_BYTES), mapping.stamp()?);
        let (expected, found) = (bytes + blocks * CHECKSUM_BYTES, mapping.bytes().len());
        if found != expected {
            self.damaged(format!("it has {found} bytes, and should have {expected}"));
            return Ok(());
        }
        let [once_checked, checked, ready] = [(); 3].map(|()| BlockSet::empty(blocks));
        self.mapped.get_or_init(|| Mapped { mapping, bytes, stamp: stamp.into(), once_checked, checked, ready });
        Ok(())
    }

    /// For a file whose checksums were just computed from the very bytes that are in the page cache.
    pub(super) fn note_all_checked(&self) {
        if let Some(mapped) = self.mapped.get() {
            [&mapped.once_checked, &mapped.checked].iter().for_each(|set| set.insert(0..self.blocks()));
            self.scrubbed.store(self.blocks(), Relaxed);
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.get().map_or(0, |&bytes| bytes as u64)
    }

    fn blocks(&self) -> usize {
        (self.bytes() as usize).div_ceil(BLOCK_BYTES)
    }

    pub fn damage(&self) -> Option<Damage> {
        self.damage.get().cloned()
    }

    pub fn is_retired(&self) -> bool {
        self.is_retired.load(Relaxed)
    }

    pub fn set_retired(&self, is_retired: bool) {
        self.is_retired.store(is_retired, Relaxed);
    }

    /// Makes the next use of each region ask the operating system again what is in memory.
    pub fn forget_ready(&self) {
        self.mapped.get().inspect(|mapped| mapped.ready.clear());
    }

    pub fn awaits_scrub(&self) -> bool {
        self.mapped.get().is_some() && self.scrubbed.load(Relaxed) < self.blocks()
    }

    pub fn scrub_again(&self) {
        self.scrubbed.store(0, Relaxed);
    }

    /// Notes damage if the file has been removed or cut.
    pub(super) fn look_at_file(&self) {
        self.mapped.get().inspect(|mapped| drop(self.check_stamp(mapped)));
    }

    /// Checks up to this many more blocks through plain reads, which keep nothing mapped, and returns how many. Damage
    /// is noted, and any other failure returned.
    pub(super) fn scrub(&self, disk: &dyn Disk, most_blocks: usize) -> io::Result<usize> {
        let first = self.scrubbed.fetch_add(most_blocks, Relaxed).min(self.blocks());
        let blocks = first..self.blocks().min(first + most_blocks);
        let Some(mapped) = self.mapped.get().filter(|mapped| self.check_stamp(mapped).is_ok()) else { return Ok(0) };
        let (mut file, mut buffer) = (disk.open(&self.path)?, vec![0; BLOCK_BYTES]);
        let mut checksums = vec![[0; CHECKSUM_BYTES]; blocks.len()];
        let mut read_at = |offset: usize, into: &mut [u8]| {
            let read = file.seek(SeekFrom::Start(offset as u64)).and_then(|_| file.read_exact(into));
            read.map_err(|error| self.damaged(format!("a read failed: {error}")))
        };
        let _noted = read_at(mapped.checksum_of(blocks.start).start, checksums.as_flattened_mut()).and_then(|()| {
            blocks.clone().zip(&checksums).try_for_each(|(block, checksum)| {
                let range = mapped.bytes_of(block..block + 1);
                read_at(range.start, &mut buffer[..range.len()])?;
                self.check(block, &buffer[..range.len()], checksum).inspect_err(|_| mapped.distrust())
            })
        });
        Ok(blocks.len())
    }

    /// Notes damage, and returns it.
    fn damaged(&self, cause: impl std::fmt::Display) -> Damage {
        let damage = Damage(format!("{} is damaged: {cause}", self.path.display()));
        if self.damage.set(damage.clone()).is_ok() {
            tracing::error!(%damage, "a segment is damaged");
        }
        damage
    }

    fn check(&self, block: usize, bytes: &[u8], checksum: &[u8]) -> Result<(), Damage> {
        let mut hasher = begin_checksum(self.id, block);
        hasher.update(bytes);
        let mismatch =
            || self.damaged(format!("the checksum of the block at byte {} does not match", block * BLOCK_BYTES));
        if hasher.finalize().to_le_bytes() == checksum { Ok(()) } else { Err(mismatch()) }
    }

    /// Notices a file that has been removed, cut or written to.
    fn check_stamp(&self, mapped: &Mapped) -> Result<(), Damage> {
        let result = match mapped.mapping.stamp() {
            Ok(now) if now.bytes != mapped.mapping.bytes().len() as u64 => Err(self.damaged("its size has changed")),
            Ok(now) => {
                let before = std::mem::replace(&mut *mapped.stamp.lock().expect("no holder panics"), now);
                if before == now {
                    return Ok(());
                }
                self.scrub_again();
                Ok(())
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Err(self.damaged("it is missing")),
            // Any other failure says nothing about the bytes, which have their checksums.
            Err(_) => return Ok(()),
        };
        mapped.distrust();
        result
    }

    /// Returns whether these blocks of a region are checked and in memory. If in doubt, it asks about the whole region.
    #[inline]
    fn is_region_ready(&self, mapped: &Mapped, region: usize, mask: u64) -> bool {
        if !mapped.ready.has(region, mask) && mapped.checked.region(region) != 0 && self.check_stamp(mapped).is_ok() {
            let bytes = mapped.bytes_of(region * REGION_BLOCKS..(region + 1) * REGION_BLOCKS);
            mapped.mapping.find_uncached(bytes, &mut |uncached| mapped.checked.remove(blocks_of(&uncached)));
            mapped.ready.set_region(region, mapped.checked.region(region));
        }
        mapped.ready.has(region, mask)
    }

    /// Returns the runs of those blocks of a range that are not ready.
    fn cold_blocks(&self, mapped: &Mapped, range: &Range<usize>) -> Vec<Range<usize>> {
        regions_of(blocks_of(range)).for_each(|(region, mask)| _ = self.is_region_ready(mapped, region, mask));
        let mut runs: Vec<Range<usize>> = Vec::new();
        for block in blocks_of(range).filter(|&block| !mapped.ready.has_all(block..block + 1)) {
            match runs.last_mut().filter(|run| run.end == block) {
                Some(run) => run.end += 1,
                None => runs.push(block..block + 1),
            }
        }
        runs
    }

    fn mapped_through(&self, end: usize) -> Option<&Mapped> {
        self.mapped.get().filter(|mapped| end <= mapped.bytes)
    }

    /// Reading bytes that nobody has loaded is a bug. It must still give no wrong bits.
    #[cold]
    fn load_late(&self, range: Range<usize>) -> &[u8] {
        if range.is_empty() {
            return &[];
        }
        debug_assert!(false, "{range:?} of {} was read, and never loaded", self.path.display());
        self.load(range.clone()).unwrap_or_else(|damage| panic!("{damage}"));
        Segment::bytes(self, range)
    }
}

impl Mapped {
    fn bytes_of(&self, blocks: Range<usize>) -> Range<usize> {
        blocks.start * BLOCK_BYTES..self.bytes.min(blocks.end * BLOCK_BYTES)
    }

    fn checksum_of(&self, block: usize) -> Range<usize> {
        self.checksums_of(&(block..block + 1))
    }

    fn checksums_of(&self, blocks: &Range<usize>) -> Range<usize> {
        self.bytes + blocks.start * CHECKSUM_BYTES..self.bytes + blocks.end * CHECKSUM_BYTES
    }

    fn distrust(&self) {
        self.checked.clear();
        self.ready.clear();
    }
}

impl Segment for SegmentFile {
    fn id(&self) -> u64 {
        self.id
    }

    fn bytes(&self, range: Range<usize>) -> &[u8] {
        match self.mapped_through(range.end) {
            Some(mapped) if mapped.once_checked.has_all(blocks_of(&range)) => &mapped.mapping.bytes()[range],
            _ => self.load_late(range),
        }
    }

    fn is_ready(&self, range: Range<usize>) -> bool {
        let Some(mapped) = self.mapped_through(range.end) else { return false };
        regions_of(blocks_of(&range)).all(|(region, mask)| self.is_region_ready(mapped, region, mask))
    }

    fn prefetch(&self, range: Range<usize>) {
        let Some(mapped) = self.mapped_through(range.end) else { return };
        for blocks in self.cold_blocks(mapped, &range) {
            mapped.mapping.prefetch(mapped.checksums_of(&blocks));
            mapped.mapping.prefetch(mapped.bytes_of(blocks));
        }
    }

    fn load(&self, range: Range<usize>) -> Result<(), Damage> {
        let unreadable = || self.damage().unwrap_or_else(|| self.damaged("it is shorter than the index says"));
        let mapped = self.mapped_through(range.end).ok_or_else(unreadable)?;
        for blocks in self.cold_blocks(mapped, &range) {
            self.check_stamp(mapped)?;
            for bytes in [mapped.checksums_of(&blocks), mapped.bytes_of(blocks.clone())] {
                mapped.mapping.read_in(bytes).map_err(|error| self.damaged(format!("a read failed: {error}")))?;
            }
            let all = mapped.mapping.bytes();
            for block in blocks.clone() {
                self.check(block, &all[mapped.bytes_of(block..block + 1)], &all[mapped.checksum_of(block)])?;
            }
            [&mapped.once_checked, &mapped.checked, &mapped.ready].iter().for_each(|set| set.insert(blocks.clone()));
        }
        Ok(())
    }
}
