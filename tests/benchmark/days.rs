//! Synthetic daily bitmaps, as Redis's bytes, and the plain arithmetic that answers are checked against.

use bitshard_tests::{Resp, Value};
use fastrand::Rng;

pub const USERS: usize = 100_000_000;
pub const DENSE: f64 = 0.25;
pub const MEDIUM: f64 = 0.02;
pub const SPARSE: f64 = 0.0005;

#[derive(Clone)]
pub struct Days {
    pub keys: Vec<String>,
    pub values: Vec<Vec<u8>>,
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
        Self {
            keys: dates.map(|date| format!("dau:{date}")).collect(),
            values: (0..days).map(|_| day()).collect(),
            random,
        }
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
        let mut union = self.values[0].clone();
        for value in &self.values {
            union.iter_mut().zip(value).for_each(|(all, one)| *all |= one);
        }
        count(union.into_iter())
    }

    pub fn both_count(&self, first: usize, second: usize) -> i64 {
        count(self.values[first].iter().zip(&self.values[second]).map(|(a, b)| a & b))
    }

    /// Commands that set some random bits of a day, as is done here.
    pub fn scatter(&mut self, day: usize, bits: usize) -> Vec<String> {
        let offsets: Vec<usize> = (0..bits).map(|_| self.random.usize(..self.values[day].len() * 8)).collect();
        offsets.iter().for_each(|&offset| set(&mut self.values[day], offset));
        // Setting a bit that is set already would leave the key's version as it is.
        let set_anew = |offset| [0, 1].map(|bit| format!("SETBIT {} {offset} {bit}", self.keys[day]));
        offsets.iter().flat_map(set_anew).collect()
    }

    /// Commands that change every day, so that no cache has seen the data.
    pub fn touch_all(&mut self) -> Vec<String> {
        (0..self.keys.len()).flat_map(|day| self.scatter(day, 1)).collect()
    }
}

pub async fn union_by_bitop(client: &mut Resp, keys: &[String]) -> i64 {
    client.run_all([format!("BITOP OR union {}", keys.join(" ")), "BITCOUNT union".into()]).await[1].int()
}

pub async fn union_by_query(client: &mut Resp, keys: &[String]) -> i64 {
    client.call(&["BITQUERY", "COUNT", &format!("any({})", keys.join(", "))]).await.int()
}
