//! The text of a credential, a certificate or a key, with the name of its file or variable for error messages.
//!
//! A credential comes from a file or the environment, never from the command line, which other users can read.

use std::{
    env,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bitshard_cluster::{
    Credentials,
    tls::{Certificates, Identity},
};

/// Several times the size of a system's whole set of certificate authorities.
const FILE_BYTES: u64 = 1 << 20;

/// It has no `Debug`, so that the text cannot reach a log.
#[derive(Clone, PartialEq)]
pub struct Input {
    pub origin: String,
    pub text: Vec<u8>,
    /// `None` for a variable, and for a pipe, which can be read only once.
    file: Option<PathBuf>,
    is_pem: bool,
}

impl Input {
    pub fn of_pem(file: &Path) -> Result<Self> {
        Self::read(file, true)
    }

    /// Reads `file` or the environment variable `variable`, whichever is given.
    pub fn of_credentials(variable: &str, file: Option<&Path>) -> Result<Option<Self>> {
        match (file, env::var_os(variable)) {
            (None, None) => Ok(None),
            (Some(file), Some(_)) => bail!("both {variable} and the file {} are given; choose one", file.display()),
            (Some(file), None) => Self::read(file, false).map(Some),
            (None, Some(value)) => {
                Ok(Some(Self { origin: variable.into(), text: value.into_encoded_bytes(), file: None, is_pem: false }))
            }
        }
    }

    fn read(path: &Path, is_pem: bool) -> Result<Self> {
        let (origin, mut text) = (path.display().to_string(), Vec::new());
        File::open(path)
            .and_then(|file| file.take(FILE_BYTES + 1).read_to_end(&mut text))
            .with_context(|| format!("cannot read {origin}"))?;
        ensure!(text.len() as u64 <= FILE_BYTES, "{origin} is larger than {FILE_BYTES} bytes");
        Ok(Self { origin, text, file: path.is_file().then(|| path.to_owned()), is_pem })
    }

    pub fn can_change(&self) -> bool {
        self.file.is_some()
    }

    /// Returns the input as it is at this moment. The path is followed afresh, through any symbolic link.
    pub fn read_again(&self) -> Result<Self> {
        let Some(file) = &self.file else { return Ok(self.clone()) };
        let text = Self::read(file, self.is_pem)?.text;
        ensure!(
            self.is_pem || !looks_cut_off(&text, &self.text),
            "{} seems to be cut off; if its last line is whole, end it with a line break",
            self.origin
        );
        Ok(Self { text, ..self.clone() })
    }

    pub fn credentials(&self) -> Result<Credentials> {
        Credentials::parse(&self.text).map_err(|error| anyhow!("{} {error}", self.origin))
    }

    pub fn certificates(&self) -> Result<Certificates> {
        Certificates::from_pem(&self.text).with_context(|| format!("cannot use {}", self.origin))
    }

    /// Reads this certificate chain together with its key.
    pub fn identity(&self, key: &Self) -> Result<Identity> {
        Identity::new(self.certificates()?, &key.text).with_context(|| format!("cannot use {}", key.origin))
    }
}

/// Unlike a part of a PEM block, a part of a credential is a credential, and one that is easier to guess. Many tools
/// write no line break after the last line, so the lack of one counts only beside what the file held before.
fn looks_cut_off(text: &[u8], before: &[u8]) -> bool {
    let last = text.rsplit(|&byte| byte == b'\n').next().unwrap_or_default().trim_ascii();
    let known = || before.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    if last.is_empty() || known().any(|word| word == last) {
        return false;
    }
    let is_short = known().all(|word| word.len() > last.len());
    known().any(|word| word.starts_with(last)) || (is_short && before.ends_with(b"\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_start_of_a_credential_is_not_taken_for_one() {
        for (before, text, is_cut_off) in [
            ("old-token", "old-to", true),
            ("old-token\nnew-token", "new-token\no", true),
            ("old-token\n", "old-token\nne", true),
            ("old-token", "old-to\n", false),
            ("old-token\n", "old-token", false),
            ("old-token\n", "old-token\nnew-token", false),
            ("old-token", "new", false),
            ("key\nkey-2\n", "key", false),
        ] {
            assert_eq!(looks_cut_off(text.as_bytes(), before.as_bytes()), is_cut_off, "{before:?} to {text:?}");
        }
    }
}
