//! The style sheet, the script and the icon, which are built into the program.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::LazyLock,
};

use axum::{
    http::header::{CACHE_CONTROL, CONTENT_TYPE},
    response::{IntoResponse, Response},
};

const FILES: [(&str, &str, &str); 3] = [
    ("/console.css", "text/css; charset=utf-8", include_str!("../assets/console.css")),
    ("/console.js", "text/javascript; charset=utf-8", include_str!("../assets/console.js")),
    ("/icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
];

/// Returns a URL that changes with the files' contents, so that a browser may keep each.
pub fn url(path: &str) -> String {
    static VERSION: LazyLock<u64> = LazyLock::new(|| {
        let mut hasher = DefaultHasher::new();
        FILES.hash(&mut hasher);
        hasher.finish()
    });
    format!("{path}?{:x}", *VERSION)
}

pub fn at(path: &str) -> Option<Response> {
    let &(_, kind, contents) = FILES.iter().find(|(own, ..)| *own == path)?;
    // Not for ever: during an upgrade, an older router may answer the newer URL.
    Some(([(CONTENT_TYPE, kind), (CACHE_CONTROL, "max-age=3600")], contents).into_response())
}
