//! A request's outcome as bytes, for a receipt. A repeat of the request then gets the first reply, whatever that was.

use bitshard_proto::internal::{self as pb, outcome::Kind};
use bytes::Bytes;
use prost::Message;

use crate::{
    Error, Malformed, Wire,
    block::Block,
    request::{Blocks, Counts, Forgotten, KeyList, KeyPage, Outcome, Page, Reply},
    shard_batch::{ShardReply, names_from_message, names_to_message},
    wire_struct,
};

impl Reply {
    /// Returns the bytes that [`Self::recall`] turns back into the outcome.
    pub fn record(outcome: &Outcome) -> Bytes {
        to_message(outcome).encode_to_vec().into()
    }

    pub fn recall(recorded: Bytes) -> Result<Outcome, Malformed> {
        from_message(pb::Outcome::decode(recorded).map_err(|_| Malformed::Invalid("a receipt"))?)
    }
}

fn to_message(outcome: &Outcome) -> pb::Outcome {
    let plain = |reply: ShardReply| Kind::Reply(reply.to_message());
    let kind = match outcome.clone() {
        Err(error) => Kind::Failure(pb::Failure { code: error.wire_codes().0.into(), text: error.to_string() }),
        Ok(Reply::Nil) => plain(ShardReply::Nil),
        Ok(Reply::Ok) => plain(ShardReply::Ok),
        Ok(Reply::Integer(integer)) => plain(ShardReply::Integer(integer)),
        Ok(Reply::Integers(integers)) => plain(ShardReply::Integers(integers)),
        Ok(Reply::Value(blocks)) => plain(ShardReply::Value(Blocks(blocks).join())),
        Ok(Reply::Names(names)) => plain(ShardReply::Names(names)),
        Ok(Reply::Kind(kind)) => plain(ShardReply::Kind(kind)),
        Ok(Reply::Slots(slots)) => plain(ShardReply::Slots(slots)),
        Ok(Reply::Keys(page)) => Kind::Keys(page.to_message()),
        Ok(Reply::Counts(counts)) => Kind::Counts(Counts::to_message(&counts)),
        Ok(Reply::Page(page)) => Kind::Page(Page::to_message(&page)),
        Ok(Reply::Forgotten(forgotten)) => Kind::Forgotten(Forgotten::to_message(&forgotten)),
        Ok(Reply::List(outcomes)) => Kind::List(pb::Outcomes { outcomes: outcomes.iter().map(to_message).collect() }),
    };
    pb::Outcome { kind: Some(kind) }
}

fn from_message(message: pb::Outcome) -> Result<Outcome, Malformed> {
    Ok(Ok(match message.kind.ok_or(Malformed::Missing("a recorded outcome"))? {
        Kind::Failure(pb::Failure { code, text }) => return Ok(Err(Error::Recorded { code: code.into(), text })),
        Kind::Reply(reply) => match Wire::from_message(reply)? {
            ShardReply::Nil => Reply::Nil,
            ShardReply::Ok => Reply::Ok,
            ShardReply::Integer(integer) => Reply::Integer(integer),
            ShardReply::Integers(integers) => Reply::Integers(integers),
            ShardReply::Value(bytes) => Reply::Value(vec![Block::Raw(bytes)]),
            ShardReply::Names(names) => Reply::Names(names),
            ShardReply::Kind(kind) => Reply::Kind(kind),
            ShardReply::Slots(slots) => Reply::Slots(slots),
            ShardReply::Handle(_) | ShardReply::Fault(_) => return Err(Malformed::Invalid("a recorded reply")),
        },
        Kind::Keys(page) => Reply::Keys(Wire::from_message(page)?),
        Kind::Counts(counts) => Reply::Counts(Counts::from_message(counts)?.into()),
        Kind::Page(page) => Reply::Page(Page::from_message(page)?.into()),
        Kind::Forgotten(forgotten) => Reply::Forgotten(Forgotten::from_message(forgotten)?.into()),
        Kind::List(list) => Reply::List(list.outcomes.into_iter().map(from_message).collect::<Result<_, _>>()?),
    }))
}

wire_struct!(KeyPage = pb::KeyPage { cursor, keys });
wire_struct!(
    Counts = pb::Counts { counts, evaluator, gathered, missing, dictionaries, keys, spread_keys, groups, figures }
);
wire_struct!(Forgotten = pb::Forgotten { names, offsets; cleared, passed_over });

impl Wire for Page {
    type Message = pb::Page;

    fn from_message(pb::Page { offsets, names, next }: pb::Page) -> Result<Self, Malformed> {
        Ok(Self { offsets, names: names_from_message(names.unwrap_or_default()), next })
    }

    fn to_message(&self) -> pb::Page {
        let names = Some(names_to_message(self.names.iter().cloned()));
        pb::Page { offsets: self.offsets.clone(), names, next: self.next }
    }
}

impl Wire for KeyList {
    type Message = pb::KeyList;

    fn from_message(pb::KeyList { count, keys }: pb::KeyList) -> Result<Self, Malformed> {
        let mut list = Self::default();
        keys.iter().for_each(|key| list.push(key));
        list.count = count;
        Ok(list)
    }

    fn to_message(&self) -> pb::KeyList {
        pb::KeyList { count: self.count, keys: self.keys.iter().cloned().collect() }
    }
}

#[cfg(test)]
mod tests {
    use tonic::Status;

    use super::*;

    #[test]
    fn an_outcome_comes_back_as_it_was_recorded() {
        let mut forgotten = Forgotten { names: 1, offsets: vec![7], ..Forgotten::default() };
        forgotten.cleared.push(&"day".into());
        let page = Page { offsets: vec![1, 2], names: vec![None, Some("ann".into())], next: Some(9) };
        let replies = [
            Reply::Nil,
            Reply::Integers(vec![None, Some(-1)]),
            Reply::Value(vec![Block::Raw("abc".into())]),
            Reply::Keys(KeyPage { cursor: 5, keys: vec!["k".into()] }),
            Reply::Counts(Counts::unexplained(vec![3]).into()),
            Reply::Page(page.into()),
            Reply::Forgotten(forgotten.into()),
        ];
        let list = Ok(Reply::List(replies.map(Ok).into()));
        assert_eq!(Reply::recall(Reply::record(&list)), Ok(list));

        let recalled = Status::from(Reply::recall(Reply::record(&Err(Error::NoSuchKey))).unwrap().unwrap_err());
        assert_eq!((recalled.code(), recalled.message()), (tonic::Code::NotFound, "no such key"));
    }
}
