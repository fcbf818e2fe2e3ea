//! One client's conversation: who it is, what it has queued after MULTI, and the group that its commands go into.
//!
//! A command is translated as soon as it is read, so SELECT, AUTH and HELLO affect the very next one. Inside MULTI
//! they affect a copy of the client, which takes the real one's place only if the transaction runs.

use std::{mem, sync::Arc, time::Duration};

use bitshard_cluster::{TraceId, socket::Ends};
use bitshard_core::{Db, Error, Key};
use bytes::{Buf, Bytes, BytesMut};
use tokio_util::sync::CancellationToken;

use super::{
    Server,
    args::{Args, ErrorReply},
    commands::{self, Action, CommandId, Context, Control, Plan, Translate},
    group::Group,
    limits::{Limits, TRANSACTION_BYTES, TRANSACTION_COMMANDS},
    output::{Output, Protocol},
    parser::Parser,
    value::Value,
    watch::Watched,
};
use crate::auth::{Grant, Role};

/// What commands may read and change about their connection.
#[derive(Clone, Debug)]
pub struct Client {
    pub id: u64,
    pub ends: Ends,
    pub db: Db,
    pub protocol: Protocol,
    pub grant: Option<Grant>,
    pub name: Bytes,
    pub library_name: Bytes,
    pub library_version: Bytes,
}

impl Client {
    pub fn role(&self) -> Option<Role> {
        self.grant.as_ref().map(|grant| grant.role)
    }
}

struct Transaction {
    client: Client,
    group: Group,
    /// A command could not be queued, so EXEC will fail. Nothing more is kept.
    is_doomed: bool,
}

enum Last {
    /// `refusal` becomes the one reply of a transaction that does not run.
    Exec {
        transaction: Box<Transaction>,
        refusal: Option<Value>,
    },
    Watch {
        keys: Vec<Key>,
        reply: Value,
    },
}

pub struct Conversation {
    server: Arc<Server>,
    parser: Parser,
    client: Client,
    group: Group,
    /// Between MULTI and EXEC.
    queuing: Option<Box<Transaction>>,
    watched: Watched,
    /// An EXEC or a WATCH, which runs once the group has run. Nothing more is read until then.
    last: Option<(CommandId, Last)>,
    is_over: bool,
    /// The size of the commands that have not been answered yet.
    received_bytes: usize,
}

impl Conversation {
    pub fn new(server: Arc<Server>, ends: Ends) -> Self {
        let (id, grant) = (server.stats.next_client_id(), server.frontend.tokens.anonymous());
        let (db, protocol, name, library_name, library_version) = Default::default();
        let client = Client { id, ends, db, protocol, grant, name, library_name, library_version };
        let (parser, group, watched) = Default::default();
        Self { server, parser, client, group, queuing: None, watched, last: None, is_over: false, received_bytes: 0 }
    }

    pub fn new_trace(&self) -> TraceId {
        self.server.frontend.dispatcher.new_trace()
    }

