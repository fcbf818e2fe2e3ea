//! Keys and names as the API writes them: as text, or all in base64 if any of a request's is not UTF-8.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;

use crate::v1::{Encoding, Name, name::Form};

/// Returns the bytes of a name in a response, or `None` if the offset has no name.
pub fn bytes_of(name: Name) -> Option<Bytes> {
    name.form.map(|form| match form {
        Form::Text(text) => text.into(),
        Form::Binary(bytes) => bytes,
    })
}

/// Returns the request's `encoding`, and its strings.
pub(crate) fn spell<const N: usize>(words: [&[u8]; N]) -> (i32, [String; N]) {
    let (encoding, words, _) = spell_with(words, [""; 0]);
    (encoding, words)
}

/// The same, for a request that also has a list of strings.
pub(crate) fn spell_with<const N: usize>(
    words: [&[u8]; N],
    list: impl IntoIterator<Item: AsRef<[u8]>>,
) -> (i32, [String; N], Vec<String>) {
    let list = Vec::from_iter(list);
    let is_text = words.into_iter().chain(list.iter().map(AsRef::as_ref)).all(|word| str::from_utf8(word).is_ok());
    let spell = |word: &[u8]| if is_text { String::from_utf8_lossy(word).into() } else { BASE64_STANDARD.encode(word) };
    let encoding = if is_text { Encoding::Text } else { Encoding::Base64 };
    (encoding.into(), words.map(spell), list.iter().map(|word| spell(word.as_ref())).collect())
}

/// Joins a response's keys that are UTF-8 and its others.
pub(crate) fn all_keys(texts: Vec<String>, binaries: Vec<Bytes>) -> Vec<Bytes> {
    texts.into_iter().map(Bytes::from).chain(binaries).collect()
}
