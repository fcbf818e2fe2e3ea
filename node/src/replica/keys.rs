//! Whole keys and whole slots: counting, scanning, dumping, and bringing a key here from another shard.
//!
//! Each works from a clone taken at one instant, and says which slots that covered.

use bitshard_proto::{
    internal::{
        DumpEnd, DumpRequest, DumpResponse, Encoded, Fault, Fragment, KeyName, Pulled, SurveyRequest, SurveyResponse,
        Version, dump_request::Of, refusal::Reason, source,
    },
    limits::INLINE_VALUE_BYTES,
    slot::{Slot, SlotSet},
};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};

use super::Replica;
use crate::{
    gather, hooks,
    state::{
        fragments::{batches, of_pieces},
        keyspace::{Key, Keyspace, database},
        stages::heading,
    },
    work,
};

impl Replica {
    /// The keys of those of the slots that the shard serves, those slots, and the shard's clock.
    async fn share(&self, slots: &[u8]) -> Result<(Keyspace, SlotSet, u64), Reason> {
        self.read(|state, reader| {
            let slots = state.ownership.served_of(slots);
            Ok((reader.keyspace().share(&slots), slots, state.clock_ms))
        })
        .await
    }

    pub async fn survey(&self, request: SurveyRequest) -> Result<SurveyResponse, Reason> {
        let db = database(request.db)?;
        let (keys, slots, clock_ms) = self.share(&request.slots).await?;
        let survey = move || match &request.scan {
            Some(scan) => keys.scan(db, clock_ms, scan),
            None => {
                let count = keys.into_tables().map(|(_, table)| table.count(db, clock_ms)).sum();
                SurveyResponse { count, ..SurveyResponse::default() }
            }
        };
        Ok(SurveyResponse { slots: slots.to_bytes(), ..work::compute(true, survey).await })
    }

    pub async fn dump(&self, request: DumpRequest) -> Result<impl Stream<Item = DumpResponse> + use<>, Reason> {
        let (keys, slots, clock_ms) = match request.of.ok_or(Fault::Malformed)? {
            Of::Slots(slots) => self.share(&slots).await?,
            Of::Key(KeyName { db, key }) => {
                let key = Key::new(db, &key)?;
                self.read(|state, reader| {
                    state.ownership.check(key.slot)?;
                    let mut keys = Keyspace::default();
                    if let Some(record) = reader.record(key) {
                        keys.put(key, record.value.clone(), record.deadline_ms, record.stamp);
                    }
                    Ok((keys, SlotSet::from_iter([key.slot]), state.clock_ms))
                })
                .await?
            }
        };
        let is_heavy = keys.memory_bytes() > work::LIGHT_BYTES as u64;
        let fragments = keys.into_fragments(move |record| record.is_users() && !record.is_expired_at(clock_ms));
        let end = DumpEnd { slots: slots.to_bytes(), incarnation: self.target.incarnation };
        let responses = batches(fragments).map(|batch| DumpResponse { batch: Some(batch), end: None });
        Ok(work::compute_each(is_heavy, responses.chain([DumpResponse { batch: None, end: Some(end) }])))
    }

    pub async fn pull(&self, name: KeyName) -> Result<Pulled, Reason> {
        let _turn = self.gatherer.take_turn().await?;
        let shard = self.host.shards.owners().of(Slot::of(&name.key));
        let request = &DumpRequest { of: Some(Of::Key(name)) };
        let mut dump =
            gather::ask(&self.host, shard, |mut client| async move { client.dump(request.clone()).await }).await?;
        let mut fragments: Vec<Fragment> = Vec::new();
        let incarnation = loop {
            let DumpResponse { batch, end } = gather::next(&mut dump, shard).await?;
            fragments.extend(batch.unwrap_or_default().fragments);
            if let Some(end) = end {
                break end.incarnation;
            }
        };
        let Some(first) = fragments.first() else { return Ok(Pulled::default()) };
        let (kind, deadline_ms) = (first.kind(), first.deadline_ms);
        let version = Some(Version { incarnation, term: first.term, index: first.index });
        let pieces: Vec<Bytes> = fragments.into_iter().map(|fragment| fragment.piece).collect();
        let source = if pieces.iter().map(Bytes::len).sum::<usize>() <= INLINE_VALUE_BYTES {
            source::From::Encoded(Encoded { kind: kind.into(), pieces })
        } else {
            let batches: Vec<_> = batches(of_pieces(heading(0, kind), Box::new(pieces.into_iter()))).map(Ok).collect();
            source::From::Staged(self.stage(None, false, stream::iter(batches).boxed()).await?)
        };
        hooks::step("pulled").await;
        Ok(Pulled { source: Some(source.into()), deadline_ms, version })
    }
}
