//! The backup file, as `docs/formats.md` specifies it. Version 1 is frozen: every later release must read it.
//!
//! Each frame's checksum covers the whole file up to that point, so a lost, repeated or swapped frame is detected. A
//! file is complete only if it stops right after its end frame.

use std::io::{self, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use bitshard_core::limits::DATABASES;
use bitshard_proto::v1::{BackupResponse, Kind, Record};
use bytes::Bytes;
use crc32fast::Hasher;
use jiff::Timestamp;
use prost::Message;

const MAGIC: &[u8; 16] = b"bitshard backup\n";
const VERSION: u32 = 1;
const START: u8 = 1;
const RECORDS: u8 = 2;
const END: u8 = 3;
/// A frame is written once its records take at least this many bytes.
const FULL_FRAME_BYTES: usize = 1 << 20;
const FRAME_BYTES: usize = 8 << 20;

/// What a backup holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Contents {
    pub started: Timestamp,
    /// The number of keys, including dictionaries.
    pub keys: u64,
    pub dictionaries: u64,
    pub file_bytes: u64,
}

/// Tracks a backup's checksum and totals, and checks that every key's records are complete.
#[derive(Default)]
struct Totals {
    contents: Contents,
    checksum: Hasher,
    /// The database and name of the key whose last record has not been seen yet.
    open_key: Option<(u32, Bytes)>,
}

impl Totals {
    fn add_bytes(&mut self, bytes: &[u8]) {
        self.checksum.update(bytes);
        self.contents.file_bytes += bytes.len() as u64;
    }

    /// Returns the checksum that ends the current frame. Later checksums do not cover these four bytes, because feeding
    /// a CRC its own value resets it to a constant, which would lose the earlier frames.
    fn seal(&mut self) -> [u8; 4] {
        self.contents.file_bytes += 4;
        self.checksum.clone().finalize().to_le_bytes()
    }

    fn add_record(&mut self, record: &Record) -> Result<()> {
        ensure!(record.database < DATABASES, "a key is in database {}, which does not exist", record.database);
        ensure!(record.kind() != Kind::Unspecified, "a key is of an unknown kind; a later bitshard may read it");
        if let Some((database, key)) = self.open_key.take() {
            ensure!((database, &key) == (record.database, &record.key), "a key's records stop short");
        }
        if record.more {
            self.open_key = Some((record.database, record.key.clone()));
        } else {
            self.contents.keys += 1;
            self.contents.dictionaries += u64::from(record.kind() == Kind::Dictionary);
        }
        Ok(())
    }

    fn end_payload(&self) -> Result<[u8; 8]> {
        ensure!(self.open_key.is_none(), "the last key's records stop short");
        Ok(self.contents.keys.to_le_bytes())
    }
}

pub struct Writer<W> {
    file: W,
    totals: Totals,
    frame: BackupResponse,
    frame_bytes: usize,
}

impl<W: Write> Writer<W> {
    pub fn new(file: W, started: Timestamp) -> Result<Self> {
        let mut writer = Self { file, totals: Totals::default(), frame: BackupResponse::default(), frame_bytes: 0 };
        writer.totals.contents.started = started;
        writer.write(MAGIC)?;
        writer.write(&VERSION.to_le_bytes())?;
        writer.write_frame(START, &started.as_millisecond().to_le_bytes())?;
        Ok(writer)
    }

    pub fn add(&mut self, record: Record) -> Result<()> {
        self.totals.add_record(&record)?;
        self.frame_bytes += record.encoded_len();
        self.frame.records.push(record);
        if self.frame_bytes >= FULL_FRAME_BYTES { self.write_records() } else { Ok(()) }
    }

    pub fn contents(&self) -> &Contents {
        &self.totals.contents
    }

    pub fn file(&mut self) -> &mut W {
        &mut self.file
    }

    pub fn finish(mut self) -> Result<Contents> {
        if !self.frame.records.is_empty() {
            self.write_records()?;
        }
        self.write_frame(END, &self.totals.end_payload()?)?;
        Ok(self.totals.contents)
    }

    fn write_records(&mut self) -> Result<()> {
        self.frame_bytes = 0;
        let payload = std::mem::take(&mut self.frame).encode_to_vec();
        self.write_frame(RECORDS, &payload)
    }

    fn write_frame(&mut self, kind: u8, payload: &[u8]) -> Result<()> {
        ensure!(payload.len() <= FRAME_BYTES, "the router sent a record that is too large for a backup");
        self.write(&[kind])?;
        self.write(&(payload.len() as u32).to_le_bytes())?;
        self.write(payload)?;
        Ok(self.file.write_all(&self.totals.seal())?)
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.totals.add_bytes(bytes);
        self.file.write_all(bytes)
    }
}

pub struct Reader<R> {
    file: R,
    totals: Totals,
}

