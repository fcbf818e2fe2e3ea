//! Snapshots on a disk in memory: what they write, what a power cut leaves, and what damage does.

use std::collections::BTreeMap;

use bitshard_bitmap::{Bitmap, CHUNKS, stored::Damage};
use bitshard_cluster::environment::Random;
use bitshard_core::{FeatureLevel, Kind, NodeId, fragment::LogPosition, slot::Slot};

use super::*;
use crate::{
    disk::MemoryDisk,
    state::{keyspace::RecordKey, sizes::MIN_STORED_BYTES, value::Value},
};

const DAY_BYTES: usize = 100_000;

/// A replica's state and its snapshots.
struct Store {
    disk: MemoryDisk,
    snapshots: Snapshots,
    state: State,
}

fn key(name: &str) -> RecordKey<'_> {
    RecordKey { slot: Slot::of(name.as_bytes()), namespace: 0, name: name.as_bytes() }
}

fn noise(seed: u64, len: usize) -> Value {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    Value::Bitmap(Bitmap::from_bytes(&bytes).unwrap())
}

impl Store {
    fn open(disk: MemoryDisk) -> Result<Self, Error> {
        let segments =
            Segments::new(Arc::new(disk.clone()), "data/segments".into(), Random::system(), MIN_STORED_BYTES);
        let snapshots = Snapshots::new(Arc::new(disk.clone()), "data/snapshot".into(), segments, Random::system().id());
        let state = snapshots.read(Random::system().id())?;
        snapshots.segments.remove_strays()?;
        Ok(Self { disk, snapshots, state })
    }

    fn with_days(days: u64, level: FeatureLevel) -> Self {
        let mut store = Self::open(MemoryDisk::default()).unwrap();
        store.state.level = level;
        (0..days).for_each(|day| store.put(&format!("day:{day}"), noise(day, DAY_BYTES)));
        store
    }

    fn next_position(&mut self) -> LogPosition {
        let index = LogId::index_after(self.state.applied);
        self.state.applied = Some(LogId { term: 1, leader: NodeId(1), index });
        LogPosition { term: 1, index }
    }

    fn put(&mut self, name: &str, value: Value) {
        let position = self.next_position();
        self.state.keys.put(key(name), value, None, position);
    }

    fn edit(&mut self, name: &str, edit: impl FnOnce(&mut Value)) {
        let position = self.next_position();
        self.state.keys.get(key(name)).unwrap().value.bitmap().map_or(Ok(()), |bits| bits.load(0..CHUNKS)).unwrap();
        self.state.keys.edit(key(name), position, edit);
    }

    /// Writes a snapshot, and returns the size of the files that are new or have changed.
    fn snapshot(&mut self) -> usize {
        let before = BTreeMap::from_iter(self.disk.files());
        if self.state.uses_segments() {
            self.snapshots.segments.spill(&mut self.state).unwrap();
        }
        self.snapshots.write(self.state.clone()).unwrap();
        self.disk
            .files()
            .iter()
            .filter(|(path, bytes)| before.get(path) != Some(bytes))
            .map(|(_, bytes)| bytes.len())
            .sum()
    }

    fn compact_all(&mut self) {
        self.snapshots.segments.all().iter().for_each(|file| file.set_retired(true));
        self.snapshot();
    }

    /// Returns every key's pieces.
    fn contents(&self) -> Result<BTreeMap<Vec<u8>, Vec<u8>>, Damage> {
        let mut contents = BTreeMap::<_, Vec<u8>>::new();
        for fragment in self.state.keys.clone().into_fragments(Encoding::Pieces, |_| true) {
            let fragment = fragment?;
            contents.entry(fragment.name.to_vec()).or_default().extend(&fragment.piece[..]);
        }
        Ok(contents)
    }

    fn disk_bytes(&self) -> usize {
        self.disk.files().iter().map(|(_, bytes)| bytes.len()).sum()
    }
}

fn names(count: u32) -> Value {
    let mut value = Value::empty(Kind::Dictionary, 1.into());
    let Value::Dictionary(dictionary) = &mut value else { unreachable!() };
    (0..count).for_each(|number| _ = Arc::make_mut(dictionary).assign(format!("user-{number}").as_bytes()));
    value
}

#[test]
fn a_snapshot_writes_what_has_changed_whatever_else_there_is_and_after_a_restart_too() {
    let mut store = Store::with_days(100, FeatureLevel::TWO);
    (0..100_000).for_each(|number| store.put(&format!("flag:{number}"), noise(number, 9)));
    store.put("users", names(300_000));
    assert!(store.snapshot() > 15_000_000);
    let mut store = Store::open(store.disk).unwrap();
    assert!(store.state.keys.get(key("day:7")).unwrap().value.sizes().heap < 200);

    store.edit("day:99", |value| _ = value.bitmap_mut().unwrap().set(70_000, true));
    store.edit("users", |value| {
        let Value::Dictionary(dictionary) = value else { unreachable!() };
        Arc::make_mut(dictionary).assign(b"newcomer");
    });
    let written = store.snapshot();
    assert!(written < 400_000, "{written}");
    assert!(Store::open(store.disk.clone()).unwrap().contents() == store.contents());
}

