//! The flags of `bitshard import`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use bitshard_core::{Scale, limits::MATCHES};
use clap::{ArgGroup, ValueEnum, builder::NonEmptyStringValueParser};
use jiff::{Span, SpanRelativeTo, fmt::temporal::DateTimeParser, tz::TimeZone};

use super::{key_pattern::KeyPattern, template::Family};
use crate::{client::ClientArgs, transfer::quoted};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub(super) options: Options,
    #[command(flatten)]
    pub(super) client: ClientArgs,
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("target").required(true).multiple(true))]
pub struct Options {
    /// The files to read, gzipped or not; `-` is standard input
    #[arg(value_name = "FILE", default_value = "-")]
    pub files: Vec<PathBuf>,
    /// Put every id in this key
    #[arg(long, group = "target", conflicts_with = "key_prefix")]
    pub key: Option<String>,
    /// Put each event in the key for its time and cells, such as dau:%F, wau:%G-W%V or ev:%{event}:%F; may repeat
    #[arg(long, value_name = "PATTERN", value_parser = KeyPattern::parse, group = "target", requires = "id_column")]
    pub key_pattern: Vec<KeyPattern>,
    /// Keep each user in one key of a family, that of their latest row, such as country:%{country}; may repeat
    #[arg(long, value_name = "PATTERN", value_parser = Family::parse, group = "target", requires = "id_column")]
    pub property: Vec<Family>,
    /// Store each user's latest value of a column in a key of numbers; may repeat
    #[arg(long, value_name = "KEY=COLUMN", value_parser = number_column, group = "target", requires = "id_column")]
    pub number: Vec<NumberColumn>,
    /// Store each user's total of a column, in place of any earlier total; may repeat
    #[arg(long, value_name = "KEY=COLUMN", value_parser = number_column, group = "target", requires = "id_column")]
    pub sum: Vec<NumberColumn>,
    /// Add to the earlier totals instead, once for each label, such as the file's date
    #[arg(long, value_name = "LABEL", requires = "sum", value_parser = NonEmptyStringValueParser::new())]
    pub add_as: Option<String>,
    /// The decimal places of the keys of numbers that are new [default: the most that the column has]
    #[arg(long, value_name = "DIGITS", value_parser = scale)]
    pub scale: Option<Scale>,
    /// Take only the rows with COLUMN=VALUE or COLUMN!=VALUE; may repeat, and several = for one column are alternatives
    #[arg(long = "where", value_name = "CONDITION", value_parser = condition, requires = "id_column")]
    pub conditions: Vec<Condition>,
    /// Stop if the cells give one pattern or property more keys than this, not counting dates
    #[arg(long, value_name = "COUNT", default_value_t = MATCHES)]
    pub max_keys: usize,
    /// Put each file in its own key: this, then the file's name without its extension
    #[arg(long, value_name = "PREFIX", group = "target")]
    pub key_prefix: Option<String>,
    /// What the files hold [default: told from their content]
    #[arg(long)]
    pub format: Option<Format>,
    /// The column, or JSON field, with the user's id
    #[arg(long, value_name = "NAME")]
    pub id_column: Option<String>,
    /// The column, or JSON field, with the event's time
    #[arg(long, value_name = "NAME", requires = "id_column")]
    pub time_column: Option<String>,
    /// How times are written, such as %d/%m/%Y; a time of day may follow it [default: any unambiguous way]
    #[arg(long, value_name = "STRFTIME")]
    pub time_format: Option<String>,
    /// Where a day begins and ends, such as Europe/Paris or +05:30
    #[arg(long, value_name = "ZONE", default_value = "UTC", value_parser = time_zone, allow_hyphen_values = true)]
    pub time_zone: TimeZone,
    /// The zone of times that are written without an offset [default: --time-zone]
    #[arg(long, value_name = "ZONE", value_parser = time_zone, allow_hyphen_values = true)]
    pub input_time_zone: Option<TimeZone>,
    /// Take ids as names (UUIDs, emails, 64-bit ids), and give them offsets in this dictionary
    #[arg(long, value_name = "KEY")]
    pub dictionary: Option<String>,
    /// Let the keys expire this long from now, such as 90d or 12h
    #[arg(long = "ttl", value_name = "DURATION", value_parser = milliseconds)]
    pub ttl_ms: Option<i64>,
    /// What separates columns [default: the comma, semicolon, tab or bar in the header]
    #[arg(long, value_name = "CHARACTER", value_parser = delimiter, requires = "id_column")]
    pub delimiter: Option<u8>,
    /// What a quote at the start of a cell means [default: told from the rows]
    #[arg(long, requires = "id_column")]
    pub quoting: Option<Quoting>,
    /// What stands before a quote, a delimiter or a line break that belongs to a cell, such as a backslash
    #[arg(long, value_name = "CHARACTER", value_parser = escape, requires = "id_column")]
    pub escape: Option<u8>,
    /// The table has no header; name its columns by number, from 1
    #[arg(long, requires = "id_column")]
    pub no_header: bool,
    /// Go on past bad rows, and report each on standard error
    #[arg(long)]
    pub skip_bad_rows: bool,
    /// Go on past bad rows, and write them to this file as JSON Lines
    #[arg(long, value_name = "FILE")]
    pub rejects: Option<PathBuf>,
    /// Check the files and tell what they hold, without a cluster
    #[arg(long)]
    pub dry_run: bool,
}

