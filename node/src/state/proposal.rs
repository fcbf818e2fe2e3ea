//! What a log entry holds: an action, and the leader's time.
//!
//! A replica that skipped what it does not understand would silently differ from the others. So decoding is strict: an
//! action, a field or a value that this release does not know is an error, and the node stops.

use bitshard_cluster::map::{ClusterMap, Move, PutMap};
use bitshard_core::{
    Db, Fault, FeatureLevel, Incarnation, Key, Malformed, SessionId, StageId, UnixMs, Wire,
    command::{Command, Op},
    fragment::{Fragment, Fragments},
    shard_batch::ShardBatch,
    slot::SlotSet,
    source::Staged,
    wire_struct,
};
use bitshard_proto::internal::{self as pb, proposal::Action as Message};
use bytes::Bytes;
use prost::Message as _;

use super::{budget::Allowance, transactions::Settlement};

#[derive(Clone, Debug, PartialEq)]
pub struct Proposal {
    pub time: UnixMs,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Batches(Batches),
    /// Only advances the shard's clock, and removes what has expired.
    Tick,
    OpenSession(SessionId),
    Stage(StageEntry),
    DiscardStage(StageId),
    Found(Box<Found>),
    PutMap(Box<PutMap>),
    /// The first logged step of a move, on its source.
    Freeze(Move),
    /// The second, on its target.
    Adopt(Adopt),
    /// The last, on its source.
    Release(Move),
    RaiseLevel(FeatureLevel),
    Settle(Box<Settlement>),
}

/// Routers' shard batches that write.
#[derive(Clone, Debug, PartialEq)]
pub struct Batches {
    pub batches: Vec<ShardBatch>,
    /// Is set when the leader is out of room. Commands that would add data then fail with this fault.
    pub full: Option<Fault>,
    pub allowance: Option<Allowance>,
}
wire_struct!(Batches = pb::ShardBatches { batches, full, allowance });

/// Adds to a stage. An entry that is out of sequence discards the stage.
#[derive(Clone, Debug, PartialEq)]
pub struct StageEntry {
    pub id: StageId,
    /// Counts from 0.
    pub sequence: u32,
    pub fragments: Fragments,
}
wire_struct!(StageEntry = pb::StageEntry { id, sequence; fragments });

/// The first action of a shard's incarnation, which makes the shard agree with the map. A repeat of it is ignored.
#[derive(Clone, Debug, PartialEq)]
pub struct Found {
    pub incarnation: Incarnation,
    pub feature_level: FeatureLevel,
    pub slots: SlotSet,
    /// The slots that are being moved. The shard keeps those that it has, and takes no others.
    pub moving_slots: SlotSet,
    /// The moves up to this epoch are over.
    pub finished_epoch: u64,
    /// Only shard 0 keeps the map.
    pub map: Option<ClusterMap>,
}
wire_struct!(Found = pb::Found { incarnation, feature_level, slots, moving_slots, finished_epoch, map });

/// Makes a move's slots this shard's.
#[derive(Clone, Debug, PartialEq)]
pub struct Adopt {
    pub moving: Move,
    /// The slots' keys. `None` if the slots are empty, because their source was lost.
    pub staged: Option<Staged>,
    /// The source's clock. The target's clock advances to it, so that no expired key comes back to life.
    pub clock_ms: UnixMs,
}
wire_struct!(Adopt = pb::Adopt { staged, clock_ms; moving });

impl Action {
    /// Returns whether `--fsync everysec` applies: the action only changes data, and no other shard relies on it.
    pub fn may_be_synced_later(&self) -> bool {
        match self {
            Self::Batches(all) => {
                !all.batches.iter().flat_map(|batch| &batch.step).any(|step| step.binds_other_shards())
            }
            action => matches!(action, Self::Stage(_) | Self::DiscardStage(_)),
        }
    }

    pub fn decides_for_other_shards(&self) -> bool {
        let Self::Batches(all) = self else { return false };
        let mut decisions = all.batches.iter().filter_map(|batch| batch.part()?.1.decision.as_ref());
        decisions.any(|decision| !decision.others.is_empty())
    }

