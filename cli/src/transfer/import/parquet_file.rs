//! Reads the wanted columns of a Parquet file, a few thousand rows at a time. Each value becomes the text that a CSV cell
//! would have, so it means what it would mean there.

use std::{fs::File, io::Write, panic, process};

use anyhow::{Context, Result, bail, ensure};
use jiff::{Timestamp, tz::Offset};
use parquet::{
    basic::{ConvertedType, LogicalType, TimeUnit},
    column::reader::{ColumnReader, ColumnReaderImpl},
    data_type::DataType,
    file::reader::{FileReader, SerializedFileReader},
    schema::types::ColumnDescriptor,
};

use super::{
    loader::{Loader, Row},
    options::Options,
    table,
};
use crate::transfer::quoted;

pub const MAGIC: &[u8] = b"PAR1\x15";
const ROWS_AT_ONCE: usize = 4096;
const DAMAGED: &str = "the Parquet file is damaged or cut off, or uses a feature that cannot be read";

/// Calls `advance` with the share of the file that each row group is.
pub fn read(file: File, options: &Options, loader: &mut Loader, advance: impl Fn(f64)) -> Result<()> {
    let _guard = PanicGuard::set(loader.file().to_owned());
    let reader = SerializedFileReader::new(file).context(DAMAGED)?;
    let schema = reader.metadata().file_metadata().schema_descr_ptr();
    let paths = Vec::from_iter(schema.columns().iter().map(|column| column.path().string()));
    let id = options.id_column.as_deref().context("say where the ids are with --id-column")?;
    let find = |name: &str| {
        let listed = || Vec::from_iter(paths.iter().take(table::LISTED_COLUMNS).map(quoted)).join(", ");
        let place = table::find(paths.iter().map(String::as_bytes), name)?;
        let place = place.with_context(|| format!("there is no column {}; the file has {}", quoted(name), listed()))?;
        ensure!(schema.column(place).max_rep_level() == 0, "the column {} holds lists", quoted(name));
        Ok(place)
    };
    let wanted = [id].into_iter().chain(options.time_column.as_deref()).chain(options.columns());
    let places: Vec<usize> = wanted.map(find).collect::<Result<_>>()?;

    let (mut columns, mut line, mut text) = (Vec::from_iter(places.iter().map(|_| Column::default())), 0, Vec::new());
    for group in 0..reader.num_row_groups() {
        let group = reader.get_row_group(group).context(DAMAGED)?;
        let readers = places.iter().map(|&place| group.get_column_reader(place));
        let mut readers: Vec<_> = readers.collect::<Result<_, _>>().context(DAMAGED)?;
        loop {
            for ((column, reader), &place) in columns.iter_mut().zip(&mut readers).zip(&places) {
                column
                    .fill(reader, &schema.column(place))
                    .with_context(|| format!("the column {}", quoted(&paths[place])))?;
            }
            let rows = columns[0].ends.len();
            ensure!(columns.iter().all(|column| column.ends.len() == rows), DAMAGED);
            if rows == 0 {
                break;
            }
            let mut cells = Vec::with_capacity(columns.len());
            for row in 0..rows {
                cells.clear();
                cells.extend(columns.iter().map(|column| column.get(row)));
                text.clear();
                cells.iter().for_each(|cell| text.extend(cell.iter().chain(b",")));
                line += 1;
                let (time, others) = cells[1..].split_at(options.time_column.is_some().into());
                loader.add(Row { line, text: &text[..text.len() - 1] }, cells[0], time.first().copied(), others)?;
            }
        }
        advance(1.0 / reader.num_row_groups() as f64);
    }
    Ok(())
}

/// Some consecutive cells.
#[derive(Default)]
struct Column {
    text: Vec<u8>,
    ends: Vec<usize>,
}

impl Column {
    fn get(&self, row: usize) -> &[u8] {
        self.text[row.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[row]].trim_ascii()
    }

    /// Replaces the cells by the reader's next ones.
    fn fill(&mut self, reader: &mut ColumnReader, column: &ColumnDescriptor) -> Result<()> {
        let meaning = Meaning::of(column);
        match reader {
            ColumnReader::BoolColumnReader(it) => self.take(it, column, |out, value| Ok(write!(out, "{value}")?)),
            ColumnReader::Int32ColumnReader(it) => self.take(it, column, |out, &value| {
                meaning
                    .write_integer(out, if meaning == Meaning::Unsigned { (value as u32).into() } else { value.into() })
            }),
            ColumnReader::Int64ColumnReader(it) => self.take(it, column, |out, &value| {
                meaning
                    .write_integer(out, if meaning == Meaning::Unsigned { (value as u64).into() } else { value.into() })
            }),
            ColumnReader::Int96ColumnReader(it) => self.take(it, column, |out, value| {
                Meaning::Time { unit_nanos: 1_000, is_utc: true }.write_integer(out, value.to_micros().into())
            }),
            // With an exponent, a float that is too large to be exact is refused as an id.
            ColumnReader::FloatColumnReader(it) => self.take(it, column, |out, value| {
                Ok(if value.abs() < 16_777_216.0 { write!(out, "{value}") } else { write!(out, "{value:.8e}") }?)
            }),
            ColumnReader::DoubleColumnReader(it) => self.take(it, column, |out, value| {
                Ok(if value.abs() < 9e15 { write!(out, "{value}") } else { write!(out, "{value:.16e}") }?)
            }),
            ColumnReader::ByteArrayColumnReader(it) => {
                self.take(it, column, |out, value| meaning.write_bytes(out, value.data()))
            }
            ColumnReader::FixedLenByteArrayColumnReader(it) => {
                self.take(it, column, |out, value| meaning.write_bytes(out, value.data()))
            }
        }
    }

