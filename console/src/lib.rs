//! The web console: pages that are rendered here, from what the Rust client answers.
//!
//! A request passes `guard`, which decides from its headers whether it may be served. `session` finds its token, and the
//! page then calls the router with that token, so the router's own checks decide what the visitor may do.
//!
//! What always holds:
//! - A view is a GET whose whole state is in its URL. Only a POST changes anything.
//! - Users' text reaches a page only through `maud`, which escapes it, or in a chart, which does so itself. None is put in
//!   a header unless it is percent-encoded.
//! - A page works without its script, which adds only suggestions, tips, signs of work and refreshing.
//!
//! This crate is a part of the `bitshard` program. Its Rust items are not an API.
#![doc(hidden)]

mod assets;
mod catalog;
mod frame;
mod guard;
mod pages;
mod params;
mod session;
mod visit;
mod widgets;

use std::{net::IpAddr, sync::Arc, time::Duration};

use axum::{
    body::{Body, to_bytes},
    http::{Method, Request, StatusCode},
    response::Response,
};
use bitshard_client::Client;
use bitshard_core::{Role, limits::DATABASES};
use tokio::{
    sync::{Mutex, Semaphore},
    time::timeout,
};

use self::{
    catalog::Catalogs,
    frame::refusal,
    pages::{cluster, key, keys, query, reports, sign_in, start, suggestions, user},
    params::Params,
    visit::Visit,
};

/// The most pages and downloads in progress. It is well below the port's connections, so that probes still get through.
const VISITS: usize = 64;
/// Room for the longest expression, percent-encoded.
const FORM_BYTES: usize = 4 << 20;
const FORM_TIME: Duration = Duration::from_secs(10);

/// Returns every token with its role, or `None` if the router has no tokens.
pub type Tokens = Box<dyn Fn() -> Option<Vec<(Role, String)>> + Send + Sync>;

pub struct Settings {
    /// A client of the router, with no token.
    pub client: Client,
    pub tokens: Tokens,
    /// Further names by which a console without tokens may be reached.
    pub hosts: Vec<String>,
    pub requires_tls: bool,
    /// The `--server` of the commands that pages show, unless it is the default or is not known.
    pub server: Option<String>,
}

/// How a request has arrived.
#[derive(Clone, Copy)]
pub struct Connection {
    /// The server's own end.
    pub address: IpAddr,
    pub is_tls: bool,
}

pub struct Console {
    settings: Settings,
    catalogs: Catalogs,
    visits: Arc<Semaphore>,
    /// Held while the demo is written.
    demo: Arc<Mutex<()>>,
}

impl Console {
    pub fn new(settings: Settings) -> Self {
        Self { settings, catalogs: Catalogs::default(), visits: Arc::new(Semaphore::new(VISITS)), demo: Arc::default() }
    }

    pub async fn respond(&self, request: Request<Body>, connection: Connection) -> Response {
        let (Ok(response) | Err(response)) = self.admit(request, connection).await;
        guard::with_policies(response)
    }

    async fn admit(&self, request: Request<Body>, connection: Connection) -> Result<Response, Response> {
        let ((head, body), tokens) = (request.into_parts(), (self.settings.tokens)());
        let (path, is_post) = (head.uri.path(), head.method == Method::POST);
        if let Some(response) =
            guard::check(&head, connection, &self.settings, tokens.is_none()).or_else(|| assets::at(path))
        {
            return Err(response);
        }
        let params = if is_post {
            let form = timeout(FORM_TIME, to_bytes(body, FORM_BYTES)).await.ok().and_then(Result::ok);
            Params::parse(
                &form
                    .ok_or_else(|| refusal(StatusCode::PAYLOAD_TOO_LARGE, "The form is over 4 MiB, or was cut off."))?,
            )
        } else {
            Params::parse(head.uri.query().unwrap_or_default().as_bytes())
        };

        let (mut client, mut role) = (self.settings.client.clone(), Role::Admin);
        if let Some(tokens) = &tokens {
            match (is_post, path) {
                (true, "/sign-in") => return Ok(sign_in::submit(&params, tokens, guard::is_https(&head, connection))),
                (true, "/sign-out") => return Ok(sign_in::out()),
                _ => {}
            }
            let (held, token) = session::token_of(&head.headers, tokens).ok_or_else(|| sign_in::ask(&head))?;
            client = client.with_token(token).map_err(|error| refusal(StatusCode::BAD_REQUEST, error.message()))?;
            role = *held;
        }
        let database = Some(params.text("db")).filter(|db| !db.is_empty()).map_or(Some(0), |db| db.parse().ok());
        let database = database.filter(|&database| database < DATABASES);
        let database =
            database.ok_or_else(|| refusal(StatusCode::BAD_REQUEST, "A database is a number from 0 to 15."))?;
        let busy =
            |_| refusal(StatusCode::SERVICE_UNAVAILABLE, "The console is making too many pages. Try again soon.");
        let place = Arc::new(self.visits.clone().try_acquire_owned().map_err(busy)?);
        let (client, is_signed_in) = (client.with_database(database), tokens.is_some());
        Ok(route(is_post, path, &Visit { console: self, client, role, is_signed_in, params, place }).await)
    }
}

async fn route(is_post: bool, path: &str, visit: &Visit<'_>) -> Response {
    match (is_post, path) {
        (true, "/demo" | "/query") if !visit.may_write() => refusal(StatusCode::FORBIDDEN, "Your token is read-only."),
        (true, "/demo") => start::write_demo(visit).await,
        (true, "/query") => query::store(visit).await,
        (true, _) => refusal(StatusCode::METHOD_NOT_ALLOWED, "This page takes no form."),
        (_, "/") => start::page(visit).await,
        (_, "/demo" | "/sign-in" | "/sign-out") => frame::redirect("/"),
        (_, "/query") => query::page(visit).await,
        (_, "/query/members.csv") => query::download(visit).await,
        (_, "/suggestions") => suggestions::respond(visit).await,
        (_, "/keys") => keys::page(visit).await,
        (_, "/keys/key") => key::page(visit).await,
        (_, "/keys/user") => user::page(visit).await,
        (_, "/cluster") => cluster::page(visit).await,
        (_, path) => match path.strip_prefix("/reports").and_then(reports::find) {
            Some((report, format)) => reports::respond(visit, report, format).await,
            None => refusal(StatusCode::NOT_FOUND, "There is no such page."),
        },
    }
}
