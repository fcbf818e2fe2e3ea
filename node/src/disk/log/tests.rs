//! The log after damage and after power cuts. `tests/fixtures` and the upgrade check hold it to the first release's
//! bytes.

use std::{io::Read, path::PathBuf};

use bitshard_cluster::environment::{Job, ThreadPool};

use super::*;
use crate::disk::MemoryDisk;

/// Starts no job, so that records are written only by `sync_blocking`, or when a test runs the tasks.
struct NoThreads;

impl ThreadPool for NoThreads {
    fn spawn_computing(&self, _: Job) {}
    fn spawn_blocking(&self, _: Job) {}
    fn block_in_place(&self, _: &mut dyn FnMut()) {}
}

fn open(disk: &Arc<MemoryDisk>) -> Result<Log, Error> {
    Log::open(disk.clone(), Path::new("log"), reach_file(disk, 1), Threads::new(NoThreads))
}

fn reach_file(disk: &Arc<MemoryDisk>, node: u64) -> ReachFile {
    ReachFile::new(disk.clone(), "data/reach".into(), NodeId(node))
}

fn new_log() -> (Arc<MemoryDisk>, Log) {
    let disk = Arc::new(MemoryDisk::default());
    Log::create(&*disk, Path::new("log")).unwrap();
    (disk.clone(), open(&disk).unwrap())
}

fn entry(term: u64, index: u64, bytes: usize) -> (LogId, Payload) {
    (LogId { term, leader: NodeId(1), index }, Payload::Proposal(vec![(term + index) as u8 | 1; bytes].into()))
}

/// Returns a disk whose log has this many entries of this size, and the log's files. Its reach is not recorded.
fn written(entries: u64, bytes: usize) -> (Arc<MemoryDisk>, Vec<PathBuf>) {
    let (disk, log) = new_log();
    log.append((0..entries).map(|index| entry(1, index, bytes))).unwrap();
    log.sync_blocking().unwrap();
    (disk.clone(), disk.list(Path::new("log")).unwrap())
}

fn change(disk: &MemoryDisk, file: &Path, edit: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = Vec::new();
    disk.open(file).unwrap().read_to_end(&mut bytes).unwrap();
    edit(&mut bytes);
    disk.create(file).unwrap().write_all(&bytes).unwrap();
}

fn count_entries(disk: &Arc<MemoryDisk>) -> Result<usize, String> {
    Ok(open(disk).map_err(|error| error.to_string())?.read(0..u64::MAX, u64::MAX).unwrap().len())
}

fn entries_after(edit: impl FnOnce(&mut Vec<u8>)) -> Result<usize, String> {
    let (disk, files) = written(3, 2000);
    change(&disk, &files[0], edit);
    count_entries(&disk)
}

#[test]
fn a_torn_tail_is_cut_off() {
    assert_eq!(entries_after(|_| {}), Ok(3));
    assert_eq!(entries_after(|bytes| bytes.truncate(5000)), Ok(2));
    assert_eq!(entries_after(|bytes| bytes[5120..].fill(0)), Ok(2));
    assert_eq!(entries_after(|bytes| bytes.resize(9000, 0)), Ok(3));
}

#[test]
fn other_damage_names_the_file() {
    let named = "log/r-00_000_000_000_000_000_000.wal is damaged";
    for place in (0..90).chain([1000, 3000, 6000]) {
        let error = entries_after(|bytes| bytes[place] ^= 0x40).unwrap_err();
        assert!(error.starts_with(named), "byte {place}: {error}");
    }
    assert!(entries_after(Vec::clear).unwrap_err().starts_with(named));
}

#[test]
fn an_older_file_that_is_cut_or_missing_is_an_error() {
    for (file, kept_bytes) in [(0, 0), (0, 5000), (1, 0), (1, 5000)] {
        let (disk, files) = written(10, 1 << 20);
        change(&disk, &files[file], |bytes| bytes.truncate(kept_bytes));
        assert!(count_entries(&disk).unwrap_err().starts_with(&format!("{} is damaged", files[file].display())));
        disk.remove(&files[file]).unwrap();
        assert!(count_entries(&disk).unwrap_err().contains("missing"));
    }
}

#[test]
fn an_end_that_was_synced_is_missed() {
    type Harm = fn(&mut Vec<u8>);
    let harms: [Harm; 4] =
        [Vec::clear, |bytes| bytes.truncate(bytes.len() / 2), |bytes| _ = bytes.pop(), |bytes| bytes[5120..].fill(0)];
    for (harm, entries) in harms.into_iter().flat_map(|harm| [(harm, 3), (harm, 10)]) {
        let (disk, mut files) = written(entries, 1 << 20);
        open(&disk).unwrap().close();
        let newest = files.pop().unwrap();
        change(&disk, &newest, harm);
        // The first attempt must leave the evidence as it is.
        for _ in 0..2 {
            assert!(count_entries(&disk).unwrap_err().starts_with(&format!("{} is damaged", newest.display())));
        }
        disk.remove(&newest).unwrap();
        assert_eq!(count_entries(&disk), Err(format!("{} is damaged: it is missing", newest.display())));
    }
}

