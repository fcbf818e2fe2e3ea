//! Putting spread keys together for a backup or an export, which then cannot tell them from whole ones.

use std::collections::VecDeque;

use bitshard_cluster::peers::{cause, next_message};
use bitshard_core::{
    Db, Error, Key, ShardId,
    fragment::{Change, DumpResponse, Fragment, Fragments, LogPosition},
    request::reply_does_not_fit,
    sliced::Sliced,
    slot::SlotSet,
    spread::{LaneSet, slot_of},
};
use bitshard_proto::internal as pb;
use bytes::Bytes;
use futures_util::FutureExt;
use tonic::Streaming;

use super::{all_lanes::Contents, translator::Translator};
use crate::dispatch::{Dispatcher, dump::Sink, transaction::Halt};

/// One shard's dump. Its whole keys are passed on as they come, and its heads and lanes wait here until they are joined.
pub struct SpreadDump {
    shard: ShardId,
    stream: Streaming<pb::DumpResponse>,
    waiting: VecDeque<Fragment>,
    /// The slots that the dump has covered, once it has ended.
    pub covered: Option<SlotSet>,
}

impl SpreadDump {
    pub fn new(shard: ShardId, stream: Streaming<pb::DumpResponse>) -> Self {
        Self { shard, stream, waiting: VecDeque::new(), covered: None }
    }

    /// Passes whole keys on, and returns the spread key that comes next, or `None` at the end.
    pub async fn next_key(&mut self, sink: &Sink) -> Result<Option<(Db, Bytes)>, Error> {
        while self.waiting.is_empty() && self.covered.is_none() {
            let message = next_message(&mut self.stream).await;
            match message.map_err(|status| Error::Unavailable { shard: self.shard, cause: cause(&status) })? {
                DumpResponse::End(end) => self.covered = Some(end.slots),
                DumpResponse::Fragments(group) if group.fragments.iter().all(|each| each.spread_db().is_none()) => {
                    drop(sink.send(Ok(group)).await);
                }
                DumpResponse::Fragments(group) => self.waiting.extend(group.fragments),
            }
        }
        let key_of = |next: &Fragment| Ok((next.spread_db().ok_or_else(reply_does_not_fit)?, next.name.clone()));
        self.waiting.front().map(key_of).transpose()
    }
}

/// Passes on all the keys of dumps that are of one instant. Only one spread key is in memory at a time.
pub async fn join_dumps(dumps: &mut [SpreadDump], sink: &Sink) -> Result<(), Error> {
    loop {
        let mut keys = Vec::new();
        for dump in dumps.iter_mut() {
            keys.extend(dump.next_key(sink).await?);
        }
        let Some(key) = keys.into_iter().min() else { return Ok(()) };
        // The head and each lane, by their first fragments.
        let mut parts = Vec::<(Fragment, Sliced)>::new();
        for dump in dumps.iter_mut() {
            while dump.next_key(sink).await?.as_ref() == Some(&key) {
                let mut fragment = dump.waiting.pop_front().expect("the key has a fragment");
                let (kind, piece) = (fragment.kind, std::mem::take(&mut fragment.piece));
                parts.extend((fragment.change != Change::Patch).then(|| (fragment, Sliced::default())));
                let (_, value) = parts.last_mut().ok_or_else(reply_does_not_fit)?;
                value.apply(kind, piece).map_err(|_| reply_does_not_fit())?;
            }
        }
        // Without a head the key has expired, or has been lost with its shard.
        if let Some(head) = parts.iter().position(|(fragment, _)| !fragment.lanes.is_empty()) {
            let (Fragment { lanes: listed, deadline, ids, .. }, Sliced { scale, .. }) = parts.swap_remove(head);
            let is_listed = |lane: &Fragment| listed.iter().any(|at| slot_of(at) == lane.slot);
            let lanes = Vec::from_iter(parts.into_iter().filter(|(lane, _)| is_listed(lane)).map(|(_, value)| value));
            send(&Key::new(key.0, key.1), Contents { value: Sliced::join(scale, &lanes), deadline, ids }, sink).await;
        }
    }
}

impl Dispatcher {
    /// Streams a key unless it is a dictionary, which is never spread. Returns whether it did.
    pub(in crate::dispatch) async fn dump_through_head(&self, key: &Key, sink: &Sink) -> Result<bool, Error> {
        match self.read_through_heads(vec![key.clone()], |translator| translator.contents(key.clone()).boxed()).await {
            Ok(Some(contents)) => send(key, contents, sink).await,
            Ok(None) => {}
            Err(Error::WrongType) => return Ok(false),
            Err(error) => return Err(error),
        }
        Ok(true)
    }
}

impl Translator<'_, '_> {
    async fn contents(&mut self, key: Key) -> Result<Option<Contents>, Halt> {
        let layout = self.current_layout(&key).await?;
        let value = self.sliced(&key).await?;
        Ok(layout.kind.map(|_| Contents { value, deadline: layout.deadline, ids: layout.ids }))
    }
}

async fn send(key: &Key, Contents { value, deadline, ids }: Contents, sink: &Sink) {
    for (place, piece) in value.pieces().enumerate() {
        let fragment = Fragment {
            slot: key.slot(),
            namespace: key.db().into(),
            name: key.name().clone(),
            kind: value.kind(),
            deadline,
            changed_at: LogPosition::default(),
            change: if place == 0 { Change::Replace } else { Change::Patch },
            piece,
            ids: ids.clone(),
            lanes: LaneSet::NONE,
        };
        drop(sink.send(Ok(Fragments { fragments: vec![fragment] })).await);
    }
}
