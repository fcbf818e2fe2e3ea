//! `--key-pattern`: names the key for an event's minute, hour, day, week or month, and for its cells.

use anyhow::{Result, ensure};
use jiff::{
    ToSpan,
    civil::{Date, DateTime, Time, date, time},
    fmt::strtime,
};

use super::template::Template;

#[derive(Clone)]
pub struct KeyPattern {
    pub template: Template,
    /// The shortest unit of time that the pattern tells apart. `None` if it has only columns.
    unit: Option<Unit>,
    flaw: Option<&'static str>,
}

#[derive(Clone, Copy)]
enum Unit {
    Minute,
    Hour,
    Day,
}

impl KeyPattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        let template = Template::parse(text)?;
        if !template.columns.is_empty() && template.literals().is_some() {
            return Ok(Self { template, unit: None, flaw: None });
        }
        let text = &template.formats.join(" ");
        let key = |at: DateTime| {
            strtime::format(text, at).map_err(|error| format!("a key pattern spells a date and an hour: {error}"))
        };
        let start = date(2026, 1, 1).at(9, 0, 0, 0);
        let tells = |later: jiff::Span| Ok::<_, String>(key(start)? != key(start + later)?);
        let unit = match (tells(1.minute())?, tells(1.hour())?) {
            _ if tells(1500.milliseconds())? => return Err("a key cannot be for less than a minute".to_owned()),
            (true, false) => return Err("%M is the minute, and needs %H; the month is %m".to_owned()),
            (_, true) if !tells(12.hours())? => return Err("%I is the same twice a day; use %H".to_owned()),
            (true, true) => Unit::Minute,
            _ if tells(12.hours())? => Unit::Hour,
            _ if tells(530.days())? => Unit::Day,
            _ => return Err("it gives every date the same key; put %Y-%m-%d in it, or use --key".to_owned()),
        };

        let codes = codes(text);
        let has = |any: &str| codes.iter().any(|&code| any.contains(code));
        // These two Mondays are both in a week 1.
        let merges_weeks = key(date(2024, 1, 1).into())? == key(date(2024, 12, 30).into())?;
        let flaw = if has("V") && has("Yy") && merges_weeks {
            Some("%V is the ISO week, whose year is %G; with %Y, two weeks a year apart share a key around New Year")
        } else if has("Gg") && has("mbBhdejUWq") && !has("VYyFD") {
            Some("%G is the year of the ISO week, %V, and is off by one around New Year; the calendar's year is %Y")
        } else {
            None
        };
        Ok(Self { template, unit: Some(unit), flaw })
    }

    pub fn has_time(&self) -> bool {
        self.unit.is_some()
    }

    /// Says why some days around New Year have no key, if the pattern mixes the calendar's year and the ISO week's.
    pub fn flaw(&self) -> Option<&'static str> {
        self.flaw
    }

    /// Returns the start of the day, hour or minute that a time is in, or `None` if that needs the missing `clock`.
    pub fn start(&self, date: Date, clock: Option<Time>) -> Option<DateTime> {
        Some(date.to_datetime(match self.unit {
            None => return Some(DateTime::default()),
            Some(Unit::Day) => Time::midnight(),
            Some(Unit::Hour) => time(clock?.hour(), 0, 0, 0),
            Some(Unit::Minute) => time(clock?.hour(), clock?.minute(), 0, 0),
        }))
    }

    /// Returns the text before each column and after the last, for the day, hour or minute that begins at `start`.
    pub fn spelled(&self, start: DateTime) -> Result<Vec<String>> {
        let parts: Vec<_> =
            self.template.formats.iter().map(|part| strtime::format(part, start)).collect::<Result<_, _>>()?;
        if let Some(flaw) = self.flaw {
            let key = parts.join("…");
            ensure!(start.year() == start.iso_week_date().year(), "{} would go to {key}: {flaw}", start.date());
        }
        Ok(parts)
    }
}

/// Returns the letter of each strftime code, without its flags and width.
fn codes(pattern: &str) -> Vec<char> {
    let (mut letters, mut codes) = (pattern.chars(), Vec::new());
    while letters.any(|letter| letter == '%') {
        codes.extend(letters.find(|&letter| letter.is_ascii_alphabetic() || letter == '%'));
    }
    codes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(pattern: &str, at: &str) -> Result<String> {
        let (pattern, at) = (KeyPattern::parse(pattern).map_err(anyhow::Error::msg)?, at.parse::<DateTime>()?);
        Ok(pattern.spelled(pattern.start(at.date(), Some(at.time())).unwrap())?.concat())
    }

    #[test]
    fn a_key_is_for_a_minute_an_hour_a_day_a_week_or_a_month() {
        let keys = ["%FT%R", "%FT%H", "%F %I%p", "%G-W%V", "%Y-W%U", "%Y/%m/W%V", "%Y-%m", "%a", "%%Y%V"]
            .map(|pattern| key(pattern, "2025-12-29T21:15:30").unwrap());
        let expected = "2025-12-29T21:15,2025-12-29T21,2025-12-29 09PM,2026-W01,2025-W52,2025/12/W01,2025-12,Mon,%Y01";
        assert_eq!(keys.join(","), expected);
    }

    #[test]
    fn a_pattern_that_mixes_two_kinds_of_year_fails_only_where_they_differ() {
        assert_eq!(key("%Y-W%V", "2026-03-02").unwrap(), "2026-W10");
        assert_eq!(key("%G-%m-%d", "2026-03-02").unwrap(), "2026-03-02");
        for (pattern, advice) in [("%Y-W%V", "%G"), ("%y%-V-%u", "%G"), ("%G-%m-%d", "%Y"), ("%G-W%W", "%Y")] {
            for day in ["2025-12-29", "2027-01-01"] {
                assert!(key(pattern, day).unwrap_err().to_string().contains(&format!("year is {advice}")));
            }
        }
    }

    #[test]
    fn a_mistyped_pattern_is_refused() {
        for (pattern, cause) in [("%Y-%M-%d", "month is %m"), ("%F-%I", "use %H"), ("%F%T", "minute"), ("k", "same")] {
            assert!(KeyPattern::parse(pattern).is_err_and(|error| error.contains(cause)), "{pattern}");
        }
    }
}