#[test]
fn the_reach_of_an_earlier_node_is_ignored() {
    let (disk, _) = written(3, 100);
    reach_file(&disk, 2).write(1 << 30, 0, 1).unwrap();
    assert_eq!(count_entries(&disk), Ok(3));
}

#[test]
fn a_repair_keeps_the_entries_that_go_on_from_the_snapshot() {
    // The three files have the entries 0 to 3, 4 to 7, and 8 and 9.
    for (file, kept_bytes, covered, expected) in [
        (2, 3 << 19, None, 0..9),
        (2, 0, None, 0..8),
        (1, 3 << 19, None, 0..5),
        (1, 3 << 19, Some(6), 0..0),
        (1, 0, Some(7), 8..10),
        (0, 0, Some(5), 6..10),
        (0, 0, None, 0..0),
    ] {
        let (disk, files) = written(10, 1 << 20);
        let log = open(&disk).unwrap();
        log.save_vote(Vote { term: 7, node: NodeId(2), committed: true }).unwrap();
        log.close();
        change(&disk, &files[file], |bytes| bytes.truncate(kept_bytes));
        let (folder, aside, covered) = (Path::new("log"), Path::new("aside"), covered.map(|at| entry(1, at, 0).0));
        Log::open_repaired(disk.clone(), folder, aside, covered, reach_file(&disk, 1), Threads::new(NoThreads))
            .unwrap();

        let log = open(&Arc::new(disk.after_power_cut(|_| 0))).unwrap();
        assert!(log.read(0..u64::MAX, u64::MAX).unwrap().iter().map(|(id, _)| id.index).eq(expected), "file {file}");
        assert_eq!((log.state().purged, log.state().vote.unwrap().term), (covered, 8));
        let set_aside = aside.join(files[file].file_name().unwrap());
        assert_eq!(disk.file_bytes(&set_aside).unwrap(), kept_bytes as u64);
    }
}

#[test]
fn purged_files_are_removed_even_if_a_crash_leaves_some_behind() {
    let (disk, files) = written(14, 1 << 20);
    let log = open(&disk).unwrap();
    log.remove_through(entry(1, 12, 0).0).unwrap();
    log.sync_blocking().unwrap();
    assert_eq!((files.len(), disk.list(Path::new("log")).unwrap()), (4, files[3..].to_vec()));

    let disk = Arc::new(disk.after_power_cut(|_| 0));
    disk.remove(&files[1]).unwrap();
    assert_eq!((count_entries(&disk), disk.list(Path::new("log")).unwrap()), (Ok(1), files[3..].to_vec()));
}

#[test]
fn a_power_cut_leaves_the_log_as_it_was_at_some_moment_since_its_last_sync() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut disk, mut log) = new_log();
        let (mut entries, mut term) = (Vec::<(LogId, Payload)>::new(), 1);
        let mut since_sync = vec![(log.state(), entries.clone())];
        for _ in 0..150 {
            let some_entry = (!entries.is_empty()).then(|| random.usize(..entries.len()));
            match (random.u8(..12), some_entry) {
                (0, Some(at)) => {
                    term += 1;
                    entries.truncate(at + 1);
                    log.remove_after(Some(entries[at].0)).unwrap();
                }
                (1, Some(at)) => log.remove_through(entries.drain(..=at).next_back().unwrap().0).unwrap(),
                (2, _) => log.save_vote(Vote { term, node: NodeId(1), committed: true }).unwrap(),
                (3, _) => {
                    log.sync_blocking().unwrap();
                    since_sync.clear();
                }
                (4 | 5, _) => {
                    log.flush(false, drop).unwrap();
                    log.0.run_tasks();
                    log.record_reach().unwrap();
                    log.trim_cache();
                }
                (6, _) => {
                    disk = Arc::new(disk.after_power_cut(|unsynced| random.usize(..=unsynced)));
                    log = open(&disk).unwrap();
                    let found = (log.state(), log.read(0..u64::MAX, u64::MAX).unwrap());
                    assert!(since_sync.contains(&found), "seed {seed}");
                    (entries, term) = (found.1, term + 1);
                    since_sync.clear();
                }
                _ => {
                    let bytes = if random.bool() { random.usize(..100) } else { random.usize(..900_000) };
                    entries.push(entry(term, LogId::index_after(log.state().last), bytes));
                    log.append(entries.last().cloned()).unwrap();
                }
            }
            assert!(log.read(0..u64::MAX, u64::MAX).unwrap() == entries, "seed {seed}");
            since_sync.push((log.state(), entries.clone()));
        }
    }
}
