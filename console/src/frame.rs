//! What surrounds every page, and the responses that are not pages.

use axum::{
    body::Body,
    http::{
        StatusCode,
        header::{CONTENT_DISPOSITION, CONTENT_TYPE, LOCATION},
    },
    response::{Html, IntoResponse, Response},
};
use bitshard_client::Code;
use bitshard_core::limits::DATABASES;
use maud::{DOCTYPE, Markup, html};

use crate::{
    assets,
    params::{Params, with},
    visit::Visit,
    widgets::failure,
};

pub const CSV: &str = "text/csv; charset=utf-8";

#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    Start,
    Reports,
    Query,
    Keys,
    Cluster,
}

const SECTIONS: [(Section, &str, &str); 5] = [
    (Section::Start, "Start", "/"),
    (Section::Reports, "Reports", "/reports"),
    (Section::Query, "Query", "/query"),
    (Section::Keys, "Keys", "/keys"),
    (Section::Cluster, "Cluster", "/cluster"),
];

impl Visit<'_> {
    /// Shows `top`, which has the page's heading and form, and below it the outcome of the page's work.
    pub fn page(&self, section: Section, title: &str, top: Markup, outcome: anyhow::Result<Markup>) -> Response {
        let status = outcome.as_ref().err().map_or(StatusCode::OK, status_of);
        let content = html! { (top) (outcome.unwrap_or_else(|error| failure(&error))) };
        (status, document(title, &self.url("/", Params::default()), self.navigation(section), content)).into_response()
    }

    fn navigation(&self, current: Section) -> Markup {
        let home = SECTIONS.iter().find(|(section, ..)| *section == current).map_or("/", |(.., path)| path);
        html! {
            nav aria-label="Pages" {
                @for (section, name, path) in SECTIONS {
                    a href=(self.url(path, Params::default())) aria-current=[(section == current).then_some("page")] {
                        (name)
                    }
                }
            }
            div.account {
                details.menu {
                    summary { "Database " (self.client.database()) }
                    div {
                        @for number in 0..DATABASES { a href=(with("db", number.to_string()).url(home)) { (number) } }
                    }
                }
                @if self.is_signed_in {
                    span.badge { (self.role.name()) }
                    form method="post" action="/sign-out" { button.quiet { "Sign out" } }
                }
            }
        }
    }
}

fn status_of(error: &anyhow::Error) -> StatusCode {
    match error.downcast_ref().map(bitshard_client::Error::code) {
        Some(Code::Unavailable | Code::DeadlineExceeded | Code::ResourceExhausted) => StatusCode::SERVICE_UNAVAILABLE,
        Some(Code::PermissionDenied | Code::Unauthenticated) => StatusCode::FORBIDDEN,
        _ => StatusCode::BAD_REQUEST,
    }
}

pub fn document(title: &str, home: &str, navigation: Markup, content: Markup) -> Html<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · bitshard" }
                link rel="icon" href=(assets::url("/icon.svg"));
                link rel="stylesheet" href=(assets::url("/console.css"));
                script defer src=(assets::url("/console.js")) {}
            }
            body {
                a.skip href="#main" { "Skip to the content" }
                header {
                    a.brand href=(home) { img src=(assets::url("/icon.svg")) alt="" width="22" height="22"; "bitshard" }
                    (navigation)
                }
                div #working role="status" {}
                main #main { (content) }
            }
        }
    };
    Html(page.into_string())
}

/// The answer to a request that reaches no page.
pub fn refusal(status: StatusCode, cause: &str) -> Response {
    let title = status.canonical_reason().unwrap_or_default();
    let content = html! { section.card.narrow { h1 { (title) } p { (cause) } p { a href="/" { "Go to the start" } } } };
    (status, document(title, "/", html! {}, content)).into_response()
}

pub fn redirect(url: &str) -> Response {
    (StatusCode::SEE_OTHER, [(LOCATION, url)]).into_response()
}

/// `name` must be the program's own.
pub fn download(name: &str, kind: &str, body: impl Into<Body>) -> Response {
    ([(CONTENT_TYPE, kind), (CONTENT_DISPOSITION, &format!("attachment; filename=\"{name}\""))], body.into())
        .into_response()
}
