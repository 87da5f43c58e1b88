//! The key that a site may count a request's quota by, known by the words of its name.

use http::HeaderMap;

/// The secret in a request's fields or its query. It must be kept only as a hash.
pub fn credential<'a>(headers: &'a HeaderMap, query: Option<&'a str>) -> Option<&'a [u8]> {
    let field = |is_wanted: fn(&str) -> bool| {
        headers.iter().find(|(name, _)| is_wanted(name.as_str())).map(|(_, value)| value.as_bytes())
    };
    let parameter = |is_wanted: fn(&str) -> bool| {
        let mut pairs = query?.split('&').take(MAX_PARAMETERS).filter_map(|pair| pair.split_once('='));
        pairs.find(|(name, value)| !value.is_empty() && is_wanted(name)).map(|(_, value)| value.as_bytes())
    };
    field(|name| USUAL_FIELDS.contains(&name))
        .or_else(|| field(names_a_key))
        .or_else(|| parameter(names_a_key))
        .or_else(|| field(names_a_vendors_key))
        .or_else(|| parameter(|name| KEY_WORDS.iter().any(|word| name.eq_ignore_ascii_case(word))))
}

/// `api_key`, `accessToken`, `X-RapidAPI-Key`, `client_id`. Words may be run together, so only the ends are matched.
fn names_a_key(name: &str) -> bool {
    let is_qualified = |rest: &str, qualifiers: &[&str]| qualifiers.iter().any(|word| without(rest, word).is_some());
    let is_key = KEY_WORDS.iter().filter_map(|word| without(name, word)).any(|rest| is_qualified(rest, &KEY_OWNERS));
    let is_id = without(name, "id").is_some_and(|rest| is_qualified(rest, &ID_OWNERS));
    (is_key || is_id) && !changes_with_each_request(name)
}

/// `X-Riot-Token`. In a query such a name is more often data, as `sort_key` is.
fn names_a_vendors_key(name: &str) -> bool {
    KEY_WORDS.iter().any(|word| without(name, word).is_some()) && !changes_with_each_request(name)
}

fn changes_with_each_request(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    PASSING_WORDS.iter().any(|word| name.contains(word))
}

/// What comes before the last `word` of a name, in any case.
fn without<'a>(name: &'a str, word: &str) -> Option<&'a str> {
    let (rest, last) = name.split_at_checked(name.len().checked_sub(word.len())?)?;
    last.eq_ignore_ascii_case(word).then(|| rest.trim_end_matches(['-', '_', '.']))
}

/// These come first, since stored quotas are kept under the hashes of their values.
const USUAL_FIELDS: [&str; 5] = ["authorization", "x-api-key", "api-key", "private-token", "x-auth-token"];
const KEY_WORDS: [&str; 2] = ["key", "token"];
#[rustfmt::skip]
const KEY_OWNERS: [&str; 15] = [
    "api", "access", "auth", "app", "application", "client", "consumer", "developer", "license", "private", "secret",
    "service", "subscription", "user", "bearer",
];
const ID_OWNERS: [&str; 2] = ["app", "client"];
#[rustfmt::skip]
const PASSING_WORDS: [&str; 21] = [
    "page-", "page_", "pagetoken", "pagination", "next", "cursor", "continuation", "sync", "csrf", "xsrf", "forgery",
    "verification", "captcha", "idempoten", "nonce", "signature", "request", "trace", "correlation", "websocket", "cache",
];
const MAX_PARAMETERS: usize = 64;

#[cfg(test)]
mod tests {
    use super::*;

    fn found(fields: &[(&'static str, &'static str)], query: &str) -> Option<String> {
        let fields = fields.iter().map(|&(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        credential(&fields.collect(), Some(query)).map(|secret| String::from_utf8_lossy(secret).into_owned())
    }

    #[test]
    fn a_key_is_known_by_the_words_of_its_name() {
        for name in ["x-rapidapi-key", "ocp-apim-subscription-key", "x-riot-token", "apikey", "client-id"] {
            assert_eq!(found(&[(name, "k")], "").as_deref(), Some("k"), "{name}");
        }
        for query in ["q=a&api_key=k", "accessToken=k", "APPID=k", "key=k", "token=page2&apikey=k"] {
            assert_eq!(found(&[], query).as_deref(), Some("k"), "{query}");
        }
    }

    #[test]
    fn what_changes_with_each_request_is_no_key() {
        for name in ["idempotency-key", "x-csrf-token", "sec-websocket-key", "x-request-id", "x-next-page-token"] {
            assert_eq!(found(&[(name, "k")], ""), None, "{name}");
        }
        assert_eq!(found(&[], "pageToken=a&next_token=b&nonce=c&signature=d&sort_key=e&monkey=f&id=7&\u{e9}y=1"), None);
    }

    #[test]
    fn the_usual_fields_come_before_any_other_key() {
        let fields = [("x-goog-api-key", "other"), ("authorization", "usual")];
        assert_eq!(found(&fields, "api_key=other").as_deref(), Some("usual"));
    }
}
