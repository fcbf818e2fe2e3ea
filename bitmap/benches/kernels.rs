//! Benchmarks of the kernels on a month of daily bitmaps: `cargo bench -p bitshard-bitmap`.
//!
//! Two baselines measure memory bandwidth: `memory/read` reads as many bytes as the dense month holds, and
//! `memory/copy` copies one day into fresh blocks. A dense kernel's throughput divided by a baseline's is the fraction
//! of the bandwidth that the kernel uses. Programs and `memory/read` use every core unless `RAYON_NUM_THREADS` is set;
//! the other benchmarks use one core.
//!
//! If `BITMAP_SETS` names a folder, each of its subfolders is a data set of files with comma-separated ids, and the
//! union of each data set's files is benchmarked too.

use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use bitshard_bitmap::{Bitmap, CHUNKS, Field, Node, Operand, Overflow, Piece, Program};
use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use fastrand::Rng;
use rayon::prelude::*;

/// The allocator that a node uses.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const DAYS: u32 = 30;
const USERS: u32 = 100_000_000;
const DAY_BYTES: u64 = USERS as u64 / 8;

/// A day on which a quarter of the users were active.
fn dense_bytes(rng: &mut Rng) -> Vec<u8> {
    (0..DAY_BYTES / 8).flat_map(|_| (rng.u64(..) & rng.u64(..)).to_le_bytes()).collect()
}

fn random_users(rng: &mut Rng, count: u32) -> Vec<u32> {
    (0..count).map(|_| rng.u32(..USERS)).collect()
}

fn bitmap_of(users: &[u32]) -> Bitmap {
    let mut bitmap = Bitmap::new();
    users.chunks(1_000_000).for_each(|batch| _ = bitmap.set_many(batch, true));
    bitmap
}

/// A program whose outputs are the given nodes over the operands.
fn over(operands: u32, outputs: impl IntoIterator<Item = Node>) -> Program {
    let nodes: Vec<Node> = (0..operands).map(Node::Operand).chain(outputs).collect();
    let outputs = (operands..nodes.len() as u32).collect();
    Program::new(nodes, outputs).unwrap()
}

fn group<'a>(criterion: &'a mut Criterion, name: &str, throughput: Throughput) -> BenchmarkGroup<'a, WallTime> {
    let mut group = criterion.benchmark_group(name);
    group.sampling_mode(SamplingMode::Flat).throughput(throughput);
    group
}

#[multiversion::multiversion(targets = "simd")]
fn read_all(words: &[u64]) -> u64 {
    // Read eight regions at once, since one sequential read does not saturate the memory bandwidth.
    let streams: [&[u64]; 8] = std::array::from_fn(|at| &words[at * (words.len() / 8)..][..words.len() / 8]);
    (0..words.len() / 8).fold(0, |sum, at| streams.iter().fold(sum, |sum, stream| sum ^ stream[at]))
}

fn memory(criterion: &mut Criterion) {
    let month: Vec<u64> = (0..u64::from(DAYS) * DAY_BYTES / 8).collect();
    let mut group = group(criterion, "memory", Throughput::Bytes(u64::from(DAYS) * DAY_BYTES));
    group.bench_function("read", |b| b.iter(|| black_box(&month).par_chunks(1 << 20).map(read_all).max()));
    let day = dense_bytes(&mut Rng::with_seed(1));
    group.throughput(Throughput::Bytes(DAY_BYTES));
    group.bench_function("copy", |b| b.iter(|| day.chunks(8192).map(<[u8]>::to_vec).collect::<Vec<_>>()));
}