impl Options {
    /// Yields each key of numbers, with whether it is a total.
    pub fn numbers(&self) -> impl Iterator<Item = (&NumberColumn, bool)> {
        self.number.iter().map(|number| (number, false)).chain(self.sum.iter().map(|sum| (sum, true)))
    }

    /// Returns the key of the users whose total has had the addition that `--add-as` labels.
    pub fn marks_of(&self, total: &NumberColumn) -> Option<String> {
        self.add_as.as_ref().map(|label| format!("added:{}:{label}", total.key))
    }

    /// Returns each column that is read besides those of the id and the time, once.
    pub fn columns(&self) -> Vec<&str> {
        let templates =
            self.key_pattern.iter().map(|it| &it.template).chain(self.property.iter().map(|it| &it.template));
        let named = templates.flat_map(|template| &template.columns).chain(self.numbers().map(|(it, _)| &it.column));
        let mut columns = Vec::from_iter(named.chain(self.conditions.iter().map(|it| &it.column)).map(String::as_str));
        columns.sort_unstable();
        columns.dedup();
        columns
    }

    /// Returns whether each row goes into one bitmap that its cells do not choose, and nowhere else.
    pub fn has_one_key_for_a_row(&self) -> bool {
        let keys = self.key.iter().count() + self.key_prefix.iter().count() + self.key_pattern.len();
        keys == 1 && !self.has_facts() && self.key_pattern.iter().all(|it| it.template.columns.is_empty())
    }

    pub fn has_facts(&self) -> bool {
        !self.property.is_empty() || self.numbers().next().is_some()
    }

