//! Error messages that point into an expression. Each is one short line, since it may travel in a RESP error.

use bitshard_core::Error;

/// How many characters an excerpt shows on each side of its place.
const CONTEXT: usize = 24;

/// A place in an expression, as the number of bytes from there to its end: a parser knows that at every point.
#[derive(Clone, Copy, Debug)]
pub struct Place(usize);

impl Place {
    pub fn of(rest: &[u8]) -> Self {
        Self(rest.len())
    }

    /// Says what is wrong at this place in `text`.
    pub fn error(self, text: &[u8], message: &str) -> Error {
        let (before, after) = text.split_at(text.len().saturating_sub(self.0));
        let (before, after) = (String::from_utf8_lossy(before), String::from_utf8_lossy(after));
        let (line, before) = match before.rsplit_once('\n') {
            Some((above, before)) => (format!("line {}, ", above.split('\n').count() + 1), before),
            None => (String::new(), &*before),
        };
        let after = after.lines().next().unwrap_or_default();

        let skipped = before.chars().count();
        let left: String = before.chars().skip(skipped.saturating_sub(CONTEXT)).collect();
        let right: String = after.chars().take(CONTEXT).collect();
        let dots = |part: &str, whole: &str| if part.len() < whole.len() { "..." } else { "" };
        let excerpt = format!("{}{left}<HERE>{right}{}", dots(&left, before), dots(&right, after));
        Error::invalid(printable(&format!("{message}, at {line}column {}: {excerpt}", skipped + 1)))
    }
}

/// Spells out the characters that would end a line, steer a terminal or reorder the text around them.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unprintable(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

pub fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        || matches!(character, '\u{fffe}' | '\u{ffff}')
}
