//! Arguments become a plan: an answer, or a request for the dispatcher and the shape to give its reply.
//!
//! Each translation checks its arguments in Redis's order, so that a command with two faults gets Redis's error.

mod bits;
mod breakdown;
mod cluster;
mod connection;
mod counters;
mod dictionary;
mod dump;
mod expiry;
mod fields;
mod info;
mod introspect;
mod keys;
mod lacking;
mod lcs;
mod numbers;
mod queries;
mod reports;
mod scripts;
mod server;
mod spread;
mod strings;
mod table;

use std::sync::{Arc, LazyLock};

use bitshard_cluster::environment::Threads;
use bitshard_core::{
    Key,
    command::{Command, Op},
    request::{FromReply, Reply, Request},
};
use bytes::Bytes;
use futures_util::future::BoxFuture;

use self::table::TABLE;
use super::{
    Server,
    args::{Args, ErrorReply, QUOTED_BYTES, quotable},
    conversation::Client,
    value::Value,
};
use crate::auth::Role;

/// The Redis whose answers these are. Clients choose their features by it.
pub const REDIS_VERSION: &str = "8.8.0";

/// One line of the table of commands.
pub struct Definition {
    pub name: &'static str,
    arity: i32,
    role: Option<Role>,
    pub action: Action,
    pub is_for_scripts: bool,
    syntax: &'static str,
}

#[derive(Clone, Copy)]
pub enum Action {
    Translate(Translate),
    Control(Control),
}

#[derive(Clone, Copy)]
pub enum Control {
    Multi,
    Exec,
    Discard,
    Watch,
    Unwatch,
    Reset,
    Quit,
}

pub type Translate = fn(&mut Context, &mut Args) -> Planned;
type Planned = Result<Plan, ErrorReply>;
/// Turns the dispatcher's reply into the command's. Boxing a shape that captures nothing does not allocate.
pub type Shape = Box<dyn FnOnce(Reply) -> Value + Send>;
pub type Later = BoxFuture<'static, Value>;

pub enum Plan {
    Answer(Value),
    Ask(Request, Shape),
    /// Work of the router's own, which starts once the commands before it have run.
    Later(Later),
    /// Answered once the commands before it have been answered and counted.
    InTurn(fn(&Server) -> Value),
}

impl Plan {
    fn ask(request: Request) -> Planned {
        Ok(Self::Ask(request, Box::new(Value::from)))
    }

    /// Takes the reply as the type that `shape` asks for.
    fn shaped<T: FromReply>(request: Request, shape: impl FnOnce(T) -> Value + Send + 'static) -> Planned {
        let shape = |reply: Reply| reply.expect().map_or_else(|error| Value::Error(error.into()), shape);
        Ok(Self::Ask(request, Box::new(shape)))
    }

    fn answer(value: impl Into<Value>) -> Planned {
        Ok(Self::Answer(value.into()))
    }
}

pub struct Context<'a> {
    pub client: &'a mut Client,
    pub(super) server: &'a Arc<Server>,
    pub definition: &'static Definition,
}

impl Context<'_> {
    fn threads(&self) -> &Threads {
        &self.server.frontend.dispatcher.environment().threads
    }

    /// Returns a key of the selected database.
    fn key(&self, name: Bytes) -> Key {
        Key::new(self.client.db, name)
    }

    /// Returns a command on one key of the selected database.
    fn on(&self, name: Bytes, op: impl Into<Op>) -> Request {
        Command::new(self.key(name), op).into()
    }
}

/// The index of a line of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CommandId(u16);

/// The commands that are called by their first word, each with its subcommands.
static COMMANDS: LazyLock<Vec<(CommandId, Vec<CommandId>)>> = LazyLock::new(|| {
    let members = |family: CommandId| {
        let is_member =
            |id: &CommandId| id.definition().name.split_once('|').is_some_and(|(of, _)| of == family.definition().name);
        CommandId::all().filter(is_member).collect()
    };
    let callable = CommandId::all().filter(|&id| id != CommandId::UNKNOWN && !id.definition().name.contains('|'));
    callable.map(|id| (id, members(id))).collect()
});