    fn take<T: DataType>(
        &mut self,
        reader: &mut ColumnReaderImpl<T>,
        column: &ColumnDescriptor,
        write: impl Fn(&mut Vec<u8>, &T::T) -> Result<()>,
    ) -> Result<()> {
        let (mut levels, mut values) = (Vec::new(), Vec::new());
        let (rows, ..) = reader.read_records(ROWS_AT_ONCE, Some(&mut levels), None, &mut values).context(DAMAGED)?;
        let mut values = values.iter();
        self.text.clear();
        self.ends.clear();
        for row in 0..rows {
            if levels.get(row).is_none_or(|&level| level == column.max_def_level()) {
                write(&mut self.text, values.next().context(DAMAGED)?)?;
            }
            self.ends.push(self.text.len());
        }
        Ok(())
    }
}

/// What a column's integers or bytes stand for.
#[derive(Clone, Copy, PartialEq)]
enum Meaning {
    Plain,
    Unsigned,
    Decimal { places: usize },
    Date,
    Time { unit_nanos: i128, is_utc: bool },
    Uuid,
}

impl Meaning {
    fn of(column: &ColumnDescriptor) -> Self {
        match (column.logical_type_ref(), column.converted_type()) {
            (Some(LogicalType::Timestamp(time)), _) => {
                let unit_nanos = match time.unit {
                    TimeUnit::MILLIS => 1_000_000,
                    TimeUnit::MICROS => 1_000,
                    TimeUnit::NANOS => 1,
                };
                Self::Time { unit_nanos, is_utc: time.is_adjusted_to_u_t_c }
            }
            (Some(LogicalType::Uuid), _) => Self::Uuid,
            (_, ConvertedType::TIMESTAMP_MILLIS) => Self::Time { unit_nanos: 1_000_000, is_utc: true },
            (_, ConvertedType::TIMESTAMP_MICROS) => Self::Time { unit_nanos: 1_000, is_utc: true },
            (_, ConvertedType::DATE) => Self::Date,
            (_, ConvertedType::DECIMAL) => Self::Decimal { places: column.type_scale().clamp(0, 76) as usize },
            (_, ConvertedType::UINT_32 | ConvertedType::UINT_64) => Self::Unsigned,
            _ => Self::Plain,
        }
    }

    /// A time beyond the calendar is written as its number, which then spoils only its row.
    fn write_integer(self, out: &mut Vec<u8>, value: i128) -> Result<()> {
        const DAY_NANOS: i128 = 86_400_000_000_000;
        let in_utc = |nanos| Timestamp::from_nanosecond(nanos).ok().map(|at| Offset::UTC.to_datetime(at));
        Ok(match self {
            Self::Date if let Some(at) = in_utc(value * DAY_NANOS) => write!(out, "{}", at.date()),
            Self::Time { unit_nanos, is_utc } if let Some(at) = in_utc(value * unit_nanos) => {
                write!(out, "{at}{}", if is_utc { "Z" } else { "" })
            }
            Self::Decimal { places: places @ 1.. } => {
                let digits = format!("{:0width$}", value.unsigned_abs(), width = places + 1);
                let (whole, fraction) = digits.split_at(digits.len() - places);
                write!(out, "{}{whole}.{fraction}", if value < 0 { "-" } else { "" })
            }
            _ => write!(out, "{value}"),
        }?)
    }

    fn write_bytes(self, out: &mut Vec<u8>, bytes: &[u8]) -> Result<()> {
        match self {
            Self::Decimal { .. } if !(1..=16).contains(&bytes.len()) => bail!("its decimals have more than 38 digits"),
            Self::Decimal { .. } => {
                let sign = if bytes[0] >= 0x80 { -1 } else { 0 };
                self.write_integer(out, bytes.iter().fold(sign, |value, &byte| value << 8 | i128::from(byte)))
            }
            Self::Uuid => Ok(bytes.iter().enumerate().try_for_each(|(at, byte)| {
                write!(out, "{}{byte:02x}", if [4, 6, 8, 10].contains(&at) { "-" } else { "" })
            })?),
            _ => Ok(out.write_all(bytes)?),
        }
    }
}

/// The Parquet library trusts some lengths in a file, and panics if they are wrong. A release build cannot catch that. So
/// while this lives, a panic ends the program as any other bad file does.
struct PanicGuard;

impl PanicGuard {
    fn set(file: String) -> Self {
        panic::set_hook(Box::new(move |panic| {
            eprintln!("error: {file}: {DAMAGED}: {}", panic.payload_as_str().unwrap_or_default());
            process::exit(1);
        }));
        Self
    }
}

impl Drop for PanicGuard {
    fn drop(&mut self) {
        drop(panic::take_hook());
    }
}
