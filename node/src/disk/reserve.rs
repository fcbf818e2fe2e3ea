//! Disk space that a replica holds in a file, and gives back only to its own writes.
//!
//! Another program can fill the disk at any moment. The node can then still log votes, deletes and expiries, and write
//! a small snapshot, so it goes on serving reads. Each write that finds the disk full shortens the file, and tries again.

use std::{
    any::Any,
    io::{self, ErrorKind, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use super::{Disk, DiskFile, Mapping};

const RESERVE_BYTES: u64 = 8 << 20;
/// Whatever is given back and not used at once, another program may take.
const STEP_BYTES: u64 = 64 << 10;

/// A disk whose writes may use the reserve, and which counts the reserve as free.
#[derive(Clone)]
pub struct DiskWithReserve {
    disk: Arc<dyn Disk>,
    /// The reserve's file. It is locked while its size changes.
    reserve: Arc<Mutex<PathBuf>>,
}

impl DiskWithReserve {
    pub fn new(disk: Arc<dyn Disk>, reserve: PathBuf) -> Self {
        Self { disk, reserve: Arc::new(Mutex::new(reserve)) }
    }

    /// Brings the reserve to its full size, if the disk has room for it.
    pub fn refill(&self) -> io::Result<()> {
        let path = self.reserve.lock().expect("no holder panics");
        let held = self.disk.file_bytes(&path).unwrap_or(0);
        if held >= RESERVE_BYTES || self.disk.free_bytes(path.parent().unwrap_or(&path))? < RESERVE_BYTES - held {
            return Ok(());
        }
        let mut file = if held == 0 { self.disk.create(&path)? } else { self.disk.open(&path)? };
        file.allocate(RESERVE_BYTES)
    }

    /// Returns whether there was anything to give back.
    fn give_back(&self) -> bool {
        let path = self.reserve.lock().expect("no holder panics");
        let held = self.disk.file_bytes(&path).unwrap_or(0);
        held > 0 && self.disk.open(&path).and_then(|mut file| file.truncate(held.saturating_sub(STEP_BYTES))).is_ok()
    }

    /// Repeats an operation, which changes nothing if it fails, until the disk has room for it or the reserve is gone.
    fn with_room<T>(&self, mut operation: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        loop {
            match operation() {
                Err(error)
                    if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
                        && self.give_back() => {}
                result => return result,
            }
        }
    }

    fn wrap(&self, file: Box<dyn DiskFile>) -> Box<dyn DiskFile> {
        Box::new(FileWithReserve { file, disk: self.clone() })
    }
}

impl Disk for DiskWithReserve {
    fn create(&self, file: &Path) -> io::Result<Box<dyn DiskFile>> {
        self.with_room(|| self.disk.create(file)).map(|file| self.wrap(file))
    }

    fn open(&self, file: &Path) -> io::Result<Box<dyn DiskFile>> {
        self.disk.open(file).map(|file| self.wrap(file))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.with_room(|| self.disk.rename(from, to))
    }

    fn free_bytes(&self, folder: &Path) -> io::Result<u64> {
        let path = self.reserve.lock().expect("no holder panics");
        Ok(self.disk.free_bytes(folder)? + self.disk.file_bytes(&path).unwrap_or(0))
    }

    fn create_folder(&self, folder: &Path) -> io::Result<()> {
        self.disk.create_folder(folder)
    }

    fn remove_folder(&self, folder: &Path) -> io::Result<()> {
        self.disk.remove_folder(folder)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        self.disk.sync_folder(folder)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        self.disk.list(folder)
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        self.disk.exists(path)
    }

    fn map(&self, file: &Path) -> io::Result<Box<dyn Mapping>> {
        self.disk.map(file)
    }

    fn file_bytes(&self, file: &Path) -> io::Result<u64> {
        self.disk.file_bytes(file)
    }

    fn remove(&self, file: &Path) -> io::Result<()> {
        self.disk.remove(file)
    }

    fn lock(&self, file: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        self.disk.lock(file)
    }
}

struct FileWithReserve {
    file: Box<dyn DiskFile>,
    disk: DiskWithReserve,
}

impl Write for FileWithReserve {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.disk.with_room(|| self.file.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Read for FileWithReserve {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read(buffer)
    }
}

impl Seek for FileWithReserve {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.file.seek(to)
    }
}

impl DiskFile for FileWithReserve {
    /// A sync is never repeated, because a failed one may have dropped what it was to write.
    fn sync(&mut self) -> io::Result<()> {
        self.file.sync()
    }

    fn truncate(&mut self, bytes: u64) -> io::Result<()> {
        self.file.truncate(bytes)
    }

    fn allocate(&mut self, bytes: u64) -> io::Result<()> {
        self.file.allocate(bytes)
    }
}
