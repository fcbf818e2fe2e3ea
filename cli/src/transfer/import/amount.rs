//! Reads a cell as an exact number. Each error is a message that says why it is none.
//!
//! A decimal comma and thousands separators are read where they can mean only one thing.

use bitshard_core::{Decimal, Scale};

use super::id::{is_digits, is_missing};
use crate::transfer::quoted;

/// Reads the cells of one column.
#[derive(Default)]
pub struct Amounts {
    /// The decimal mark that the file has used so far. A file that separates thousands by one mark has the other.
    mark: Option<char>,
}

#[derive(Clone, Copy)]
pub struct Amount {
    pub number: Decimal,
    /// The decimal places that it was written with. The `.0` of a whole float does not count.
    pub places: Scale,
}

impl Amounts {
    pub fn start_file(&mut self) {
        self.mark = None;
    }

    /// Returns `None` if the cell is empty, or says that it has no value.
    pub fn read(&mut self, cell: &str) -> Result<Option<Amount>, String> {
        if is_missing(cell) {
            return Ok(None);
        }
        let refuse = |why: &str| format!("{} {why}", quoted(cell));
        let not_a_number = || refuse("is not a number; save the column as plain digits, such as -1234.50");
        let positive = cell.strip_prefix('+').unwrap_or(cell);
        let (sign, unsigned) = cell.strip_prefix(['-', '−']).map_or(("", positive), |it| ("-", it));
        let (digits, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        if unsigned.contains("E+") {
            return Err(refuse("was rounded by a spreadsheet; format the column as a number and save it again"));
        }
        let (whole, mark, fraction) = self.split(digits).map_err(refuse)?;
        let whole = ungrouped(whole).ok_or_else(not_a_number)?;
        let exponent = exponent.parse::<i8>().ok().filter(|_| is_digits(&format!("{whole}{fraction}")));
        let exponent = isize::from(exponent.ok_or_else(not_a_number)?);

        // With zeros on both sides, the exponent can move the point either way.
        let padding = "0".repeat(exponent.unsigned_abs());
        let all = format!("{padding}{whole}{fraction}{padding}");
        let (before, after) = all.split_at((padding.len() + whole.len()).saturating_add_signed(exponent));
        let number = Decimal::parse(format!("{sign}{before}.{after}").as_bytes());
        let number = number.map_err(|error| refuse(&format!("cannot be stored: {error}")))?;
        if self.mark.zip(mark).is_some_and(|(known, mark)| known != mark) {
            return Err(refuse("has another decimal mark than an earlier row; save the column without separators"));
        }
        self.mark = mark.or(self.mark);
        let written = Scale::new(fraction.len()).filter(|_| exponent == 0 && fraction != "0").unwrap_or_default();
        Ok(Some(Amount { number, places: number.scale.max(written) }))
    }

    /// Cuts a number into its whole part and its fraction. Between them is the decimal mark, if the number shows which it is.
    fn split<'a>(&self, digits: &'a str) -> Result<(&'a str, Option<char>, &'a str), &'static str> {
        let Some(at) = digits.rfind(['.', ',']) else { return Ok((digits, None, "")) };
        let (whole, last, fraction) = (&digits[..at], char::from(digits.as_bytes()[at]), &digits[at + 1..]);
        let other = if last == '.' { ',' } else { '.' };
        let may_separate_thousands = fraction.len() == 3 && (1..=3).contains(&whole.len()) && !whole.starts_with('0');
        // A number has only one decimal mark.
        if whole.contains(last) || (may_separate_thousands && self.mark == Some(other)) {
            return Ok((digits, Some(other), ""));
        }
        if may_separate_thousands && last == ',' && self.mark.is_none() {
            return Err("is ambiguous, as its comma may separate thousands; save the column without separators");
        }
        Ok((whole, Some(last), fraction))
    }
}

/// Takes the separator out of digits that are in groups of three.
fn ungrouped(whole: &str) -> Option<String> {
    let Some(separator) = whole.chars().find(|letter| ",.' \u{a0}\u{202f}".contains(*letter)) else {
        return Some(whole.to_owned());
    };
    let mut lengths = whole.split(separator).map(str::len);
    let is_grouped = lengths.next().is_some_and(|first| (1..=3).contains(&first)) && lengths.all(|length| length == 3);
    is_grouped.then(|| whole.replace(separator, ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn column(cells: &[&str]) -> Result<(String, u32), String> {
        let mut amounts = Amounts::default();
        let read: Vec<_> = cells.iter().map(|cell| amounts.read(cell)).collect::<Result<_, _>>()?;
        let numbers = Vec::from_iter(read.iter().map(|amount| amount.map_or("-".into(), |it| it.number.to_string())));
        Ok((numbers.join(" "), read.iter().flatten().map(|amount| amount.places.digits()).max().unwrap()))
    }

    #[test]
    fn a_column_reads_the_same_in_any_locale() {
        let expected = Ok(("12.5 -1234.5 1000 1234567 - -".into(), 2));
        assert_eq!(column(&["12.50", "-1234.5", "1000", "+1234567", "", "NULL"]), expected);
        assert_eq!(column(&["12.50", "-1,234.50", "1,000", "1,234,567", "NaN", "\\N"]), expected);
        assert_eq!(column(&["12,50", "−1.234,50", "1.000", "1 234 567", "", ""]), expected);
        assert_eq!(column(&["3.0", "1e3", "1.5e+2", "-4"]), Ok(("3 1000 150 -4".into(), 0)));
        assert_eq!(column(&["25e-4", ".5", "0,125"]).unwrap_err(), column(&["1.5", "0,125"]).unwrap_err());
        assert_eq!(column(&["2.000.000", "1.500", "0,5"]), Ok(("2000000 1500 0.5".into(), 1)));
        assert_eq!(column(&["25e-4", "0,125"]), Ok(("0.0025 0.125".into(), 4)));
    }

    #[test]
    fn a_cell_that_may_mean_something_else_is_refused() {
        for (cells, cause) in [
            (&["1,234"][..], "is ambiguous"),
            (&["1.5", "2,25"], "another decimal mark"),
            (&["1.23E+11"], "was rounded by a spreadsheet"),
            (&["1.500", "2.000.000"], "another decimal mark"),
            (&["1.234,567.890"], "is not a number"),
            (&["++5"], "is not a number"),
            (&["$5"], "is not a number"),
            (&["1.2.3"], "is not a number"),
            (&["é.é"], "is not a number"),
            (&["-"], "is not a number"),
            (&["1e-30"], "decimal places is over the limit of 18"),
        ] {
            assert!(column(cells).unwrap_err().contains(cause), "{cells:?}");
        }
    }
}
