//! A [`Disk`] in memory, for tests. When its power is cut, it keeps only what was synced, and a part of the rest.
//!
//! A folder exists as long as it holds a file, and is durable as soon as one of its files is.

use std::{
    any::Any,
    collections::BTreeMap,
    io::{self, ErrorKind, Read, Seek, SeekFrom, Write},
    ops::Range,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
    time::UNIX_EPOCH,
};

use super::{Disk, DiskFile, Mapping, Stamp};

/// Clones are the same disk.
#[derive(Clone, Default)]
pub struct MemoryDisk(Arc<Shared>);

#[derive(Default)]
struct Shared {
    names: Mutex<Names>,
    /// `None` for a disk that never fills.
    capacity: Mutex<Option<u64>>,
    before_sync: Mutex<Option<SyncHook>>,
}

type SyncHook = Box<dyn FnMut(&MemoryDisk) + Send>;

#[derive(Default)]
struct Names {
    current: BTreeMap<PathBuf, SharedContent>,
    /// The names as of each folder's last sync.
    durable: BTreeMap<PathBuf, SharedContent>,
}

type SharedContent = Arc<Mutex<Content>>;

#[derive(Default)]
struct Content {
    bytes: Vec<u8>,
    synced_bytes: usize,
    /// The size that the file was extended to. Those zeros take room, but cannot be read.
    allocated_bytes: u64,
}

impl Content {
    fn size(&self) -> u64 {
        self.allocated_bytes.max(self.bytes.len() as u64)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}

impl MemoryDisk {
    /// Returns the disk as it would be after a power cut now. For each file, `kept` is given the number of bytes that
    /// were not synced, and chooses how many of them have reached the disk all the same.
    pub fn after_power_cut(&self, mut kept: impl FnMut(usize) -> usize) -> Self {
        let survive = |(path, content): (&PathBuf, &SharedContent)| {
            let &Content { ref bytes, synced_bytes, allocated_bytes } = &*lock(content);
            let synced_bytes = synced_bytes + kept(bytes.len() - synced_bytes);
            let content = Content { bytes: bytes[..synced_bytes].to_vec(), synced_bytes, allocated_bytes };
            (path.clone(), Arc::new(Mutex::new(content)))
        };
        let durable: BTreeMap<_, _> = lock(&self.0.names).durable.iter().map(survive).collect();
        let names = Mutex::new(Names { current: durable.clone(), durable });
        Self(Arc::new(Shared { names, capacity: Mutex::new(*lock(&self.0.capacity)), ..Shared::default() }))
    }

    /// Lets another program take all but this much of the disk, or with `None` give all of it back.
    pub fn leave_free(&self, bytes: Option<u64>) {
        *lock(&self.0.capacity) = bytes.map(|bytes| self.used_bytes() + bytes);
    }

    /// Has `watcher` called at the start of each sync, which is when a power cut loses the most.
    pub fn before_each_sync(&self, watcher: impl FnMut(&Self) + Send + 'static) {
        *lock(&self.0.before_sync) = Some(Box::new(watcher));
    }

    /// Returns every file's path and bytes.
    pub fn files(&self) -> Vec<(PathBuf, Vec<u8>)> {
        lock(&self.0.names).current.iter().map(|(path, content)| (path.clone(), lock(content).bytes.clone())).collect()
    }

    /// Changes what a file holds, as a failing disk might. Mappings that exist do not see it.
    pub fn corrupt(&self, file: &Path, change: impl FnOnce(&mut Vec<u8>)) {
        let content = self.content(file).expect("the file exists");
        let Content { bytes, synced_bytes, .. } = &mut *lock(&content);
        change(bytes);
        *synced_bytes = bytes.len();
    }

    fn begin_sync(&self) {
        lock(&self.0.before_sync).iter_mut().for_each(|watcher| watcher(self));
    }

    fn used_bytes(&self) -> u64 {
        lock(&self.0.names).current.values().map(|content| lock(content).size()).sum()
    }

    fn room(&self) -> u64 {
        lock(&self.0.capacity).map_or(1 << 40, |capacity| capacity.saturating_sub(self.used_bytes()))
    }

