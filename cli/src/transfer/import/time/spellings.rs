//! The ways in which tools write a date, a time of day and a zone. Each function reads one text, and has no state.

use std::{borrow::Cow, ops::RangeInclusive};

use jiff::{
    Timestamp,
    civil::{Date, DateTime, Time},
    fmt::strtime::BrokenDownTime,
    tz::{Offset, TimeZone},
};

use crate::transfer::import::id::is_digits;

/// A year outside this range is a placeholder or a parsing mistake, such as `26` read as `%Y`.
pub const YEARS: RangeInclusive<i16> = 1900..=2199;
/// No text matches two of these formats with different results, so they can be tried in any order.
pub const DATES: [&str; 24] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%Y年%m月%d日",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%d/%b/%Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %d %Y",
    "%B %d %Y",
    "%a, %d %b %Y",
    "%a, %b %d, %Y",
    "%a %b %d %Y",
    "%A, %d %B %Y",
    "%A, %B %d, %Y",
    "%a %d %b %Y",
    "%a %Y-%m-%d",
    "%Y-%b-%d",
    "%d-%b-%y",
    "%d%b%Y",
    "%d %B, %Y",
    "%G-W%V-%u",
];
/// The last four are those of Oracle and Db2, and of SQL Server.
const CLOCKS: [&str; 9] = [
    "%H:%M:%S%.f",
    "%H:%M",
    "%I:%M:%S%.f %p",
    "%I:%M %p",
    "%H%M%S%.f",
    DOTTED_CLOCK,
    "%I.%M.%S%.f %p",
    "%I:%M:%S:%f %p",
    "%H:%M:%S:%f",
];
const DOTTED_CLOCK: &str = "%H.%M.%S%.f";
/// The clocks that only a `T` marks as such.
const SHORT_CLOCKS: [&str; 2] = ["%H%M", "%H"];
const OFFSETS: [&str; 3] = ["%:z", "%z", "%:::z"];
/// The abbreviations that stand for one offset, by their hours east of UTC.
const ABBREVIATIONS: [(i8, &str); 16] = [
    (-10, "HST"),
    (-9, "AKST"),
    (-8, "AKDT"),
    (-7, "PDT MST"),
    (-6, "MDT"),
    (-5, "EST"),
    (-4, "EDT"),
    (0, "Z z UTC UT GMT WET"),
    (1, "CET WEST WAT"),
    (2, "CEST EET SAST"),
    (3, "EEST MSK EAT"),
    (8, "HKT SGT AWST"),
    (9, "JST KST"),
    (10, "AEST"),
    (11, "AEDT"),
    (12, "NZST"),
];
/// Other abbreviations, most of which several zones use: `PST` is both California's and the Philippines'.
const UNSURE_ABBREVIATIONS: [&str; 13] =
    ["PST", "CST", "CDT", "IST", "IDT", "BST", "AST", "ADT", "NST", "NDT", "ACST", "ACDT", "NZDT"];

#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    Day(Date),
    Local(DateTime),
    /// A local time, with an abbreviation that alone does not tell its zone.
    Abbreviated(DateTime, &'static str),
    Instant(Timestamp),
}

/// What follows a time of day.
enum Zone {
    Absent,
    Known(TimeZone),
    Unsure(&'static str),
}

/// Rewrites what no format can express: wrappers, ordinal days, and a year that follows the time of day.
pub fn tidy(text: &str) -> Cow<'_, str> {
    let text = unwrapped(text);
    let has_word = text.as_bytes().windows(2).any(|pair| pair.iter().all(u8::is_ascii_lowercase));
    if !has_word {
        return text.into();
    }
    let mut words: Vec<_> = text.split_whitespace().map(without_ordinal).collect();
    // As C's `ctime` writes: `Sun Mar  1 09:15:00 UTC 2026`.
    if words.get(3).is_some_and(|word| word.contains(':'))
        && let Some(year) = words[3..].iter().position(|word| word.len() == 4 && is_digits(word))
    {
        words[3..=3 + year].rotate_right(1);
    }
    words.join(" ").into()
}

/// Returns the time inside a log's brackets, `/Date(…)/`, or a literal such as `ISODate("…")` or `TIMESTAMP '…'`.
fn unwrapped(text: &str) -> &str {
    if text.starts_with(|first: char| first.is_ascii_digit()) {
        return text;
    }
    let between = |start, end| text.strip_prefix(start)?.strip_suffix(end);
    // An offset after the milliseconds only says where they were written.
    let milliseconds = || between("/Date(", ")/")?.split(['+', '-']).next();
    let mut parts = text.split(['"', '\'']);
    let literal = parts.next().filter(|kind| !kind.contains(char::is_numeric)).and(parts.next());
    between("[", "]").or_else(milliseconds).or(literal).unwrap_or(text)
}

