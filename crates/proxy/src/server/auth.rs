//! Who may use the proxy.

use std::net::IpAddr;

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use http::{HeaderValue, StatusCode};
use subtle::ConstantTimeEq;

use crate::base::hash;
use crate::base::local_reply::LocalReply;
use crate::base::outcome::RequestOutcome;
use configuration::{Access, Credentials};

/// Who a request was let in as.
pub struct User {
    /// A hash of the name, without its session.
    pub name: u64,
    /// What the name ends in, if anything.
    pub session: Option<Box<str>>,
}

const SESSION_MARK: &str = "-session-";

pub fn check_client(access: &Access, address: IpAddr) -> Result<(), LocalReply> {
    let address = address.to_canonical();
    if access.clients.is_empty() || access.clients.iter().any(|network| network.contains(&address)) {
        return Ok(());
    }
    let sentence = format!("{address} may not use this proxy; add it to `access.clients`.");
    Err(LocalReply::new(RequestOutcome::Unauthorized, sentence).status(StatusCode::FORBIDDEN))
}

pub fn check_user(access: &Access, login: Option<&HeaderValue>) -> Result<User, LocalReply> {
    let given = login.and_then(basic);
    let (user, password) = given.as_ref().map_or(("", ""), |given| (&given.user, &given.password));
    let marked = given.as_ref().and_then(|given| given.user.rsplit_once(SESSION_MARK));
    let (plain_user, session) = marked.map_or((user, None), |(user, session)| (user, Some(session)));
    let is_known = |user: &str| {
        let matches = |known: &Credentials| same_secret(&known.user, user) & same_secret(&known.password, password);
        access.users.iter().fold(false, |any, known| any | matches(known))
    };
    if access.users.is_empty() || given.is_some() && is_known(plain_user) | is_known(user) {
        return Ok(User { name: hash::quick(plain_user), session: session.map(Into::into) });
    }
    Err(LocalReply::new(
        RequestOutcome::Unauthorized,
        "Put a name and password from `access.users` in the proxy's URL.",
    ))
}

/// Takes a time that depends on neither where they differ nor whether their lengths do.
pub fn same_secret(a: &str, b: &str) -> bool {
    digest(&SHA256, a.as_bytes()).as_ref().ct_eq(digest(&SHA256, b.as_bytes()).as_ref()).into()
}

fn basic(login: &HeaderValue) -> Option<Credentials> {
    let (scheme, token) = login.to_str().ok()?.split_once(' ')?;
    let bytes = STANDARD_NO_PAD.decode(token.trim().trim_end_matches('=')).ok()?;
    // Python's requests sends Latin-1.
    let text =
        String::from_utf8(bytes).unwrap_or_else(|error| error.as_bytes().iter().map(|&b| char::from(b)).collect());
    let (user, password) = text.split_once(':')?;
    scheme.eq_ignore_ascii_case("basic").then(|| Credentials { user: user.to_owned(), password: password.to_owned() })
}

#[cfg(test)]
mod tests {
    use base64::engine::general_purpose::STANDARD;

    use super::*;

    fn admit(access: &Access, given: &[u8]) -> Result<Option<Box<str>>, RequestOutcome> {
        let value = format!("basic {}", STANDARD.encode(given)).parse().unwrap();
        check_user(access, Some(&value)).map(|user| user.session).map_err(|reply| reply.outcome)
    }

    #[test]
    fn only_a_listed_name_with_its_own_password_gets_in() {
        let user = |user: &str, password: &str| Credentials { user: user.into(), password: password.into() };
        let access = Access { users: vec![user("ann", "0:07"), user("bob", "pä")], ..Access::default() };
        for good in [&b"ann:0:07"[..], "bob:pä".as_bytes(), b"bob:p\xe4"] {
            assert_eq!(admit(&access, good), Ok(None));
        }
        assert_eq!(admit(&access, b"ann-session-cart-1:0:07"), Ok(Some("cart-1".into())));
        for bad in ["ann:pä", "ann:0:0", "ann", ":", "eve-session-1:0:07"] {
            assert_eq!(admit(&access, bad.as_bytes()), Err(RequestOutcome::Unauthorized), "{bad}");
        }
        assert!(check_user(&access, None).is_err());
    }

    #[test]
    fn a_session_needs_no_listed_user() {
        assert_eq!(admit(&Access::default(), b"any-session-7:"), Ok(Some("7".into())));
    }

    #[test]
    fn sessions_of_one_user_have_one_name() {
        let name = |given: &str| {
            let value = format!("Basic {}", STANDARD.encode(given)).parse().unwrap();
            check_user(&Access::default(), Some(&value)).unwrap().name
        };
        assert_eq!(name("ann-session-1:"), name("ann:"));
        assert_ne!(name("bob:"), name("ann:"));
    }

    #[test]
    fn an_ipv4_client_on_a_dual_stack_listener_is_recognised() {
        let access = Access { clients: vec!["10.0.0.0/8".parse().unwrap()], ..Access::default() };
        assert!(check_client(&access, "::ffff:10.1.1.1".parse().unwrap()).is_ok());
        assert!(check_client(&access, "11.0.0.1".parse().unwrap()).is_err());
    }
}
