//! What stops a node. Each names the file or folder that an operator must look at.

use std::{
    io,
    path::{Path, PathBuf},
};

use bitshard_bitmap::stored::Damage;
use bitshard_core::FeatureLevel;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("the folder {} is locked by another process", .0.display())]
    Locked(PathBuf),
    #[error("{} is damaged: {cause}", path.display())]
    Damaged { path: PathBuf, cause: String },
    #[error(transparent)]
    Segment(#[from] Damage),
    #[error(
        "{0}; the log has a write that needs it. Put the file back, or start once with --drop-damaged-keys to go on \
         without the keys that are damaged"
    )]
    WriteNeedsSegment(Damage),
    #[error(
        "{0}; acknowledged writes may be lost. If the shard's other nodes have a majority, empty this node's folder. \
         Otherwise put the file back, or start once with --accept-log-loss to go on with what is left"
    )]
    LogLoss(Box<Self>),
    #[error("{} has format version {version}, but this release reads only up to {}", path.display(), FeatureLevel::LATEST)]
    UnknownFormat { path: PathBuf, version: u32 },
    #[error("the shard in {} uses feature level {level}, but this release has only {}", path.display(), FeatureLevel::LATEST)]
    UnknownFeatures { path: PathBuf, level: FeatureLevel },
    #[error("the replica in {} failed: {cause}", path.display())]
    Failed { path: PathBuf, cause: String },
    #[error("cannot serve: {}", bitshard_cluster::peers::cause(.0))]
    Transport(#[from] tonic::transport::Error),
    #[error("a task of the node failed: {0}")]
    Task(#[from] tokio::task::JoinError),
}

impl Error {
    pub(crate) fn io(path: &Path) -> impl Fn(io::Error) -> Self + Copy {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }

    /// Returns whether a copy of the state from another replica would set this right.
    pub(crate) fn is_damaged_state(&self) -> bool {
        matches!(self, Self::Damaged { .. } | Self::Segment(_) | Self::WriteNeedsSegment(_))
    }

    /// Returns the text without the advice that is for a node with no peer.
    pub(crate) fn cause_alone(&self) -> String {
        if let Self::WriteNeedsSegment(damage) = self { damage.to_string() } else { self.to_string() }
    }

    pub(crate) fn damaged(path: &Path, cause: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), cause: cause.to_string() }
    }
}
