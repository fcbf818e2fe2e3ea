//! Splits a table's row into cells.
//!
//! The `csv` crate is not used because it accepts any input: after a stray quote, it silently merges the following rows
//! into one cell. Here a quote that is never closed, or is closed in the middle of a cell, is an error.

/// One way to write a table's cells.
#[derive(Clone, Copy)]
pub struct Dialect {
    pub delimiter: u8,
    /// Whether a quote at the start of a cell opens it. If not, quotes are ordinary text.
    pub quotes: bool,
    /// A character that makes the following quote, delimiter or escape ordinary text.
    pub escape: Option<u8>,
    /// Whether the escape also works outside quotes, where it can continue a cell on the next line.
    pub escapes_bare_cells: bool,
}

/// The state of a row at the end of a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Complete,
    /// The next line continues the cell.
    Open,
    /// Text follows a cell's closing quote.
    Malformed,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    CellStart,
    Bare,
    Quoted,
}

#[derive(Default)]
pub struct Cells {
    text: Vec<u8>,
    ends: Vec<usize>,
    place: Place,
    needed_quotes: bool,
}

impl Cells {
    pub fn split(&mut self, line: &[u8], dialect: Dialect) -> End {
        self.text.clear();
        self.ends.clear();
        (self.place, self.needed_quotes) = (Place::CellStart, false);
        self.add(line, dialect)
    }

    /// Continues an `Open` row with its next line.
    pub fn resume(&mut self, line: &[u8], dialect: Dialect) -> End {
        self.push_protected(b'\n');
        self.add(line, dialect)
    }

    fn add(&mut self, mut rest: &[u8], dialect: Dialect) -> End {
        let delimiter = dialect.delimiter;
        let padding = |text: &[u8]| text.iter().take_while(|&&byte| byte == b' ' && byte != delimiter).count();
        loop {
            if self.place == Place::CellStart {
                (rest, self.place) = match rest[padding(rest)..].strip_prefix(b"\"") {
                    Some(inside) if dialect.quotes => (inside, Place::Quoted),
                    _ => (rest, Place::Bare),
                };
            }
            let in_quotes = self.place == Place::Quoted;
            let stop = if in_quotes { b'"' } else { delimiter };
            let escape = dialect.escape.filter(|_| in_quotes || dialect.escapes_bare_cells).unwrap_or(stop);
            let length = rest.iter().position(|&byte| byte == stop || byte == escape).unwrap_or(rest.len());
            self.text.extend_from_slice(&rest[..length]);
            self.needed_quotes |= in_quotes && rest[..length].contains(&delimiter);
            rest = &rest[length..];

            match *rest {
                [] if in_quotes => return End::Open,
                [first] if first != stop && !in_quotes => return End::Open,
                [first, next, ..] if first != stop && [b'"', delimiter, escape].contains(&next) => {
                    self.push_protected(next);
                    rest = &rest[2..];
                }
                // Any other escape stays as it is, so that `\N` is still recognised as a missing value.
                [first, ..] if first != stop => {
                    self.text.push(first);
                    rest = &rest[1..];
                }
                [b'"', b'"', ..] if in_quotes => {
                    self.push_protected(b'"');
                    rest = &rest[2..];
                }
                _ => {
                    if in_quotes {
                        rest = &rest[1 + padding(&rest[1..])..];
                    }
                    self.ends.push(self.text.len());
                    match rest {
                        [] => return End::Complete,
                        [next, after @ ..] if *next == delimiter => (rest, self.place) = (after, Place::CellStart),
                        _ => return End::Malformed,
                    }
                }
            }
        }
    }

    fn push_protected(&mut self, byte: u8) {
        self.text.push(byte);
        self.needed_quotes |= self.place == Place::Quoted;
    }

    /// Whether a quoted cell holds a delimiter, a quote or a line break, and so could not have been written bare.
    pub fn needed_quotes(&self) -> bool {
        self.needed_quotes
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Returns the number of cells, not counting blank cells at the end of the row.
    pub fn filled(&self) -> usize {
        (0..self.len()).rfind(|&index| !self.get(index).is_empty()).map_or(0, |last| last + 1)
    }

    /// Returns a cell without its surrounding whitespace. An index past the last cell gives an empty cell.
    pub fn get(&self, index: usize) -> &[u8] {
        let Some(&end) = self.ends.get(index) else { return b"" };
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        self.text[start..end].trim_ascii()
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> + Clone {
        (0..self.len()).map(|index| self.get(index))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_whatever_the_csv_crate_writes() {
        let mut random = fastrand::Rng::with_seed(1);
        for escape in [None, Some(b'\\')].into_iter().cycle().take(4000) {
            let cell = |_| (0..random.usize(..6)).map(|_| b"a\",\n ;"[random.usize(..6)]).collect();
            let row: Vec<Vec<u8>> = (0..3).map(cell).collect();
            let mut writer = csv::WriterBuilder::new().double_quote(escape.is_none()).from_writer(Vec::new());
            writer.write_record(&row).unwrap();
            let text = writer.into_inner().unwrap();

            let dialect = Dialect { delimiter: b',', quotes: true, escape, escapes_bare_cells: false };
            let mut lines = text.split(|&byte| byte == b'\n');
            let mut cells = Cells::default();
            let mut end = cells.split(lines.next().unwrap(), dialect);
            while end == End::Open {
                end = cells.resume(lines.next().unwrap(), dialect);
            }
            assert_eq!(end, End::Complete);
            assert!(cells.iter().eq(row.iter().map(|cell| cell.trim_ascii())), "{}", text.escape_ascii());
        }
    }
}
