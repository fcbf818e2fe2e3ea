//! COMMAND and HELP: the table, as clients want to read it. Key positions and hints come from each line's syntax.

use bitshard_core::{Error, parse_integer};

use super::{COMMANDS, CommandId, Context, Definition, Plan, Planned, find};
use crate::{
    auth::Role,
    resp::{
        args::{Args, ErrorReply, SYNTAX},
        value::Value,
    },
};

/// The words of a syntax that stand for keys.
const KEY_WORDS: [&str; 3] = ["key", "destination", "dictionary"];
/// The most commands that one COMMAND INFO or COMMAND DOCS may name.
const NAMES: usize = 1024;

/// Returns whether a pattern with `*` and `?` matches the name of a command or a setting, in any letter case.
pub fn matches_name(pattern: &[u8], name: &str) -> bool {
    // Bit n says that the pattern so far matches the name's first n letters.
    let mut matched = 1u64;
    for &symbol in pattern {
        let fits = |&(letter, _): &(u8, u32)| symbol == b'?' || symbol.eq_ignore_ascii_case(&letter);
        matched = match symbol {
            _ if matched == 0 => break,
            b'*' => matched | matched.wrapping_neg(),
            _ => name.bytes().zip(0..63).filter(fits).fold(0, |next, (_, at)| next | (matched & (1 << at)) << 1),
        };
    }
    matched.checked_shr(name.len() as u32).is_some_and(|bits| bits & 1 == 1)
}

pub fn count(_: &mut Context, _: &mut Args) -> Planned {
    Plan::answer(COMMANDS.len() as u64)
}

pub fn list(_: &mut Context, args: &mut Args) -> Planned {
    let mut definitions: Vec<_> = known().collect();
    if let Ok(option) = args.keyword() {
        let (filter, wanted) = (args.keyword()?, args.bytes()?);
        let is_category = |category: &&str| wanted.eq_ignore_ascii_case(&category.as_bytes()[1..]);
        match (option.get(), filter.get()) {
            (b"FILTERBY", b"MODULE") => definitions.clear(),
            (b"FILTERBY", b"ACLCAT") => definitions.retain(|definition| definition.traits().1.iter().any(is_category)),
            (b"FILTERBY", b"PATTERN") => definitions.retain(|definition| matches_name(&wanted, definition.name)),
            _ => return Err(SYNTAX),
        }
    }
    args.end()?;
    Plan::answer(Value::array(definitions.into_iter().map(|definition| definition.name)))
}

pub fn info(_: &mut Context, args: &mut Args) -> Planned {
    describe(args, |definitions| {
        Value::array(definitions.into_iter().map(|definition| definition.map(Definition::info)))
    })
}

pub fn docs(_: &mut Context, args: &mut Args) -> Planned {
    describe(args, |definitions| Value::Map(definitions.into_iter().flatten().map(Definition::docs).collect()))
}

/// Describes the commands that are named, or else all. The reply is long, so it is made only when the command runs.
fn describe(args: &mut Args, describe: fn(Vec<Option<&'static Definition>>) -> Value) -> Planned {
    let definitions = match args.len() {
        0 => COMMANDS.iter().map(|(id, _)| Some(id.definition())).collect(),
        1..=NAMES => args
            .rest()
            .map(|name| known().find(|definition| name.eq_ignore_ascii_case(definition.name.as_bytes())))
            .collect(),
        _ => return Err(Error::OverLimit { what: "the number of names", limit: NAMES }.into()),
    };
    Ok(Plan::Later(Box::pin(async move { describe(definitions) })))
}

pub fn keys(_: &mut Context, args: &mut Args) -> Planned {
    let words: Vec<_> = args.clone().rest().collect();
    let (command, found) = find(args);
    let definition = command.definition();
    let error = match (definition.key_range(), definition.counted_keys()) {
        _ if command == CommandId::UNKNOWN => "ERR Invalid command specified",
        (None, None) => "ERR The command has no key arguments",
        _ if found.is_err() => "ERR Invalid number of arguments specified for command",
        (Some((first, last, step)), _) => {
            let positions = first as usize..=usize::try_from(last).unwrap_or(words.len() - 1);
            return Plan::answer(Value::array(
                positions.step_by(step as usize).filter_map(|at| words.get(at).cloned()),
            ));
        }
        (None, Some((at, step))) => {
            let (count, rest) =
                (parse_integer(&words[at]).and_then(|count| usize::try_from(count).ok()), &words[at + 1..]);
            match count.filter(|&count| (1..=rest.len() / step).contains(&count)) {
                Some(count) => return Plan::answer(Value::array(rest.iter().step_by(step).take(count).cloned())),
                None if definition.name.starts_with("eval") => return Plan::answer(Value::Array(Vec::new())),
                None => "ERR Invalid arguments specified for command",
            }
        }
    };
    Err(ErrorReply::new(error))
}

pub fn help(cx: &mut Context, _: &mut Args) -> Planned {
    let family = cx.definition.name.split('|').next().unwrap_or_default();
    Plan::answer(Value::array(members(family).map(Definition::usage)))
}

fn known() -> impl Iterator<Item = &'static Definition> {
    CommandId::all().filter(|&id| id != CommandId::UNKNOWN).map(CommandId::definition)
}

