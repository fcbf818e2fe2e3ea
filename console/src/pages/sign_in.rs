//! Signing in with one of the router's tokens, and out again.

use axum::{
    http::{Method, StatusCode, header::SET_COOKIE, request::Parts},
    response::{IntoResponse, Response},
};
use maud::html;

use crate::{
    frame::{document, redirect},
    params::Params,
    session::{self, Token},
};

/// Shows the form in place of the page that was asked for, which follows once the visitor has signed in.
pub fn ask(head: &Parts) -> Response {
    let wanted = head.uri.path_and_query().filter(|_| head.method != Method::POST);
    form(wanted.map_or("/", |wanted| wanted.as_str()), false)
}

pub fn submit(params: &Params, tokens: &[Token], is_https: bool) -> Response {
    let next = Some(params.text("next")).filter(|next| is_own_path(next)).unwrap_or("/");
    match session::find(tokens, params.text("token")) {
        Some((_, token)) => ([(SET_COOKIE, session::begin(token, is_https))], redirect(next)).into_response(),
        None => form(next, true),
    }
}

pub fn out() -> Response {
    ([(SET_COOKIE, session::end())], redirect("/")).into_response()
}

/// A browser reads `//host` and `/\host` as other sites.
fn is_own_path(path: &str) -> bool {
    path.strip_prefix('/').is_some_and(|rest| !rest.starts_with(['/', '\\']))
        && path.bytes().all(|byte| byte.is_ascii_graphic())
}

fn form(next: &str, was_wrong: bool) -> Response {
    let content = html! {
        form.card.narrow method="post" action="/sign-in" {
            h1 { "Sign in" }
            p.hint { "Use one of the router's tokens. The read-only token is enough for reports, queries and keys." }
            @if was_wrong { p.notice.error role="alert" { "The router has no such token." } }
            input type="hidden" name="next" value=(next);
            label {
                span { "Token" } input type="password" name="token" autocomplete="current-password" required autofocus;
            }
            p { button { "Sign in" } }
        }
    };
    (StatusCode::UNAUTHORIZED, document("Sign in", "/", html! {}, content)).into_response()
}
