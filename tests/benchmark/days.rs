//! Synthetic daily bitmaps, as Redis's bytes, and the plain arithmetic that answers are checked against.

use bitshard_tests::{Resp, Value, spreads_every_key};
use fastrand::Rng;

pub const USERS: usize = 100_000_000;
pub const DENSE: f64 = 0.25;
pub const MEDIUM: f64 = 0.02;
pub const SPARSE: f64 = 0.0005;
const STRIPE_BITS: usize = 1 << 18;
const LANES: usize = 64;

#[derive(Clone)]
pub struct Days {
    pub keys: Vec<String>,
    pub values: Vec<Vec<u8>>,
    union: Vec<u8>,
    random: Rng,
}

pub fn set(bytes: &mut [u8], offset: usize) {
    bytes[offset / 8] |= 0x80 >> (offset % 8);
}

pub fn count(bytes: impl Iterator<Item = u8>) -> i64 {
    bytes.map(|byte| i64::from(byte.count_ones())).sum()
}

impl Days {
    /// From the first of March 2026 on.
    pub fn new(days: usize, users: usize, density: f64) -> Self {
        let mut random = Rng::with_seed(1);
        let mut day = || {
            if density == DENSE {
                return (0..users / 64).flat_map(|_| (random.u64(..) & random.u64(..)).to_le_bytes()).collect();
            }
            let mut bytes = vec![0; users / 8];
            (0..(users as f64 * density) as usize).for_each(|_| set(&mut bytes, random.usize(..users)));
            bytes
        };
        let dates = jiff::civil::date(2026, 3, 1).series(jiff::Span::new().days(1)).take(days);
        let (values, mut union): (Vec<Vec<u8>>, _) = ((0..days).map(|_| day()).collect(), vec![0; users / 8]);
        values.iter().for_each(|value| union.iter_mut().zip(value).for_each(|(all, one)| *all |= one));
        Self { keys: dates.map(|date| format!("dau:{date}")).collect(), values, union, random }
    }

    pub fn month(density: f64) -> Self {
        Self::new(30, USERS, density)
    }

    pub async fn load(&self, client: &mut Resp) {
        for (key, value) in self.keys.iter().zip(&self.values) {
            assert_eq!(client.call(&[b"SET", key.as_bytes(), value]).await, Value::ok());
        }
    }

    pub fn union_count(&self) -> i64 {
        count(self.union.iter().copied())
    }

    pub fn both_count(&self, first: usize, second: usize) -> i64 {
        count(self.values[first].iter().zip(&self.values[second]).map(|(a, b)| a & b))
    }

    /// Commands that set some random bits of a day, as is done here.
    pub fn scatter(&mut self, day: usize, bits: usize) -> Vec<String> {
        let offsets: Vec<usize> = (0..bits).map(|_| self.random.usize(..self.values[day].len() * 8)).collect();
        self.set_anew(day, &offsets)
    }

    /// Commands that change every day on every shard that has some of it, so that no cache has seen the data.
    pub fn touch_all(&mut self) -> Vec<String> {
        if !spreads_every_key() {
            return self.touch_once_each();
        }
        let mut in_lane = |lane: usize| lane * STRIPE_BITS + self.random.usize(..STRIPE_BITS);
        let offsets: Vec<usize> = (0..LANES).map(&mut in_lane).collect();
        (0..self.keys.len()).flat_map(|day| self.set_anew(day, &offsets)).collect()
    }

    pub fn touch_once_each(&mut self) -> Vec<String> {
        (0..self.keys.len()).flat_map(|day| self.scatter(day, 1)).collect()
    }

    fn set_anew(&mut self, day: usize, offsets: &[usize]) -> Vec<String> {
        for &offset in offsets {
            set(&mut self.values[day], offset);
            set(&mut self.union, offset);
        }
        // Setting a bit that is set already would leave the key's version as it is.
        let both_ways = |offset| [0, 1].map(|bit| format!("SETBIT {} {offset} {bit}", self.keys[day]));
        offsets.iter().flat_map(both_ways).collect()
    }
}

pub async fn union_by_bitop(client: &mut Resp, keys: &[String]) -> i64 {
    client.run_all([format!("BITOP OR union {}", keys.join(" ")), "BITCOUNT union".into()]).await[1].int()
}

pub async fn union_by_query(client: &mut Resp, keys: &[String]) -> i64 {
    client.call(&["BITQUERY", "COUNT", &format!("any({})", keys.join(", "))]).await.int()
}
