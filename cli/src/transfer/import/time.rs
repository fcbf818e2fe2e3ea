//! Turns an event's time into its date. A time is accepted only if it has exactly one meaning. The format is never
//! guessed, from the time itself or from other rows, so a later row can never show that an earlier row was written
//! under the wrong date.

use std::ops::RangeInclusive;

use jiff::{
    Timestamp,
    civil::{Date, Time},
    fmt::strtime::BrokenDownTime,
    tz::{Offset, TimeZone},
};

use super::id::{is_digits, is_scientific};
use crate::transfer::quoted;

/// A year outside this range is a placeholder or a parsing mistake, such as `26` read as `%Y`.
const YEARS: RangeInclusive<i16> = 1900..=2199;
/// No text matches two of these formats with different results, so they can be tried in any order.
const DATES: [&str; 18] = [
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
    "%a %b %d %H:%M:%S %z %Y",
];
const DAY_OR_MONTH_FIRST: [[&str; 2]; 3] =
    [["%d/%m/%Y", "%m/%d/%Y"], ["%d.%m.%Y", "%m.%d.%Y"], ["%d-%m-%Y", "%m-%d-%Y"]];
const CLOCKS: [&str; 5] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p", "%H%M%S%.f"];
const OFFSETS: [&str; 3] = ["%:z", "%z", "%:::z"];

#[derive(Debug)]
pub enum Unreadable {
    Bad(String),
    /// The time has two possible meanings, and only the user knows which is right.
    Ambiguous(String),
}

#[derive(Clone, Copy, PartialEq)]
enum Moment {
    Day(Date),
    Local(Date, Time),
    Instant(Timestamp),
}

pub struct Calendar {
    format: Option<String>,
    zone: TimeZone,
    input_zone: Option<TimeZone>,
    /// `DATES`, reordered so that the format that matched most recently is tried first.
    spellings: [&'static str; DATES.len()],
}

impl Calendar {
    pub fn new(format: Option<String>, zone: TimeZone, input_zone: Option<TimeZone>) -> Self {
        Self { format, zone, input_zone, spellings: DATES }
    }

    pub fn date(&mut self, cell: &str) -> Result<Date, Unreadable> {
        let cell = cell.trim();
        if cell.is_empty() {
            return Err(Unreadable::Bad("the time is empty".to_owned()));
        }
        let respaced = (!cell.is_ascii()).then(|| cell.replace(char::is_whitespace, " "));
        let text = respaced.as_deref().unwrap_or(cell);
        let moment = match &self.format {
            Some(format) => read(format, text).ok_or_else(|| bad(text, &format!("does not fit {format}")))?,
            None => self.recognise(text)?,
        };
        let date = match (moment, &self.input_zone) {
            (Moment::Day(date), _) | (Moment::Local(date, _), None) => Some(date),
            (Moment::Local(date, time), Some(zone)) => {
                zone.to_timestamp(date.to_datetime(time)).ok().map(|at| self.day_of(at))
            }
            (Moment::Instant(at), _) => Some(self.day_of(at)),
        };
        let date = date.filter(|date| YEARS.contains(&date.year()));
        date.ok_or_else(|| bad(text, &format!("is not between the years {} and {}", YEARS.start(), YEARS.end())))
    }

    fn day_of(&self, instant: Timestamp) -> Date {
        self.zone.to_datetime(instant).date()
    }

