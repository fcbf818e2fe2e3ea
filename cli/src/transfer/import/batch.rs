//! Groups ids by key into `Ingest` requests of a bounded size. Each key's offsets are sorted.

use std::{
    collections::{BTreeMap, HashMap},
    mem,
};

use anyhow::Result;
use bitshard_proto::v1::{IngestBatch, IngestRequest};

/// The size at which a request is sent: about a million offsets, and never more than one `IngestBatch` may hold.
const REQUEST_BYTES: usize = 4 << 20;
const OFFSET_BYTES: usize = 4;
/// The size counted for each name or key on top of its text, so that a request cannot hold too many short ones.
const TEXT_OVERHEAD_BYTES: usize = 32;

/// Receives each full request, and blocks while too many requests are waiting to be sent.
pub type Outlet = Box<dyn FnMut(IngestRequest) -> Result<()>>;

pub struct Batcher {
    /// The fields that are the same for every key: those about the dictionary, and the expiry.
    template: IngestBatch,
    groups: Vec<Group>,
    group_of_key: HashMap<String, usize>,
    pending_bytes: usize,
    requests: u64,
    outlet: Outlet,
}

#[derive(Default)]
struct Group {
    key: String,
    offsets: Vec<u32>,
    names: Vec<String>,
    sent_rows: u64,
}

impl Batcher {
    pub fn new(template: IngestBatch, outlet: Outlet) -> Self {
        let (groups, group_of_key) = Default::default();
        Self { template, groups, group_of_key, pending_bytes: 0, requests: 0, outlet }
    }

    /// Returns the index by which ids are added to a key.
    pub fn index_of(&mut self, key: &str) -> usize {
        self.group_of_key.get(key).copied().unwrap_or_else(|| {
            self.group_of_key.insert(key.to_owned(), self.groups.len());
            self.groups.push(Group { key: key.to_owned(), ..Group::default() });
            self.groups.len() - 1
        })
    }

    pub fn keys(&self) -> usize {
        self.groups.len()
    }

    #[inline]
    pub fn add_offset(&mut self, key: usize, offset: u32) -> Result<()> {
        self.make_room(key, OFFSET_BYTES)?.offsets.push(offset);
        Ok(())
    }

    pub fn add_name(&mut self, key: usize, name: &str) -> Result<()> {
        self.make_room(key, name.len() + TEXT_OVERHEAD_BYTES)?.names.push(name.to_owned());
        Ok(())
    }

    #[inline]
    fn make_room(&mut self, key: usize, bytes: usize) -> Result<&mut Group> {
        if self.pending_bytes >= REQUEST_BYTES {
            self.flush()?;
        }
        let group = &mut self.groups[key];
        if group.is_empty() {
            let dictionary = self.template.dictionary.as_ref().map_or(0, String::len);
            self.pending_bytes += group.key.len() + dictionary + TEXT_OVERHEAD_BYTES;
        }
        self.pending_bytes += bytes;
        Ok(group)
    }

    #[cold]
    fn flush(&mut self) -> Result<()> {
        let mut batches = Vec::new();
        for group in self.groups.iter_mut().filter(|group| !group.is_empty()) {
            let (mut offsets, names) = (mem::take(&mut group.offsets), mem::take(&mut group.names));
            group.sent_rows += (offsets.len() + names.len()) as u64;
            offsets.sort_unstable();
            offsets.dedup();
            batches.push(IngestBatch { key: group.key.clone(), offsets, names, ..self.template.clone() });
        }
        self.pending_bytes = 0;
        self.requests += 1;
        (self.outlet)(IngestRequest { batches, ..IngestRequest::default() })
    }

    /// Sends the pending ids. Returns the total number of requests, and how many rows each key got.
    pub fn finish(mut self) -> Result<(u64, BTreeMap<String, u64>)> {
        if self.pending_bytes > 0 {
            self.flush()?;
        }
        let filled = self.groups.into_iter().filter(|group| group.sent_rows > 0);
        Ok((self.requests, filled.map(|group| (group.key, group.sent_rows)).collect()))
    }
}

impl Group {
    fn is_empty(&self) -> bool {
        self.offsets.is_empty() && self.names.is_empty()
    }
}
