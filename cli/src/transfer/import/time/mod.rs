//! Turns an event's time into a date and a time of day in the keys' zone. A time is accepted only if it has exactly one
//! meaning. The format is never guessed, from the time itself or from other rows, so a later row can never show that an
//! earlier row was written under the wrong date.

mod spellings;
#[cfg(test)]
mod tests;

use jiff::{
    Timestamp,
    civil::{Date, DateTime, Time},
    tz::TimeZone,
};

use self::spellings::{DATES, Moment, YEARS, read, tidy};
use super::id::{is_digits, is_scientific};
use crate::transfer::quoted;

/// The orders in which a date of three numbers can be read, for each separator.
const ORDERS: [(char, [(&str, &str); 5]); 3] = [
    ('/', [("%d/%m/%Y", DAY), ("%m/%d/%Y", MONTH), ("%d/%m/%y", DAY), ("%m/%d/%y", MONTH), ("%y/%m/%d", YEAR)]),
    ('.', [("%d.%m.%Y", DAY), ("%m.%d.%Y", MONTH), ("%d.%m.%y", DAY), ("%m.%d.%y", MONTH), ("%y.%m.%d", YEAR)]),
    ('-', [("%d-%m-%Y", DAY), ("%m-%d-%Y", MONTH), ("%d-%m-%y", DAY), ("%m-%d-%y", MONTH), ("%y-%m-%d", YEAR)]),
];
const DAY: &str = "if the day is first";
const MONTH: &str = "if the month is first";
const YEAR: &str = "if the year is first";

#[derive(Debug)]
pub enum Unreadable {
    Bad(String),
    /// The time has two possible meanings, and only the user knows which is right.
    Ambiguous(String),
}

pub struct EventTime {
    pub date: Date,
    /// `None` if the cell has only a date.
    pub clock: Option<Time>,
    /// Puts events in order, even where a zone's clocks go back. A date alone counts as the start of its day.
    pub micros: i64,
}

pub struct Calendar {
    format: Option<String>,
    zone: TimeZone,
    input_zone: Option<TimeZone>,
    /// `DATES`, reordered so that the format that matched most recently is tried first.
    spellings: [&'static str; DATES.len()],
    /// Whether the file has had an unrounded float: one without a sign in its exponent, and one with.
    exact_floats: [bool; 2],
}

impl Calendar {
    pub fn new(format: Option<String>, zone: TimeZone, input_zone: Option<TimeZone>) -> Self {
        Self { format, zone, input_zone, spellings: DATES, exact_floats: [false; 2] }
    }

    pub fn start_file(&mut self) {
        self.exact_floats = [false; 2];
    }

    pub fn local(&mut self, cell: &str) -> Result<EventTime, Unreadable> {
        let cell = cell.trim();
        if cell.is_empty() {
            return Err(Unreadable::Bad("the time is empty".to_owned()));
        }
        let respaced = (!cell.is_ascii()).then(|| cell.replace(char::is_whitespace, " "));
        let text = respaced.as_deref().unwrap_or(cell);
        let moment = match self.format.as_deref() {
            None | Some("%s") if is_scientific(text) => self.float(text)?,
            None => self.recognise(&tidy(text))?,
            Some(format) => read(format, text)
                .or_else(|| read(format, &tidy(text)))
                .ok_or_else(|| bad(text, &format!("does not fit {format}")))?,
        };
        let in_zone = |at| (Some(self.zone.to_datetime(at)), Some(at));
        let (local, instant) = match (moment, &self.input_zone) {
            (Moment::Day(date), _) => (Some(date.into()), None),
            (Moment::Local(local), None) => (Some(local), None),
            (Moment::Local(local), Some(zone)) => zone.to_timestamp(local).map_or((None, None), in_zone),
            (Moment::Abbreviated(local, name), _) => in_zone(self.abbreviated(text, local, name)?),
            (Moment::Instant(at), _) => in_zone(at),
        };
        let time = |local: DateTime| {
            let micros = instant.or_else(|| self.zone.to_timestamp(local).ok())?.as_microsecond();
            Some(EventTime {
                date: local.date(),
                clock: (!matches!(moment, Moment::Day(_))).then(|| local.time()),
                micros,
            })
        };
        let time = local.filter(|local| YEARS.contains(&local.year())).and_then(time);
        time.ok_or_else(|| bad(text, &format!("is not between the years {} and {}", YEARS.start(), YEARS.end())))
    }

