//! Reads CSV and similar tables. The header is the first line that names the wanted columns, and any lines above it are
//! skipped. Unless a delimiter is given, the delimiter is the one that splits the header into those names.

use std::io::BufRead;

use anyhow::{Context, Result, bail, ensure};

use super::{
    cells::{Cells, Dialect, End},
    id, json,
    lines::Lines,
    loader::{Loader, Passed, Row},
    margins::{self, Total},
    options::{Format, Options},
    quoting::{self, Splitter},
};
use crate::transfer::quoted;

/// The number of lines that are searched for the header.
const HEADER_LINES: u64 = 100;
/// The candidate delimiters. If several split the header into equally many cells, the last one listed wins.
const DELIMITERS: [u8; 4] = *b"|\t;,";
/// How many of a header's names an error lists.
pub const LISTED_COLUMNS: usize = 30;
/// The most lines without data that may follow a closing row of totals.
const FOOTER_LINES: usize = 10;

pub struct Layout {
    pub delimiter: u8,
    id: usize,
    time: Option<usize>,
    /// One for each of [`Options::columns`].
    others: Vec<usize>,
    /// A row with fewer cells than `least_cells`, or with text past `most_cells`, has lost or gained a delimiter. Its
    /// cells have shifted, so the row is rejected.
    least_cells: usize,
    most_cells: usize,
    /// The id column's `plain_name`, used to recognise a repeated header in files that were concatenated.
    id_name: Option<String>,
}

pub fn read(mut lines: Lines<impl BufRead>, id_column: &str, options: &Options, loader: &mut Loader) -> Result<()> {
    let mut text = Vec::new();
    let mut cells = Cells::default();
    let Some(layout) = find_layout(&mut lines, &mut text, id_column, options, loader)? else { return Ok(()) };
    let mut splitter = Splitter::new(&layout, (!options.no_header).then_some(&text), options);
    let (mut have_line, below_header) = (options.no_header, lines.number() + u64::from(!options.no_header));
    let mut ids_have_form = true;
    while std::mem::take(&mut have_line) || lines.read(&mut text)? {
        if margins::is_frame(&text) {
            loader.pass_over(Passed::Frame, &text);
            continue;
        }
        let line = lines.number();
        let end = splitter.split(&mut lines, &mut text, &mut cells, loader)?;
        let row = Row { line, text: &text };
        let (id, time) = layout.event(&cells);
        let is_whole = end == End::Complete && layout.fits(&cells);
        if end == End::Complete && (cells.filled() == 0 || layout.is_header(&cells, options)) {
            continue;
        } else if (!is_whole || layout.most_cells == 1) && margins::is_comment(&text) {
            loader.pass_over(Passed::Frame, &text);
        } else if end == End::Malformed {
            loader.reject(row, "text follows a closing quote; double a quote inside quotes, or use --quoting none")?;
        } else if is_totals(row, &cells, &layout, ids_have_form, &mut lines, loader)? {
            loader.pass_over(Passed::Total, &text);
        } else if !is_whole {
            loader
                .reject(row, &format!("the table has {} columns, and this row {}", layout.least_cells, cells.len()))?;
        } else if line == below_header && !options.no_header && id.is_empty() && time.is_some_and(<[u8]>::is_empty) {
            // Units, or the rest of a header that has two lines.
            loader.pass_over(Passed::Header, &text);
        } else {
            if line < below_header + HEADER_LINES {
                ids_have_form &= id::has_id_form(id);
            }
            loader.add(row, id, time, &Vec::from_iter(layout.others.iter().map(|&place| cells.get(place))))?;
        }
    }
    Ok(())
}

/// Whether a row sums up the others. A row with an id and a time never does, whatever its label. `ids_have_form` is
/// whether the table's first ids all have a form that no label has.
fn is_totals(
    row: Row,
    cells: &Cells,
    layout: &Layout,
    ids_have_form: bool,
    lines: &mut Lines<impl BufRead>,
    loader: &mut Loader,
) -> Result<bool> {
    let (id, time) = layout.event(cells);
    let first = cells.iter().find(|cell| !cell.is_empty()).unwrap_or_default();
    let Some((total, label)) = [id, first].into_iter().find_map(|cell| Some((Total::labelled(cell)?, cell))) else {
        return Ok(false);
    };
    let is_event = layout.fits(cells) && loader.is_event(id, time);
    if is_event && time.is_some() {
        return Ok(false);
    }
    if total == Total::Sure {
        return Ok(true);
    }
    if !is_closing(lines)? {
        return Ok(false);
    }
    if !is_event || (id == label && ids_have_form) {
        return Ok(true);
    }
    let doubt = format!("{} was imported as an id; if the row holds totals, remove it", quoted(id));
    loader.warn(row.line, &doubt).map(|()| false)
}

fn is_closing(lines: &mut Lines<impl BufRead>) -> Result<bool> {
    for index in 0..=FOOTER_LINES {
        match lines.peek(index)? {
            None => return Ok(true),
            Some(line) if margins::is_filler(line) => {}
            Some(_) => break,
        }
    }
    Ok(false)
}

