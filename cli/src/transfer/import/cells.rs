//! Splits a table's row into cells.
//!
//! The `csv` crate is not used because it accepts any input: after a stray quote, it silently merges the following rows
//! into one cell. Here a quote that is never closed, or is closed in the middle of a cell, is an error.

/// The state of a row at the end of a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Complete,
    /// Inside quotes: the next line continues the cell.
    Open,
    /// Text follows a cell's closing quote.
    Malformed,
}

#[derive(Default)]
pub struct Cells {
    text: Vec<u8>,
    ends: Vec<usize>,
}

impl Cells {
    pub fn split(&mut self, line: &[u8], delimiter: u8) -> End {
        self.text.clear();
        self.ends.clear();
        self.add(line, delimiter, false)
    }

    /// Continues an `Open` row with its next line.
    pub fn resume(&mut self, line: &[u8], delimiter: u8) -> End {
        self.text.push(b'\n');
        self.add(line, delimiter, true)
    }

    fn add(&mut self, mut rest: &[u8], delimiter: u8, mut in_quotes: bool) -> End {
        let padding = |text: &[u8]| text.iter().take_while(|&&byte| byte == b' ' && byte != delimiter).count();
        loop {
            if !in_quotes && let Some(inside) = rest[padding(rest)..].strip_prefix(b"\"") {
                (rest, in_quotes) = (inside, true);
            }
            let stop = if in_quotes { b'"' } else { delimiter };
            let length = rest.iter().position(|&byte| byte == stop).unwrap_or(rest.len());
            self.text.extend_from_slice(&rest[..length]);
            rest = &rest[length..];
            if in_quotes {
                match rest {
                    [] => return End::Open,
                    [_, b'"', inside @ ..] => {
                        self.text.push(b'"');
                        rest = inside;
                        continue;
                    }
                    [_, after @ ..] => (rest, in_quotes) = (&after[padding(after)..], false),
                }
            }
            self.ends.push(self.text.len());
            match rest {
                [] => return End::Complete,
                [next, after @ ..] if *next == delimiter => rest = after,
                _ => return End::Malformed,
            }
        }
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
        for _ in 0..2000 {
            let cell = |_| (0..random.usize(..6)).map(|_| b"a\",\n ;"[random.usize(..6)]).collect();
            let row: Vec<Vec<u8>> = (0..3).map(cell).collect();
            let mut writer = csv::Writer::from_writer(Vec::new());
            writer.write_record(&row).unwrap();
            let text = writer.into_inner().unwrap();

            let mut lines = text.split(|&byte| byte == b'\n');
            let mut cells = Cells::default();
            let mut end = cells.split(lines.next().unwrap(), b',');
            while end == End::Open {
                end = cells.resume(lines.next().unwrap(), b',');
            }
            assert_eq!(end, End::Complete);
            assert!(cells.iter().eq(row.iter().map(|cell| cell.trim_ascii())), "{}", text.escape_ascii());
        }
    }
}
