//! The snapshot: the state as of one log entry. It is never replaced by an earlier one.
//!
//! In format 1 the file `snapshot` has a header, and then all the state's records. In format 2 it has only the header,
//! with a *manifest*. The records are then the *index*, which lies in segments and gives large bitmaps only by their
//! layouts. A record that has not changed stays where it is, as do chunks. So a snapshot writes what has changed.
//!
//! Segments are durable before the file that lists them is, and are removed only after it is replaced.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    io,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use bitshard_bitmap::stored::{SegmentRef, Sink};
use bitshard_cluster::node_status::LogId;
use bitshard_proto::internal::{Manifest, RecordPlace, SegmentInfo, SnapshotHeader, SnapshotRecord};
use prost::Message;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::{
    Disk, Segments,
    frames::{self, Reader},
    segments::victims::Listed,
};
use crate::{
    Error,
    state::{
        State,
        name::NameHasher,
        stored::{Encoding, HoldsBitmaps, SegmentsById},
    },
};

pub struct Snapshots {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    pub segments: Segments,
    /// Seeds the hashes of records.
    seed: u64,
    /// Locked while a snapshot is written. It is `None` once the replica has stopped, since the folder may then be reused.
    on_disk: Mutex<Option<OnDisk>>,
    listed: Mutex<Vec<Listed>>,
    /// The index of the first log entry that the snapshot does not cover.
    next_index: AtomicU64,
    has_format_1: AtomicBool,
}

/// What the file refers to.
#[derive(Default)]
struct OnDisk {
    /// Holding these keeps their files.
    segments: SegmentsById,
    /// Where each record is, by its hash.
    records: HashMap<u128, RecordPlace>,
}