    /// Refuses flags that do not go together.
    pub fn check(&self) -> Result<()> {
        let has_dates = self.key_pattern.iter().any(KeyPattern::has_time);
        ensure!(!has_dates || self.time_column.is_some(), "a --key-pattern with a date needs --time-column");
        let uses_time = !self.key_pattern.is_empty() || self.has_facts();
        ensure!(uses_time || self.time_column.is_none(), "--time-column has no use with --key or --key-prefix alone");

        let mut keys = Vec::from_iter(self.numbers().map(|(it, _)| &it.key).chain(&self.key).chain(&self.dictionary));
        let named = keys.clone();
        keys.sort_unstable();
        if let Some([key, _]) = keys.array_windows().find(|[key, next]| key == next) {
            bail!("the key {} is named twice", quoted(key));
        }
        // A property takes its users out of every other key that its family's glob matches.
        let templates =
            self.property.iter().map(|it| &it.template).chain(self.key_pattern.iter().map(|it| &it.template));
        let prefixes = Vec::from_iter(templates.map(|it| it.prefix()).chain(self.key_prefix.clone()));
        let fixed =
            Vec::from_iter(named.into_iter().cloned().chain(self.sum.iter().filter_map(|it| self.marks_of(it))));
        for (index, family) in self.property.iter().enumerate() {
            let own = &prefixes[index];
            let overlaps =
                |(at, other): (usize, &String)| at != index && (other.starts_with(own) || own.starts_with(other));
            let is_shared = prefixes.iter().enumerate().any(overlaps) || fixed.iter().any(|key| key.starts_with(own));
            ensure!(
                !is_shared,
                "other keys of this import may begin as those of {} do; give the property a prefix of its own",
                family.template.text
            );
        }
        Ok(())
    }
}

#[derive(Clone)]
pub struct NumberColumn {
    pub key: String,
    pub column: String,
}

#[derive(Clone)]
pub struct Condition {
    pub column: String,
    pub is_equal: bool,
    pub value: String,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// A table with a header
    Csv,
    /// A table whose columns are separated by tabs
    Tsv,
    /// JSON objects, one a line or in one array
    Jsonl,
    /// Ids, separated by commas, semicolons, spaces or line ends, or in an array
    Ids,
    /// One name a line, taken exactly as it is; needs --dictionary
    Names,
    /// A 32-bit or 64-bit Roaring bitmap in the portable format, as bytes, hex or base64
    Roaring,
    /// A table in Apache Parquet
    Parquet,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Quoting {
    /// It opens the cell, which may then hold delimiters and line breaks
    Csv,
    /// It is ordinary text
    None,
}

fn number_column(text: &str) -> Result<NumberColumn, &'static str> {
    let parts = text.rsplit_once('=').filter(|(key, column)| !key.is_empty() && !column.is_empty());
    let (key, column) = parts.ok_or("expected a key and a column, such as spend=amount")?;
    if key.contains('%') {
        return Err("a key of numbers has no date codes or columns in its name");
    }
    Ok(NumberColumn { key: key.to_owned(), column: column.to_owned() })
}

fn condition(text: &str) -> Result<Condition, &'static str> {
    let (column, value) = text.split_once('=').ok_or("expected COLUMN=VALUE or COLUMN!=VALUE")?;
    let (column, is_equal) = column.strip_suffix('!').map_or((column, true), |column| (column, false));
    if column.trim().is_empty() || column.ends_with(['<', '>']) || value.starts_with('=') {
        return Err("expected COLUMN=VALUE or COLUMN!=VALUE");
    }
    Ok(Condition { column: column.trim().to_owned(), is_equal, value: value.trim().to_owned() })
}

fn scale(text: &str) -> Result<Scale, String> {
    text.parse::<u32>().ok().and_then(Scale::new).ok_or(format!("expected 0 to {}", Scale::MOST))
}

fn time_zone(text: &str) -> Result<TimeZone, jiff::Error> {
    DateTimeParser::new().parse_time_zone(text)
}

fn milliseconds(text: &str) -> Result<i64> {
    let duration = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let duration = duration.context("expected weeks, days, hours, minutes or seconds, such as 90d, 12h or 30s")?;
    ensure!(duration.as_millis() > 0, "it must be positive");
    Ok(duration.as_millis().try_into()?)
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"\\t" | b"tab" => Ok(b'\t'),
        &[byte] if !matches!(byte, b'"' | b'\n' | b'\r') => Ok(byte),
        _ => Err("expected one ASCII character, or `tab`"),
    }
}

fn escape(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        br"\\" => Ok(b'\\'),
        &[byte] if byte.is_ascii_punctuation() => Ok(byte),
        _ => Err("expected one punctuation mark, such as a backslash"),
    }
}
