//! A [`Disk`] in memory, for tests. When its power is cut, it keeps only what was synced, and a part of the rest.
//!
//! A folder exists as long as it holds a file, and is durable as soon as one of its files is.

use std::{
    any::Any,
    collections::BTreeMap,
    io::{self, ErrorKind, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
};

use super::{Disk, DiskFile};

#[derive(Default)]
pub struct MemoryDisk(Mutex<Names>);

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
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}

impl MemoryDisk {
    /// Returns the disk as it would be after a power cut now. For each file, `kept` is given the number of bytes that
    /// were not synced, and chooses how many of them have reached the disk all the same.
    pub fn after_power_cut(&self, mut kept: impl FnMut(usize) -> usize) -> Self {
        let survive = |(path, content): (&PathBuf, &SharedContent)| {
            let Content { bytes, synced_bytes } = &*lock(content);
            let synced_bytes = synced_bytes + kept(bytes.len() - synced_bytes);
            (path.clone(), Arc::new(Mutex::new(Content { bytes: bytes[..synced_bytes].to_vec(), synced_bytes })))
        };
        let durable: BTreeMap<_, _> = lock(&self.0).durable.iter().map(survive).collect();
        Self(Mutex::new(Names { current: durable.clone(), durable }))
    }

    fn content(&self, file: &Path) -> io::Result<SharedContent> {
        lock(&self.0).current.get(file).cloned().ok_or(ErrorKind::NotFound.into())
    }
}

impl Disk for MemoryDisk {
    fn create_folder(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn remove_folder(&self, folder: &Path) -> io::Result<()> {
        let names = &mut *lock(&self.0);
        for files in [&mut names.current, &mut names.durable] {
            files.retain(|path, _| !path.starts_with(folder));
        }
        Ok(())
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        let Names { current, durable } = &mut *lock(&self.0);
        let is_inside = |path: &PathBuf| path.parent() == Some(folder);
        durable.retain(|path, _| !is_inside(path));
        durable.extend(
            current.iter().filter(|(path, _)| is_inside(path)).map(|(path, file)| (path.clone(), file.clone())),
        );
        Ok(())
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        Ok(lock(&self.0).current.keys().filter(|path| path.parent() == Some(folder)).cloned().collect())
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        Ok(lock(&self.0).current.keys().any(|file| file.starts_with(path)))
    }

    fn create(&self, file: &Path) -> io::Result<Box<dyn DiskFile>> {
        let content = lock(&self.0).current.entry(file.to_owned()).or_default().clone();
        *lock(&content) = Content::default();
        Ok(Box::new(MemoryFile { content, position: 0 }))
    }

    fn open(&self, file: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(MemoryFile { content: self.content(file)?, position: 0 }))
    }

    fn file_bytes(&self, file: &Path) -> io::Result<u64> {
        Ok(lock(&*self.content(file)?).bytes.len() as u64)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let files = &mut lock(&self.0).current;
        let content = files.remove(from).ok_or(ErrorKind::NotFound)?;
        files.insert(to.to_owned(), content);
        Ok(())
    }

    fn remove(&self, file: &Path) -> io::Result<()> {
        lock(&self.0).current.remove(file).map(drop).ok_or(ErrorKind::NotFound.into())
    }

    /// No other process can reach this disk.
    fn lock(&self, _: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        Ok(Box::new(()))
    }

    fn free_bytes(&self, _: &Path) -> io::Result<u64> {
        Ok(1 << 40)
    }
}

struct MemoryFile {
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
        lock(&self.content).bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl DiskFile for MemoryFile {
    fn sync(&mut self) -> io::Result<()> {
        let content = &mut *lock(&self.content);
        content.synced_bytes = content.bytes.len();
        Ok(())
    }

    fn truncate(&mut self, bytes: u64) -> io::Result<()> {
        let content = &mut *lock(&self.content);
        content.bytes.truncate(bytes as usize);
        content.synced_bytes = content.synced_bytes.min(content.bytes.len());
        Ok(())
    }

    /// This disk never fills, so the zeros would only take memory.
    fn allocate(&mut self, _: u64) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }
}