    /// Returns the instant at which the input's zone shows `local` with this abbreviation.
    fn abbreviated(&self, text: &str, local: DateTime, name: &str) -> Result<Timestamp, Unreadable> {
        let zone = self.input_zone.as_ref().unwrap_or(&self.zone);
        let instants = [zone.to_ambiguous_timestamp(local).earlier(), zone.to_ambiguous_timestamp(local).later()];
        instants.into_iter().flatten().find(|&at| zone.to_offset_info(at).abbreviation() == name).ok_or_else(|| {
            let advice = "give the zone that it means here, such as America/Chicago, as --input-time-zone";
            Unreadable::Ambiguous(format!("the time {} is ambiguous, as {name} is; {advice}", quoted(text)))
        })
    }

    /// Parses a number such as `1.7723565E9`.
    ///
    /// Java and BigQuery write every digit but the final zeros, and no sign in the exponent. A spreadsheet rounds to
    /// six digits, and R and pandas to seven, all with a sign. So few digits are exact only if the tool that wrote them
    /// has shown that it does not round, or if the user vouches for them with a format.
    fn float(&mut self, text: &str) -> Result<Moment, Unreadable> {
        const MOST_DIGITS: usize = 19;
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or_default();
        let digits = mantissa.replace(['.', ','], "");
        let is_signed = exponent.starts_with('+');
        let is_exact = &mut self.exact_floats[usize::from(is_signed)];
        *is_exact |= if is_signed { digits.len() > 7 } else { digits.len() > 6 || self.format.is_some() };
        if !*is_exact {
            let advice = if is_signed { "" } else { ", or give --time-format %s if it is exact" };
            let why = format!("was rounded by a spreadsheet or a float; export the column again as text{advice}");
            return Err(bad(text, &why));
        }
        let point = mantissa.find(['.', ',']).unwrap_or(mantissa.len());
        let length = exponent.parse().ok().and_then(|shift| point.checked_add(shift));
        let length = length.filter(|&length| length <= MOST_DIGITS).ok_or_else(|| unknown(text))?;
        number(&format!("{digits:0<length$.length$}"), text)
    }

    fn recognise(&mut self, text: &str) -> Result<Moment, Unreadable> {
        let (whole, fraction) = text.split_once(['.', ',']).unwrap_or((text, "0"));
        if is_digits(whole) && is_digits(fraction) {
            let has_nanos = whole.len() == 10 && fraction != "0";
            return number(&if has_nanos { format!("{whole}{fraction:0<9.9}") } else { whole.to_owned() }, text);
        }
        let first_digits = text.bytes().take_while(u8::is_ascii_digit).count();
        if first_digits == 8 {
            return read("%Y%m%d", text).ok_or_else(|| unknown(text));
        }
        if first_digits <= 2
            && let Some((_, orders)) = ORDERS.iter().find(|(separator, _)| text[first_digits..].starts_with(*separator))
            && let Some(moment) = only_reading(orders, text)?
        {
            return Ok(moment);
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

/// Reads a date of three numbers, and fails if two orders give different dates.
fn only_reading(orders: &[(&str, &str)], text: &str) -> Result<Option<Moment>, Unreadable> {
    let readings = || orders.iter().filter_map(|&(format, order)| Some((read(format, text)?, format, order)));
    let mut moments = readings().map(|(moment, ..)| moment);
    let first = moments.next();
    if moments.all(|other| Some(other) == first) {
        return Ok(first);
    }
    let choices: Vec<_> = readings().map(|(_, format, order)| format!("{format} {order}")).collect();
    Err(ambiguous(text, &choices.join(", or ")))
}

/// Parses an all-digit time. The number of digits decides the format.
fn number(digits: &str, text: &str) -> Result<Moment, Unreadable> {
    let unix = |fraction_digits: u32| {
        let nanos = digits.parse::<i128>().ok()? * 10_i128.pow(9 - fraction_digits);
        Timestamp::from_nanosecond(nanos).ok().map(Moment::Instant)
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

fn bad(text: &str, why: &str) -> Unreadable {
    Unreadable::Bad(format!("the time {} {why}", quoted(text)))
}

fn unknown(text: &str) -> Unreadable {
    // As syslog writes. 2024 has a 29 February.
    if read("%Y %b %d", &format!("2024 {text}")).is_some() {
        return bad(text, "has no year; export it again with one");
    }
    bad(text, "is not a valid date in a known spelling; if it is valid, give --time-format")
}

fn ambiguous(text: &str, choice: &str) -> Unreadable {
    Unreadable::Ambiguous(format!("the time {} is ambiguous; give --time-format {choice}", quoted(text)))
}