/// Reads up to the header, or with `--no-header` up to the first row, and leaves that line in `text`. Returns `None`
/// for an empty file.
fn find_layout(
    lines: &mut Lines<impl BufRead>,
    text: &mut Vec<u8>,
    id_column: &str,
    options: &Options,
    loader: &mut Loader,
) -> Result<Option<Layout>> {
    let mut delimiter = options.delimiter.or((options.format == Some(Format::Tsv)).then_some(b'\t'));
    let (mut widest, mut json_line) = (Cells::default(), None);
    while lines.number() < HEADER_LINES && lines.read(text)? {
        if let Some(declared) = declared_delimiter(text) {
            delimiter = delimiter.or(Some(declared));
            continue;
        }
        if options.no_header && (margins::is_frame(text) || margins::is_comment(text)) {
            loader.pass_over(Passed::Frame, text);
            continue;
        }
        let candidates = delimiter.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref);
        let by = |&delimiter| (delimiter, split(text, quoting::likeliest(delimiter, options)));
        let mut splits: Vec<_> = candidates.iter().map(by).collect();
        splits.sort_by_key(|(_, cells)| cells.len());
        if splits.iter().any(|(_, cells)| cells.len() > 0 && cells.filled() == 0) {
            continue;
        }
        for (delimiter, cells) in splits.into_iter().rev() {
            let layout = Layout::of(&cells, delimiter, id_column, options);
            if let Some(layout) = layout.with_context(|| format!("line {}", lines.number()))? {
                return Ok(Some(layout));
            }
            if cells.filled() > widest.filled() {
                widest = cells;
            }
        }
        json_line = json_line.or(json::is_object(text).then_some(lines.number()));
        loader.pass_over(Passed::Title, text);
    }
    if let Some(line) = json_line {
        bail!("line {line} is JSON, but a line above it is not; remove that, or use --format jsonl --skip-bad-rows");
    }
    if widest.filled() == 0 && lines.number() < HEADER_LINES {
        return Ok(None);
    }
    let wanted: Vec<_> =
        [Some(id_column), options.time_column.as_deref()].into_iter().flatten().chain(options.columns()).collect();
    let missing = wanted.iter().filter(|name| !matches!(find(widest.iter(), name), Ok(Some(_))));
    bail!(
        "no header has the column {}; the likeliest one has {}. If there is none, use --no-header",
        missing.map(quoted).collect::<Vec<_>>().join(" or "),
        widest.iter().take(LISTED_COLUMNS).map(quoted).collect::<Vec<_>>().join(", ")
    )
}

pub fn split(line: &[u8], dialect: Dialect) -> Cells {
    let mut cells = Cells::default();
    cells.split(line, dialect);
    cells
}

/// Returns the delimiter that `line` declares, if it is an Excel line such as `sep=;`.
fn declared_delimiter(line: &[u8]) -> Option<u8> {
    let (word, rest) = line.strip_prefix(b"\"").unwrap_or(line).split_at_checked(4)?;
    rest.first().copied().filter(|_| word.eq_ignore_ascii_case(b"sep="))
}

impl Layout {
    /// Derives the layout from the header's cells, or with `--no-header` from the first row's. Returns `None` if the
    /// cells do not name the wanted columns.
    fn of(cells: &Cells, delimiter: u8, id_column: &str, options: &Options) -> Result<Option<Self>> {
        let place = |column: &str| {
            if !options.no_header {
                return find(cells.iter(), column);
            }
            let number = column.parse().ok().filter(|number| (1..=cells.len()).contains(number));
            let number =
                number.with_context(|| format!("with --no-header, a column is a number from 1 to {}", cells.len()))?;
            Ok(Some(number - 1))
        };
        let Some(id) = place(id_column)? else { return Ok(None) };
        let time = match options.time_column.as_deref().map(place).transpose()? {
            Some(None) => return Ok(None),
            time => time.flatten(),
        };
        let Some(others) = options.columns().into_iter().map(place).collect::<Result<_>>()? else { return Ok(None) };
        let id_name = (!options.no_header).then(|| plain_name(id_column));
        Ok(Some(Self { delimiter, id, time, others, least_cells: cells.filled(), most_cells: cells.len(), id_name }))
    }

    pub fn fits(&self, cells: &Cells) -> bool {
        cells.len() >= self.least_cells && cells.filled() <= self.most_cells
    }

    /// Returns a row's id and its time.
    pub fn event<'a>(&self, cells: &'a Cells) -> (&'a [u8], Option<&'a [u8]>) {
        (cells.get(self.id), self.time.map(|time| cells.get(time)))
    }

    fn is_header(&self, cells: &Cells, options: &Options) -> bool {
        let id = cells.get(self.id);
        let time_is_named = || {
            self.time
                .zip(options.time_column.as_ref())
                .is_none_or(|(time, name)| plain_name(cells.get(time)) == plain_name(name))
        };
        !id.first().is_some_and(u8::is_ascii_digit)
            && self.id_name.as_ref().is_some_and(|name| !name.is_empty() && plain_letters(id).eq(name.chars()))
            && time_is_named()
    }
}

/// Returns the position of `wanted` in `names`. Prefers an exact match, and otherwise ignores case and punctuation.
pub fn find<'a>(names: impl Iterator<Item = &'a [u8]> + Clone, wanted: &str) -> Result<Option<usize>> {
    let plain = plain_name(wanted);
    let exact = |name: &[u8]| name == wanted.as_bytes();
    let alike = |name: &[u8]| !plain.is_empty() && plain_letters(name).eq(plain.chars());
    for fits in [&exact as &dyn Fn(&[u8]) -> bool, &alike] {
        let mut places = names.clone().enumerate().filter(|(_, name)| fits(name));
        if let Some((place, _)) = places.next() {
            ensure!(places.next().is_none(), "more than one column is called {}", quoted(wanted));
            return Ok(Some(place));
        }
    }
    Ok(None)
}

/// A column's name in lower case, with only its letters and digits: `User ID` and `user_id` are both `userid`.
pub fn plain_name(name: impl AsRef<[u8]>) -> String {
    plain_letters(name.as_ref()).collect()
}

fn plain_letters(name: &[u8]) -> impl Iterator<Item = char> {
    let letters = name.utf8_chunks().flat_map(|chunk| chunk.valid().chars());
    letters.filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase)
}
