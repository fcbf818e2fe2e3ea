//! Who a visitor is. A session is a cookie that holds its own end, signed with the visitor's token.
//!
//! So any router accepts it, no router stores it, and it ends when its token is removed. The cookie does not reveal the
//! token, which matters because a browser sends it to every port of the host.

use axum::http::{
    HeaderMap,
    header::{AUTHORIZATION, COOKIE},
};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bitshard_core::Role;
use jiff::Timestamp;
use ring::hmac;
use subtle::ConstantTimeEq;

const NAME: &str = "bitshard-session";
const ATTRIBUTES: &str = "Path=/; HttpOnly; SameSite=Lax";
const LIFETIME_SECONDS: i64 = 12 * 3600;

pub type Token = (Role, String);

/// Returns the token that a request shows as a bearer token, or that has signed its cookie.
pub fn token_of<'a>(headers: &HeaderMap, tokens: &'a [Token]) -> Option<&'a Token> {
    let texts = |name| headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    if let Some(shown) = texts(AUTHORIZATION).find_map(|value| value.strip_prefix("Bearer ")) {
        return find(tokens, shown);
    }
    let mut cookies = texts(COOKIE).flat_map(|line| line.split(';')).filter_map(|pair| pair.trim().split_once('='));
    signer(tokens, cookies.find(|(name, _)| *name == NAME)?.1, Timestamp::now().as_second())
}

pub fn find<'a>(tokens: &'a [Token], shown: &str) -> Option<&'a Token> {
    tokens.iter().find(|(_, token)| same(token, shown))
}

/// Returns the Set-Cookie header that begins a session.
pub fn begin(token: &str, is_https: bool) -> String {
    let value = signed(token, Timestamp::now().as_second() + LIFETIME_SECONDS);
    format!("{NAME}={value}; {ATTRIBUTES}; Max-Age={LIFETIME_SECONDS}{}", if is_https { "; Secure" } else { "" })
}

pub fn end() -> String {
    format!("{NAME}=; {ATTRIBUTES}; Max-Age=0")
}

fn signed(token: &str, end: i64) -> String {
    let signature =
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, token.as_bytes()), format!("{NAME} {end}").as_bytes());
    format!("{end}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
}

fn signer<'a>(tokens: &'a [Token], cookie: &str, now: i64) -> Option<&'a Token> {
    let end = cookie.split_once('.')?.0.parse().ok().filter(|&end| end > now)?;
    tokens.iter().find(|(_, token)| same(&signed(token, end), cookie))
}

fn same(secret: &str, shown: &str) -> bool {
    secret.as_bytes().ct_eq(shown.as_bytes()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_lasts_until_its_end_and_as_long_as_its_token() {
        let tokens = [(Role::Admin, "root".to_owned()), (Role::Read, "reader".to_owned())];
        let cookie = signed("reader", 100);
        assert_eq!(signer(&tokens, &cookie, 99), Some(&tokens[1]));
        assert_eq!(signer(&tokens, &cookie, 100), None);
        assert_eq!(signer(&tokens, &cookie.replacen("100", "200", 1), 99), None);
        assert_eq!(signer(&tokens[..1], &cookie, 99), None);
    }
}
