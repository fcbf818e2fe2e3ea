//! Arguments become a plan: an answer, or a request for the dispatcher and the shape to give its reply.
//!
//! Each translation checks its arguments in Redis's order, so that a command with two faults gets Redis's error.

mod bits;
mod connection;
mod dictionary;
mod expiry;
mod fields;
mod info;
mod introspect;
mod keys;
mod queries;
mod reports;
mod server;
mod strings;
mod table;

use std::sync::{Arc, LazyLock};

use bitshard_proto::internal::{Aspect, Command, command::Op};
use bytes::Bytes;
use futures_util::future::BoxFuture;

use self::table::TABLE;
use super::{
    Server,
    args::{Args, QUOTED_BYTES, Refusal, quotable},
    session::Client,
    value::Value,
};
use crate::{
    auth::Role,
    dispatch::{Reply, Request},
};

/// The Redis whose answers these are. Clients choose their features by it.
const REDIS_VERSION: &str = "8.8.0";

pub struct Spec {
    pub name: &'static str,
    arity: i32,
    role: Option<Role>,
    pub action: Action,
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
    Reset,
    Quit,
}

type Translate = fn(&mut Context, &mut Args) -> Planned;
type Planned = Result<Plan, Refusal>;
/// Boxing one that captures nothing does not allocate.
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
        Self::shaped(request, Value::from)
    }

    fn shaped(request: Request, shape: impl FnOnce(Reply) -> Value + Send + 'static) -> Planned {
        Ok(Self::Ask(request, Box::new(shape)))
    }

    fn answer(value: impl Into<Value>) -> Planned {
        Ok(Self::Answer(value.into()))
    }
}

pub struct Context<'a> {
    pub client: &'a mut Client,
    pub(super) server: &'a Arc<Server>,
    pub spec: &'static Spec,
}

impl Context<'_> {
    /// A command on one key of the selected database.
    fn on(&self, key: Bytes, op: Op) -> Request {
        Request::Command(Command::new(self.client.db, key, op))
    }

    fn inspect(&self, key: Bytes, aspect: Aspect) -> Request {
        self.on(key, Op::Inspect(aspect.into()))
    }
}

/// A line of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CommandId(u16);

/// The commands that are called by their first word, each with its subcommands.
static COMMANDS: LazyLock<Vec<(CommandId, Vec<CommandId>)>> = LazyLock::new(|| {
    let members = |family: CommandId| {
        let is_member = |id: &CommandId| id.spec().name.split_once('|').is_some_and(|(of, _)| of == family.spec().name);
        CommandId::all().filter(is_member).collect()
    };
    let callable = CommandId::all().filter(|&id| id != CommandId::UNKNOWN && !id.spec().name.contains('|'));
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

    pub fn spec(self) -> &'static Spec {
        &TABLE[self.index()]
    }
}

impl Spec {
    pub fn permits(&self, held: Option<Role>) -> Result<(), Refusal> {
        Ok(self.role.map_or(Ok(()), |role| role.check(held))?)
    }

    pub fn writes(&self) -> bool {
        self.role > Some(Role::Read)
    }

    /// The name without its family's.
    fn last_name(&self) -> &'static str {
        self.name.split_once('|').map_or(self.name, |(_, member)| member)
    }

    fn check_arity(&self, given: usize) -> Result<(), Refusal> {
        let least = self.arity.unsigned_abs() as usize;
        if given == least || (self.arity < 0 && given > least) { Ok(()) } else { Err(Refusal::wrong_arity(self.name)) }
    }
}

/// Finds the command that `args` name, and checks how many they are. The name is taken, unless it is unknown.
pub fn find(args: &mut Args) -> (CommandId, Result<(), Refusal>) {
    let given = args.len();
    let name = args.peek(0).unwrap_or_default();
    let found = COMMANDS.iter().find(|(id, _)| name.eq_ignore_ascii_case(id.spec().name.as_bytes()));
    let Some(&(mut command, ref members)) = found else { return (CommandId::UNKNOWN, Err(unknown_command(args))) };
    let _ = args.slice();
    if !members.is_empty()
        && let Ok(name) = args.slice()
    {
        let family = command.spec().name;
        match members.iter().find(|id| name.eq_ignore_ascii_case(id.spec().last_name().as_bytes())) {
            Some(&member) => command = member,
            None if name.eq_ignore_ascii_case(b"help") => {
                let too_many = || Refusal::wrong_arity(&format!("{family}|help"));
                return (command, if args.is_empty() { Ok(()) } else { Err(too_many()) });
            }
            None => {
                let advice = format!("'. Try {} HELP.", family.to_ascii_uppercase());
                return (command, Err(Refusal::quoting("ERR unknown subcommand '", name, &advice)));
            }
        }
    }
    (command, command.spec().check_arity(given))
}

fn unknown_command(args: &Args) -> Refusal {
    let mut refusal = Refusal::quoting("ERR unknown command '", args.peek(0).unwrap_or_default(), "'");
    let mut quoted = Vec::new();
    for argument in (1..).map_while(|ahead| args.peek(ahead)) {
        let Some(room @ 1..) = QUOTED_BYTES.checked_sub(quoted.len()) else { break };
        quoted.extend([b"'", quotable(argument, room), b"' "].concat());
    }
    if !quoted.is_empty() {
        refusal.0.to_mut().extend(b", with args beginning with: ".iter().chain(&quoted));
    }
    refusal
}
