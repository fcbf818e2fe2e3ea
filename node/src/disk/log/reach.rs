//! How far the log is known to have reached, kept in a file of its own.
//!
//! A log that has lost its end looks like one that a crash has cut off. The reach tells the two apart: it is only ever
//! a position that was synced, so a log that ends before it has lost what may have been acknowledged.

use std::{path::PathBuf, sync::Arc};

use bitshard_core::{FeatureLevel, NodeId, wire_struct};
use bitshard_proto::internal as pb;

use crate::{
    Error,
    disk::{Disk, frames},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reach {
    pub node: NodeId,
    pub position: u64,
    /// Where the file that ends at `position` starts.
    pub file_start: u64,
    /// The term of the node's vote. A repaired log goes on in a later one.
    pub term: u64,
}
wire_struct!(Reach = pb::LogReach { node, position, file_start, term });

pub struct ReachFile {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    node: NodeId,
    written: Option<Reach>,
}

impl ReachFile {
    pub fn new(disk: Arc<dyn Disk>, path: PathBuf, node: NodeId) -> Self {
        Self { disk, path, node, written: None }
    }

    pub fn node(&self) -> NodeId {
        self.node
    }

    /// The first release knows no such file. So its folders have none, or still have that of an earlier node.
    pub fn read(&self) -> Result<Option<Reach>, Error> {
        if !self.disk.exists(&self.path).map_err(Error::io(&self.path))? {
            return Ok(None);
        }
        let reach: Reach = frames::read_one(&*self.disk, &self.path)?;
        Ok((reach.node == self.node).then_some(reach))
    }

    /// Replaces the file, unless it says this already.
    pub fn write(&mut self, position: u64, file_start: u64, term: u64) -> Result<(), Error> {
        let reach = Reach { node: self.node, position, file_start, term };
        if self.written != Some(reach) {
            frames::write_one(&*self.disk, &self.path, FeatureLevel::ONE, &reach)?;
            self.written = Some(reach);
        }
        Ok(())
    }
}
