//! Who may do what. A client shows a token, and the token gives it a role on either frontend.
//!
//! The tokens can be replaced while the router serves. A role lasts only as long as the token that gave it.

use bitshard_cluster::{Credentials, Live};
pub use bitshard_core::Role;
use subtle::ConstantTimeEq;
use tokio_util::sync::CancellationToken;

/// The role that a client was given.
#[derive(Clone, Debug)]
pub struct Grant {
    pub role: Role,
    /// Is cancelled once the client's token no longer gives this role. A router without tokens revokes nothing.
    pub revoked: Option<CancellationToken>,
}

/// The router's tokens. It has no `Debug`, so that they cannot reach a log.
///
/// The default has none, and makes everyone an admin. Replacing the tokens never changes whether a router is open.
#[derive(Clone, Default)]
pub struct Tokens(Option<Live<Vec<Token>>>);

#[derive(Clone)]
struct Token {
    role: Role,
    text: String,
    revoked: CancellationToken,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("two roles have the same token, which would give the weaker role the stronger one's rights")]
pub struct SharedToken;

impl Tokens {
    /// With no roles at all, the router is open.
    pub fn new(roles: &[(Role, Credentials)]) -> Result<Self, SharedToken> {
        let tokens = Self((!roles.is_empty()).then(|| Live::new(Vec::new())));
        tokens.replace(roles)?;
        Ok(tokens)
    }

    /// Replaces all the tokens, and revokes the grants of each that is gone or has another role.
    pub fn replace(&self, roles: &[(Role, Credentials)]) -> Result<(), SharedToken> {
        let Some(live) = &self.0 else { return Ok(()) };
        let (mut gone, mut tokens) = (live.get().to_vec(), Vec::<Token>::new());
        for (role, text) in roles.iter().flat_map(|(role, texts)| texts.iter().map(|text| (*role, text))) {
            match tokens.iter().find(|token| token.text == text) {
                Some(token) if token.role != role => return Err(SharedToken),
                Some(_) => continue,
                None => {}
            }
            let kept = gone.extract_if(.., |token| token.role == role && token.text == text).next();
            tokens.push(kept.unwrap_or_else(|| Token { role, text: text.into(), revoked: CancellationToken::new() }));
        }
        live.set(tokens);
        gone.iter().for_each(|token| token.revoked.cancel());
        Ok(())
    }

    pub fn is_open(&self) -> bool {
        self.0.is_none()
    }

    /// Returns every token with its role, or `None` if the router is open. The console signs its sessions with them.
    pub fn all(&self) -> Option<Vec<(Role, String)>> {
        Some(self.0.as_ref()?.get().iter().map(|token| (token.role, token.text.clone())).collect())
    }

    /// Returns the grant of a client that has shown nothing.
    pub fn anonymous(&self) -> Option<Grant> {
        self.is_open().then_some(Grant { role: Role::Admin, revoked: None })
    }

    /// Returns what `shown` gives. Every token is compared, in a time that depends only on the lengths.
    pub fn grant_for(&self, shown: &[u8]) -> Option<Grant> {
        let Some(tokens) = self.0.as_ref().map(Live::get) else { return self.anonymous() };
        let matches = tokens.iter().filter(|token| shown.ct_eq(token.text.as_bytes()).into());
        // Each client watches a child, so that the clients of one token share no lock while they wait.
        matches
            .max_by_key(|token| token.role)
            .map(|token| Grant { role: token.role, revoked: Some(token.revoked.child_token()) })
    }
}

#[cfg(test)]
mod tests {
    use bitshard_core::Error;

    use super::*;

    fn roles(read: &str, admin: &str) -> [(Role, Credentials); 2] {
        [(Role::Read, read), (Role::Admin, admin)]
            .map(|(role, text)| (role, Credentials::parse(text.as_bytes()).unwrap()))
    }

    fn role_of(tokens: &Tokens, shown: &str) -> Option<Role> {
        tokens.grant_for(shown.as_bytes()).map(|grant| grant.role)
    }

    #[test]
    fn only_a_whole_token_gives_its_role() {
        let tokens = Tokens::new(&roles("reader", "root\nboss")).unwrap();
        let given = ["reader", "root", "boss"].map(|shown| role_of(&tokens, shown));
        assert_eq!(given, [Role::Read, Role::Admin, Role::Admin].map(Some));
        for wrong in ["", "roo", "roots", "ROOT"] {
            assert_eq!(role_of(&tokens, wrong), None, "{wrong:?}");
        }
        assert!(tokens.anonymous().is_none());
    }

    #[test]
    fn an_open_router_admits_everyone() {
        let tokens = Tokens::new(&[]).unwrap();
        assert_eq!((tokens.anonymous().unwrap().role, role_of(&tokens, "anything")), (Role::Admin, Some(Role::Admin)));
    }

    #[test]
    fn a_grant_ends_when_its_token_goes_or_changes_role() {
        let tokens = Tokens::new(&roles("kept\nkept\ngone", "demoted")).unwrap();
        let grants = ["kept", "gone", "demoted"].map(|shown| tokens.grant_for(shown.as_bytes()).unwrap());
        let revoked = || grants.each_ref().map(|grant| grant.revoked.as_ref().unwrap().is_cancelled());

        assert_eq!(tokens.replace(&roles("shared", "shared")), Err(SharedToken));
        assert_eq!((revoked(), role_of(&tokens, "shared")), ([false; 3], None));

        tokens.replace(&roles("demoted\nkept", "root")).unwrap();
        assert_eq!((revoked(), role_of(&tokens, "demoted")), ([false, true, true], Some(Role::Read)));

        tokens.replace(&[]).unwrap();
        assert_eq!((revoked(), role_of(&tokens, "")), ([true; 3], None), "a router never falls open");
    }

    #[test]
    fn a_role_covers_the_weaker_ones() {
        assert_eq!(Role::Read.check(Some(Role::Write)), Ok(()));
        assert_eq!(Role::Admin.check(Some(Role::Write)), Err(Error::Forbidden { needs: "admin" }));
        assert_eq!(Role::Read.check(None), Err(Error::Unauthenticated));
    }
}
