//! Integers as Redis spells them, in a command's arguments and in a value that INCR counts with.

/// Accepts only the canonical spelling: no plus sign, blank, leading zero or minus zero.
#[inline]
pub fn parse_integer(text: &[u8]) -> Option<i64> {
    let (negative, digits) = match text {
        b"0" => return Some(0),
        [b'-', digits @ ..] => (true, digits),
        digits => (false, digits),
    };
    // Nineteen digits cannot overflow a `u64`.
    if !matches!(digits, [b'1'..=b'9', ..]) || digits.len() > 19 {
        return None;
    }
    let magnitude =
        digits.iter().try_fold(0, |sum, digit| digit.is_ascii_digit().then(|| sum * 10 + u64::from(digit - b'0')))?;
    if negative { 0i64.checked_sub_unsigned(magnitude) } else { magnitude.try_into().ok() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_integer_has_one_spelling() {
        for number in [0, 7, -7, 10, i64::MAX, i64::MIN] {
            assert_eq!(parse_integer(number.to_string().as_bytes()), Some(number));
        }
        let too_large = ["9223372036854775808", "-9223372036854775809", "18446744073709551617"];
        for text in ["", "-", "+1", "01", "-0", " 1", "1 ", "1.0", "1\0"].into_iter().chain(too_large) {
            assert_eq!(parse_integer(text.as_bytes()), None, "{text:?}");
        }
    }
}
