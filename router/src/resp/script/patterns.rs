//! Lua 5.1's patterns. Lua's own matcher can take years or overflow the stack, and nothing can interrupt it.
//!
//! `string.find` and `string.match` are here. `sandbox.lua` builds `gmatch` and `gsub` on `search`.

use std::ops::Range;

use mlua::{Error, Lua, LuaString, MultiValue, Result, Value};

use super::{runner::Guard, sandbox::Library};

const CAPTURES: usize = 32;
/// How many repeats and captures may be open at once.
const DEPTH: usize = 1000;
const SPECIALS: &[u8] = b"^$*+?.([%-";

pub fn add_to(string: &Library, helpers: &Library) -> Result<()> {
    string.add(
        "find",
        |lua, guard, (subject, pattern, from, is_plain): (LuaString, LuaString, Option<f64>, bool)| {
            let (subject, pattern) = (subject.as_bytes(), pattern.as_bytes());
            let from = start_of(from, &subject);
            let found = if is_plain || !pattern.iter().any(|byte| SPECIALS.contains(byte)) {
                let at = memchr::memmem::find(&subject[from..], &pattern);
                at.map(|at| Match { whole: from + at..from + at + pattern.len(), captures: Vec::new() })
            } else {
                search(&subject, &pattern, from, guard)?
            };
            results(found, |found| found.ends().chain(found.values(lua, &subject)).collect())
        },
    )?;
    string.add("match", |lua, guard, (subject, pattern, from): (LuaString, LuaString, Option<f64>)| {
        let subject = subject.as_bytes();
        let found = search(&subject, &pattern.as_bytes(), start_of(from, &subject), guard)?;
        results(found, |found| found.captured_or_whole().values(lua, &subject).collect())
    })?;
    helpers.add("search", |lua, guard, (subject, pattern, from): (LuaString, LuaString, usize)| {
        let subject = subject.as_bytes();
        let found = search(&subject, &pattern.as_bytes(), from - 1, guard)?.map(Match::captured_or_whole);
        results(found, |found| found.ends().chain(found.values(lua, &subject)).collect())
    })
}

/// Lua counts from 1, or from the end if the position is negative.
fn start_of(position: Option<f64>, subject: &[u8]) -> usize {
    let (position, len) = (position.unwrap_or(1.0) as i64, subject.len() as i64);
    (if position < 0 { len.saturating_add(position) } else { position - 1 }).clamp(0, len) as usize
}

fn results(found: Option<Match>, list: impl FnOnce(Match) -> Result<MultiValue>) -> Result<MultiValue> {
    found.map_or(Ok(vec![Value::Nil].into()), list)
}

struct Match {
    whole: Range<usize>,
    captures: Vec<Capture>,
}

#[derive(Clone)]
enum Capture {
    Open(usize),
    Text(Range<usize>),
    /// That of `()`.
    Position(usize),
}

impl Match {
    fn captured_or_whole(mut self) -> Self {
        if self.captures.is_empty() {
            self.captures.push(Capture::Text(self.whole.clone()));
        }
        self
    }

    fn ends(&self) -> impl Iterator<Item = Result<Value>> {
        [self.whole.start + 1, self.whole.end].into_iter().map(|end| Ok(Value::Number(end as f64)))
    }

    fn values(&self, lua: &Lua, subject: &[u8]) -> impl Iterator<Item = Result<Value>> {
        self.captures.iter().map(move |capture| match capture {
            Capture::Open(_) => Err(Error::runtime("unfinished capture")),
            Capture::Text(range) => lua.create_string(&subject[range.clone()]).map(Value::String),
            Capture::Position(at) => Ok(Value::Number((at + 1) as f64)),
        })
    }
}

fn search(subject: &[u8], pattern: &[u8], from: usize, guard: &Guard) -> Result<Option<Match>> {
    let anchored = pattern.strip_prefix(b"^");
    let mut matcher = Matcher { subject, guard, captures: Vec::new() };
    for start in (from..=subject.len()).take(if anchored.is_some() { 1 } else { usize::MAX }) {
        if let Some(end) = matcher.run(start, anchored.unwrap_or(pattern), 0)? {
            return Ok(Some(Match { whole: start..end, captures: matcher.captures }));
        }
    }
    Ok(None)
}