#[test]
fn a_power_cut_at_any_sync_of_a_conversion_a_snapshot_or_a_compaction_leaves_the_old_state_or_the_new() {
    let steps: [fn(&mut Store); 3] = [
        |store| store.state.level = FeatureLevel::TWO,
        |store| store.edit("day:1", |value| _ = value.bitmap_mut().unwrap().fill(5, 70_000, true)),
        |store| {
            store.put("day:2", noise(9, 20));
            store.snapshots.segments.all().iter().for_each(|file| file.set_retired(true));
        },
    ];
    let mut store = Store::with_days(4, FeatureLevel::ONE);
    store.snapshot();
    for step in steps {
        let (old, remains) = (store.contents(), Arc::new(Mutex::new(Vec::new())));
        let found = remains.clone();
        store.disk.before_each_sync(move |disk| {
            found
                .lock()
                .unwrap()
                .extend([0, 1, 2].map(|halves| disk.after_power_cut(|unsynced| unsynced * halves / 2)));
        });
        step(&mut store);
        store.snapshot();
        let (new, remains) = (store.contents(), std::mem::take(&mut *remains.lock().unwrap()));
        assert!(remains.len() >= 3 * 6);
        for contents in remains.into_iter().map(|disk| Store::open(disk).unwrap().contents()) {
            assert!(contents.is_ok() && (contents == old || contents == new));
        }
        assert!(Store::open(store.disk.after_power_cut(|_| 0)).unwrap().contents() == new);
    }
    assert!(!store.snapshots.has_format_1() && store.disk_bytes() < 3 * DAY_BYTES + 10_000);
}

#[test]
fn any_flipped_cut_or_missing_segment_is_an_error_that_names_it() {
    let mut store = Store::with_days(2, FeatureLevel::TWO);
    store.snapshot();
    let segments = store.disk.files().into_iter().filter(|(path, _)| path.extension().is_some());
    for (path, bytes) in segments {
        let check = |harm: &dyn Fn(&MemoryDisk)| {
            let disk = store.disk.after_power_cut(|_| 0);
            harm(&disk);
            let said = Store::open(disk).map_or_else(|error| error.to_string(), |it| it.contents().unwrap_err().0);
            assert!(said.starts_with(&format!("{} is damaged: ", path.display())), "{said}");
        };
        for place in (0..bytes.len()).step_by(bytes.len() / 40).chain([bytes.len() - 1]) {
            check(&|disk| disk.corrupt(&path, |bytes| bytes[place] ^= 4));
            check(&|disk| disk.corrupt(&path, |bytes| bytes.truncate(place)));
        }
        check(&|disk| disk.remove(&path).unwrap());
    }
}

#[test]
fn a_scrub_finds_damage_and_compaction_leaves_only_the_spoilt_key_behind() {
    let mut store = Store::with_days(3, FeatureLevel::TWO);
    store.snapshot();
    let (path, _) = store.disk.files().into_iter().max_by_key(|(_, bytes)| bytes.len()).unwrap();
    store.disk.corrupt(&path, |bytes| bytes[DAY_BYTES * 3 / 2] ^= 1);
    let mut store = Store::open(store.disk).unwrap();
    while store.snapshots.segments.all().iter().any(|file| file.awaits_scrub()) {
        store.snapshots.segments.scrub(2).unwrap();
    }
    assert!(store.snapshots.segments.damage().unwrap().0.contains("block at byte 131072"));

    store.compact_all();
    let is_spoilt = |name: &&str| store.state.keys.get(key(name)).unwrap().value.pieces().any(|piece| piece.is_err());
    let spoilt: Vec<&str> = ["day:0", "day:1", "day:2"].into_iter().filter(is_spoilt).collect();
    assert_eq!(spoilt.len(), 1);
    store.put(spoilt[0], noise(0, 5));
    store.snapshot();
    assert!(store.snapshots.segments.damage().is_none() && !store.disk.exists(&path).unwrap());
}

#[test]
fn a_segment_stays_while_a_clone_reads_it_and_a_full_disk_leaves_no_stray() {
    let mut store = Store::with_days(2, FeatureLevel::TWO);
    store.snapshot();
    let clone = store.state.clone();
    store.compact_all();
    assert!(store.disk_bytes() > 4 * DAY_BYTES);
    drop(clone);
    store.snapshots.segments.remove_unused();
    let before = store.disk_bytes();
    assert!(before < 3 * DAY_BYTES);

    store.put("day:2", noise(2, DAY_BYTES));
    store.disk.leave_free(Some(5000));
    assert!(store.snapshots.write(store.state.clone()).is_err());
    assert_eq!(store.disk_bytes(), before);
}
