//! A file of the operating system, mapped into memory.
//!
//! Mapping is unsafe, and is done because copying is slow: see "Data on disk" in docs/performance.md.
#![expect(unsafe_code, reason = "a query reads mapped chunks in place")]

use std::{
    fs::{self, File},
    io,
    ops::Range,
    path::{Path, PathBuf},
};

use memmap2::{Advice, Mmap};

use super::bus_error;
use crate::disk::{Mapping, Stamp};

/// Linux reads no more than its read-ahead for one piece of advice, and that is at least this much.
const PREFETCH_STEP_BYTES: usize = 128 << 10;

pub struct SystemMapping {
    /// It comes first, so that it is dropped before the addresses can be used again.
    _named: bus_error::Named,
    map: Mmap,
    path: PathBuf,
    page_bytes: usize,
}

impl SystemMapping {
    pub fn open(path: &Path) -> io::Result<Self> {
        // SAFETY: A node never changes a file that it has mapped, and holds the folder's lock. If another program does,
        // the bytes are only ever read through checked indexes, and a read past a new end is a bus error.
        let map = unsafe { Mmap::map(&File::open(path)?)? };
        // Otherwise the kernel keeps the pages that a scan has used, and evicts those that were fetched for its next step.
        map.advise(Advice::Random)?;
        // SAFETY: The call has no preconditions.
        let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        Ok(Self { _named: bus_error::name(&map, path), map, path: path.to_owned(), page_bytes })
    }
}

impl Mapping for SystemMapping {
    #[inline]
    fn bytes(&self) -> &[u8] {
        &self.map
    }

    fn stamp(&self) -> io::Result<Stamp> {
        let metadata = fs::metadata(&self.path)?;
        Ok(Stamp { bytes: metadata.len(), modified: metadata.modified()? })
    }

    fn find_uncached(&self, range: Range<usize>, found: &mut dyn FnMut(Range<usize>)) {
        let first = range.start - range.start % self.page_bytes;
        let bytes = &self.map[first..range.end];
        let mut pages = vec![0_u8; bytes.len().div_ceil(self.page_bytes)];
        // SAFETY: `bytes` is mapped and begins at a page, and `pages` has a byte for each of its pages. After a failure
        // they are all still zero.
        unsafe { libc::mincore(bytes.as_ptr().cast_mut().cast(), bytes.len(), pages.as_mut_ptr().cast()) };
        if pages.iter().fold(1, |all, page| all & page) == 0 {
            let starts = (first..).step_by(self.page_bytes).zip(pages).filter(|(_, page)| page & 1 == 0);
            starts.for_each(|(start, _)| found(start.max(range.start)..range.end.min(start + self.page_bytes)));
        }
    }

    fn prefetch(&self, range: Range<usize>) {
        for start in range.clone().step_by(PREFETCH_STEP_BYTES) {
            let _ = self.map.advise_range(Advice::WillNeed, start, PREFETCH_STEP_BYTES.min(range.end - start));
        }
    }

    /// Linux from 5.14 on reports a failed read here. Elsewhere the first access finds it, as a bus error.
    fn read_in(&self, range: Range<usize>) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        if let Err(error) = self.map.advise_range(Advice::PopulateRead, range.start, range.len())
            && error.raw_os_error() == Some(libc::EFAULT)
        {
            return Err(io::Error::from_raw_os_error(libc::EIO));
        }
        let pages = self.map[range].iter().step_by(self.page_bytes);
        std::hint::black_box(pages.fold(0, |all, byte| all | byte));
        Ok(())
    }
}