impl<R: Read> Reader<R> {
    pub fn new(file: R) -> Result<Self> {
        let mut reader = Self { file, totals: Totals::default() };
        let mut magic = Vec::new();
        reader.file.by_ref().take(MAGIC.len() as u64).read_to_end(&mut magic)?;
        ensure!(magic == MAGIC, "this is not a bitshard backup");
        reader.totals.add_bytes(&magic);
        let version = u32::from_le_bytes(reader.read_array()?);
        ensure!(version == VERSION, "the backup has format version {version}, and this bitshard reads only {VERSION}");
        let (kind, payload) = reader.read_frame()?;
        let started = payload.try_into().ok().filter(|_| kind == START).map(i64::from_le_bytes);
        let started = started.and_then(|started| Timestamp::from_millisecond(started).ok());
        reader.totals.contents.started = started.context("the backup is damaged: it has no start frame")?;
        Ok(reader)
    }

    /// Returns the next frame's records, or `None` after a valid end frame.
    pub fn next_records(&mut self) -> Result<Option<Vec<Record>>> {
        let at = self.totals.contents.file_bytes;
        let (kind, payload) = self.read_frame()?;
        self.decode(kind, payload).with_context(|| format!("the backup is damaged at byte {at}"))
    }

    pub fn contents(&self) -> &Contents {
        &self.totals.contents
    }

    fn decode(&mut self, kind: u8, payload: Vec<u8>) -> Result<Option<Vec<Record>>> {
        match kind {
            RECORDS => {
                let records = BackupResponse::decode(Bytes::from(payload))?.records;
                records.iter().try_for_each(|record| self.totals.add_record(record))?;
                Ok(Some(records))
            }
            END => {
                ensure!(payload == self.totals.end_payload()?, "it does not have as many keys as it says");
                ensure!(self.file.by_ref().take(1).read_to_end(&mut Vec::new())? == 0, "bytes follow its end");
                Ok(None)
            }
            _ => bail!("a frame is of the unknown kind {kind}"),
        }
    }

    fn read_frame(&mut self) -> Result<(u8, Vec<u8>)> {
        let at = self.totals.contents.file_bytes;
        let [kind] = self.read_array()?;
        let length = u32::from_le_bytes(self.read_array()?) as usize;
        ensure!(length <= FRAME_BYTES, "the backup is damaged at byte {at}: a frame is too long");
        let (mut payload, mut checksum) = (vec![0; length], [0; 4]);
        self.fill(&mut payload)?;
        self.totals.add_bytes(&payload);
        self.fill(&mut checksum)?;
        ensure!(checksum == self.totals.seal(), "the backup is damaged: the frame at byte {at} fails its checksum");
        Ok((kind, payload))
    }

    fn read_array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes)?;
        self.totals.add_bytes(&bytes);
        Ok(bytes)
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        match self.file.read_exact(bytes) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => bail!("the backup is cut off"),
            read => Ok(read?),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(key: &'static str, piece: Vec<u8>, more: bool) -> Record {
        Record { key: key.into(), kind: Kind::Bitmap.into(), piece: piece.into(), more, ..Record::default() }
    }

    fn write(records: &[Record]) -> Result<Vec<u8>> {
        let mut file = Vec::new();
        let mut writer = Writer::new(&mut file, Timestamp::UNIX_EPOCH)?;
        records.iter().try_for_each(|record| writer.add(record.clone()))?;
        let file_bytes = writer.finish()?.file_bytes;
        assert_eq!(file_bytes, file.len() as u64);
        Ok(file)
    }

    fn read(file: &[u8]) -> Result<Vec<Record>> {
        let (mut reader, mut all) = (Reader::new(file)?, Vec::new());
        while let Some(records) = reader.next_records()? {
            all.extend(records);
        }
        Ok(all)
    }

    #[test]
    fn every_cut_flipped_bit_and_addition_is_refused() {
        let records = [record("a", vec![1], true), record("a", vec![2], false), record("b", vec![3], false)];
        let file = write(&records).unwrap();
        assert_eq!(read(&file).unwrap(), records);
        for length in 0..file.len() {
            read(&file[..length]).unwrap_err();
        }
        for bit in 0..file.len() * 8 {
            let mut damaged = file.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            read(&damaged).unwrap_err();
        }
        read(&[&file[..], b"\0"].concat()).unwrap_err();
    }

    #[test]
    fn whole_frames_cannot_be_lost_or_swapped() {
        let records = [1, 2, 3].map(|byte| record("a", vec![byte; FULL_FRAME_BYTES], byte < 3));
        let file = write(&records).unwrap();
        assert_eq!(read(&file).unwrap(), records);
        let (head, frames) = file.split_at(MAGIC.len() + 4 + 17);
        let length = 9 + u32::from_le_bytes(frames[1..5].try_into().unwrap()) as usize;
        let (first, second, rest) = (&frames[..length], &frames[length..2 * length], &frames[2 * length..]);
        for damaged in [[head, second, first, rest].concat(), [head, first, rest].concat()] {
            assert!(read(&damaged).unwrap_err().to_string().contains("fails its checksum"));
        }
    }

    #[test]
    fn a_key_that_stops_short_is_never_written_as_whole() {
        write(&[record("a", vec![1], true)]).unwrap_err();
        write(&[record("a", vec![1], true), record("b", vec![1], false)]).unwrap_err();
    }
}
