//! Numbers as people read them.

/// Formats a count with commas between thousands.
pub fn grouped(count: u64) -> String {
    grouped_number(&count.to_string())
}

/// Puts commas between the thousands of a number in decimal digits.
pub fn grouped_number(spelled: &str) -> String {
    let start = usize::from(spelled.starts_with('-'));
    let end = spelled[start..].find(|letter: char| !letter.is_ascii_digit()).map_or(spelled.len(), |at| start + at);
    let mut grouped = spelled.to_owned();
    (start + 1..end).rev().skip(2).step_by(3).for_each(|at| grouped.insert(at, ','));
    grouped
}

/// Formats a count and its noun, as in "1 key" and "2,000 keys".
pub fn plural(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

/// Formats a fraction as a percentage. Rounding never gives 0% or 100%: only exactly 0 and exactly 1 do.
pub fn percent(share: f64) -> String {
    match share * 100.0 {
        ..=0.0 => "0%".into(),
        ..0.05 => "<0.1%".into(),
        100.0.. => "100%".into(),
        percent => format!("{:.1}%", percent.min(99.9)),
    }
}

/// Returns `part / whole`, or 0 if `whole` is 0.
pub fn share(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

/// Puts an asterisk after a partial figure or its label.
pub fn marked(text: String, is_partial: bool) -> String {
    if is_partial { text + "*" } else { text }
}

/// Builds a row of strings from values of any printable type.
#[macro_export]
macro_rules! row {
    ($($field:expr),* $(,)?) => { vec![$($field.to_string()),*] };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_never_claims_all_or_none() {
        assert_eq!([0.0, 1e-9, 0.12345, 0.99999, 1.0].map(percent), ["0%", "<0.1%", "12.3%", "99.9%", "100%"]);
    }

    #[test]
    fn thousands_are_grouped_before_the_point_only() {
        let grouped = ["-123", "1234", "-1234567.89012", "0.5"].map(grouped_number);
        assert_eq!(grouped, ["-123", "1,234", "-1,234,567.89012", "0.5"]);
    }
}
