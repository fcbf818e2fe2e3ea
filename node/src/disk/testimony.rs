//! The file `testimony`: what a replica has heard of the logs of its shard's replicas, its own among them.
//!
//! The file only helps to notice an older copy of a folder. So a node goes on without it if it cannot be read.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use bitshard_cluster::node_status::Identity;
use bitshard_core::{FeatureLevel, Malformed, NodeId, Wire, wire::required};
use bitshard_proto::internal as pb;

use super::{Disk, frames};
use crate::Error;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Testimony {
    /// The witness. Under another id or in another incarnation, a node starts afresh.
    pub identity: Identity,
    /// How many committed entries each replica is known to have held.
    held: BTreeMap<NodeId, u64>,
    /// Whether the witness's own log has been found to lack some.
    pub has_reverted: bool,
}

impl Testimony {
    pub fn counts(&self) -> Vec<pb::Held> {
        self.held.iter().map(|(node, &entries)| pb::Held { node: node.0, entries }).collect()
    }

    /// Raises the members' counts, forgets other nodes, and returns whether any count has risen.
    pub fn raise(&mut self, counts: impl Iterator<Item = (NodeId, u64)>, is_member: impl Fn(NodeId) -> bool) -> bool {
        self.held.retain(|&node, _| is_member(node));
        let mut has_risen = false;
        for (node, entries) in counts.filter(|&(node, _)| is_member(node)) {
            let held = self.held.entry(node).or_default();
            has_risen |= entries > *held;
            *held = entries.max(*held);
        }
        has_risen
    }
}

impl Wire for Testimony {
    type Message = pb::Testimony;

    fn from_message(message: pb::Testimony) -> Result<Self, Malformed> {
        let held = message.held.iter().map(|held| (NodeId(held.node), held.entries)).collect();
        Ok(Self { identity: required(message.identity, "the witness")?, held, has_reverted: message.reverted })
    }

    fn to_message(&self) -> pb::Testimony {
        pb::Testimony { identity: Some(self.identity.to_message()), held: self.counts(), reverted: self.has_reverted }
    }
}

pub struct TestimonyFile {
    disk: Arc<dyn Disk>,
    path: PathBuf,
}

impl TestimonyFile {
    pub fn new(disk: Arc<dyn Disk>, folder: &Path) -> Self {
        Self { disk, path: folder.join("testimony") }
    }

    /// Returns what this replica last wrote, or else an empty testimony.
    pub fn read(&self, identity: Identity) -> Testimony {
        let exists = self.disk.exists(&self.path).unwrap_or(true);
        let read = exists.then(|| frames::read_one::<Testimony>(&*self.disk, &self.path));
        let read = read.and_then(|read| read.inspect_err(|error| tracing::warn!(%error, "going on without it")).ok());
        let empty = Testimony { identity, held: BTreeMap::new(), has_reverted: false };
        read.filter(|testimony| testimony.identity == identity).unwrap_or(empty)
    }

    pub fn write(&self, testimony: &Testimony) -> Result<(), Error> {
        frames::write_one(&*self.disk, &self.path, FeatureLevel::TWO, testimony)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::MemoryDisk;

    #[test]
    fn counts_only_rise_and_are_read_back_only_by_their_witness() {
        let [me, successor] = [1, 9].map(|id| Identity { node: NodeId(id), assignment: None });
        let file = TestimonyFile::new(Arc::new(MemoryDisk::default()), Path::new("data"));
        let (mut testimony, is_member) = (file.read(me), |node: NodeId| node.0 < 3);
        assert!(testimony.raise([(NodeId(2), 50), (NodeId(3), 50)].into_iter(), is_member));
        assert!(!testimony.raise([(NodeId(2), 40)].into_iter(), is_member));
        assert_eq!(testimony.counts(), [pb::Held { node: 2, entries: 50 }]);

        testimony.has_reverted = true;
        file.write(&testimony).unwrap();
        assert_eq!(file.read(me), testimony);
        assert!(!file.read(successor).has_reverted && file.read(successor).counts().is_empty());
        file.disk.create(&file.path).unwrap();
        assert!(file.read(me).counts().is_empty());
    }
}
