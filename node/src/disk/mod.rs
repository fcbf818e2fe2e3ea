//! A node's data folder, and the disk beneath it.
//!
//! All file access goes through the [`Disk`] that the node was given. The program passes [`SystemDisk`], and a test can
//! pass a [`MemoryDisk`], which forgets what was not synced when the test cuts its power.

mod folder;
mod frames;
pub mod log;
mod memory;
mod reserve;
pub mod segments;
mod snapshot;
mod system;
pub mod testimony;

use std::{
    any::Any,
    io::{self, Read, Seek, Write},
    ops::Range,
    path::{Path, PathBuf},
    time::SystemTime,
};

pub use self::{
    folder::Folder, log::Log, memory::MemoryDisk, segments::Segments, snapshot::Snapshots, system::SystemDisk,
};

/// A file system. Every method may block. A new, renamed or removed name is durable only after [`Self::sync_folder`].
pub trait Disk: Send + Sync {
    /// Creates a folder and its parents, unless they exist.
    fn create_folder(&self, folder: &Path) -> io::Result<()>;
    /// Removes a folder with all that it holds.
    fn remove_folder(&self, folder: &Path) -> io::Result<()>;
    fn sync_folder(&self, folder: &Path) -> io::Result<()>;
    /// Returns the paths of what a folder holds, in any order.
    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>>;
    fn exists(&self, path: &Path) -> io::Result<bool>;

    /// Creates a file, or empties the one that exists, and opens it for writing.
    fn create(&self, file: &Path) -> io::Result<Box<dyn DiskFile>>;
    /// Opens a file for reading, and for writing at its end.
    fn open(&self, file: &Path) -> io::Result<Box<dyn DiskFile>>;
    /// Maps a file that will not change any more.
    fn map(&self, file: &Path) -> io::Result<Box<dyn Mapping>>;
    fn file_bytes(&self, file: &Path) -> io::Result<u64>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, file: &Path) -> io::Result<()>;

    /// Creates a file if it is missing, and locks it until the result is dropped. Fails with `WouldBlock` if another
    /// process has the lock.
    fn lock(&self, file: &Path) -> io::Result<Box<dyn Any + Send + Sync>>;
    /// Returns how much room is left on the disk that holds a folder.
    fn free_bytes(&self, folder: &Path) -> io::Result<u64>;
}

/// An open file. What is written to it is durable only after [`Self::sync`].
pub trait DiskFile: Read + Write + Seek + Send {
    fn sync(&mut self) -> io::Result<()>;
    fn truncate(&mut self, bytes: u64) -> io::Result<()>;
    /// Extends the file with zeros to this size, and takes the disk space for all of it now.
    fn allocate(&mut self, bytes: u64) -> io::Result<()>;
}

/// A file's bytes as memory. Reading them waits for the disk, unless they are in the page cache.
pub trait Mapping: Send + Sync {
    fn bytes(&self) -> &[u8];
    /// Describes the file that now has the mapped one's name.
    fn stamp(&self) -> io::Result<Stamp>;
    /// Calls `found` with the parts of a range that are not in the page cache. It does not wait for the disk.
    fn find_uncached(&self, range: Range<usize>, found: &mut dyn FnMut(Range<usize>));
    /// Has the disk begin to read a range.
    fn prefetch(&self, range: Range<usize>);
    /// Waits until a range is in memory.
    fn read_in(&self, range: Range<usize>) -> io::Result<()>;
}

/// What shows that a file has been written to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    pub bytes: u64,
    pub modified: SystemTime,
}
