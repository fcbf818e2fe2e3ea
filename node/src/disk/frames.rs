//! Files of checksummed messages, which are replaced whole or not at all.
//!
//! A file is `bitshard`, the format version, and then frames: a length, a CRC-32 of the length and the message, and the
//! message. The length 2^32 − 1 ends the file. Numbers are 32 bits, little-endian.

use std::{
    fs::{self, File},
    io::{self, BufReader, BufWriter, ErrorKind, Read, Write},
    path::{Path, PathBuf},
};

use bytes::Bytes;
use prost::Message;

use super::FORMAT_VERSION;
use crate::Error;

const MAGIC: [u8; 8] = *b"bitshard";
const END: u32 = u32::MAX;
/// One sync of a whole large file would hold up the log's syncs behind it.
const SYNC_EVERY_BYTES: u64 = 8 << 20;

fn checksum(length: u32, message: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&length.to_le_bytes());
    hasher.update(message);
    hasher.finalize()
}

pub fn draft_of(path: &Path) -> PathBuf {
    path.with_extension("draft")
}

pub fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

pub struct Writer {
    file: BufWriter<File>,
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
        self.file.get_ref().sync_data()
    }
}

/// Replaces a file with the messages that `fill` pushes, durably.
pub fn write(path: &Path, fill: impl FnOnce(&mut Writer) -> io::Result<()>) -> Result<(), Error> {
    let draft = draft_of(path);
    let attempt = || {
        let mut writer = Writer { file: BufWriter::new(File::create(&draft)?), unsynced_bytes: 0 };
        writer.file.write_all(&MAGIC)?;
        writer.file.write_all(&FORMAT_VERSION.to_le_bytes())?;
        fill(&mut writer)?;
        writer.frame(END, &[])?;
        writer.sync()?;
        fs::rename(&draft, path)?;
        path.parent().map_or(Ok(()), sync_folder)
    };
    attempt().inspect_err(|_| drop(fs::remove_file(&draft))).map_err(Error::io(path))
}

pub fn write_one(path: &Path, message: &impl Message) -> Result<(), Error> {
    write(path, |writer| writer.push(message))
}

pub struct Reader<'a> {
    path: &'a Path,
    file: BufReader<File>,
    file_bytes: u64,
}

impl<'a> Reader<'a> {
    pub fn open(path: &'a Path) -> Result<Self, Error> {
        let file = File::open(path).map_err(Error::io(path))?;
        let file_bytes = file.metadata().map_err(Error::io(path))?.len();
        let mut reader = Self { path, file: BufReader::new(file), file_bytes };
        let mut magic = [0; MAGIC.len()];
        reader.fill(&mut magic)?;
        if magic != MAGIC {
            return Err(Error::damaged(path, "it is not a bitshard file"));
        }
        match reader.number()? {
            FORMAT_VERSION => Ok(reader),
            version => Err(Error::UnknownFormat { path: path.to_owned(), version }),
        }
    }

    /// `None` at the end of the file.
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

pub fn read_one<M: Message + Default>(path: &Path) -> Result<M, Error> {
    let mut reader = Reader::open(path)?;
    let message = reader.first()?;
    reader.next::<M>()?.map_or(Ok(message), |_| Err(Error::damaged(path, "it holds more than one record")))
}

#[cfg(test)]
mod tests {
    use bitshard_proto::internal::Member;

    use super::*;

    #[test]
    fn any_changed_or_missing_byte_is_noticed() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("member");
        let member = Member { id: 7, address: "here:1".into() };
        write_one(&path, &member).unwrap();
        assert_eq!(read_one::<Member>(&path).unwrap(), member);

        let whole = fs::read(&path).unwrap();
        for place in 0..whole.len() {
            let mut changed = whole.clone();
            changed[place] ^= 0x10;
            for bytes in [&changed[..], &whole[..place]] {
                fs::write(&path, bytes).unwrap();
                let error = read_one::<Member>(&path).unwrap_err().to_string();
                assert!(error.contains(path.to_str().unwrap()), "{error}");
            }
        }
    }
}
