//! Keys as a stream of fragments, which is how they reach a snapshot, a stage, a backup or another shard.

use bitshard_proto::internal as pb;
use bytes::Bytes;

use crate::{
    Db, Deadline, FeatureLevel, IdSpace, Incarnation, Key, Kind, Malformed, Version, Wire,
    slot::{Slot, SlotSet},
    source::{Encoded, Source, Staged, piece_level},
    spread::{self, LaneSet},
    transaction::Within,
    wire::{required, wire_enum},
    wire_struct,
};

/// A key with one piece of its value. A key's fragments follow each other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fragment {
    pub slot: Slot,
    /// A database's number, or a higher number for a shard's own records.
    pub namespace: u8,
    pub name: Bytes,
    pub kind: Kind,
    pub deadline: Option<Deadline>,
    pub changed_at: LogPosition,
    pub change: Change,
    pub piece: Bytes,
    pub ids: IdSpace,
    /// If there are any, the key is spread and this is its head.
    pub lanes: LaneSet,
}

/// The position of an entry in a shard's log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LogPosition {
    pub term: u64,
    pub index: u64,
}

impl LogPosition {
    /// Returns the version of a key that this entry changed.
    pub fn version_in(self, incarnation: Incarnation) -> Version {
        Version { incarnation, term: self.term, index: self.index }
    }
}

/// What a fragment does to its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// The piece begins a new value.
    Replace,
    /// The piece continues or alters the value so far.
    Patch,
    Remove,
    /// The piece says where the whole value lies in a replica's segments. Only that replica's index has this.
    Stored,
}
wire_enum!(Change = pb::Change { Replace, Patch, Remove, Stored });

impl Fragment {
    /// Returns the key's database, or `None` for one of the shard's own records.
    pub fn db(&self) -> Option<Db> {
        Db::new(self.namespace.into())
    }

    /// Returns the database of the spread key whose head or lane this is, if it is one.
    pub fn spread_db(&self) -> Option<Db> {
        self.db().filter(|_| !self.lanes.is_empty()).or(spread::lane_db(self.namespace))
    }

    /// Returns the feature level that a node needs to read the fragment.
    pub fn level(&self) -> FeatureLevel {
        let own = if self.spread_db().is_some() { FeatureLevel::TWO } else { self.ids.level() };
        own.max(piece_level(self.kind, &self.piece))
    }
}

impl Wire for Fragment {
    type Message = pb::Fragment;

    fn from_message(message: pb::Fragment) -> Result<Self, Malformed> {
        Ok(Self {
            slot: Wire::from_message(message.slot)?,
            namespace: message.db.try_into().map_err(|_| Malformed::Invalid("a fragment's database"))?,
            name: message.key,
            kind: Wire::from_message(message.kind)?,
            deadline: Deadline::unless_zero(message.deadline_ms),
            changed_at: LogPosition { term: message.term, index: message.index },
            change: Wire::from_message(message.change)?,
            piece: message.piece,
            ids: Wire::from_message(message.ids)?,
            lanes: LaneSet(message.lanes),
        })
    }

    fn to_message(&self) -> pb::Fragment {
        pb::Fragment {
            slot: self.slot.to_message(),
            db: self.namespace.into(),
            key: self.name.clone(),
            kind: self.kind.to_message(),
            deadline_ms: Deadline::or_zero(self.deadline),
            term: self.changed_at.term,
            index: self.changed_at.index,
            change: self.change.to_message(),
            piece: self.piece.clone(),
            ids: self.ids.to_message(),
            lanes: self.lanes.0,
        }
    }
}

/// The fragments of one message or log entry: about a megabyte.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fragments {
    pub fragments: Vec<Fragment>,
}
wire_struct!(Fragments = pb::Fragments { fragments });

/// Asks a shard to stream some keys as of one instant.
#[derive(Clone, Debug)]
pub struct DumpRequest {
    pub of: DumpOf,
    pub within: Option<Within>,
}
wire_struct!(DumpRequest = pb::DumpRequest { within; of });

#[derive(Clone, Debug)]
pub enum DumpOf {
    Key(Key),
    Slots(SlotSet),
}

impl Wire for DumpOf {
    type Message = pb::dump_request::Of;

    fn from_message(message: Self::Message) -> Result<Self, Malformed> {
        match message {
            pb::dump_request::Of::Key(key) => Wire::from_message(key).map(Self::Key),
            pb::dump_request::Of::Slots(slots) => Wire::from_message(slots).map(Self::Slots),
        }
    }