    /// Returns the feature level that a shard must have reached before this action. A leader logs nothing above its
    /// shard's level, and a replica applies nothing above it. There is no wildcard, so that a new action must choose.
    pub fn level(&self) -> FeatureLevel {
        match self {
            Self::Batches(all) => {
                let own = if all.allowance.is_some() { FeatureLevel::TWO } else { FeatureLevel::ONE };
                all.batches.iter().map(ShardBatch::level).fold(own, Ord::max)
            }
            Self::Stage(entry) => {
                entry.fragments.fragments.iter().map(Fragment::level).fold(FeatureLevel::ONE, Ord::max)
            }
            Self::Settle(_) => FeatureLevel::TWO,
            Self::PutMap(put) => put.map.highest_level(),
            // These two set the level themselves, and a replica that lacks it stops at them.
            Self::Found(_) | Self::RaiseLevel(_) => FeatureLevel::ONE,
            Self::Tick
            | Self::OpenSession(_)
            | Self::DiscardStage(_)
            | Self::Freeze(_)
            | Self::Adopt(_)
            | Self::Release(_) => FeatureLevel::ONE,
        }
    }
}

impl Proposal {
    pub fn encode(time: UnixMs, action: &Action) -> Bytes {
        pb::Proposal { time_ms: time.0, action: Some(action.to_message()) }.encode_to_vec().into()
    }

    pub fn decode(bytes: &Bytes) -> Result<Self, Malformed> {
        let parse = || pb::Proposal::decode(bytes.clone()).map_err(|_| Malformed::Invalid("the entry"));
        let message = parse()?;
        // Prost drops the fields that it does not know. It wrote the entry too, so only that can change the length.
        if message.encoded_len() != bytes.len() {
            return Err(Malformed::Unknown("a part of the entry"));
        }
        let action = match Action::from_message(message.action.ok_or(Malformed::Missing("the entry's action"))?) {
            Ok(action) => action,
            Err(malformed) => match parse()?.action {
                Some(Message::Batches(batches)) => Action::Batches(with_unreadable_commands(batches)?),
                _ => return Err(malformed),
            },
        };
        Ok(Self { time: UnixMs(message.time_ms), action })
    }
}

/// Converts batches in which a leader of the first release has logged a command without its operation, because it did
/// not know that operation. See [`Op::Unreadable`]. Any other flaw stays an error: that release may have run the
/// command.
fn with_unreadable_commands(message: pb::ShardBatches) -> Result<Batches, Malformed> {
    let command = |message: pb::Command| {
        let key = Key::new(Db::new(message.db).unwrap_or_default(), message.key.clone());
        let has_operation = message.op.is_some();
        match Command::from_message(message) {
            Err(malformed) if !has_operation => Ok(Command::new(key, Op::Unreadable(malformed))),
            converted => converted,
        }
    };
    let batch = |mut message: pb::ShardBatch| {
        let commands = message.commands.drain(..).map(command).collect::<Result<_, _>>()?;
        Ok(ShardBatch { commands, ..Wire::from_message(message)? })
    };
    let batches = message.batches.into_iter().map(batch).collect::<Result<_, _>>()?;
    Ok(Batches { batches, full: Wire::from_message(message.full)?, allowance: Wire::from_message(message.allowance)? })
}

/// On the wire, a stage is discarded by an entry that cannot be in sequence.
const DISCARD_SEQUENCE: u32 = u32::MAX;

impl Wire for Action {
    type Message = Message;

    fn from_message(message: Message) -> Result<Self, Malformed> {
        let known = |level: FeatureLevel| {
            if level <= FeatureLevel::LATEST { Ok(level) } else { Err(Malformed::Unknown("a feature level")) }
        };
        Ok(match message {
            Message::Batches(batches) => Self::Batches(Wire::from_message(batches)?),
            Message::Tick(_) => Self::Tick,
            Message::OpenSession(id) => Self::OpenSession(SessionId(id)),
            Message::Stage(entry) if entry.sequence == DISCARD_SEQUENCE => Self::DiscardStage(StageId(entry.id)),
            Message::Stage(entry) => Self::Stage(Wire::from_message(entry)?),
            Message::Found(found) => {
                known(FeatureLevel::new(found.feature_level))?;
                Self::Found(Found::from_message(found)?.into())
            }
            Message::PutMap(put) => Self::PutMap(PutMap::from_message(put)?.into()),
            Message::Freeze(step) => Self::Freeze(Wire::from_message(step)?),
            Message::Adopt(adopt) => Self::Adopt(Wire::from_message(adopt)?),
            Message::Release(step) => Self::Release(Wire::from_message(step)?),
            Message::RaiseLevel(level) => Self::RaiseLevel(known(FeatureLevel::new(level))?),
            Message::Settlement(settlement) => Self::Settle(Settlement::from_message(settlement)?.into()),
        })
    }

