//! Keys in their stored form: out for a dump or a backup, and in again for a restore.
//!
//! Every record of a key but its last says that more follows, so a key that was cut off is never installed.

use std::mem;

use bitshard_core::{
    Deadline, Error, IdSpace, Key, UnixMs, Wire,
    command::{Command, Condition, Put},
    fragment::{Change, Fragment, Fragments},
    request::{Outcome, Reply, Request},
    source::{Encoded, Source},
};
use bitshard_proto::v1::{
    BackupRequest, BackupResponse, DumpRequest, DumpResponse, Kind, Record, RecordBackupRequest, RecordBackupResponse,
    RestoreRequest, RestoreResponse,
};
use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use prost::Message;
use tonic::{Result, Status, Streaming, codegen::BoxStream};

use super::{
    commands::{
        arguments::{self, Scope, database, require},
        replies,
    },
    limits::{GROUP_COMMANDS, MESSAGE_BYTES},
    restored_dictionaries::RestoredDictionaries,
    service::Context,
    streams::{Held, Packer, produce, receive},
};

/// The size at which a group of restored keys is sent.
const GROUP_BYTES: usize = 4 * MESSAGE_BYTES;

pub async fn dump(context: Context, request: DumpRequest) -> Result<BoxStream<DumpResponse>> {
    let scope = Scope::new(request.database, request.encoding)?;
    Ok(records(context.frontend.dispatcher.dump_key(scope.key(request.key)?), |records| DumpResponse { records }))
}

pub async fn backup(context: Context, _: BackupRequest) -> Result<BoxStream<BackupResponse>> {
    Ok(records(context.frontend.dispatcher.dump(), |records| BackupResponse { records }))
}

pub async fn record_backup(context: Context, request: RecordBackupRequest) -> Result<RecordBackupResponse> {
    require(request.started_ms > 0, || "started_ms must say when the backup began")?;
    Ok(RecordBackupResponse { recorded: context.frontend.dispatcher.record_backup(UnixMs(request.started_ms)).await? })
}

fn records<R: Send + 'static>(
    mut dump: impl Stream<Item = Result<Fragments, Error>> + Send + Unpin + 'static,
    respond: fn(Vec<Record>) -> R,
) -> BoxStream<R> {
    produce(|out| async move {
        // A fragment is held back until the next one shows whether it ends its key.
        let (mut last, mut packer) = (None, Packer::new());
        let mut pack = |fragment, more| {
            let record = record(fragment, more);
            packer.push(record.encoded_len(), record)
        };
        while let Some(Fragments { fragments }) = dump.try_next().await? {
            for fragment in fragments {
                let continues = fragment.change == Change::Patch;
                if let Some(full) = last.replace(fragment).and_then(|previous| pack(previous, continues)) {
                    out.send(respond(full)).await?;
                }
            }
        }
        let full = last.and_then(|last| pack(last, false));
        for rest in full.into_iter().chain(packer.take()) {
            out.send(respond(rest)).await?;
        }
        Ok(())
    })
}

fn record(fragment: Fragment, more: bool) -> Record {
    Record {
        database: fragment.namespace.into(),
        kind: replies::kind(fragment.kind).into(),
        expires_at_unix_ms: Deadline::or_zero(fragment.deadline).try_into().unwrap_or(i64::MAX),
        key: fragment.name,
        piece: fragment.piece,
        more,
        dictionaries: fragment.ids.to_message(),
    }
}

pub async fn restore(context: Context, mut messages: Streaming<RestoreRequest>) -> Result<RestoreResponse> {
    let (mut group, mut totals) = (Group::default(), RestoreResponse::default());
    let (mut pieces, mut unfinished, mut dictionaries) = (Vec::new(), None::<Record>, RestoredDictionaries::default());
    while let Some(message) = receive(&mut messages).await? {
        for mut record in message.records {
            group.held.grow(&context.budget, size_of::<Record>() + record.key.len() + record.piece.len())?;
            pieces.push(mem::take(&mut record.piece));
            let more = mem::take(&mut record.more);
            if let Some(previous) = unfinished.take().filter(|previous| *previous != record) {
                return Err(stops_short(&previous));
            }
            if more {
                unfinished = Some(record);
                continue;
            }
            let (name, is_dictionary) = (record.key.clone(), record.kind() == Kind::Dictionary);
            let put = put(record, mem::take(&mut pieces), message.replace)?;
            dictionaries.before_key(&context, put.key.db()).await;
            if is_dictionary && context.frontend.dispatcher.has_id_spaces() {
                // The group goes first, since it may have an earlier record of the same key.
                let _held = mem::take(&mut group.held);
                mem::take(&mut group).install(&context, &mut totals).await?;
                count(dictionaries.install(&context, put, message.replace).await, &name, &mut totals)?;
                continue;
            }
            group.keys.push(name);
            group.puts.push(put.into());
            if group.puts.len() >= GROUP_COMMANDS || group.held.bytes() >= GROUP_BYTES {
                mem::take(&mut group).install(&context, &mut totals).await?;
            }
        }
    }
    if let Some(previous) = unfinished {
        return Err(stops_short(&previous));
    }
    group.install(&context, &mut totals).await?;
    dictionaries.finish(&context, &mut totals).await?;
    Ok(totals)
}

/// Whole keys that are installed together.
#[derive(Default)]
struct Group {
    keys: Vec<Bytes>,
    puts: Vec<Request>,
    held: Held,
}

impl Group {
    async fn install(self, context: &Context, totals: &mut RestoreResponse) -> Result<()> {
        let outcomes = context.run(self.puts, false).await.into_iter();
        outcomes.zip(&self.keys).try_for_each(|(outcome, key)| count(outcome, key, totals))
    }
}

/// Adds the outcome of one key's `Put` to the totals.
fn count(outcome: Outcome, key: &[u8], totals: &mut RestoreResponse) -> Result<()> {
    match outcome.and_then(Reply::expect) {
        Ok(Some(())) => totals.restored += 1,
        Ok(None) => totals.skipped += 1,
        Err(error) => {
            return Err(Status::new(error.wire_codes().0, format!("cannot restore {}: {error}", quoted(key))));
        }
    }
    Ok(())
}

fn put(record: Record, pieces: Vec<Bytes>, replace: bool) -> Result<Command> {
    let Record { key, expires_at_unix_ms: deadline, dictionaries, .. } = record;
    let ids = IdSpace::from_message(dictionaries);
    let ids =
        ids.map_err(|_| Status::invalid_argument(format!("the dictionaries of {} are over a limit", quoted(&key))))?;
    let kind = arguments::kind(record.kind)?;
    let kind = kind.ok_or_else(|| Status::invalid_argument(format!("the record of {} has no kind", quoted(&key))))?;
    require(deadline >= 0, || format!("the record of {} has a negative deadline", quoted(&key)))?;
    let put = Put {
        expiry: Deadline::unless_zero(deadline.unsigned_abs()).into(),
        condition: if replace { Condition::Always } else { Condition::IfMissing },
        ..Put::new(Source::Encoded(Encoded { kind, pieces, ids }))
    };
    Ok(Command::new(Key::new(database(record.database)?, key), put))
}

fn stops_short(record: &Record) -> Status {
    Status::invalid_argument(format!("the records of {} stop short: the last one has `more` set", quoted(&record.key)))
}

/// Returns enough of a key to recognise it. A status travels in a header, which has little room.
fn quoted(key: &[u8]) -> String {
    format!("\"{}\"", key[..key.len().min(200)].escape_ascii())
}
