//! The writes that concern all of a spread key: replacing, removing, copying, expiring and converting it.
//!
//! Each lane has a copy of its key's deadline, so that a command which goes straight there cannot outlast the key.

use bitshard_bitmap::Bitmap;
use bitshard_cluster::environment::Threads;
use bitshard_core::{
    Deadline, Fault, IdSpace, Key, Kind,
    command::{Command, CopyFrom, Delete, DeleteIf, Expire, GetAndExpire, Op, Put, PutHead, Span},
    request::Reply,
    sliced::Sliced,
    source::Source,
    spread::{Lane, Layout, STRIPE_BYTES},
};

use super::{
    receipts::own_error,
    translator::{Pending, Translator},
};
use crate::dispatch::transaction::{Halt, keys_of};

pub const DELETE: Delete = Delete { if_version: None };

/// All that a key holds, unless it is a dictionary.
pub struct Contents {
    pub value: Sliced,
    pub deadline: Option<Deadline>,
    pub ids: IdSpace,
}

impl Translator<'_, '_> {
    /// Makes a key spread, with these lanes. It is removed instead if there are none, or if the deadline has passed.
    pub(super) fn put_head(&mut self, key: &Key, head: PutHead) {
        let (PutHead { lanes, deadline, ids, scale }, before) = (head.clone(), self.layout(key).clone());
        self.push_on_lanes(key, before.lanes & !lanes, DELETE);
        let layout = Layout { kind: Some(Kind::of_scale(scale)), scale, lanes, whole_len: 0, deadline, ids, ..before };
        let is_gone = lanes.is_empty() || layout.has_passed(deadline);
        self.set_layout(key, layout);
        if is_gone {
            return self.remove(key);
        }
        self.push(Command::new(key.clone(), head));
    }

    /// Removes a key, whole or spread.
    pub(super) fn remove(&mut self, key: &Key) {
        let parts = self.parts(key).map(|part| Command::new(part, DELETE));
        self.push_all(parts);
        self.set_layout(key, Layout { clock: self.layout(key).clock, ..Layout::default() });
    }

    /// Returns whether the deadline was set.
    pub(super) fn expire(&mut self, key: &Key, expire: &Expire) -> bool {
        let Layout { lanes, deadline: old, clock, .. } = *self.layout(key);
        let new = expire.expiry.deadline(clock, || old);
        let is_allowed = expire.allows(old, new);
        if is_allowed {
            self.push_on_lanes(key, lanes, Expire { expiry: new.into(), ..Expire::default() });
            self.put_head(key, PutHead { deadline: new, ..self.layout(key).head() });
        }
        is_allowed
    }

    pub(super) async fn get_and_expire(&mut self, key: &Key, get: &GetAndExpire) -> Result<Pending, Halt> {
        let value = self.get_range(key, Span::default()).await?;
        if let Pending::Known(Err(error)) = value {
            return Err(Halt::Fatal(error));
        }
        self.expire(key, &get.expire());
        Ok(value)
    }

    pub(super) async fn delete_if(&mut self, key: &Key, delete: DeleteIf) -> Result<Pending, Halt> {
        let holds =
            self.compute_from(key, move |value| delete.holds(value, Source::to_bitmap)).await?.map_err(own_error)?;
        if holds {
            self.remove(key);
        }
        Ok(Pending::integer(holds))
    }

    pub(super) async fn put(&mut self, key: &Key, put: &Put) -> Result<Pending, Halt> {
        let reads_value = put.get || put.condition.reads_value();
        if !reads_value && !self.belongs_spread(key, put.source.bitmap_len().unwrap_or(0)) {
            return self.overwrite_head(key, put.clone()).await;
        }
        let Layout { kind, deadline, clock, .. } = *self.layout(key);
        let old = match kind {
            Some(_) if reads_value => Some(self.value(key, 0..u64::MAX).await?),
            _ => kind.map(|_| Bitmap::new()),
        };
        let (condition, source, current) = (put.condition.clone(), put.source.clone(), old.clone());
        let decode = move || -> Result<Option<Sliced>, Fault> {
            let holds = condition.holds(current.as_ref().map(Ok), Source::to_bitmap)?;
            holds.then(|| source.to_sliced()).transpose()
        };
        let is_heavy = reads_value || put.source.inline_bytes() > Threads::LIGHT_BYTES;
        let new = self.scope.dispatcher().environment().threads.compute(is_heavy, decode).await.map_err(own_error)?;
        let mut reply = if new.is_some() && !put.get { Reply::Ok } else { Reply::Nil };
        if let Some(value) = new {
            let ids = if let Source::Encoded(encoded) = &put.source { encoded.ids.clone() } else { IdSpace::RAW };
            self.replace(key, Contents { value, deadline: put.expiry.deadline(clock, || deadline), ids }).await;
        }
        if let Some(old) = old.filter(|_| put.get) {
            reply = self.scope.dispatcher().reply_with(old.clone(), 0..old.len(), None).await;
        }
        Ok(Pending::Known(Ok(reply)))
    }

