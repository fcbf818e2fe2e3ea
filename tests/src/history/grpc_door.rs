//! Carries the workload's writes and backups over gRPC, and gives their replies as the Redis protocol has them.
//!
//! A write has a `request_id`, and is repeated through any router until it has a reply. Now and then it is repeated
//! even after that, and must get the same reply.

use std::{mem, sync::Arc, time::Duration};

use bitshard_bitmap::{Bitmap, Piece};
use bitshard_proto::v1::{
    self, admin_client::AdminClient, bitmaps_client::BitmapsClient, command::Request as Rpc, command_result::Response,
    field_operation::Change,
};
use fastrand::Rng;
use tokio::time::{sleep, timeout};
use tonic::{Code, Status, transport::Channel};

use super::{
    Answer, History, Routers,
    call::Request,
    command::{Command, DICTIONARY, KEYS, KEYS_PATTERN, Key, NAMES, Operator},
};
use crate::Value;

/// Longer than a router tries, so it passes only if the router has vanished.
const CALL_PATIENCE: Duration = Duration::from_secs(8);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const ATTEMPTS: usize = 400;

pub struct GrpcDoor {
    channels: Vec<Channel>,
    /// The versions that the next transaction depends on.
    conditions: Vec<v1::KeyVersion>,
    history: Arc<History>,
    random: Rng,
}

impl GrpcDoor {
    pub fn new(routers: &dyn Routers, history: Arc<History>, random: Rng) -> Self {
        let channels = (0..routers.count()).map(|router| routers.channel(router)).collect();
        Self { channels, conditions: Vec::new(), history, random }
    }

    pub fn forget_versions(&mut self) {
        self.conditions.clear();
    }

    pub async fn call(&mut self, request: &Request) -> Answer {
        let id = format!("{:x}", self.random.u64(..));
        let reply = match request {
            Request::One(command) => return self.write(|channel| run_one(channel, command, &id)).await,
            Request::Multi(commands, _) => {
                let messages = commands.iter().map(|command| message_of(command, "")).collect();
                let conditions = mem::take(&mut self.conditions);
                let request = v1::TransactionRequest { commands: messages, conditions, request_id: id };
                return self.write(|channel| transact(channel, commands, request.clone())).await;
            }
            Request::Backup => self.attempt(back_up).await,
            Request::Watch(_, key) => self.attempt(|channel| version_of(channel, *key)).await.map(|version| {
                self.conditions.push(version);
                Value::ok()
            }),
        };
        reply.map_or(Answer::Refused, Answer::Reply)
    }

    async fn write<F: Future<Output = Result<Value, Status>>>(&mut self, call: impl Fn(Channel) -> F) -> Answer {
        for _ in 0..ATTEMPTS {
            let Some(reply) = self.attempt(&call).await else {
                self.history.count("a write is repeated after an error");
                sleep(RETRY_PAUSE).await;
                continue;
            };
            if self.random.u8(..4) == 0
                && let Some(again) = self.attempt(&call).await
            {
                self.history.count("a write is repeated after its reply");
                if again != reply {
                    return Answer::Reply(Value::Error(format!("first {reply:?}, and {again:?} when it was repeated")));
                }
            }
            return Answer::Reply(reply);
        }
        panic!("a write got no reply in {ATTEMPTS} attempts");
    }

    async fn attempt<T, F: Future<Output = Result<T, Status>>>(&mut self, call: impl Fn(Channel) -> F) -> Option<T> {
        let channel = self.channels[self.random.usize(..self.channels.len())].clone();
        timeout(CALL_PATIENCE, call(channel)).await.ok()?.ok()
    }
}

async fn run_one(channel: Channel, command: &Command, id: &str) -> Result<Value, Status> {
    let request = v1::PipelineRequest { commands: vec![message_of(command, id)], transaction: false };
    let mut responses = BitmapsClient::new(channel).pipeline(tokio_stream::once(request)).await?.into_inner();
    let mut response = responses.message().await?.ok_or(Status::unavailable("the stream has ended"))?;
    reply_of(command, response.results.remove(0))
}

async fn transact(channel: Channel, commands: &[Command], request: v1::TransactionRequest) -> Result<Value, Status> {
    let response = BitmapsClient::new(channel).transaction(request).await?.into_inner();
    let replies = commands.iter().zip(response.results).map(|(command, result)| reply_of(command, result));
    Ok(if response.applied { Value::Array(replies.collect::<Result<_, _>>()?) } else { Value::Nil })
}

async fn version_of(channel: Channel, key: Key) -> Result<v1::KeyVersion, Status> {
    let request = v1::VersionsRequest { keys: vec![name(key)], ..Default::default() };
    let version = BitmapsClient::new(channel).versions(request).await?.into_inner().versions.remove(0);
    Ok(v1::KeyVersion { key: name(key), version, ..Default::default() })
}