fn without_ordinal(word: &str) -> Cow<'_, str> {
    let (day, rest) = word.split_at(word.bytes().take_while(u8::is_ascii_digit).count());
    match ["st", "nd", "rd", "th"].iter().find_map(|ending| rest.strip_prefix(ending)) {
        Some(comma @ ("" | ",")) if !day.is_empty() => format!("{day}{comma}").into(),
        _ => word.into(),
    }
}

/// Parses all of `text` as `format`, optionally followed by a time of day and a zone that `format` lacks.
pub fn read(format: &str, text: &str) -> Option<Moment> {
    let (start, rest) = prefix(format, text)?;
    if let Some(instant) = start.timestamp() {
        return rest.is_empty().then_some(Moment::Instant(instant));
    }
    let date = start.to_date().ok().filter(|date| YEARS.contains(&date.year()))?;
    let (time, zone) = if start.hour().is_some() {
        (start.to_time().ok()?, zone(rest)?)
    } else if rest.is_empty() {
        return Some(Moment::Day(date));
    } else {
        clock(rest)?
    };
    let local = date.to_datetime(time);
    let zone = match (start.offset(), zone, start.iana_time_zone()) {
        (Some(offset), ..) => offset.to_time_zone(),
        (None, Zone::Known(zone), _) => zone,
        (None, _, Some(name)) => TimeZone::get(name).ok()?,
        (None, Zone::Unsure(abbreviation), None) => return Some(Moment::Abbreviated(local, abbreviation)),
        (None, Zone::Absent, None) => return Some(Moment::Local(local)),
    };
    zone.to_timestamp(local).ok().map(Moment::Instant)
}

/// Parses all that follows a date.
fn clock(text: &str) -> Option<(Time, Zone)> {
    let (text, usual, special): (_, &[_], &[_]) = match text.as_bytes().first()? {
        b'T' | b't' => (&text[1..], &CLOCKS, &SHORT_CLOCKS),
        // After a hyphen, `05:00` would be the offset of an XML date.
        b'-' => (&text[1..], &[], &[DOTTED_CLOCK]),
        b' ' | b',' | b':' | b'_' => {
            let text = text[1..].trim_start();
            (["at ", "@ ", "- "].iter().find_map(|word| text.strip_prefix(word)).unwrap_or(text), &CLOCKS, &[])
        }
        _ => return None,
    };
    usual.iter().chain(special).find_map(|format| {
        let (clock, rest) = prefix(format, text.trim_start())?;
        // `%.f` does not parse fractional seconds after a comma. Skip them, since they cannot change the key.
        let rest = rest.strip_prefix(',').map_or(rest, |fraction| fraction.trim_start_matches(char::is_numeric));
        Some((clock.to_time().ok()?, zone(rest)?))
    })
}

/// Parses an offset, an abbreviation or a name such as `Europe/Paris`. Returns `None` for any other text.
fn zone(text: &str) -> Option<Zone> {
    let text = text.trim_start();
    match text {
        "" => return Some(Zone::Absent),
        "Z" => return Some(Zone::Known(TimeZone::UTC)),
        _ => {}
    }
    let unprefixed = text.strip_prefix("UTC").or_else(|| text.strip_prefix("GMT")).unwrap_or(text);
    if unprefixed.starts_with(['+', '-']) {
        // Ignore a zone's name after the offset, since the offset is enough.
        return Some(Zone::Known(offset(unprefixed.split([' ', '[']).next()?)?.to_time_zone()));
    }
    let name = text.split('[').next()?;
    if let Some(&(hours, _)) = ABBREVIATIONS.iter().find(|(_, names)| names.split(' ').any(|known| known == name)) {
        return Some(Zone::Known(Offset::constant(hours).to_time_zone()));
    }
    match UNSURE_ABBREVIATIONS.iter().find(|&&known| known == name) {
        Some(abbreviation) => Some(Zone::Unsure(abbreviation)),
        None if name.contains('/') => TimeZone::get(name).ok().map(Zone::Known),
        None => None,
    }
}

fn offset(text: &str) -> Option<Offset> {
    let (sign, digits) = text.split_at(1);
    // Browsers write `GMT+1` and `GMT+5:30`.
    let has_short_hour = digits.split(':').next()?.len() == 1;
    let text: Cow<_> = if has_short_hour { format!("{sign}0{digits}").into() } else { text.into() };
    OFFSETS.iter().find_map(|format| BrokenDownTime::parse(format, text.as_ref()).ok())?.offset()
}

fn prefix<'a>(format: &str, text: &'a str) -> Option<(BrokenDownTime, &'a str)> {
    let (parsed, length) = BrokenDownTime::parse_prefix(format, text).ok()?;
    Some((parsed, text.get(length..)?))
}