    /// Copies a key of any slot. Each lane stays in its slot, so no bit moves.
    pub(super) async fn copy(&mut self, key: &Key, copy: &CopyFrom) -> Result<Pending, Halt> {
        let from = Key::new(copy.from_db, copy.from_key.clone());
        let source = self.current_layout(&from).await?;
        if !source.is_spread() {
            return self.overwrite_head(key, copy.clone()).await;
        }
        if from == *key || (!copy.replace && self.layout(key).kind.is_some()) {
            return Ok(Pending::integer(copy.replace));
        }
        // A lane that was lost with its shard is not copied, and must not leave the destination's old lane in its place.
        self.push_on_lanes(key, source.lanes, DELETE);
        self.push_on_lanes(key, source.lanes, CopyFrom { replace: true, ..copy.clone() });
        self.put_head(key, source.head());
        if copy.remove_source {
            self.remove(&from);
        }
        Ok(Pending::integer(1))
    }

    /// Has a spread key's own shard run an operation that reads none of its bits. If that puts a whole value in place of
    /// the head, or removes it, the lanes go too.
    pub(super) async fn overwrite_head(&mut self, key: &Key, op: impl Into<Op>) -> Result<Pending, Halt> {
        let (command, lanes) = (Command::new(key.clone(), op), self.layout(key).lanes);
        keys_of(&command).for_each(|key| self.mark_stale(&key));
        let place = self.push(command);
        if !self.current_layout(key).await?.is_spread() {
            self.push_on_lanes(key, lanes, DELETE);
        }
        Ok(Pending::Same(place))
    }

    /// Gives a key new contents, in the layout that it should have.
    pub(super) async fn replace(&mut self, key: &Key, contents: Contents) {
        self.replace_as(key, self.belongs_spread(key, contents.value.bitmap_len()), contents).await;
    }

    pub(super) fn belongs_spread(&self, key: &Key, len: u64) -> bool {
        len > STRIPE_BYTES && self.prefixes.cover(key)
    }

    /// Spreads a key, or makes it whole. An empty one is left as it is: the write that follows gives it a head.
    pub(super) async fn convert(&mut self, key: &Key, spreads: bool) -> Result<(), Halt> {
        let before = self.layout(key).clone();
        if before.is_spread() || before.whole_len > 0 {
            tracing::debug!(spreads, "converting a key");
            let value = self.sliced(key).await?;
            self.replace_as(key, spreads, Contents { value, deadline: before.deadline, ids: before.ids }).await;
        }
        Ok(())
    }

    async fn replace_as(&mut self, key: &Key, spreads: bool, Contents { value, deadline, ids }: Contents) {
        let threads = &self.scope.dispatcher().environment().threads;
        let (is_heavy, scale) = (value.heap_bytes() > Threads::LIGHT_BYTES, value.scale);
        let put =
            move |value: &Sliced, ids| Put { expiry: deadline.into(), ..Put::new(Source::Encoded(value.encode(ids))) };
        if !spreads {
            let put = threads.compute(is_heavy, move || put(&value, ids)).await;
            self.remove(key);
            self.push(Command::new(key.clone(), put));
            return self.mark_stale(key);
        }
        let split = move || value.split().iter().map(|(lane, bits)| (*lane, put(bits, IdSpace::RAW))).collect();
        let puts: Vec<(Lane, Put)> = threads.compute(is_heavy, split).await;
        let lanes = puts.iter().map(|(lane, _)| *lane).collect();
        self.push_all(puts.into_iter().map(|(lane, put)| Command::new(key.in_lane(lane), put)));
        self.put_head(key, PutHead { lanes, deadline, ids, scale });
    }
}