impl Snapshots {
    pub(super) fn new(disk: Arc<dyn Disk>, path: PathBuf, segments: Segments, seed: u64) -> Self {
        let (listed, next_index, has_format_1) = Default::default();
        Self {
            disk,
            path,
            segments,
            seed,
            on_disk: Mutex::new(Some(OnDisk::default())),
            listed,
            next_index,
            has_format_1,
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn next_index(&self) -> u64 {
        self.next_index.load(Relaxed)
    }

    /// Returns whether there is a snapshot, and it has no manifest.
    pub fn has_format_1(&self) -> bool {
        self.has_format_1.load(Relaxed)
    }

    pub fn listed(&self) -> Vec<Listed> {
        self.listed.lock().expect("no holder panics").clone()
    }

    /// Returns the size of the file and of all the segments.
    pub fn disk_bytes(&self) -> u64 {
        self.disk.file_bytes(&self.path).unwrap_or(0) + self.segments.disk_bytes()
    }

    /// Returns the size of what is being written, if anything is.
    pub fn draft_bytes(&self) -> u64 {
        self.disk.file_bytes(&frames::draft_of(&self.path)).unwrap_or(0) + self.segments.writing_bytes()
    }

    /// Returns an empty state if no snapshot has been written yet. It reads no chunk that is in a segment.
    pub fn read(&self, hasher: NameHasher) -> Result<State, Error> {
        let _ = self.disk.remove(&frames::draft_of(&self.path));
        if !self.disk.exists(&self.path).map_err(Error::io(&self.path))? {
            return Ok(State::new(hasher));
        }
        let mut reader = Reader::open(&*self.disk, &self.path)?;
        let damaged = |malformed| Error::damaged(&self.path, malformed);
        let mut header: SnapshotHeader = reader.first()?;
        let manifest = header.manifest.take();
        let mut state = State::from_header(header, hasher).map_err(damaged)?;
        while let Some(record) = reader.next()? {
            state.absorb(record, &SegmentsById::new()).map_err(damaged)?;
        }
        if let Some(manifest) = &manifest {
            *self.on_disk() = Some(self.read_index(manifest, &mut state)?);
        }
        self.note_on_disk(LogId::index_after(state.applied), manifest.as_ref());
        Ok(state)
    }

    fn read_index(&self, manifest: &Manifest, state: &mut State) -> Result<OnDisk, Error> {
        let (segments, mut records) = (self.segments.open_listed(&manifest.segments)?, HashMap::new());
        let locate = |place: &RecordPlace| {
            let segment =
                segments.get(&place.segment).ok_or_else(|| Error::damaged(&self.path, "it lacks a segment"))?;
            Ok::<_, Error>((segment, place.offset as usize..place.offset as usize + place.bytes as usize))
        };
        manifest.records.iter().flat_map(locate).for_each(|(segment, range)| segment.prefetch(range));
        for place in &manifest.records {
            let (segment, range) = locate(place)?;
            segment.load(range.clone())?;
            let record = SnapshotRecord::decode(segment.bytes(range.clone()));
            let record = record.map_err(|error| Error::damaged(&self.path, error))?;
            state.absorb(record, &segments).map_err(|malformed| Error::damaged(&self.path, malformed))?;
            records.insert(xxh3_128_with_seed(segment.bytes(range), self.seed), *place);
        }
        Ok(OnDisk { segments, records })
    }

    /// Replaces the snapshot, unless that covers more of the log.
    pub fn write(&self, state: State) -> Result<(), Error> {
        let (mut on_disk, next_index) = (self.on_disk(), LogId::index_after(state.applied));
        let Some(on_disk) = on_disk.as_mut().filter(|_| next_index >= self.next_index()) else { return Ok(()) };
        if state.uses_segments() {
            let written = self.write_with_manifest(state, on_disk);
            self.segments.remove_unused();
            self.note_on_disk(next_index, Some(&written?));
        } else {
            frames::write(&*self.disk, &self.path, state.level, |writer| {
                writer.push(&state.header())?;
                state
                    .into_records(Encoding::Pieces)
                    .try_for_each(|record| writer.push(&record.map_err(io::Error::other)?))
            })?;
            self.note_on_disk(next_index, None);
        }
        Ok(())
    }

    fn write_with_manifest(&self, mut state: State, on_disk: &mut OnDisk) -> Result<Manifest, Error> {
        self.segments.spill(&mut state)?;
        let (header, level, mut used) = (state.header(), state.level, Used::default());
        state.exchange_bitmaps(&mut |bits| {
            bits.layout()
                .iter()
                .flat_map(|layout| &layout.segments)
                .for_each(|(segment, bytes)| used.add(segment, *bytes));
            None
        });

        let (mut places, mut records) = (Vec::new(), HashMap::new());
        self.segments.write(|writer| {
            for record in state.into_records(Encoding::Index) {
                let bytes = record.map_err(io::Error::other)?.encode_to_vec();
                let hash = xxh3_128_with_seed(&bytes, self.seed);
                let old =
                    on_disk.records.get(&hash).map(|place| (on_disk.segments[&place.segment].clone(), place.offset));
                let (segment, offset) = match old.filter(|(segment, _)| writer.keeps(segment)) {
                    Some(old) => old,
                    None => writer.append(&bytes, 1)?,
                };
                let place = RecordPlace { segment: segment.id(), offset, bytes: bytes.len() as u32 };
                used.add(&segment, place.bytes);
                places.push(place);
                records.insert(hash, place);
            }
            Ok(())
        })?;

        let manifest =
            Manifest { segments: used.0.values().map(|(_, live)| self.describe(live)).collect(), records: places };
        let segments: SegmentsById = used.0.into_iter().map(|(id, (segment, _))| (id, segment)).collect();
        // After a failure either file may be on disk, so the segments of both must stay.
        on_disk.segments.extend(segments.clone());
        let header = SnapshotHeader { manifest: Some(manifest.clone()), ..header };
        frames::write(&*self.disk, &self.path, level, |writer| writer.push(&header))?;
        *on_disk = OnDisk { segments, records };
        Ok(manifest)
    }

    fn describe(&self, used: &SegmentInfo) -> SegmentInfo {
        SegmentInfo { bytes: self.segments.file(used.id).map_or(0, |file| file.bytes() as u32), ..*used }
    }

    fn note_on_disk(&self, next_index: u64, manifest: Option<&Manifest>) {
        let records = manifest.iter().flat_map(|manifest| &manifest.records);
        let index_segments: BTreeSet<u64> = records.map(|place| place.segment).collect();
        let listed = manifest.iter().flat_map(|manifest| &manifest.segments).map(|info| Listed {
            id: info.id,
            bytes: info.bytes.into(),
            live_bytes: info.live_bytes.into(),
            is_index: index_segments.contains(&info.id),
        });
        *self.listed.lock().expect("no holder panics") = listed.collect();
        self.has_format_1.store(manifest.is_none(), Relaxed);
        self.next_index.store(next_index, Relaxed);
    }

    /// Waits for the writes in progress, and allows no others.
    pub fn close(&self) {
        let mut on_disk = self.on_disk();
        // Letting go of the listed segments must not get them removed.
        self.segments.close();
        *on_disk = None;
    }

    fn on_disk(&self) -> MutexGuard<'_, Option<OnDisk>> {
        self.on_disk.lock().expect("no holder panics")
    }
}

/// The segments that a snapshot uses, with their live bytes.
#[derive(Default)]
struct Used(BTreeMap<u64, (SegmentRef, SegmentInfo)>);

impl Used {
    fn add(&mut self, segment: &SegmentRef, bytes: u32) {
        let unused = || (segment.clone(), SegmentInfo { id: segment.id(), ..SegmentInfo::default() });
        let (_, info) = self.0.entry(segment.id()).or_insert_with(unused);
        info.live_bytes = info.live_bytes.saturating_add(bytes);
    }
}