impl CommandId {
    pub const UNKNOWN: Self = Self(0);

    pub fn all() -> impl Iterator<Item = Self> {
        (0..TABLE.len() as u16).map(Self)
    }

    pub fn index(self) -> usize {
        self.0.into()
    }

    pub fn definition(self) -> &'static Definition {
        &TABLE[self.index()]
    }
}

impl Definition {
    pub fn permits(&self, held: Option<Role>) -> Result<(), ErrorReply> {
        Ok(self.role.map_or(Ok(()), |role| role.check(held))?)
    }

    /// Returns whether the line's role is enough for a request that its translation has made.
    pub fn covers(&self, request: &Request) -> bool {
        self.role >= Some(Role::needed_for(request.spec()))
    }

    pub fn writes(&self) -> bool {
        self.role > Some(Role::Read)
    }

    /// Returns a subcommand's own name.
    fn last_name(&self) -> &'static str {
        self.name.split_once('|').map_or(self.name, |(_, member)| member)
    }

    fn check_arity(&self, given: usize) -> Result<(), ErrorReply> {
        let least = self.arity.unsigned_abs() as usize;
        if given == least || (self.arity < 0 && given > least) {
            Ok(())
        } else {
            Err(ErrorReply::wrong_arity(self.name))
        }
    }
}

/// Finds the command that `args` name, and checks how many they are. The name is taken, unless it is unknown.
pub fn find(args: &mut Args) -> (CommandId, Result<(), ErrorReply>) {
    let given = args.len();
    let name = args.peek(0).unwrap_or_default();
    let found = COMMANDS.iter().find(|(id, _)| name.eq_ignore_ascii_case(id.definition().name.as_bytes()));
    let Some(&(mut command, ref members)) = found else { return (CommandId::UNKNOWN, Err(unknown_command(args))) };
    let _ = args.slice();
    if !members.is_empty()
        && let Ok(name) = args.slice()
    {
        let family = command.definition().name;
        match members.iter().find(|id| name.eq_ignore_ascii_case(id.definition().last_name().as_bytes())) {
            Some(&member) => command = member,
            None if name.eq_ignore_ascii_case(b"help") => {
                let too_many = || ErrorReply::wrong_arity(&format!("{family}|help"));
                return (command, if args.is_empty() { Ok(()) } else { Err(too_many()) });
            }
            None => {
                let advice = format!("'. Try {} HELP.", family.to_ascii_uppercase());
                return (command, Err(ErrorReply::quoting("ERR unknown subcommand '", name, &advice)));
            }
        }
    }
    (command, command.definition().check_arity(given))
}

/// Returns the end of the error for an unknown command, if that is one of Redis's for a feature that bitshard lacks.
pub fn lacking_feature(args: &Args) -> Option<String> {
    Some(format!(": bitshard has strings and bitmaps, but no {}", lacking::feature_of(args.peek(0)?)?))
}

fn unknown_command(args: &Args) -> ErrorReply {
    let mut error = ErrorReply::quoting("ERR unknown command '", args.peek(0).unwrap_or_default(), "'");
    if let Some(cause) = lacking_feature(args) {
        error.0.to_mut().extend(cause.bytes());
        return error;
    }
    let mut quoted = Vec::new();
    for argument in (1..).map_while(|ahead| args.peek(ahead)) {
        let Some(room @ 1..) = QUOTED_BYTES.checked_sub(quoted.len()) else { break };
        quoted.extend([b"'", quotable(argument, room), b"' "].concat());
    }
    if !quoted.is_empty() {
        error.0.to_mut().extend(b", with args beginning with: ".iter().chain(&quoted));
    }
    error
}
