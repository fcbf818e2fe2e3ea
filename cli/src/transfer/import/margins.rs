//! Recognises the lines that tools and people put around data: rules, row counts, code fences, comments and totals.

/// Labels that no user is called.
const SURE_TOTALS: [&str; 7] =
    ["grand total", "grand totals", "gesamtergebnis", "total général", "total general", "総計", "总计"];
const LIKELY_TOTALS: [&str; 8] = ["total", "totals", "subtotal", "sum", "summe", "gesamt", "合計", "合计"];

/// Whether a line only frames the data, as an SQL shell or Markdown does: `----+----`, `(3 rows)` or a code fence.
/// So does Excel's `sep=;`.
#[inline]
pub fn is_frame(line: &[u8]) -> bool {
    let line = line.trim_ascii();
    match line {
        [b'`', b'`', b'`', language @ ..] => language.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'`'),
        [b'-' | b'+' | b'|' | b':', ..] => is_rule(line),
        [b'(', count @ .., b')'] => matches!(after_row_count(count), Some(b"" | b" affected")),
        [b'0'..=b'9', .., b'.' | b')'] => {
            after_row_count(line).is_some_and(|rest| rest == b" selected." || rest.starts_with(b" in set ("))
        }
        [b's', b'e', b'p', b'=', _] => true,
        _ => false,
    }
}

/// Whether a line is drawn across a table, as below its header.
pub fn is_rule(line: &[u8]) -> bool {
    line.iter().all(|byte| b"-+|:,; \t".contains(byte)) && line.windows(2).any(|pair| pair == b"--")
}

/// Returns what follows a count such as `3 rows`.
fn after_row_count(text: &[u8]) -> Option<&[u8]> {
    let digits = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let rest = text[digits..].strip_prefix(b" row").filter(|_| digits > 0)?;
    Some(rest.strip_prefix(b"s").unwrap_or(rest))
}

/// Whether a line is a comment. A space must follow the mark, because `#general` and `#N/A` are values.
pub fn is_comment(line: &[u8]) -> bool {
    let mark = line.trim_ascii().split(|&byte| byte == b' ').next();
    matches!(mark, Some(b"#" | b"##" | b"//" | b"--"))
}

/// Whether a line holds no value at all.
pub fn is_filler(line: &[u8]) -> bool {
    line.iter().all(|byte| b",;|\" \t".contains(byte)) || is_frame(line) || is_comment(line)
}

/// How surely a cell labels a row of totals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Total {
    Sure,
    /// The label could also be the name of a user or a company.
    Likely,
}

impl Total {
    #[inline]
    pub fn labelled(cell: &[u8]) -> Option<Self> {
        if cell.first().is_none_or(u8::is_ascii_digit) {
            return None;
        }
        // `total:2` is likelier to be an id than `Total: 2` is.
        let figure = cell.iter().rev().take_while(|byte| matches!(byte, b'0'..=b'9' | b',' | b'.')).count();
        let label = cell.strip_suffix(b":").or(cell[..cell.len() - figure].strip_suffix(b": ")).unwrap_or(cell);
        let among = |labels: &[&str]| labels.iter().any(|known| label.eq_ignore_ascii_case(known.as_bytes()));
        if among(&SURE_TOTALS) { Some(Self::Sure) } else { among(&LIKELY_TOTALS).then_some(Self::Likely) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_that_resemble_a_frame_or_a_comment_are_not_filler() {
        let filler = "```csv ~ ----+---- ~ |:--|--:| ~ (1 row) ~ (12 rows affected) ~ 3 rows in set (0.00 sec) \
            ~ 3 rows selected. ~ # made today ~ // x ~ ,,";
        assert!(filler.split('~').all(|line| is_filler(line.as_bytes())));
        let values = "-1 ~ - ~ --x ~ +15550100 ~ (5) ~ (2 rowers) ~ 3 rows ~ #general ~ #N/A ~ //host ~ ```a b";
        assert!(!values.split('~').any(|line| is_filler(line.as_bytes())));
    }
}
