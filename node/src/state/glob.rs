//! The patterns of KEYS and SCAN: `*`, `?`, `[a-z]`, `[^a-z]` and `\`, over bytes.

/// Takes time in proportion to the product of the lengths at worst, and no stack.
pub fn matches(mut pattern: &[u8], mut text: &[u8]) -> bool {
    // Where to go on from if the latest star has to take one more byte. An earlier star never has to.
    let mut retry = None;
    loop {
        if let [b'*', rest @ ..] = pattern {
            if rest.is_empty() {
                return true;
            }
            (pattern, retry) = (rest, Some((rest, text)));
            continue;
        }
        let [byte, rest_of_text @ ..] = text else { return pattern.is_empty() };
        if let Some(rest) = match_one(pattern, *byte) {
            (pattern, text) = (rest, rest_of_text);
        } else if let Some((after_star, [_, later @ ..])) = retry {
            (pattern, text, retry) = (after_star, later, Some((after_star, later)));
        } else {
            return false;
        }
    }
}

/// Returns what every text that matches begins with.
pub fn prefix_of(pattern: &[u8]) -> &[u8] {
    pattern.split(|byte| b"*?[\\".contains(byte)).next().unwrap_or_default()
}

/// The rest of the pattern, if its first element takes this byte.
fn match_one(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    let (is_match, rest) = match pattern {
        [] => return None,
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', class @ ..] => {
            let (is_member, rest) = match_class(class, byte);
            (!is_member, rest)
        }
        [b'[', class @ ..] => match_class(class, byte),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte, rest),
    };
    is_match.then_some(rest)
}

/// As in Redis, the pattern's end closes a class, and a range may run backwards.
fn match_class(mut class: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut is_member = false;
    loop {
        let (first, last);
        (first, last, class) = match class {
            [b'\\', literal, rest @ ..] => (*literal, *literal, rest),
            [b']', rest @ ..] | rest @ [] => return (is_member, rest),
            [first, b'-', last, rest @ ..] => (*first, *last, rest),
            [literal, rest @ ..] => (*literal, *literal, rest),
        };
        is_member |= (first.min(last)..=first.max(last)).contains(&byte);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn patterns_match_what_they_should() {
        for (pattern, matching, other) in [
            ("dau:*-01", "dau:2026-01-01", "dau:2026-01-02"),
            ("*a*b?", "xaab!", "xaab"),
            ("[c-a]x", "bx", "dx"),
            ("[^ab]", "c", "a"),
            (r"\*[\]]", "*]", "a]"),
            ("a[bc", "ac", "a["),
            ("a\\", "a\\", "a"),
            ("", "", "a"),
        ] {
            assert!(super::matches(pattern.as_bytes(), matching.as_bytes()), "{pattern} {matching}");
            assert!(!super::matches(pattern.as_bytes(), other.as_bytes()), "{pattern} {other}");
        }
        assert!(!super::matches("*a".repeat(200).as_bytes(), format!("{}b", "a".repeat(500)).as_bytes()));
    }
}
