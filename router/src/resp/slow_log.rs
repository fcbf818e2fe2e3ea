//! The latest slow groups of commands, for SLOWLOG. An entry names the commands, and holds no key or value.

use std::{collections::VecDeque, net::SocketAddr, sync::Mutex, time::Duration};

use bitshard_core::UnixMs;
use bytes::Bytes;

use super::{limits::SLOW_LOG_ENTRIES, value::Value};

pub struct Entry {
    pub ended: UnixMs,
    pub elapsed: Duration,
    /// As in the router's own log: `setbit x63, bitop`.
    pub commands: String,
    pub peer: SocketAddr,
    pub client_name: Bytes,
}

#[derive(Default)]
pub struct SlowLog(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    /// The latest first.
    kept: VecDeque<Entry>,
    next_id: u64,
}

impl SlowLog {
    pub fn add(&self, entry: Entry) {
        let mut entries = self.0.lock().expect("no holder panics");
        entries.kept.truncate(SLOW_LOG_ENTRIES - 1);
        entries.kept.push_front(entry);
        entries.next_id += 1;
    }

    pub fn len(&self) -> usize {
        self.0.lock().expect("no holder panics").kept.len()
    }

    pub fn clear(&self) {
        self.0.lock().expect("no holder panics").kept.clear();
    }

    pub fn latest(&self, count: usize) -> Value {
        let entries = self.0.lock().expect("no holder panics");
        Value::array(entries.kept.iter().zip((0..entries.next_id).rev()).take(count).map(|(entry, id)| {
            Value::Array(vec![
                id.into(),
                (entry.ended.0 / 1000).into(),
                (entry.elapsed.as_micros() as u64).into(),
                Value::array([entry.commands.clone()]),
                entry.peer.to_string().into(),
                entry.client_name.clone().into(),
            ])
        }))
    }
}