    fn to_message(&self) -> Self::Message {
        match self {
            Self::Key(key) => pb::dump_request::Of::Key(key.to_message()),
            Self::Slots(slots) => pb::dump_request::Of::Slots(slots.to_message()),
        }
    }
}

/// One message of a dump. Whole keys come first. Heads and lanes follow in groups of their own, in the order of their
/// databases and names. A dump is whole only if it reaches its `End`.
#[derive(Debug)]
pub enum DumpResponse {
    Fragments(Fragments),
    End(DumpEnd),
}

#[derive(Debug)]
pub struct DumpEnd {
    /// The requested slots that the shard serves, and so has dumped.
    pub slots: SlotSet,
    /// With a fragment's log position, this gives the key's version.
    pub incarnation: Incarnation,
}
wire_struct!(DumpEnd = pb::DumpEnd { slots, incarnation });

impl Wire for DumpResponse {
    type Message = pb::DumpResponse;

    fn from_message(message: pb::DumpResponse) -> Result<Self, Malformed> {
        match (message.fragments, message.end) {
            (Some(fragments), None) => Wire::from_message(fragments).map(Self::Fragments),
            (None, Some(end)) => Wire::from_message(end).map(Self::End),
            _ => Err(Malformed::Invalid("a dump's message")),
        }
    }

    fn to_message(&self) -> pb::DumpResponse {
        match self {
            Self::Fragments(fragments) => pb::DumpResponse { fragments: Some(fragments.to_message()), end: None },
            Self::End(end) => pb::DumpResponse { fragments: None, end: Some(end.to_message()) },
        }
    }
}

/// Asks a shard to fetch a key from the key's owner.
#[derive(Clone, Debug)]
pub struct PullRequest {
    pub db: Db,
    pub key: Bytes,
    pub within: Option<Within>,
}
wire_struct!(PullRequest = pb::PullRequest { db, key, within });

/// The result of a [`PullRequest`].
#[derive(Debug)]
pub enum Pulled {
    Missing,
    /// The value is ready for a `Put` on the shard that fetched it.
    Found {
        source: Source,
        deadline: Option<Deadline>,
        version: Version,
    },
}

impl Wire for Pulled {
    type Message = pb::Pulled;

    fn from_message(message: pb::Pulled) -> Result<Self, Malformed> {
        let Some(source) = message.source else { return Ok(Self::Missing) };
        Ok(Self::Found {
            source: Wire::from_message(source)?,
            deadline: Deadline::unless_zero(message.deadline_ms),
            version: required(message.version, "the key's version")?,
        })
    }

    fn to_message(&self) -> pb::Pulled {
        let Self::Found { source, deadline, version } = self else { return pb::Pulled::default() };
        let deadline_ms = Deadline::or_zero(*deadline);
        pb::Pulled { source: Some(source.to_message()), deadline_ms, version: Some(version.to_message()) }
    }
}

/// One message of a stream that stages data at a shard.
#[derive(Clone, Debug)]
pub struct StageRequest {
    pub content: StageContent,
    /// Marks the rest of a frozen move, which ignores the limits on room. Only the first message's flag counts.
    pub urgent: bool,
}
wire_struct!(StageRequest = pb::StageRequest { urgent; content });

#[derive(Clone, Debug)]
pub enum StageContent {
    /// Comes first, if at all: the stream adds to what an earlier one staged.
    Resume(Staged),
    /// The next bytes of one value.
    Raw(Bytes),
    /// The next pieces of one value.
    Encoded(Encoded),
    /// Keys of slots that are moving to the shard.
    Fragments(Fragments),
    /// Ends the stream. A stream without it was cut off.
    End,
}

impl Wire for StageContent {
    type Message = pb::stage_request::Content;

    fn from_message(message: Self::Message) -> Result<Self, Malformed> {
        use pb::stage_request::Content;
        Ok(match message {
            Content::Resume(staged) => Self::Resume(Wire::from_message(staged)?),
            Content::Raw(bytes) => Self::Raw(bytes),
            Content::Encoded(encoded) => Self::Encoded(Wire::from_message(encoded)?),
            Content::Fragments(fragments) => Self::Fragments(Wire::from_message(fragments)?),
            Content::End(_) => Self::End,
        })
    }

    fn to_message(&self) -> Self::Message {
        use pb::stage_request::Content;
        match self {
            Self::Resume(staged) => Content::Resume(staged.to_message()),
            Self::Raw(bytes) => Content::Raw(bytes.clone()),
            Self::Encoded(encoded) => Content::Encoded(encoded.to_message()),
            Self::Fragments(fragments) => Content::Fragments(fragments.to_message()),
            Self::End => Content::End(pb::Empty {}),
        }
    }
}
