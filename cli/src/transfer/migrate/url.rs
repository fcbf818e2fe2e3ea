//! Parses a `redis://` or `rediss://` URL. The URL may hold a password, so no error message includes the URL.

use anyhow::{Context, Result, bail, ensure};
use axum::http::uri::Authority;
use percent_encoding::percent_decode_str;

use super::redis::Address;

const DEFAULT_PORT: u16 = 6379;

pub struct Url {
    pub tls: bool,
    /// The arguments of `AUTH`: none, a password, or a user and a password.
    pub credentials: Vec<Vec<u8>>,
    pub address: Address,
    pub database: Option<u32>,
}

impl Url {
    pub fn parse(text: &str) -> Result<Self> {
        Self::split(text.trim()).context("--from must be redis[s]://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]")
    }

    fn split(text: &str) -> Result<Self> {
        let (tls, rest) = match text.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("redis") => (false, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("rediss") => (true, rest),
            _ => bail!("it begins otherwise"),
        };
        let (login, place) = rest.rsplit_once('@').unwrap_or(("", rest));
        // A login without a colon is a password, as in redis-cli.
        let (user, password) = login.split_once(':').unwrap_or(("", login));
        let credentials = match (user, password) {
            ("", "") => vec![],
            ("", _) => vec![password],
            _ => vec![user, password],
        };
        let credentials = credentials.into_iter().map(|word| percent_decode_str(word).collect()).collect();

        ensure!(!place.contains(['?', '#']), "it has options, which are not supported");
        let (authority, database) = place.split_once('/').unwrap_or((place, ""));
        let database = (!database.is_empty()).then(|| database.parse().context("its database is not a number"));
        let authority = authority.parse::<Authority>().ok().filter(|authority| !authority.host().is_empty());
        let authority = authority.context("its host is not valid")?;
        let port = if authority.as_str() == authority.host() { Some(DEFAULT_PORT) } else { authority.port_u16() };
        let host = authority.host().trim_matches(['[', ']']).to_owned();
        let address = Address { host, port: port.context("its port is not valid")? };
        Ok(Self { tls, credentials, address, database: database.transpose()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_is_read() {
        for (text, expected) in [
            ("redis://cache", "false [] cache:6379 None"),
            ("REDISS://cache:7000/", "true [] cache:7000 None"),
            ("redis://secret@[::1]/3", "false [secret] [::1]:6379 Some(3)"),
            ("redis://:a%40b@[::1]:1", "false [a@b] [::1]:1 None"),
            ("redis://ann:p@s/s:?@cache/0", "false [ann p@s/s:?] cache:6379 Some(0)"),
        ] {
            let Url { tls, credentials, address, database } = Url::parse(text).unwrap();
            let credentials = credentials.join(&b' ');
            assert_eq!(format!("{tls} [{}] {address} {database:?}", credentials.escape_ascii()), expected);
        }
    }

    #[test]
    fn a_refusal_does_not_repeat_the_password() {
        for text in [
            "hunter2@cache",
            "http://:hunter2@cache",
            "redis://:hunter2@",
            "redis://ann:hunter2",
            "redis://:hunter2@cache:70000",
            "redis://:hunter2@cache/one",
            "redis://cache?password=hunter2",
        ] {
            let error = format!("{:#}", Url::parse(text).err().expect(text));
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
