//! One admitted request: all that a page may use.

use std::sync::Arc;

use anyhow::Result;
use bitshard_client::Client;
use bitshard_core::Role;
use bitshard_query::printable;
use maud::{Markup, html};
use tokio::sync::OwnedSemaphorePermit;

use crate::{Console, catalog::Catalog, params::Params};

pub struct Visit<'a> {
    pub console: &'a Console,
    /// It has the visitor's token, and the database that they look at.
    pub client: Client,
    pub role: Role,
    pub is_signed_in: bool,
    pub params: Params,
    /// The visit's place among those in progress. A download keeps it until it ends.
    pub place: Arc<OwnedSemaphorePermit>,
}

impl Visit<'_> {
    pub fn may_write(&self) -> bool {
        self.role >= Role::Write
    }

    pub async fn catalog(&self) -> Result<Arc<Catalog>> {
        self.console.catalogs.of(&self.client).await
    }

    /// Returns the URL of a view in the same database.
    pub fn url(&self, path: &str, params: Params) -> String {
        match self.client.database() {
            0 => params.url(path),
            database => params.and("db", database.to_string()).url(path),
        }
    }

    /// Keeps a form in the same database.
    pub fn database_field(&self) -> Markup {
        html! { @if self.client.database() != 0 { input type="hidden" name="db" value=(self.client.database()); } }
    }

    /// Returns a `bitshard` command for a shell, aimed at the same router and database.
    pub fn command(&self, subcommand: &str, words: &[String]) -> String {
        let mut aim = Vec::new();
        aim.extend(self.console.settings.server.iter().flat_map(|server| ["--server".to_owned(), server.clone()]));
        if self.client.database() != 0 {
            aim.extend(["--db".to_owned(), self.client.database().to_string()]);
        }
        // No flag may follow `--`.
        let (before, after) = words.split_at(words.iter().position(|word| word == "--").unwrap_or(words.len()));
        let words = before.iter().chain(&aim).chain(after).map(|word| shell_word(word));
        format!("bitshard {subcommand} {}", Vec::from_iter(words).join(" ")).trim_end().to_owned()
    }
}

fn shell_word(word: &str) -> String {
    let is_plain = word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_:.,/%@+=".contains(&byte));
    if is_plain && !word.is_empty() && !word.starts_with('=') {
        return word.to_owned();
    }
    if printable(word) == word {
        return format!("'{}'", word.replace('\'', r"'\''"));
    }
    // Pasted as it is, a control character would steer the terminal. Bash and zsh read these escapes.
    format!("$'{}'", word.as_bytes().escape_ascii())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_word_stays_one_word_of_text() {
        let words = ["a:%F", "", "it's $x", "a\t'\x1b"].map(super::shell_word);
        assert_eq!(words, ["a:%F", "''", r"'it'\''s $x'", r"$'a\t\'\x1b'"]);
    }
}
