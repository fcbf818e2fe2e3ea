//! What keeps another site, open in the visitor's browser, from using the console.
//!
//! Such a site can send requests here, with the visitor's cookie. The browser says where each comes from, so those that
//! write are refused. The site can also make its own name resolve to this server, and then read the answers. It has no cookie
//! under that name, so this matters only without tokens. The Host header gives it away.

use std::net::IpAddr;

use axum::{
    http::{
        HeaderValue, Method, StatusCode,
        header::{CACHE_CONTROL, HOST, ORIGIN},
        request::Parts,
        uri::Authority,
    },
    response::Response,
};

use crate::{
    Connection, Settings,
    frame::{redirect, refusal},
};

const POLICIES: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
];

fn header<'a>(head: &'a Parts, name: &str) -> Option<&'a str> {
    head.headers.get(name)?.to_str().ok()
}

/// Returns the answer to a request that must go no further.
pub fn check(head: &Parts, connection: Connection, settings: &Settings, is_open: bool) -> Option<Response> {
    let host =
        header(head, HOST.as_str()).filter(|host| !host.contains('@')).and_then(|host| host.parse::<Authority>().ok());
    let Some(host) = host else {
        return Some(refusal(StatusCode::BAD_REQUEST, "The request has no valid Host header."));
    };
    if is_open && !is_own(host.host(), connection.address, &settings.hosts) {
        let cause = "This console has no tokens, so it answers only at its own address or at localhost. To use another \
                     name, set a token, or give the name as --console-host.";
        return Some(refusal(StatusCode::MISDIRECTED_REQUEST, cause));
    }
    if settings.requires_tls && !connection.is_tls {
        return Some(redirect(&format!(
            "https://{host}{}",
            head.uri.path_and_query().map_or("/", |path| path.as_str())
        )));
    }
    let site = header(head, "sec-fetch-site");
    let is_allowed = match head.method {
        // Another site may link to a page, but not load one out of sight.
        Method::GET | Method::HEAD => {
            matches!(site, None | Some("same-origin" | "none")) || header(head, "sec-fetch-dest") == Some("document")
        }
        // Over plain HTTP beyond loopback, a browser sends only the Origin.
        Method::POST => match (site, header(head, ORIGIN.as_str()).and_then(|origin| origin.split_once("://"))) {
            (Some(site), _) => site == "same-origin",
            (None, origin) => origin.is_some_and(|(_, authority)| host == authority),
        },
        _ => return Some(refusal(StatusCode::METHOD_NOT_ALLOWED, "The console takes only GET and POST.")),
    };
    (!is_allowed).then(|| refusal(StatusCode::FORBIDDEN, "The request did not come from a page of this console."))
}

/// The port does not count, since it may be forwarded.
fn is_own(host: &str, own_address: IpAddr, names: &[String]) -> bool {
    let bare = host.trim_matches(['[', ']']);
    let is_own_address = |address: IpAddr| address.is_loopback() || address == own_address.to_canonical();
    bare.parse().is_ok_and(is_own_address)
        || names.iter().map(String::as_str).chain(["localhost"]).any(|name| name.eq_ignore_ascii_case(bare))
}

/// Whether the browser has used TLS, to this server or to a proxy before it.
pub fn is_https(head: &Parts, connection: Connection) -> bool {
    connection.is_tls || header(head, ORIGIN.as_str()).is_some_and(|origin| origin.starts_with("https://"))
}

pub fn with_policies(mut response: Response) -> Response {
    let headers = response.headers_mut();
    POLICIES.into_iter().for_each(|(name, value)| _ = headers.insert(name, HeaderValue::from_static(value)));
    // Users' data stays out of the browser's files, and cannot be seen by going back after signing out.
    headers.entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}
