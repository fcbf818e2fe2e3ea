//! Reads events that are JSON objects: JSON Lines, one array of objects, or objects that are indented over many lines.

use std::{borrow::Cow, io::BufRead};

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value};

use super::{
    lines::{self, Bytes, Lines},
    loader::{Loader, Passed, Row},
    margins,
    options::Options,
    table,
};
use crate::transfer::quoted;

type Object = Map<String, Value>;

#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    /// One object a line, so a damaged object spoils only its own line.
    Lines,
    /// Objects that only their braces divide.
    Free,
}

impl Layout {
    /// Returns the layout of a text that starts with `head`, or `None` if the text does not hold JSON objects.
    pub fn of(mut head: &[u8], has_id_field: bool) -> Option<Self> {
        while let (line, rest @ [_, ..]) = lines::split_first(head)
            && (line.trim_ascii().is_empty() || is_remark(line))
        {
            head = rest;
        }
        let head = head.trim_ascii();
        if let Some(items) = head.strip_prefix(b"[").map(<[u8]>::trim_ascii) {
            return (begins_object(items) || (has_id_field && items == b"]")).then_some(Self::Free);
        }
        let fields = head.strip_prefix(b"{")?;
        // Without a colon, `{"ann","bob"}` is an array as PostgreSQL prints it.
        let is_json = begins_object(head) || (has_id_field && fields.trim_ascii().starts_with(b"\""));
        // In JSON Lines whose first line is cut off, the second line is a whole object, and is not indented.
        let mut first = lines::of(head);
        let is_indented = first.next().is_some_and(|line| !is_object(line))
            && first.next().is_some_and(|line| line.trim_ascii().starts_with(b"\""));
        is_json.then_some(if is_indented { Self::Free } else { Self::Lines })
    }
}

/// Whether `text` starts with a brace, a field's name and a colon.
pub fn begins_object(text: &[u8]) -> bool {
    let after_name = || {
        let name = text.strip_prefix(b"{")?.trim_ascii().strip_prefix(b"\"")?;
        name.splitn(2, |&byte| byte == b'"').nth(1)
    };
    after_name().is_some_and(|rest| rest.trim_ascii().starts_with(b":"))
}

pub fn is_object(line: &[u8]) -> bool {
    serde_json::from_slice::<Object>(line).is_ok()
}

/// No JSON starts with `#` or `//`, so a comment needs no space after its mark here.
fn is_remark(line: &[u8]) -> bool {
    let line = line.trim_ascii();
    line.starts_with(b"#") || line.starts_with(b"//") || margins::is_comment(line) || margins::is_frame(line)
}

pub fn read(text: impl BufRead, layout: Layout, id_field: &str, options: &Options, loader: &mut Loader) -> Result<()> {
    let mut object = Vec::new();
    let columns = options.columns();
    let mut load = |line, text: &[u8]| load(Row { line, text }, id_field, &columns, options, loader);
    if layout == Layout::Lines {
        let mut lines = Lines::new(text);
        while lines.read(&mut object)? {
            load(lines.number(), &object)?;
        }
        return Ok(());
    }

    let (mut bytes, mut in_array) = (Bytes::new(text, 1), false);
    loop {
        while let Some(byte) = bytes.take_if(|byte| byte.is_ascii_whitespace() || b"[,]".contains(&byte))? {
            in_array = byte == b'[' || (in_array && byte != b']');
        }
        let line = bytes.line();
        match bytes.peek()? {
            None => break,
            Some(b'{') => take_object(&mut bytes, &mut object)?,
            Some(_) => bytes.take_until(&mut object, |byte| in_array && b",]".contains(&byte))?,
        }
        load(line, &object)?;
    }
    ensure!(!in_array, "the JSON array is not closed, so the file may be cut off");
    Ok(())
}

