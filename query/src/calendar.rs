//! Dates, and the patterns that turn them into keys.

use std::collections::HashMap;

use bitshard_core::{Error, UnixMs, within};
use jiff::{Timestamp, ToSpan, civil::Date, fmt::strtime, tz::Offset};

use super::{DAYS, PATTERN_BYTES, PATTERN_CODES, printable, quote};

/// The strftime codes that depend on the date alone.
const DATE_CODES: &[u8] = b"YyCGgmbBhdejFDaAuwUWVq";
const FLAGS: &[u8] = b"-_0^";

/// Reads exactly YYYY-MM-DD. A time of day would otherwise be dropped without a word.
pub fn parse_date(text: &str) -> Option<Date> {
    text.parse().ok().filter(|date: &Date| date.year() >= 0 && date.to_string() == text)
}

/// Gives a request that does not say which day it is the date of `now` in UTC.
pub fn default_today(today: &mut String, now: UnixMs) {
    if today.is_empty() {
        let now = i64::try_from(now.0).ok().and_then(|ms| Timestamp::from_millisecond(ms).ok());
        *today = Offset::UTC.to_datetime(now.unwrap_or(Timestamp::MAX)).date().to_string();
    }
}

/// The days from `from` to `to`, both included. There is at least one.
pub fn day_range(from: Date, to: Date) -> Result<Vec<Date>, Error> {
    if to < from {
        return Err(Error::invalid(format!("the range ends on {to}, before it starts on {from}")));
    }
    let days: Vec<_> = from.series(1.day()).take_while(|&day| day <= to).take(DAYS + 1).collect();
    within("the number of days", days.len(), DAYS)?;
    Ok(days)
}

/// A strftime pattern for keys. Only its codes reach the formatter, one at a time, so the rest may be any bytes.
pub struct Pattern<'a>(Vec<Piece<'a>>);

enum Piece<'a> {
    Literal(&'a [u8]),
    Code(&'a [u8]),
}

impl<'a> Pattern<'a> {
    pub fn parse(mut rest: &'a [u8]) -> Result<Self, Error> {
        within("the key pattern's length in bytes", rest.len(), PATTERN_BYTES)?;
        if rest.is_empty() {
            return Err(Error::invalid("the key pattern is empty: give one such as dau:%Y-%m-%d"));
        }
        let mut pieces = Vec::new();
        while !rest.is_empty() {
            let (piece, length) = match rest {
                [b'%', b'%', ..] => (Piece::Literal(b"%"), 2),
                [b'%', code, ..] if DATE_CODES.contains(code) => (Piece::Code(&rest[..2]), 2),
                [b'%', flag, code, ..] if FLAGS.contains(flag) && DATE_CODES.contains(code) => {
                    (Piece::Code(&rest[..3]), 3)
                }
                [b'%', ..] => {
                    let code: String = String::from_utf8_lossy(rest).chars().take(2).collect();
                    let hint = "the year, month and day are %Y, %m and %d, and a percent sign is %%";
                    return Err(Error::invalid(format!("{} is not a date code ({hint})", printable(&code))));
                }
                _ => {
                    let length = rest.iter().position(|&byte| byte == b'%').unwrap_or(rest.len());
                    (Piece::Literal(&rest[..length]), length)
                }
            };
            pieces.push(piece);
            rest = &rest[length..];
        }
        let codes = pieces.iter().filter(|piece| matches!(piece, Piece::Code(_))).count();
        within("the number of date codes in the key pattern", codes, PATTERN_CODES)?;
        Ok(Self(pieces))
    }

    /// Each day's key. They all differ, or a day's users would be counted on another day too.
    pub fn keys(&self, days: &[Date]) -> Result<Vec<Vec<u8>>, Error> {
        let keys = days.iter().map(|&day| self.key(day)).collect::<Result<Vec<_>, _>>()?;
        let mut seen = HashMap::with_capacity(keys.len());
        for (key, day) in keys.iter().zip(days) {
            if let Some(earlier) = seen.insert(key, day) {
                let (key, hint) = (quote(key), "it needs the year, month and day, as in dau:%Y-%m-%d");
                let problem = format!("the pattern gives the same key, {key}, for {earlier} and {day}");
                return Err(Error::invalid(format!("{problem} ({hint})")));
            }
        }
        Ok(keys)
    }

    fn key(&self, day: Date) -> Result<Vec<u8>, Error> {
        let mut key = Vec::new();
        for piece in &self.0 {
            match piece {
                Piece::Literal(bytes) => key.extend_from_slice(bytes),
                Piece::Code(code) => {
                    let refusal = |cause| Error::invalid(format!("the pattern has no key for {day}: {cause}"));
                    key.extend_from_slice(strtime::format(code, day).map_err(refusal)?.as_bytes());
                }
            }
        }
        Ok(key)
    }
}