    fn recognise(&mut self, text: &str) -> Result<Moment, Unreadable> {
        let (whole, fraction) = text.split_once(['.', ',']).unwrap_or((text, "0"));
        if is_digits(whole) && is_digits(fraction) {
            return number(whole, text);
        }
        let first_digits = text.bytes().take_while(u8::is_ascii_digit).count();
        if first_digits == 8 {
            return read("%Y%m%d", text).ok_or_else(|| unknown(text));
        }
        if first_digits <= 2 {
            for [day_first, month_first] in DAY_OR_MONTH_FIRST {
                match (read(day_first, text), read(month_first, text)) {
                    (Some(one), Some(other)) if one != other => {
                        let choice = format!("{day_first} if the day is first, or {month_first} if the month is");
                        return Err(ambiguous(text, &choice));
                    }
                    (Some(moment), _) | (_, Some(moment)) => return Ok(moment),
                    (None, None) => {}
                }
            }
        }
        for index in 0..self.spellings.len() {
            if let Some(moment) = read(self.spellings[index], text) {
                self.spellings.swap(0, index);
                return Ok(moment);
            }
        }
        Err(unknown(text))
    }
}

/// Parses an all-digit time. The number of digits decides the format.
fn number(digits: &str, text: &str) -> Result<Moment, Unreadable> {
    let unix = |fraction_digits: usize| {
        let seconds = digits[..digits.len() - fraction_digits].parse().ok()?;
        Timestamp::from_second(seconds).ok().map(Moment::Instant)
    };
    let moment = match digits.len() {
        5 => {
            return Err(bad(
                text,
                "looks like a spreadsheet's day number; format the column as a date and save it again",
            ));
        }
        8 => read("%Y%m%d", digits),
        // 2026030112 can be noon on 2026-03-01, or a Unix time in 2034.
        10 if digits.starts_with("20") && read("%Y%m%d%H", digits).is_some() && is_future(unix(0)) => {
            return Err(ambiguous(text, "%Y%m%d%H if it is a date and an hour, or %s if it is Unix time"));
        }
        9 | 10 => unix(0),
        13 => unix(3),
        14 => read("%Y%m%d%H%M%S", digits),
        16 => unix(6),
        19 => unix(9),
        _ => None,
    };
    moment.ok_or_else(|| unknown(text))
}

fn is_future(moment: Option<Moment>) -> bool {
    matches!(moment, Some(Moment::Instant(at)) if at > Timestamp::now())
}

/// Parses all of `text` as `format`, optionally followed by a time of day and a UTC offset that `format` lacks.
fn read(format: &str, text: &str) -> Option<Moment> {
    let (start, rest) = prefix(format, text)?;
    if let Some(instant) = start.timestamp() {
        return rest.is_empty().then_some(Moment::Instant(instant));
    }
    let date = start.to_date().ok().filter(|date| YEARS.contains(&date.year()))?;
    let (time, offset) = if start.hour().is_some() {
        (start.to_time().ok()?, start.offset().or(offset(rest)?))
    } else if rest.is_empty() {
        return Some(Moment::Day(date));
    } else {
        let clock =
            rest.strip_prefix(" at ").or_else(|| rest.strip_prefix([' ', 'T', 't', ',', ':', '_']))?.trim_start();
        CLOCKS.iter().find_map(|format| {
            let (clock, rest) = prefix(format, clock)?;
            // `%.f` does not parse fractional seconds after a comma. Skip them, since they cannot change the date.
            let rest = rest.strip_prefix(',').map_or(rest, |fraction| fraction.trim_start_matches(char::is_numeric));
            Some((clock.to_time().ok()?, offset(rest)?))
        })?
    };
    match (offset, start.iana_time_zone()) {
        (Some(offset), _) => offset.to_timestamp(date.to_datetime(time)).ok().map(Moment::Instant),
        (None, Some(zone)) => TimeZone::get(zone).ok()?.to_timestamp(date.to_datetime(time)).ok().map(Moment::Instant),
        (None, None) => Some(Moment::Local(date, time)),
    }
}

/// Parses a UTC offset. Returns `Some(None)` for empty text, and `None` for text that is not an offset, such as `CST`,
/// which names several time zones.
fn offset(text: &str) -> Option<Option<Offset>> {
    let text = text.trim_start();
    match text {
        "" => Some(None),
        "Z" | "z" | "UTC" | "GMT" => Some(Some(Offset::UTC)),
        _ => {
            let text = text.strip_prefix("UTC").or_else(|| text.strip_prefix("GMT")).unwrap_or(text);
            // Ignore a time zone's name after the offset, since the offset is enough.
            let text = text.split([' ', '[']).next()?;
            OFFSETS.iter().find_map(|format| BrokenDownTime::parse(format, text).ok()).map(|parsed| parsed.offset())
        }
    }
}

fn prefix<'a>(format: &str, text: &'a str) -> Option<(BrokenDownTime, &'a str)> {
    let (parsed, length) = BrokenDownTime::parse_prefix(format, text).ok()?;
    Some((parsed, text.get(length..)?))
}

fn bad(text: &str, why: &str) -> Unreadable {
    Unreadable::Bad(format!("the time {} {why}", quoted(text)))
}

fn unknown(text: &str) -> Unreadable {
    if is_scientific(text) {
        return bad(text, "was rounded by a spreadsheet; export the column again as text");
    }
    bad(text, "is not a valid date in a known spelling; if it is valid, give --time-format")
}