/// Reads from an opening brace to the brace that closes it.
fn take_object(bytes: &mut Bytes<impl BufRead>, object: &mut Vec<u8>) -> Result<()> {
    let (line, mut depth, mut in_string, mut escaped) = (bytes.line(), 0, false, false);
    object.clear();
    while object.is_empty() || depth > 0 {
        let byte = bytes.take()?.with_context(|| format!("line {line}: a JSON object is opened and not closed"))?;
        object.push(byte);
        bytes.check_length(object)?;
        match byte {
            _ if std::mem::take(&mut escaped) => {}
            b'\\' => escaped = in_string,
            b'"' => in_string = !in_string,
            b'{' if !in_string => depth += 1,
            b'}' if !in_string => depth -= 1,
            _ => {}
        }
    }
    Ok(())
}

fn load(row: Row, id_field: &str, columns: &[&str], options: &Options, loader: &mut Loader) -> Result<()> {
    let text = row.text.trim_ascii_end();
    // An array's items keep their commas when they are copied out of it.
    let event = match serde_json::from_slice::<Object>(text.strip_suffix(b",").unwrap_or(text)) {
        Ok(event) => event,
        Err(_) if text.is_empty() => return Ok(()),
        Err(_) if is_remark(text) => {
            loader.pass_over(Passed::Frame, text);
            return Ok(());
        }
        Err(error) => {
            let cause = error.to_string().replace("at line 1 column", "at column");
            return loader.reject(row, &format!("not one JSON object: {cause}"));
        }
    };
    let others = match columns.iter().map(|name| optional_cell(&event, name)).collect::<Result<Vec<_>, _>>() {
        Ok(others) => others,
        Err(cause) => return loader.reject(row, &cause),
    };
    let others = Vec::from_iter(others.iter().map(|cell| cell.trim().as_bytes()));
    let time = options.time_column.as_ref().map(|name| cell(&event, name)).transpose();
    match (cell(&event, id_field), time) {
        (Ok(id), Ok(time)) => loader.add(row, id.as_bytes(), time.as_deref().map(str::as_bytes), &others),
        _ if !loader.wants(&others) => Ok(()),
        (Err(cause), _) | (_, Err(cause)) => loader.reject(row, &cause),
    }
}

/// A field that is absent or null counts as an empty cell.
fn optional_cell<'a>(event: &'a Object, name: &str) -> Result<Cow<'a, str>, String> {
    match field(event, name) {
        None | Some(Value::Null) => Ok("".into()),
        Some(Value::Bool(flag)) => Ok(flag.to_string().into()),
        Some(Value::Array(_)) => Err(format!("the field {} is an array, not text or a number", quoted(name))),
        Some(_) => cell(event, name),
    }
}

/// Returns a field as text, as it would appear in a CSV cell.
fn cell<'a>(event: &'a Object, name: &str) -> Result<Cow<'a, str>, String> {
    let mut value = field(event, name).ok_or_else(|| format!("there is no field {}", quoted(name)))?;
    // MongoDB wraps a value in its type, as in `{"$date": "2026-03-01T09:15:00Z"}`.
    while let Some((kind, inner)) = value.as_object().filter(|only| only.len() == 1).and_then(|only| only.iter().next())
        && kind.starts_with('$')
    {
        value = inner;
    }
    match value {
        Value::String(text) => Ok(text.into()),
        Value::Number(number) => Ok(number.to_string().into()),
        Value::Array(items) if items.iter().all(|item| item.is_string() || item.is_u64()) => {
            Ok(value.to_string().into())
        }
        _ => Err(format!("the field {} is {}, not text or a number", quoted(name), quoted(value.to_string()))),
    }
}

/// Finds a field by the same rules as a table's column. A name such as `user.id` also matches `id` inside `user`.
fn field<'a>(object: &'a Object, name: &str) -> Option<&'a Value> {
    let alike = |name| object.values().nth(table::find(object.keys().map(String::as_bytes), name).ok()??);
    let nested = || {
        let (outer, inner) = name.split_once('.')?;
        field(object.get(outer).or_else(|| alike(outer))?.as_object()?, inner)
    };
    object.get(name).or_else(nested).or_else(|| alike(name))
}
