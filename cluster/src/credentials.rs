//! The cluster secret, or one role's token, as a list: an old and a new value work side by side during a change.

use subtle::{Choice, ConstantTimeEq};

const CREDENTIALS: usize = 16;
const CREDENTIAL_BYTES: usize = 512;

/// One credential or more, and none of them empty. It has no `Debug`, so that they cannot reach a log.
#[derive(Clone)]
pub struct Credentials(Vec<String>);

/// Each message follows the name of a file or a variable. None repeats a credential.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadCredentials {
    #[error("is empty")]
    Empty,
    #[error("must hold one word of at most {CREDENTIAL_BYTES} printable ASCII characters on line {0}")]
    Line(usize),
    #[error("holds more than {CREDENTIALS} credentials")]
    TooMany,
}

impl Credentials {
    pub const MOST: usize = CREDENTIALS;

    /// Reads one credential from each line that is not blank. A text with none is an error, so that a failed mount or
    /// substitution never opens a server.
    pub fn parse(text: &[u8]) -> Result<Self, BadCredentials> {
        let lines = (1..).zip(text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii));
        let words = lines.filter(|(_, line)| !line.is_empty()).map(|(number, line)| {
            let is_word = line.len() <= CREDENTIAL_BYTES && line.iter().all(u8::is_ascii_graphic);
            is_word.then(|| String::from_utf8_lossy(line).into_owned()).ok_or(BadCredentials::Line(number))
        });
        let words: Vec<String> = words.collect::<Result<_, _>>()?;
        match words.len() {
            0 => Err(BadCredentials::Empty),
            1..=CREDENTIALS => Ok(Self(words)),
            _ => Err(BadCredentials::TooMany),
        }
    }

    /// Returns the token that a client sends.
    pub fn first(&self) -> &str {
        &self.0[0]
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    /// Compares `shown` with every credential, in a time that depends only on the lengths.
    pub fn accepts(&self, shown: &[u8]) -> bool {
        self.iter().fold(Choice::from(0), |found, credential| found | shown.ct_eq(credential.as_bytes())).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_is_accepted_and_the_first_is_sent() {
        let credentials = Credentials::parse(b"\n new \r\n\r\nold").unwrap();
        assert_eq!(credentials.first(), "new");
        assert!(credentials.accepts(b"new") && credentials.accepts(b"old"));
        for wrong in ["", "ne", "newer", "new\nold"] {
            assert!(!credentials.accepts(wrong.as_bytes()), "{wrong:?}");
        }
    }

    #[test]
    fn a_text_beyond_the_limits_is_refused() {
        let error = |text: &str| Credentials::parse(text.as_bytes()).err();
        assert_eq!(error(" \n\n"), Some(BadCredentials::Empty));
        assert_eq!(error("good\n\ntwo words"), Some(BadCredentials::Line(3)));
        assert_eq!(error("café"), Some(BadCredentials::Line(1)));
        assert_eq!([512, 513].map(|bytes| error(&"x".repeat(bytes))), [None, Some(BadCredentials::Line(1))]);
        assert_eq!([16, 17].map(|lines| error(&"x\n".repeat(lines))), [None, Some(BadCredentials::TooMany)]);
    }
}
