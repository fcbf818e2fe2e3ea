//! The operating system's files, as a [`Disk`].
#![expect(clippy::disallowed_methods, reason = "this is the real disk")]

mod bus_error;
mod mapping;

use std::{
    any::Any,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use self::mapping::SystemMapping;
use super::{Disk, DiskFile, Mapping};

pub struct SystemDisk;

impl Disk for SystemDisk {
    fn create_folder(&self, folder: &Path) -> io::Result<()> {
        fs::create_dir_all(folder)
    }

    fn remove_folder(&self, folder: &Path) -> io::Result<()> {
        fs::remove_dir_all(folder)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        File::open(folder)?.sync_all()
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        path.try_exists()
    }

    fn create(&self, file: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(File::create(file)?))
    }

    fn open(&self, file: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(File::options().read(true).append(true).open(file)?))
    }

    fn map(&self, file: &Path) -> io::Result<Box<dyn Mapping>> {
        Ok(Box::new(SystemMapping::open(file)?))
    }

    fn file_bytes(&self, file: &Path) -> io::Result<u64> {
        Ok(fs::metadata(file)?.len())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, file: &Path) -> io::Result<()> {
        fs::remove_file(file)
    }

    fn lock(&self, file: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        let file = File::options().create(true).append(true).open(file)?;
        file.try_lock()?;
        Ok(Box::new(file))
    }

    fn free_bytes(&self, folder: &Path) -> io::Result<u64> {
        fs4::available_space(folder)
    }
}

impl DiskFile for File {
    fn sync(&mut self) -> io::Result<()> {
        self.sync_data()
    }

    fn truncate(&mut self, bytes: u64) -> io::Result<()> {
        self.set_len(bytes)
    }

    fn allocate(&mut self, bytes: u64) -> io::Result<()> {
        fs4::FileExt::allocate(self, bytes)
    }
}
