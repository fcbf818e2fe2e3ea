//! What a client may do.

use crate::{
    Error,
    command::{Access, Spec},
};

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
