//! Which family a key's name suggests. No I/O.

use bitshard_query::literal_glob;
use jiff::civil::Date;

const YEARS: std::ops::RangeInclusive<i16> = 1990..=2099;
const SEPARATORS: [&str; 5] = ["-", "/", ":", ".", "_"];

/// What the keys of one daily family share: all but the date.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Around {
    before: String,
    /// Between the year, the month and the day. It may be empty.
    separator: &'static str,
    after: String,
}

#[derive(Debug, PartialEq)]
pub struct Dated {
    pub around: Around,
    pub date: Date,
    /// The month or the day has only one digit.
    pub is_unpadded: bool,
}

impl Around {
    pub fn pattern(&self, is_unpadded: bool) -> String {
        let date = match (self.separator, is_unpadded) {
            ("-", false) => "%F".to_owned(),
            (separator, false) => ["%Y", "%m", "%d"].join(separator),
            (separator, true) => ["%Y", "%-m", "%-d"].join(separator),
        };
        format!("{}{date}{}", self.before.replace('%', "%%"), self.after.replace('%', "%%"))
    }

    pub fn begins_with(&self, prefix: &str) -> bool {
        self.before.starts_with(prefix)
    }
}

/// Finds the last date in a name, if its year comes first and no id stands beside it.
pub fn dated(name: &str) -> Option<Dated> {
    let bytes = name.as_bytes();
    let starts_number = |&at: &usize| bytes[at].is_ascii_digit() && (at == 0 || !bytes[at - 1].is_ascii_digit());
    let dated = (0..bytes.len()).rev().filter(starts_number).find_map(|at| date_at(name, at))?;
    let Around { before, after, .. } = &dated.around;
    // An hour after the date makes it no daily key.
    let has_time =
        after.trim_start_matches(['T', ':', '-', '_', ' ']).starts_with(|letter: char| letter.is_ascii_digit());
    (!has_time && !before.split(':').chain(after.split(':')).any(is_id)).then_some(dated)
}

fn date_at(name: &str, at: usize) -> Option<Dated> {
    let (first, rest) = split_digits(&name[at..]);
    let (separator, [year, month, day], after) = if first.len() == 8 {
        ("", [&first[..4], &first[4..6], &first[6..]], rest)
    } else {
        let separator = SEPARATORS.into_iter().find(|separator| first.len() == 4 && rest.starts_with(separator))?;
        let (month, rest) = split_digits(&rest[1..]);
        let (day, rest) = split_digits(rest.strip_prefix(separator)?);
        (separator, [first, month, day], rest)
    };
    let date = Date::new(year.parse().ok()?, month.parse().ok()?, day.parse().ok()?).ok()?;
    (YEARS.contains(&date.year()) && month.len() <= 2 && day.len() <= 2).then(|| Dated {
        around: Around { before: name[..at].to_owned(), separator, after: after.to_owned() },
        date,
        is_unpadded: month.len() == 1 || day.len() == 1,
    })
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// Returns the glob of the keys that differ from this one only in their last part, and in parts that are ids.
pub fn glob_of(name: &str) -> Option<String> {
    let parts = name.rsplit_once(':')?.0.split(':');
    Some(
        parts.map(|part| if is_id(part) { "*:".to_owned() } else { literal_glob(part) + ":" }).collect::<String>()
            + "*",
    )
}

fn is_id(part: &str) -> bool {
    let part = part.trim_matches(['{', '}']);
    let is_hex = part.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    part.len() >= 3 && is_hex && part.bytes().any(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_daily_key_gives_the_pattern_that_spells_it() {
        for (name, pattern) in [
            ("dau:2026-03-01", "dau:%F"),
            ("é5%:20260301:web", "é5%%:%Y%m%d:web"),
            ("trackist_active_2026-3-1", "trackist_active_%Y-%-m-%-d"),
            ("v2:2026:03:01", "v2:%Y:%m:%d"),
        ] {
            let Dated { around, date, is_unpadded } = dated(name).unwrap();
            assert_eq!(
                (around.pattern(is_unpadded), date.strftime(pattern).to_string()),
                (pattern.into(), name.into())
            );
        }
    }

    #[test]
    fn other_keys_are_grouped_by_what_they_share() {
        for (name, glob) in [
            ("country:de", Some("country:*")),
            ("hau:2026-03-01T09", Some("hau:*")),
            ("d:2026-02-30", Some("d:*")),
            ("user:{1234}:2026-03-01", Some("user:*:*")),
            ("a*:b:2026é", Some(r"a\*:b:*")),
            ("paid", None),
        ] {
            assert_eq!((dated(name), glob_of(name).as_deref()), (None, glob), "{name}");
        }
    }
}