fn members(family: &str) -> impl Iterator<Item = &'static Definition> {
    let family = COMMANDS.iter().filter(move |(id, _)| id.definition().name == family);
    family.flat_map(|(_, members)| members).map(|id| id.definition())
}

impl Definition {
    fn usage(&self) -> String {
        format!("{} {}", self.name.replace('|', " ").to_ascii_uppercase(), self.syntax).trim_end().to_owned()
    }

    /// The syntax word by word, with whatever is in brackets as one word.
    fn words(&self) -> impl Iterator<Item = &'static str> {
        let mut depth = 0;
        let is_gap = move |letter| {
            depth += i32::from(letter == '[') - i32::from(letter == ']');
            letter == ' ' && depth == 0
        };
        self.syntax.split(is_gap).filter(|word| !word.is_empty())
    }

    /// The positions of the first key and of the last, which is -1 if there may be any number, and their distance.
    fn key_range(&self) -> Option<(i64, i64, i64)> {
        if self.counted_keys().is_some() {
            return None;
        } else if self.syntax.ends_with("[key value ...]") {
            return Some((1, -1, 2));
        }
        let first_position = if self.name.contains('|') { 2 } else { 1 };
        let mut keys = self.words().zip(first_position..).filter(|(word, _)| KEY_WORDS.contains(word));
        let (_, first) = keys.next()?;
        Some((
            first,
            if self.syntax.ends_with("[key ...]") { -1 } else { keys.last().map_or(first, |(_, last)| last) },
            1,
        ))
    }

    /// The position of an argument that counts the keys after it, and the distance between those.
    fn counted_keys(&self) -> Option<(usize, usize)> {
        let at = self.words().position(|word| word == "numkeys")?;
        Some((at + 1, if self.syntax.contains("[key value ...]") { 2 } else { 1 }))
    }

    /// Redis's flags and ACL categories, as far as the role tells them.
    fn traits(&self) -> (&'static [&'static str], &'static [&'static str]) {
        match self.role {
            // A script needs the roles of its own commands.
            _ if self.name.starts_with("eval") => (&["noscript", "no_mandatory_keys", "movablekeys"], &["@scripting"]),
            Some(Role::Write) if self.counted_keys().is_some() => (&["write", "movablekeys"], &["@write"]),
            None => (&["no_auth"], &["@connection"]),
            Some(Role::Read) => (&["readonly"], &["@read"]),
            Some(Role::Write) => (&["write"], &["@write"]),
            Some(Role::Admin) => (&["write", "admin"], &["@write", "@admin", "@dangerous"]),
        }
    }

    fn info(&self) -> Value {
        let set = |words: &[&'static str]| Value::Set(words.iter().copied().map(Value::Status).collect());
        let (flags, categories) = self.traits();
        let (first, last, step) = self.key_range().unwrap_or_default();
        Value::Array(vec![
            self.name.into(),
            Value::Integer(self.arity.into()),
            set(flags),
            Value::Integer(first),
            Value::Integer(last),
            Value::Integer(step),
            set(categories),
            // Tips and key specifications, which no client needs when one node has every slot.
            set(&[]),
            set(&[]),
            Value::array(members(self.name).map(Definition::info)),
        ])
    }

    fn docs(&self) -> (Value, Value) {
        let argument = |word: &'static str| {
            let optional = word.strip_prefix('[').and_then(|word| word.strip_suffix(']'));
            let flags = Value::Set(optional.map(|_| Value::Status("optional")).into_iter().collect());
            Value::map([("name", optional.unwrap_or(word).into()), ("type", "string".into()), ("flags", flags)])
        };
        let mut fields = vec![
            ("summary".into(), self.usage().into()),
            ("group".into(), if self.name.contains("bit") { "bitmap" } else { "generic" }.into()),
        ];
        if !self.syntax.is_empty() {
            fields.push(("arguments".into(), Value::array(self.words().map(argument))));
        }
        if members(self.name).next().is_some() {
            fields.push(("subcommands".into(), Value::Map(members(self.name).map(Definition::docs).collect())));
        }
        (self.name.into(), Value::Map(fields))
    }
}
