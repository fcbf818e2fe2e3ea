//! Random inputs that cluster at the edge cases: chunk boundaries, the inline length limit, and the sizes at which a
//! chunk changes form.

use std::fmt;

use bitshard_bitmap::{Bitmap, Span, Unit};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::model::Model;

pub const CHUNK_BYTES: usize = 8192;

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(cases) }
}

pub fn offset() -> impl Strategy<Value = u32> {
    prop_oneof![
        0..130u32,
        (1..7u32, 0..140u32).prop_map(|(half_chunk, nearby)| half_chunk * 32_768 + nearby - 70),
        0..4 * 65_536u32,
    ]
}

pub fn span() -> impl Strategy<Value = Span> {
    let end = || {
        prop_oneof![
            4 => (offset(), select(&[1, -1, 8, -8])).prop_map(|(offset, divisor)| i64::from(offset) / divisor),
            1 => select(&[i64::MIN, i64::MAX, -1, 0]),
        ]
    };
    (end(), prop::option::of(end()), select(&[Unit::Byte, Unit::Bit])).prop_map(|(start, end, unit)| Span {
        start,
        end,
        unit,
    })
}

#[derive(Clone, Copy, Debug)]
pub enum Texture {
    Zeros,
    Ones,
    Noise,
    Scattered(usize),
    Holes(usize),
    Runs(usize),
    /// Random bits in the given number of leading bytes, and zeros after them.
    Prefix(usize),
}

/// A recipe for a value, short enough to read in a test failure.
#[derive(Clone)]
pub struct Value {
    len: usize,
    textures: [Texture; 4],
    seed: u64,
}

impl fmt::Debug for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} bytes of {:?}, seed {}", self.len, self.textures, self.seed)
    }
}

impl Value {
    pub fn model(&self) -> Model {
        let mut rng = fastrand::Rng::with_seed(self.seed);
        let mut bytes = Vec::new();
        for texture in &self.textures[..self.len.div_ceil(CHUNK_BYTES)] {
            let background = if matches!(texture, Texture::Ones | Texture::Holes(_)) { 0xff } else { 0 };
            let mut chunk = Model(vec![background; CHUNK_BYTES]);
            match *texture {
                Texture::Zeros | Texture::Ones => {}
                Texture::Noise => rng.fill(&mut chunk.0),
                Texture::Prefix(len) => rng.fill(&mut chunk.0[..len]),
                Texture::Scattered(n) | Texture::Holes(n) => {
                    chunk.set_all((0..n).map(|_| rng.u32(..65_536)), background == 0);
                }
                Texture::Runs(n) => {
                    for _ in 0..n {
                        let start = rng.u32(..65_536);
                        chunk.set_all(start..65_536.min(start + rng.u32(1..65_536 / n as u32)), true);
                    }
                }
            }
            bytes.extend(chunk.0);
        }
        bytes.truncate(self.len);
        Model(bytes)
    }

    pub fn bitmap(&self) -> Bitmap {
        Bitmap::from_bytes(&self.model().0).unwrap()
    }
}

pub fn value() -> impl Strategy<Value = Value> {
    let texture = prop_oneof![
        select(&[Texture::Zeros, Texture::Ones, Texture::Noise]),
        select(&[1, 33, 128, 200, 2080, 4220, 4240]).prop_map(Texture::Scattered),
        select(&[Texture::Holes(1), Texture::Holes(1000), Texture::Runs(2), Texture::Runs(300)]),
        select(&[1, 20, 4096, 4097]).prop_map(Texture::Prefix),
    ];
    let len = prop_oneof![
        0..20usize,
        (1..4usize, 0..5usize).prop_map(|(chunks, nearby)| chunks * CHUNK_BYTES + nearby - 2),
        0..=4 * CHUNK_BYTES,
    ];
    (len, prop::array::uniform4(texture), any::<u64>()).prop_map(|(len, textures, seed)| Value { len, textures, seed })
}