    fn content(&self, file: &Path) -> io::Result<SharedContent> {
        lock(&self.0.names).current.get(file).cloned().ok_or(ErrorKind::NotFound.into())
    }
}

impl Disk for MemoryDisk {
    fn create_folder(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn remove_folder(&self, folder: &Path) -> io::Result<()> {
        let names = &mut *lock(&self.0.names);
        for files in [&mut names.current, &mut names.durable] {
            files.retain(|path, _| !path.starts_with(folder));
        }
        Ok(())
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        self.begin_sync();
        let Names { current, durable } = &mut *lock(&self.0.names);
        let is_inside = |path: &PathBuf| path.parent() == Some(folder);
        durable.retain(|path, _| !is_inside(path));
        durable.extend(
            current.iter().filter(|(path, _)| is_inside(path)).map(|(path, file)| (path.clone(), file.clone())),
        );
        Ok(())
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        Ok(lock(&self.0.names).current.keys().filter(|path| path.parent() == Some(folder)).cloned().collect())
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        Ok(lock(&self.0.names).current.keys().any(|file| file.starts_with(path)))
    }

    fn create(&self, file: &Path) -> io::Result<Box<dyn DiskFile>> {
        let content = lock(&self.0.names).current.entry(file.to_owned()).or_default().clone();
        *lock(&content) = Content::default();
        Ok(Box::new(MemoryFile { disk: self.clone(), content, position: 0 }))
    }

    fn open(&self, file: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(MemoryFile { disk: self.clone(), content: self.content(file)?, position: 0 }))
    }

    fn map(&self, file: &Path) -> io::Result<Box<dyn Mapping>> {
        let bytes = lock(&*self.content(file)?).bytes.clone();
        Ok(Box::new(MemoryMapping { disk: self.clone(), path: file.to_owned(), bytes }))
    }

    fn file_bytes(&self, file: &Path) -> io::Result<u64> {
        Ok(lock(&*self.content(file)?).size())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let files = &mut lock(&self.0.names).current;
        let content = files.remove(from).ok_or(ErrorKind::NotFound)?;
        files.insert(to.to_owned(), content);
        Ok(())
    }

    fn remove(&self, file: &Path) -> io::Result<()> {
        lock(&self.0.names).current.remove(file).map(drop).ok_or(ErrorKind::NotFound.into())
    }

    /// No other process can reach this disk.
    fn lock(&self, _: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        Ok(Box::new(()))
    }

    fn free_bytes(&self, _: &Path) -> io::Result<u64> {
        Ok(self.room())
    }
}

struct MemoryFile {
    disk: MemoryDisk,
    content: SharedContent,
    /// Where the next read starts. A write always goes to the end.
    position: u64,
}

impl Read for MemoryFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = lock(&self.content).bytes.get(self.position as usize..).unwrap_or_default().read(buffer)?;
        self.position += read as u64;
        Ok(read)
    }
}

impl Seek for MemoryFile {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let content = lock(&self.content);
        let mut cursor = io::Cursor::new(&content.bytes);
        cursor.set_position(self.position);
        self.position = cursor.seek(to)?;
        Ok(self.position)
    }
}

impl Write for MemoryFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match bytes.len().min(self.disk.room() as usize) {
            0 if !bytes.is_empty() => Err(ErrorKind::StorageFull.into()),
            fitting => lock(&self.content).bytes.write(&bytes[..fitting]),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl DiskFile for MemoryFile {
    fn sync(&mut self) -> io::Result<()> {
        self.disk.begin_sync();
        let content = &mut *lock(&self.content);
        content.synced_bytes = content.bytes.len();
        Ok(())
    }

    fn truncate(&mut self, bytes: u64) -> io::Result<()> {
        let content = &mut *lock(&self.content);
        content.bytes.truncate(bytes as usize);
        content.allocated_bytes = content.allocated_bytes.min(bytes);
        content.synced_bytes = content.synced_bytes.min(content.bytes.len());
        Ok(())
    }

    fn allocate(&mut self, bytes: u64) -> io::Result<()> {
        lock(&self.content).allocated_bytes = bytes;
        Ok(())
    }
}

/// A copy of a file, all of which is always in memory.
struct MemoryMapping {
    disk: MemoryDisk,
    path: PathBuf,
    bytes: Vec<u8>,
}

impl Mapping for MemoryMapping {
    fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn stamp(&self) -> io::Result<Stamp> {
        Ok(Stamp { bytes: self.disk.file_bytes(&self.path)?, modified: UNIX_EPOCH })
    }

    fn find_uncached(&self, _: Range<usize>, _: &mut dyn FnMut(Range<usize>)) {}

    fn prefetch(&self, _: Range<usize>) {}

    fn read_in(&self, _: Range<usize>) -> io::Result<()> {
        Ok(())
    }
}