fn ambiguous(text: &str, choice: &str) -> Unreadable {
    Unreadable::Ambiguous(format!("the time {} is ambiguous; give --time-format {choice}", quoted(text)))
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;

    fn new_york() -> TimeZone {
        TimeZone::posix("EST5EDT,M3.2.0,M11.1.0").unwrap()
    }

    #[test]
    fn common_spellings_give_one_date() {
        let mut calendar = Calendar::new(None, TimeZone::UTC, None);
        let spellings = "2026-03-14 | 2026-3-14 | 2026/03/14 | 2026.03.14 | 20260314 | 20260314235959 | 20260314T235959Z \
            | 2026-03-14T23:59:59.999Z | 2026-03-14 23:59 | 2026-03-14 23:59:59,5 | 2026-03-14 1:05:00 PM \
            | 2026-03-15T05:00:00+05:30 | 2026-03-15 00:30:00+0100 | 2026-03-13 20:00:00-04 | 2026-03-14 10:00:00 UTC \
            | 2026-03-15 00:30:00 +0100 CET | 2026-03-15T00:30:00+01:00[Europe/Paris] | 14/03/2026 | 3/14/2026 11:59\u{202f}pm \
            | 14.03.2026 08:00 | 14-03-2026 | 14 Mar 2026 | 14 MARCH 2026 | 14-Mar-2026 | Mar 14, 2026, 9:00 AM \
            | March 14, 2026 at 9:00 AM | Sat, 14 Mar 2026 10:00:00 GMT | 14/Mar/2026:10:00:00 +0000 | 2026年3月14日 \
            | Sun Mar 15 2026 00:30:00 GMT+0100 (Central European Time) | Saturday, March 14, 2026 \
            | Sat Mar 14 10:00:00 +0000 2026 | 1773532799 | 1773532799.9 | 1773532799999 | 1773532799999999 \
            | 1773532799999999999";
        for text in spellings.split('|') {
            assert_eq!(calendar.date(text).expect(text), date(2026, 3, 14), "{text}");
        }
    }

    #[test]
    fn what_is_not_surely_a_date_is_refused() {
        let mut calendar = Calendar::new(None, TimeZone::UTC, None);
        let texts = "| 2026-02-30 | 2026-03-141 | 26-03-14 | 3/14/26 | 46095 | 0 | 1.77E+09 | 202603141200 | 0000-00-00 \
            | 9999-12-31 | 2026-03-14 25:00 | 2026-03-14 10:00 CST | 2026-03-14 13:00 PM | 9999999999999999999 | now";
        for text in texts.split('|') {
            assert!(matches!(calendar.date(text), Err(Unreadable::Bad(_))), "{text}");
        }
    }

    #[test]
    fn two_meanings_need_a_format_whatever_came_before() {
        let mut calendar = Calendar::new(None, TimeZone::UTC, None);
        assert_eq!(calendar.date("25/03/2026").unwrap(), date(2026, 3, 25));
        assert_eq!(calendar.date("03/03/2026").unwrap(), date(2026, 3, 3));
        for text in ["03/04/2026", "3.4.2026 10:00", "03-04-2026", "2099030112"] {
            assert!(matches!(calendar.date(text), Err(Unreadable::Ambiguous(_))), "{text}");
        }
        let mut told = Calendar::new(Some("%d/%m/%Y".to_owned()), TimeZone::UTC, None);
        assert_eq!(told.date("03/04/2026").unwrap(), date(2026, 4, 3));
        assert_eq!(told.date("03/04/2026 23:30 -0100").unwrap(), date(2026, 4, 4));
        assert!(told.date("03/04/26").is_err());
    }

    #[test]
    fn days_follow_the_zone_through_daylight_saving() {
        let mut calendar = Calendar::new(None, new_york(), None);
        assert_eq!(calendar.date("2026-03-08T04:30:00Z").unwrap(), date(2026, 3, 7));
        assert_eq!(calendar.date("2026-03-09T04:30:00Z").unwrap(), date(2026, 3, 9));
        assert_eq!(calendar.date("2026-03-08 02:30").unwrap(), date(2026, 3, 8), "an hour that was skipped");

        let mut from_utc = Calendar::new(None, new_york(), Some(TimeZone::UTC));
        assert_eq!(from_utc.date("2026-03-08 02:30").unwrap(), date(2026, 3, 7));
        assert_eq!(from_utc.date("2026-03-08").unwrap(), date(2026, 3, 8), "a bare date has no zone");
    }
}