    pub fn limits(&self) -> &'static Limits {
        if self.client.grant.is_some() { &Limits::AUTHENTICATED } else { &Limits::STRANGER }
    }

    /// Returns what is cancelled when the client's token is removed.
    pub fn revoked(&self) -> Option<&CancellationToken> {
        self.client.grant.as_ref()?.revoked.as_ref()
    }

    /// Returns whether the client has quit or broken the protocol. The connection closes once its replies are sent.
    pub fn is_over(&self) -> bool {
        self.is_over
    }

    /// Takes a group of commands from `input`. Returns whether there is anything to run.
    pub fn gather(&mut self, input: &mut BytesMut) -> bool {
        // The arguments borrow the parser while the rest of the conversation changes.
        let mut parser = mem::take(&mut self.parser);
        while !self.is_over && self.last.is_none() && !(self.group.len() > 0 && self.group.is_full()) {
            match parser.parse(input, self.limits()) {
                Ok(Some(args)) => self.accept(args),
                Ok(None) => break,
                Err(error) => {
                    self.reply(Some(CommandId::UNKNOWN), Err(format!("ERR Protocol error: {error}").into()));
                    self.is_over = true;
                }
            }
        }
        self.parser = parser;
        self.group.len() > 0 || self.last.is_some()
    }

    /// Returns whether what was gathered may change any key.
    pub fn writes(&self) -> bool {
        self.group.writes()
            || matches!(&self.last, Some((_, Last::Exec { transaction, .. })) if transaction.group.writes())
    }

    pub async fn run(&mut self, trace: TraceId) {
        self.group.run(&self.server, trace).await;
        if self.last.is_some() {
            // Boxed, so that the usual future stays small.
            Box::pin(self.run_last(trace)).await;
        }
    }

    async fn run_last(&mut self, trace: TraceId) {
        match &mut self.last {
            None => {}
            Some((_, Last::Exec { transaction, refusal })) => {
                *refusal = match self.watched.take() {
                    Some(terms) => transaction.group.run_as_transaction(&self.server, &terms, trace).await.err(),
                    None => Some(Value::NilArray),
                };
            }
            Some((_, Last::Watch { keys, reply })) => {
                let versions = async {
                    self.watched.check_room(keys)?;
                    self.server.frontend.dispatcher.versions(keys, trace).await
                };
                let versions = versions.await;
                if let Err(error) = self.watched.add(mem::take(keys), versions) {
                    *reply = Value::Error(error.into());
                }
            }
        }
    }

    /// Writes the replies to what has run.
    pub fn answer(&mut self, output: &mut Output, elapsed: Duration, trace: TraceId) {
        let (unsent, received) = (output.remaining(), mem::take(&mut self.received_bytes));
        self.group.answer(output, &self.server, &self.client, elapsed, trace);
        self.answer_last(output, elapsed, trace);
        self.server.stats.count_traffic(received, output.remaining() - unsent);
    }

    fn answer_last(&mut self, output: &mut Output, elapsed: Duration, trace: TraceId) {
        let Some((command, last)) = self.last.take() else { return };
        let meter = self.server.stats.meter(command);
        match last {
            Last::Watch { reply, .. } | Last::Exec { refusal: Some(reply), .. } => {
                meter.record(elapsed, 1, matches!(reply, Value::Error(_)).into());
                output.write(reply, self.client.protocol);
            }
            Last::Exec { mut transaction, refusal: None } => {
                meter.record(elapsed, 1, 0);
                output.begin_array(transaction.group.len());
                transaction.group.answer(output, &self.server, &self.client, elapsed, trace);
                self.client = transaction.client;
            }
        }
    }

    fn accept(&mut self, mut args: Args) {
        self.received_bytes += args.wire_bytes();
        self.group.add_bytes(args.wire_bytes());
        if let Some(transaction) = &mut self.queuing {
            transaction.group.add_bytes(args.wire_bytes());
        }
        if args.is_empty() {
            return;
        }
        let (command, found) = commands::find(&mut args);
        if command == CommandId::UNKNOWN && is_http(&args) {
            self.is_over = true;
            return;
        }
        let definition = command.definition();
        match (found.and_then(|()| definition.permits(self.client.role())), definition.action) {
            (Err(error), _) => self.refuse(command, error),
            // In a transaction it has nothing left to do, since EXEC stops watching.
            (Ok(()), Action::Control(Control::Unwatch)) if self.queuing.is_some() => {
                self.translate(command, |_, _| Ok(Plan::Answer(Value::OK)), args);
            }
            (Ok(()), Action::Control(control)) => self.control(command, control, args),
            (Ok(()), Action::Translate(translate)) => self.translate(command, translate, args),
        }
    }

    /// Adds a command to the group, or to the transaction that is being queued.
    fn translate(&mut self, command: CommandId, translate: Translate, mut args: Args) {
        let (server, definition) = (&self.server, command.definition());
        let Some(transaction) = self.queuing.as_deref_mut() else {
            let plan = translate(&mut Context { client: &mut self.client, server, definition }, &mut args);
            return self.reply(Some(command), plan);
        };
        let Transaction { client, group, is_doomed } = transaction;
        if !*is_doomed {
            if let Err(error) = check_room(group) {
                return self.refuse(command, error.into());
            }
            // An AUTH earlier in the transaction may have given up the role.
            let plan = definition.permits(client.role());
            let plan = plan.and_then(|()| translate(&mut Context { client, server, definition }, &mut args));
            group.push(Some(command), client.protocol, plan);
        }
        self.reply(None, Ok(Plan::Answer(Value::Status("QUEUED"))));
    }

    fn reply(&mut self, command: Option<CommandId>, plan: Result<Plan, ErrorReply>) {
        self.group.push(command, self.client.protocol, plan);
    }

    /// Turns a command away before it is looked at, which dooms the transaction that it was meant for.
    fn refuse(&mut self, command: CommandId, mut error: ErrorReply) {
        self.server.stats.count_rejection(command);
        if let Action::Control(Control::Exec) = command.definition().action {
            (self.queuing, self.watched) = Default::default();
            let cause = error.0.strip_prefix(b"ERR ").unwrap_or(&error.0);
            error = ErrorReply::quoting("EXECABORT Transaction discarded because of: ", cause, "");
        } else if let Some(transaction) = &mut self.queuing {
            transaction.is_doomed = true;
            transaction.group = Group::default();
        }
        self.reply(Some(command), Err(error));
    }

    fn control(&mut self, command: CommandId, control: Control, mut args: Args) {
        let answer = match (control, self.queuing.take()) {
            (Control::Multi, None) => {
                let transaction =
                    Transaction { client: self.client.clone(), group: Group::default(), is_doomed: false };
                self.queuing = Some(Box::new(transaction));
                Ok(Value::OK)
            }
            (Control::Multi, open @ Some(_)) => {
                self.queuing = open;
                Err(ErrorReply::new("ERR MULTI calls can not be nested"))
            }
            (Control::Exec, None) => Err(ErrorReply::new("ERR EXEC without MULTI")),
            (Control::Exec, Some(transaction)) if transaction.is_doomed => {
                self.watched.take();
                Err(ErrorReply::new("EXECABORT Transaction discarded because of previous errors."))
            }
            (Control::Exec, Some(transaction)) => {
                self.last = Some((command, Last::Exec { transaction, refusal: None }));
                return;
            }
            (Control::Discard, None) => Err(ErrorReply::new("ERR DISCARD without MULTI")),
            (Control::Discard, Some(_)) | (Control::Unwatch, _) => {
                self.watched.take();
                Ok(Value::OK)
            }
            (Control::Watch, None) => {
                let keys = args.rest().map(|name| Key::new(self.client.db, name)).collect();
                self.last = Some((command, Last::Watch { keys, reply: Value::OK }));
                return;
            }
            (Control::Watch, open @ Some(_)) => {
                self.queuing = open;
                Err(ErrorReply::new("ERR WATCH inside MULTI is not allowed"))
            }
            (Control::Reset, _) => {
                self.watched.take();
                let Client { db, protocol, grant, name, .. } = &mut self.client;
                (*db, *protocol, *name) = Default::default();
                *grant = self.server.frontend.tokens.anonymous();
                Ok(Value::Status("RESET"))
            }
            (Control::Quit, _) => {
                self.is_over = true;
                Ok(Value::OK)
            }
        };
        self.reply(Some(command), answer.map(Plan::Answer));
    }
}

fn check_room(transaction: &Group) -> Result<(), Error> {
    if transaction.len() >= TRANSACTION_COMMANDS {
        return Err(Error::OverLimit { what: "the number of commands in a transaction", limit: TRANSACTION_COMMANDS });
    }
    if transaction.bytes() > TRANSACTION_BYTES {
        return Err(Error::OverLimit { what: "the size of a transaction in bytes", limit: TRANSACTION_BYTES });
    }
    Ok(())
}

/// A web page can make a browser post to a loopback port, and the body would then be read as commands.
fn is_http(args: &Args) -> bool {
    args.peek(0).is_some_and(|name| name.eq_ignore_ascii_case(b"post") || name.eq_ignore_ascii_case(b"host:"))
}
