//! The fields of a URL's query or of a form. A value is bytes, because a key may be.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};

/// What is left as it is keeps a shared URL readable.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b':').remove(b'*');
/// Far more than any form has.
const FIELDS: usize = 256;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Params(Vec<Param>);

#[derive(Clone, Debug, PartialEq)]
struct Param {
    name: String,
    value: Vec<u8>,
    /// The value without the spaces around it. What is not UTF-8 is replaced, so that a page complains of it.
    text: String,
}

impl Params {
    pub fn parse(encoded: &[u8]) -> Self {
        let encoded = String::from_utf8_lossy(encoded).replace('+', " ");
        let pairs = encoded.split('&').filter_map(|pair| pair.split_once('=')).take(FIELDS);
        pairs.fold(Self::default(), |params, (name, value)| {
            params.and(name, Vec::from_iter(percent_decode(value.as_bytes())))
        })
    }

    pub fn bytes(&self, name: &str) -> Option<&[u8]> {
        self.0.iter().find(|param| param.name == name).map(|param| &param.value[..])
    }

    /// Yields the texts of a field's values that are not blank.
    pub fn texts(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |param| param.name == name && !param.text.is_empty()).map(|param| &*param.text)
    }

    /// Returns the first of those, or an empty text.
    pub fn text(&self, name: &str) -> &str {
        self.texts(name).next().unwrap_or_default()
    }

    /// Adds a value, after any that the field has.
    pub fn and(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        let (name, value) = (name.to_owned(), value.as_ref().to_vec());
        self.0.push(Param { name, text: String::from_utf8_lossy(&value).trim().to_owned(), value });
        self
    }

    /// Gives a field a value, unless it has one that is not blank.
    pub fn fill(&mut self, name: &str, value: impl ToString) {
        if self.text(name).is_empty() {
            *self = std::mem::take(self).and(name, value.to_string());
        }
    }

    /// Returns the named fields that are not empty.
    pub fn only(&self, names: &[&str]) -> Self {
        Self(self.0.iter().filter(|param| names.contains(&&*param.name) && !param.value.is_empty()).cloned().collect())
    }

    /// The fields' names must be the program's own.
    pub fn url(&self, path: &str) -> String {
        let pairs = Vec::from_iter(
            self.0.iter().map(|Param { name, value, .. }| format!("{name}={}", percent_encode(value, ESCAPED))),
        );
        if pairs.is_empty() { path.to_owned() } else { format!("{path}?{}", pairs.join("&")) }
    }
}

/// Starts a list of fields.
pub fn with(name: &str, value: impl AsRef<[u8]>) -> Params {
    Params::default().and(name, value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_pass_through_a_url() {
        let params = with("key", Vec::from_iter(0..=255)).and("step", "a:%F").and("step", "b + c");
        let url = params.url("/p");
        assert!(url.ends_with("&step=a:%25F&step=b%20%2B%20c") && url.bytes().all(|byte| byte.is_ascii_graphic()));
        assert_eq!(Params::parse(&url.as_bytes()[3..]), params);
        assert_eq!(Params::parse(b"step=&step=+a+b+&x").text("step"), "a b");
    }
}