struct Matcher<'a> {
    subject: &'a [u8],
    guard: &'a Guard,
    captures: Vec<Capture>,
}

impl Matcher<'_> {
    /// Returns where a match that starts here ends. If there is none, the captures are left as they were.
    fn run(&mut self, mut at: usize, mut pattern: &[u8], depth: usize) -> Result<Option<usize>> {
        if depth > DEPTH {
            return Err(Error::runtime("pattern too complex"));
        }
        loop {
            self.guard.check()?;
            let (reached, rest) = match pattern {
                [] => return Ok(Some(at)),
                [b'$'] => return Ok(Some(at).filter(|_| at == self.subject.len())),
                [b'(', b')', rest @ ..] => return self.begin_capture(Capture::Position(at), at, rest, depth),
                [b'(', rest @ ..] => return self.begin_capture(Capture::Open(at), at, rest, depth),
                [b')', rest @ ..] => return self.end_capture(at, rest, depth),
                [b'%', b'b', open, close, rest @ ..] => (self.past_balanced(at, *open, *close), rest),
                [b'%', b'b', ..] => return Err(Error::runtime("unbalanced pattern")),
                [b'%', b'f', b'[', ..] => {
                    let (set, rest) = split_class(&pattern[2..])?;
                    let is_in =
                        |at: Option<usize>| has(set, at.and_then(|at| self.subject.get(at)).copied().unwrap_or(0));
                    (Some(at).filter(|_| !is_in(at.checked_sub(1)) && is_in(Some(at))), rest)
                }
                [b'%', b'f', ..] => return Err(Error::runtime("missing '[' after '%f' in pattern")),
                [b'%', digit @ b'0'..=b'9', rest @ ..] => (self.past_repeat_of(at, digit - b'0')?, rest),
                _ => match split_class(pattern)? {
                    (class, [b'?', rest @ ..]) => {
                        if self.is_at(class, at)
                            && let end @ Some(_) = self.run(at + 1, rest, depth + 1)?
                        {
                            return Ok(end);
                        }
                        (Some(at), rest)
                    }
                    (class, [b'*', rest @ ..]) => return self.longest_first(class, 0, at, rest, depth),
                    (class, [b'+', rest @ ..]) => return self.longest_first(class, 1, at, rest, depth),
                    (class, [b'-', rest @ ..]) => return self.shortest_first(class, at, rest, depth),
                    (class, rest) => (self.is_at(class, at).then_some(at + 1), rest),
                },
            };
            let Some(reached) = reached else { return Ok(None) };
            (at, pattern) = (reached, rest);
        }
    }

    fn is_at(&self, class: &[u8], at: usize) -> bool {
        self.subject.get(at).is_some_and(|&byte| has(class, byte))
    }

    fn longest_first(
        &mut self,
        class: &[u8],
        least: usize,
        at: usize,
        rest: &[u8],
        depth: usize,
    ) -> Result<Option<usize>> {
        let mut end = at;
        while self.is_at(class, end) {
            self.guard.check()?;
            end += 1;
        }
        (at + least..=end).rev().find_map(|end| self.run(end, rest, depth + 1).transpose()).transpose()
    }

    fn shortest_first(&mut self, class: &[u8], mut at: usize, rest: &[u8], depth: usize) -> Result<Option<usize>> {
        loop {
            match self.run(at, rest, depth + 1)? {
                None if self.is_at(class, at) => at += 1,
                end => return Ok(end),
            }
        }
    }

    fn begin_capture(&mut self, capture: Capture, at: usize, rest: &[u8], depth: usize) -> Result<Option<usize>> {
        if self.captures.len() == CAPTURES {
            return Err(Error::runtime("too many captures"));
        }
        self.captures.push(capture);
        let end = self.run(at, rest, depth + 1)?;
        if end.is_none() {
            self.captures.pop();
        }
        Ok(end)
    }

    fn end_capture(&mut self, at: usize, rest: &[u8], depth: usize) -> Result<Option<usize>> {
        let open = |(index, capture): (usize, &Capture)| {
            if let Capture::Open(start) = capture { Some((index, *start)) } else { None }
        };
        let (index, start) = self
            .captures
            .iter()
            .enumerate()
            .rev()
            .find_map(open)
            .ok_or_else(|| Error::runtime("invalid pattern capture"))?;
        self.captures[index] = Capture::Text(start..at);
        let end = self.run(at, rest, depth + 1)?;
        if end.is_none() {
            self.captures[index] = Capture::Open(start);
        }
        Ok(end)
    }

    fn past_balanced(&self, at: usize, open: u8, close: u8) -> Option<usize> {
        let mut unclosed = 1;
        let closes_all = |&byte: &u8| {
            unclosed += if byte == close { -1 } else { i64::from(byte == open) };
            unclosed == 0
        };
        self.subject[at..].strip_prefix(&[open])?.iter().position(closes_all).map(|inside| at + inside + 2)
    }

    fn past_repeat_of(&self, at: usize, number: u8) -> Result<Option<usize>> {
        match usize::from(number).checked_sub(1).and_then(|index| self.captures.get(index)) {
            Some(Capture::Text(range)) => {
                Ok(self.subject[at..].starts_with(&self.subject[range.clone()]).then(|| at + range.len()))
            }
            Some(Capture::Position(_)) => Ok(None),
            Some(Capture::Open(_)) | None => Err(Error::runtime("invalid capture index")),
        }
    }
}