fn month(criterion: &mut Criterion, name: &str, mut new_day: impl FnMut(&mut Rng) -> Bitmap) {
    let mut rng = Rng::with_seed(1);
    let days: Vec<Bitmap> = (0..DAYS).map(|_| new_day(&mut rng)).collect();
    let operands: Vec<Operand> = days.iter().map(Operand::Bitmap).collect();
    let every_day = || (0..DAYS).collect();
    let union = over(DAYS, [Node::Or(every_day())]);
    let retention = over(DAYS, (0..DAYS).flat_map(|first| (first..DAYS).map(move |then| Node::And(vec![first, then]))));

    let mut group = group(criterion, name, Throughput::Bytes(u64::from(DAYS) * DAY_BYTES));
    group.bench_function("or", |b| b.iter(|| union.evaluate(&operands)));
    group.bench_function("or_window", |b| b.iter(|| union.evaluate_window(&operands, 0..CHUNKS)));
    for (name, program) in [
        ("or_count", &union),
        ("and_count", &over(DAYS, [Node::And(every_day())])),
        ("at_least_count", &over(DAYS, [Node::AtLeast(5, every_day())])),
        ("retention_count", &retention),
    ] {
        group.bench_function(name, |b| b.iter(|| program.count(&operands, 0..CHUNKS)));
    }

    let (day, bytes, encoded) = (&days[0], days[0].to_bytes(0..DAY_BYTES), days[0].window(0..CHUNKS));
    group.throughput(Throughput::Bytes(DAY_BYTES));
    group.bench_function("from_bytes", |b| b.iter(|| Bitmap::from_bytes(&bytes)));
    group.bench_function("to_bytes", |b| b.iter(|| day.to_bytes(0..DAY_BYTES)));
    group.bench_function("encode", |b| b.iter(|| day.pieces(1 << 20).map(black_box).count()));
    group.bench_function("decode", |b| b.iter(|| Piece::decode(encoded.bytes().clone())));
    group.bench_function("apply", |b| b.iter(|| Bitmap::new().apply(&encoded)));

    let (mut day, users) = (day.clone(), random_users(&mut rng, 1000));
    let counters: Vec<Field> = users.iter().map(|user| Field::new(false, 8, *user).unwrap()).collect();
    group.throughput(Throughput::Elements(users.len() as u64));
    group.bench_function("get", |b| b.iter(|| users.iter().filter(|user| day.get(**user)).count()));
    group.bench_function("flip", |b| b.iter(|| users.iter().filter(|user| day.set(**user, !day.get(**user))).count()));
    group.bench_function("increment", |b| {
        b.iter(|| counters.iter().filter_map(|field| day.add_field(*field, 1, Overflow::Wrap)).count());
    });
    group.bench_function("list", |b| b.iter(|| day.ones_from(0).take(users.len()).sum::<u64>()));
}

fn months(criterion: &mut Criterion) {
    month(criterion, "dense", |rng| Bitmap::from_bytes(&dense_bytes(rng)).unwrap());
    month(criterion, "two_percent", |rng| bitmap_of(&random_users(rng, USERS / 50)));
    month(criterion, "sparse", |rng| bitmap_of(&random_users(rng, USERS / 2000)));
}

fn bulk(criterion: &mut Criterion) {
    let mut users = random_users(&mut Rng::with_seed(1), 5_000_000);
    let mut group = group(criterion, "set_many", Throughput::Elements(users.len() as u64));
    group.bench_function("random", |b| b.iter(|| bitmap_of(&users)));
    users.sort_unstable();
    group.bench_function("sorted", |b| b.iter(|| bitmap_of(&users)));
}

fn paths_in(folder: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

fn read_ids(file: PathBuf) -> Bitmap {
    bitmap_of(&fs::read_to_string(file).unwrap().split(',').map(|id| id.trim().parse().unwrap()).collect::<Vec<_>>())
}

fn real_sets(criterion: &mut Criterion) {
    let Some(folder) = env::var_os("BITMAP_SETS") else { return };
    for set in paths_in(folder.as_ref()) {
        let bitmaps: Vec<Bitmap> = paths_in(&set).map(read_ids).collect();
        let operands: Vec<Operand> = bitmaps.iter().map(Operand::Bitmap).collect();
        let union = over(operands.len() as u32, [Node::Or((0..operands.len() as u32).collect())]);
        let ids = Throughput::Elements(bitmaps.iter().map(Bitmap::count).sum());
        let mut group = group(criterion, &set.file_name().unwrap().to_string_lossy(), ids);
        group.bench_function("or", |b| b.iter(|| union.evaluate(&operands)));
        group.bench_function("or_count", |b| b.iter(|| union.count(&operands, 0..CHUNKS)));
    }
}

criterion_group! {
    name = kernels;
    config = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1));
    targets = memory, months, bulk, real_sets
}
criterion_main!(kernels);
