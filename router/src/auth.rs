//! Who may do what. A client shows a token, and the token gives it a role on either frontend.

use bitshard_core::{
    Error,
    command::{Access, Spec},
};
use subtle::ConstantTimeEq;

/// Each role may do all that the ones before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Read,
    Write,
    Admin,
}

impl Role {
    /// Returns the role that an operation's statement asks for.
    pub const fn needed_for(spec: &Spec) -> Self {
        match spec.access {
            Access::Read => Self::Read,
            Access::Write => Self::Write,
            Access::Wipe => Self::Admin,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read-only",
            Self::Write => "read-write",
            Self::Admin => "admin",
        }
    }

    /// Refuses a client that holds no role, or one weaker than this.
    pub fn check(self, held: Option<Self>) -> Result<(), Error> {
        match held {
            None => Err(Error::Unauthenticated),
            Some(held) if held < self => Err(Error::Forbidden { needs: self.name() }),
            Some(_) => Ok(()),
        }
    }
}

/// The router's tokens. It has no `Debug`, so that they cannot reach a log.
#[derive(Clone, Default)]
pub struct Tokens(Vec<(Role, String)>);

impl Tokens {
    pub fn new(read: Option<String>, write: Option<String>, admin: Option<String>) -> Self {
        let tokens = [(Role::Read, read), (Role::Write, write), (Role::Admin, admin)];
        Self(tokens.into_iter().filter_map(|(role, token)| Some((role, token?))).collect())
    }

    /// With no tokens at all, everyone is an admin.
    pub fn is_open(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the role of a client that has shown nothing.
    pub fn anonymous(&self) -> Option<Role> {
        self.is_open().then_some(Role::Admin)
    }

    /// Returns the strongest role that `shown` gives. Every token is compared, in a time that depends only on the
    /// lengths.
    pub fn role_of(&self, shown: &[u8]) -> Option<Role> {
        let matches = |token: &String| bool::from(shown.ct_eq(token.as_bytes())) && !shown.is_empty();
        self.0.iter().filter(|(_, token)| matches(token)).map(|(role, _)| *role).max().or(self.anonymous())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_token_gives_its_role() {
        let tokens = Tokens::new(Some("reader".into()), Some(String::new()), Some("root".into()));
        assert_eq!(tokens.role_of(b"reader"), Some(Role::Read));
        assert_eq!(tokens.role_of(b"root"), Some(Role::Admin));
        for wrong in ["", "roo", "roots", "ROOT"] {
            assert_eq!(tokens.role_of(wrong.as_bytes()), None, "{wrong:?}");
        }
        assert_eq!(tokens.anonymous(), None);
    }

    #[test]
    fn an_open_router_admits_everyone() {
        let tokens = Tokens::new(None, None, None);
        assert_eq!((tokens.anonymous(), tokens.role_of(b"anything")), (Some(Role::Admin), Some(Role::Admin)));
    }

    #[test]
    fn a_role_covers_the_weaker_ones() {
        assert_eq!(Role::Read.check(Some(Role::Write)), Ok(()));
        assert_eq!(Role::Admin.check(Some(Role::Write)), Err(Error::Forbidden { needs: "admin" }));
        assert_eq!(Role::Read.check(None), Err(Error::Unauthenticated));
    }
}
