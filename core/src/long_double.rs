//! The numbers of INCRBYFLOAT: 80-bit floats, which Redis computes with on x86-64.
//!
//! The arithmetic is done in software, so every replica gets the same digits on any processor.

use num_bigint::BigUint;
use rustc_apfloat::{Float, Round, Status, ieee::X87DoubleExtended};

pub type LongDouble = X87DoubleExtended;

/// Redis takes no text of this length or more for a number.
pub const TOO_LONG_BYTES: usize = 5 << 10;
const DECIMALS: usize = 17;

/// Reads a decimal or hexadecimal number, or an infinity. Refuses one that rounds to an infinity or to zero.
pub fn parse(text: &[u8]) -> Option<LongDouble> {
    let text = str::from_utf8(text).ok().filter(|_| text.len() < TOO_LONG_BYTES)?.to_ascii_lowercase();
    let magnitude = match without_sign(&text) {
        "inf" | "infinity" => LongDouble::INFINITY,
        digits => parse_digits(digits)?,
    };
    Some(if text.starts_with('-') { -magnitude } else { magnitude })
}

fn without_sign(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}

/// The library's grammar differs from C's: it takes `1e`, and wants an exponent after `0x10`.
fn parse_digits(text: &str) -> Option<LongDouble> {
    let (prefix, radix, marker) = if text.starts_with("0x") { ("0x", 16, 'p') } else { ("", 10, 'e') };
    let text = &text[prefix.len()..];
    let (mantissa, exponent) = text.split_once(marker).unwrap_or((text, "0"));
    let are_digits = |text: &str, radix| !text.is_empty() && text.chars().all(|letter| letter.is_digit(radix));
    if !are_digits(&mantissa.replacen('.', "", 1), radix) || !are_digits(without_sign(exponent), 10) {
        return None;
    }
    let number =
        LongDouble::from_str_r(&format!("{prefix}{mantissa}{marker}{exponent}"), Round::NearestTiesToEven).ok()?;
    let has_vanished = number.value.is_zero() && number.status.contains(Status::INEXACT);
    (number.value.is_finite() && !has_vanished).then_some(number.value)
}

/// Writes a finite number with up to 17 decimals, and no exponent.
pub fn format(number: LongDouble) -> String {
    const BIAS: i64 = 16_383 + 63;
    let bits = number.to_bits();
    let exponent = ((bits >> 64) as i64 & 0x7fff).max(1) - BIAS;
    let scaled = BigUint::from(bits as u64) * 10_u64.pow(DECIMALS as u32);
    let shift = exponent.unsigned_abs();
    let units = if exponent >= 0 { scaled << shift } else { shift_rounding_to_even(scaled, shift) };
    let sign = if number.is_negative() && units != BigUint::ZERO { "-" } else { "" };
    let digits = format!("{units:0>width$}", width = DECIMALS + 1);
    let (whole, decimals) = digits.split_at(digits.len() - DECIMALS);
    format!("{sign}{whole}.{decimals}").trim_end_matches('0').trim_end_matches('.').to_owned()
}

fn shift_rounding_to_even(number: BigUint, shift: u64) -> BigUint {
    let is_tie = number.trailing_zeros() == Some(shift - 1);
    let rounds_up = number.bit(shift - 1) && (!is_tie || number.bit(shift));
    (number >> shift) + u8::from(rounds_up)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_and_written_as_redis_does() {
        for (text, expected) in [
            ("0.1", "0.1"),
            ("+5.", "5"),
            ("-.5E1", "-5"),
            ("100", "100"),
            ("0x1.8p1", "3"),
            ("0X10", "16"),
            ("-1e-19", "0"),
            ("0e99999999999999999999", "0"),
            ("1e-4950", "0"),
            ("1e30", "1000000000000000000024696061952"),
            ("0x1p-18", "0.00000381469726562"),
            ("0x3p-18", "0.00001144409179688"),
        ] {
            assert_eq!(parse(text.as_bytes()).map(format).as_deref(), Some(expected), "{text}");
        }
        for text in ["", ".", "1e", "e1", "--1", " 1", "1 ", "1\0", "1.2.3", "0x", "0xp1", "nan", "1e5000", "1e-5000"] {
            assert_eq!(parse(text.as_bytes()), None, "{text}");
        }
        assert_eq!(parse(b"-Infinity"), Some(-LongDouble::INFINITY));
    }
}
