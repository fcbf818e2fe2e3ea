//! Which of a shard's other replicas have a full disk. Each says so in its answers to the leader's appends.

use std::{collections::BTreeSet, sync::Mutex};

use bitshard_core::NodeId;

#[derive(Default)]
pub struct FullPeers(Mutex<BTreeSet<NodeId>>);

impl FullPeers {
    pub(super) fn note(&self, peer: NodeId, is_full: bool) {
        let mut full = self.0.lock().expect("no holder panics");
        _ = if is_full { full.insert(peer) } else { full.remove(&peer) };
    }

    /// Returns the full ones among the current peers, and forgets the rest. It asks for the peers only if any was full.
    pub fn among(&self, peers: impl FnOnce() -> BTreeSet<NodeId>) -> BTreeSet<NodeId> {
        let mut full = self.0.lock().expect("no holder panics");
        if !full.is_empty() {
            *full = &*full & &peers();
        }
        full.clone()
    }
}
