//! Clap parsers for amounts with units.

use std::time::Duration;

use bytesize::ByteSize;
use jiff::SignedDuration;

/// The longest duration accepted: far more than any flag needs, and small enough to add to any instant without
/// overflow.
const LONGEST: Duration = Duration::from_secs(24 * 60 * 60);

pub fn bytes(text: &str) -> Result<u64, &'static str> {
    text.trim().parse().map(|size: ByteSize| size.0).map_err(|_| "expected a size, such as 512MiB, 4GB or 2Gi")
}

/// Parses a size above zero. A memory limit of 0 would refuse every write, whereas in Redis 0 means no limit.
pub fn some_bytes(text: &str) -> Result<u64, &'static str> {
    Some(bytes(text)?).filter(|&bytes| bytes > 0).ok_or("expected a size above zero; for no limit, leave the flag out")
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = text.trim().parse::<SignedDuration>().ok().and_then(|signed| Duration::try_from(signed).ok());
    let parsed = parsed.filter(|duration| !duration.is_zero() && *duration <= LONGEST);
    parsed.ok_or("expected a time with its unit, such as 250ms or 10s, above zero and up to 24h")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_decimal_binary_and_kubernetes_units() {
        for (text, expected) in [("1000", 1000), ("4GB", 4_000_000_000), ("2Gi", 2 << 30), ("1.5 mib", 3 << 19)] {
            assert_eq!(bytes(text), Ok(expected), "{text}");
        }
        for text in ["", "-1", "lots", "5 parsecs", "0"] {
            assert!(some_bytes(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times_need_a_unit_and_are_bounded() {
        assert_eq!(duration("250ms"), Ok(Duration::from_millis(250)));
        assert_eq!(duration("1m 30s"), Ok(Duration::from_secs(90)));
        for text in ["10", "0s", "-1s", "25h", "soon"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
