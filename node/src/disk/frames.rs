//! Files of checksummed messages, which are replaced whole or not at all.
//!
//! A file is `bitshard`, the format version, and then frames: a length, a CRC-32 of the length and the message, and the
//! message. The length 2^32 − 1 ends the file. Numbers are 32 bits, little-endian.
//!
//! A file's format version is the feature level of its content, not that of the program which wrote it. So until a
//! cluster's level has risen, the release before can still read every file.

use std::{
    io::{self, BufReader, BufWriter, ErrorKind, Read, Write},
    path::{Path, PathBuf},
};

use bitshard_core::{FeatureLevel, Wire};
use bytes::Bytes;
use prost::Message;

use super::{Disk, DiskFile};
use crate::Error;

const MAGIC: [u8; 8] = *b"bitshard";
const END: u32 = u32::MAX;
/// One sync of a whole large file would hold up the log's syncs behind it.
pub const SYNC_EVERY_BYTES: u64 = 8 << 20;

fn checksum(length: u32, message: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&length.to_le_bytes());
    hasher.update(message);
    hasher.finalize()
}

/// Returns how a file begins.
pub fn header(level: FeatureLevel) -> Vec<u8> {
    [&MAGIC[..], &level.number().to_le_bytes()].concat()
}

/// Returns the path at which a file is written before it is renamed into place.
pub fn draft_of(path: &Path) -> PathBuf {
    path.with_extension("draft")
}

pub struct Writer {
    file: BufWriter<Box<dyn DiskFile>>,
    unsynced_bytes: u64,
}

impl Writer {
    pub fn push(&mut self, message: &impl Message) -> io::Result<()> {
        let message = message.encode_to_vec();
        let length = u32::try_from(message.len()).ok().filter(|&length| length != END);
        self.frame(length.ok_or(ErrorKind::FileTooLarge)?, &message)?;
        self.unsynced_bytes += message.len() as u64;
        if self.unsynced_bytes >= SYNC_EVERY_BYTES { self.sync() } else { Ok(()) }
    }

    fn frame(&mut self, length: u32, message: &[u8]) -> io::Result<()> {
        self.file.write_all(&length.to_le_bytes())?;
        self.file.write_all(&checksum(length, message).to_le_bytes())?;
        self.file.write_all(message)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.unsynced_bytes = 0;
        self.file.flush()?;
        self.file.get_mut().sync()
    }
}

/// Replaces a file with the messages that `fill` pushes, durably.
pub fn write(
    disk: &dyn Disk,
    path: &Path,
    level: FeatureLevel,
    fill: impl FnOnce(&mut Writer) -> io::Result<()>,
) -> Result<(), Error> {
    let draft = draft_of(path);
    let attempt = || {
        let mut writer = Writer { file: BufWriter::new(disk.create(&draft)?), unsynced_bytes: 0 };
        writer.file.write_all(&header(level))?;
        fill(&mut writer)?;
        writer.frame(END, &[])?;
        writer.sync()?;
        disk.rename(&draft, path)?;
        path.parent().map_or(Ok(()), |folder| disk.sync_folder(folder))
    };
    attempt().inspect_err(|_| drop(disk.remove(&draft))).map_err(Error::io(path))
}

pub fn write_one<T: Wire<Message: Message>>(
    disk: &dyn Disk,
    path: &Path,
    level: FeatureLevel,
    value: &T,
) -> Result<(), Error> {
    write(disk, path, level, |writer| writer.push(&value.to_message()))
}

pub struct Reader<'a> {
    path: &'a Path,
    file: BufReader<Box<dyn DiskFile>>,
    file_bytes: u64,
}

impl<'a> Reader<'a> {
    pub fn open(disk: &dyn Disk, path: &'a Path) -> Result<Self, Error> {
        let file = disk.open(path).map_err(Error::io(path))?;
        let file_bytes = disk.file_bytes(path).map_err(Error::io(path))?;
        let mut reader = Self { path, file: BufReader::new(file), file_bytes };
        let mut magic = [0; MAGIC.len()];
        reader.fill(&mut magic)?;
        if magic != MAGIC {
            return Err(Error::damaged(path, "it is not a bitshard file"));
        }
        match reader.number()? {
            version if (1..=FeatureLevel::LATEST.number()).contains(&version) => Ok(reader),
            version => Err(Error::UnknownFormat { path: path.to_owned(), version }),
        }
    }

    /// Returns the next message, or `None` at the end of the file.
    pub fn next<M: Message + Default>(&mut self) -> Result<Option<M>, Error> {
        let (length, expected) = (self.number()?, self.number()?);
        if length != END && u64::from(length) > self.file_bytes {
            return Err(Error::damaged(self.path, "it is cut short"));
        }
        let mut message = vec![0; if length == END { 0 } else { length as usize }];
        self.fill(&mut message)?;
        if checksum(length, &message) != expected {
            return Err(Error::damaged(self.path, "a checksum does not match"));
        }
        let decoded = (length != END).then(|| M::decode(Bytes::from(message)));
        decoded.transpose().map_err(|error| Error::damaged(self.path, error))
    }

    pub fn first<M: Message + Default>(&mut self) -> Result<M, Error> {
        self.next()?.ok_or_else(|| Error::damaged(self.path, "it is empty"))
    }

    fn number(&mut self) -> Result<u32, Error> {
        let mut bytes = [0; 4];
        self.fill(&mut bytes).map(|()| u32::from_le_bytes(bytes))
    }

    fn fill(&mut self, buffer: &mut [u8]) -> Result<(), Error> {
        self.file.read_exact(buffer).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => Error::damaged(self.path, "it is cut short"),
            _ => Error::io(self.path)(error),
        })
    }
}

/// Reads a file that [`write_one`] wrote.
pub fn read_one<T: Wire<Message: Message + Default>>(disk: &dyn Disk, path: &Path) -> Result<T, Error> {
    let mut reader = Reader::open(disk, path)?;
    let value = T::from_message(reader.first()?).map_err(|malformed| Error::damaged(path, malformed))?;
    reader.next::<T::Message>()?.map_or(Ok(value), |_| Err(Error::damaged(path, "it holds more than one record")))
}

#[cfg(test)]
mod tests {
    use bitshard_cluster::map::Member;

    use super::*;
    use crate::disk::MemoryDisk;

    #[test]
    fn any_changed_or_missing_byte_is_noticed() {
        let (disk, path) = (&MemoryDisk::default(), Path::new("data/member"));
        let member = Member { id: 7.into(), address: "here:1".into() };
        write_one(disk, path, FeatureLevel::ONE, &member).unwrap();
        assert_eq!(read_one::<Member>(&disk.after_power_cut(|_| 0), path).unwrap(), member);

        let mut whole = Vec::new();
        disk.open(path).unwrap().read_to_end(&mut whole).unwrap();
        for place in 0..whole.len() {
            let mut changed = whole.clone();
            changed[place] ^= 0x10;
            for bytes in [&changed[..], &whole[..place]] {
                disk.create(path).unwrap().write_all(bytes).unwrap();
                let error = read_one::<Member>(disk, path).unwrap_err().to_string();
                assert!(error.contains(path.to_str().unwrap()), "{error}");
            }
        }
    }
}