    fn to_message(&self) -> Message {
        match self {
            Self::Batches(batches) => Message::Batches(batches.to_message()),
            Self::Tick => Message::Tick(pb::Empty {}),
            Self::OpenSession(id) => Message::OpenSession(id.0),
            Self::Stage(entry) => Message::Stage(entry.to_message()),
            Self::DiscardStage(id) => {
                Message::Stage(pb::StageEntry { id: id.0, sequence: DISCARD_SEQUENCE, fragments: None })
            }
            Self::Found(found) => Message::Found(Found::to_message(found)),
            Self::PutMap(put) => Message::PutMap(PutMap::to_message(put)),
            Self::Freeze(step) => Message::Freeze(step.to_message()),
            Self::Adopt(adopt) => Message::Adopt(adopt.to_message()),
            Self::Release(step) => Message::Release(step.to_message()),
            Self::RaiseLevel(level) => Message::RaiseLevel(level.number()),
            Self::Settle(settlement) => Message::Settlement(Settlement::to_message(settlement)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the bytes of a field that holds a submessage.
    fn nested(field: u32, content: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        prost::encoding::bytes::encode(field, &content.to_vec(), &mut bytes);
        bytes
    }

    /// Decodes an entry with one command, which has these bytes after its key.
    fn decode_command(rest: &[u8]) -> Result<Op, Malformed> {
        let batch = pb::ShardBatch { session: 1, ..Default::default() }.encode_to_vec();
        let batch = [batch, nested(4, &[&nested(2, b"key"), rest].concat())].concat();
        let Action::Batches(mut all) = Proposal::decode(&nested(2, &nested(1, &batch)).into())?.action else {
            panic!()
        };
        Ok(all.batches.remove(0).commands.remove(0).op)
    }

    fn is_unknown<T>(decoded: Result<T, Malformed>) -> bool {
        matches!(decoded, Err(Malformed::Unknown(_)))
    }

    #[test]
    fn anything_unknown_in_an_entry_is_an_error() {
        assert!(matches!(decode_command(&nested(5, &[])), Ok(Op::Write(_))), "field 5 is SETBIT");
        assert!(is_unknown(decode_command(&nested(999, &[]))), "an unknown command");
        assert!(is_unknown(decode_command(&nested(5, &nested(9, b"x")))), "an unknown field of a known command");
        let aspect = pb::Command { op: Some(pb::command::Op::Inspect(99)), ..Default::default() };
        assert!(is_unknown(decode_command(&aspect.encode_to_vec())), "an unknown value of an enum");
        assert!(is_unknown(Proposal::decode(&nested(99, &[]).into())), "an unknown action");

        let raise =
            |level| Proposal::decode(&Proposal::encode(UnixMs(1), &Action::RaiseLevel(FeatureLevel::new(level))));
        let latest = FeatureLevel::LATEST.number();
        assert_eq!(raise(latest).unwrap().action, Action::RaiseLevel(FeatureLevel::LATEST));
        assert!(is_unknown(raise(latest + 1)));
    }

    #[test]
    fn a_command_that_the_first_release_logged_without_its_operation_is_kept_as_unreadable() {
        assert!(matches!(decode_command(&[]), Ok(Op::Unreadable(_))));
        let no_claim = pb::Command { op: Some(pb::command::Op::Claim(Default::default())), ..Default::default() };
        assert!(decode_command(&no_claim.encode_to_vec()).is_err(), "no other command is passed over");
    }
}