/// Cuts off what stands for one byte: a byte itself, `.`, `%x` or a set in brackets.
fn split_class(pattern: &[u8]) -> Result<(&[u8], &[u8])> {
    let len = match pattern {
        [b'%'] => return Err(Error::runtime("malformed pattern (ends with '%')")),
        [b'%', ..] => 2,
        [b'[', ..] => {
            // A set's first member may be `]`.
            let mut at = if pattern.get(1) == Some(&b'^') { 2 } else { 1 };
            loop {
                let member = pattern.get(at).ok_or_else(|| Error::runtime("malformed pattern (missing ']')"))?;
                at += if *member == b'%' { 2 } else { 1 };
                if pattern.get(at) == Some(&b']') {
                    break at + 1;
                }
            }
        }
        _ => 1,
    };
    Ok(pattern.split_at(len))
}

fn has(class: &[u8], byte: u8) -> bool {
    match class {
        [b'.'] => true,
        [b'%', letter] => is_named_by(*letter, byte),
        [b'[', b'^', members @ .., b']'] => !is_member(members, byte),
        [b'[', members @ .., b']'] => is_member(members, byte),
        _ => class == [byte],
    }
}

fn is_member(mut members: &[u8], byte: u8) -> bool {
    loop {
        let is_found;
        (is_found, members) = match members {
            [] => return false,
            [b'%', letter, rest @ ..] => (is_named_by(*letter, byte), rest),
            [first, b'-', last, rest @ ..] => ((*first..=*last).contains(&byte), rest),
            [only, rest @ ..] => (*only == byte, rest),
        };
        if is_found {
            return true;
        }
    }
}

/// A capital names the opposite of its small letter. Any other byte after `%` stands for itself.
fn is_named_by(letter: u8, byte: u8) -> bool {
    let is_in_class = match letter.to_ascii_lowercase() {
        b'a' => byte.is_ascii_alphabetic(),
        b'c' => byte.is_ascii_control(),
        b'd' => byte.is_ascii_digit(),
        b'l' => byte.is_ascii_lowercase(),
        b'p' => byte.is_ascii_punctuation(),
        b's' => matches!(byte, b' ' | b'\t'..=b'\r'),
        b'u' => byte.is_ascii_uppercase(),
        b'w' => byte.is_ascii_alphanumeric(),
        b'x' => byte.is_ascii_hexdigit(),
        b'z' => byte == 0,
        _ => return letter == byte,
    };
    is_in_class != letter.is_ascii_uppercase()
}