async fn back_up(channel: Channel) -> Result<Value, Status> {
    let mut responses = AdminClient::new(channel).backup(v1::BackupRequest {}).await?.into_inner();
    let mut bitmaps: [Option<Bitmap>; KEYS.len()] = Default::default();
    while let Some(response) = responses.message().await? {
        for record in response.records {
            if let Some(key) = KEYS.iter().position(|key| record.database == 0 && record.key == key.as_bytes()) {
                let piece = Piece::decode(record.piece).expect("a backup's pieces are whole");
                bitmaps[key].get_or_insert_default().apply(&piece);
            }
        }
    }
    let value = |bitmap: Bitmap| Value::bulk(bitmap.to_bytes(bitmap.byte_range(0, -1)));
    Ok(Value::Array(bitmaps.map(|bitmap| bitmap.map_or(Value::Nil, value)).into()))
}

fn name(key: Key) -> String {
    KEYS[key].into()
}

fn message_of(command: &Command, id: &str) -> v1::Command {
    macro_rules! rpc {
        ($variant:ident($message:ident { $($field:ident $(: $value:expr)?),* $(,)? })) => {
            Rpc::$variant(v1::$message { request_id: id.into(), $($field $(: $value)?,)* ..Default::default() })
        };
    }
    let names = |keys: &[Key]| keys.iter().copied().map(name).collect();
    let request = match command.clone() {
        Command::SetBit(key, offset, value) => {
            rpc!(SetBit(SetBitRequest { key: name(key), offset: offset as u64, value }))
        }
        Command::Increment(key, offset) => {
            let field = v1::FieldOperation {
                bits: 8,
                offset: offset as u64,
                change: Some(Change::Increment(1)),
                ..Default::default()
            };
            rpc!(BitField(BitFieldRequest { key: name(key), operations: vec![field] }))
        }
        Command::Set(key, value) => rpc!(Set(SetRequest { key: name(key), value: value.bytes() })),
        Command::Delete(keys) => rpc!(Delete(DeleteRequest { keys: names(&keys) })),
        Command::SetMany { pairs, if_all_missing } => {
            let pairs = pairs.into_iter().map(|(key, value)| v1::KeyValue { key: name(key), value: value.bytes() });
            rpc!(SetMany(SetManyRequest { pairs: pairs.collect(), if_all_missing }))
        }
        Command::Rename { from, to, replace } => {
            rpc!(Rename(RenameRequest { source: name(from), destination: name(to), if_missing: !replace }))
        }
        Command::Copy { from, to, replace } => {
            rpc!(Copy(CopyRequest { source: name(from), destination: name(to), replace }))
        }
        Command::BitOp(operator, to, keys) => {
            let op = match operator {
                Operator::And => v1::Operator::And,
                Operator::Or => v1::Operator::Or,
                Operator::Xor => v1::Operator::Xor,
            };
            rpc!(BitOp(BitOpRequest { op: op.into(), destination: name(to), sources: names(&keys) }))
        }
        Command::Mark(key, user) => {
            let (dictionary, names) = (DICTIONARY.into(), vec![NAMES[user].into()]);
            rpc!(MarkNames(MarkNamesRequest { dictionary, key: name(key), names, value: true }))
        }
        Command::Forget(user) => {
            let (dictionary, names) = (DICTIONARY.into(), vec![NAMES[user].into()]);
            rpc!(ForgetNames(ForgetNamesRequest { dictionary, names, clear_pattern: Some(KEYS_PATTERN.into()) }))
        }
        Command::GetAndDelete(key) => rpc!(GetDel(GetDelRequest { key: name(key) })),
        Command::Swap => rpc!(SwapDb(SwapDbRequest { other_database: 1 })),
        Command::Flush => Rpc::FlushAll(v1::FlushAllRequest { request_id: id.into() }),
        other => unreachable!("{other:?} is sent only over the Redis protocol"),
    };
    v1::Command { request: Some(request) }
}

fn reply_of(command: &Command, result: v1::CommandResult) -> Result<Value, Status> {
    let count = |count: u64| Value::Int(count as i64);
    let ok_or_flag = |is_done: bool| match command {
        Command::SetMany { if_all_missing: true, .. } | Command::Rename { replace: false, .. } => count(is_done.into()),
        _ if is_done => Value::ok(),
        _ => Value::Nil,
    };
    Ok(match result.response.expect("a result has a response") {
        Response::Error(error) => match error.code.into() {
            Code::NotFound => Value::Error("ERR no such key".into()),
            code @ (Code::Unavailable | Code::DeadlineExceeded | Code::ResourceExhausted) => {
                return Err(Status::new(code, error.message));
            }
            _ => Value::Error(error.message),
        },
        Response::SetBit(response) => count(response.previous.into()),
        Response::BitField(response) => {
            Value::Array(response.results.iter().map(|field| field.value.map_or(Value::Nil, Value::Int)).collect())
        }
        Response::Set(response) => ok_or_flag(response.applied),
        Response::SetMany(response) => ok_or_flag(response.applied),
        Response::Rename(response) => ok_or_flag(response.renamed),
        Response::Copy(response) => count(response.copied.into()),
        Response::Delete(response) => count(response.deleted),
        Response::BitOp(response) => count(response.length),
        Response::MarkNames(response) => count(response.changed),
        Response::ForgetNames(response) => count(response.forgotten),
        Response::GetDel(response) => response.value.map_or(Value::Nil, Value::bulk),
        Response::FlushAll(_) | Response::SwapDb(_) => Value::ok(),
        other => panic!("{command:?} got {other:?}"),
    })
}
