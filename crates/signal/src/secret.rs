//! Tells by their names which fields and query parameters of a request hold secrets.

use http::HeaderMap;

/// Whether the request has a key, a token, a nonce or a signature. Sending it again could then cost money, or be taken
/// for an attack.
pub fn has_secret(fields: &HeaderMap, query: Option<&str>) -> bool {
    let parameters = query.into_iter().flat_map(|query| query.split(['&', ';']));
    let names = parameters.filter_map(|parameter| Some(parameter.split_once('=')?.0));
    // Browsers send this one with every request, and it names the server.
    fields.keys().map(|name| name.as_str()).filter(|&name| name != "authority").chain(names).any(is_secret_name)
}

fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let is_word = |word: &str| WORDS.contains(&word) || word.ends_with("key");
    PARTS.iter().any(|part| name.contains(part)) || name.split(|c: char| !c.is_ascii_alphabetic()).any(is_word)
}

/// These count anywhere in a name.
const PARTS: [&str; 11] =
    ["authoriz", "authentic", "token", "nonce", "signature", "secret", "passw", "credential", "csrf", "xsrf", "hmac"];
/// These count only as whole words, since "author" and "design" are harmless.
const WORDS: [&str; 9] = ["auth", "sig", "sign", "jwt", "otp", "appid", "ticket", "pass", "pwd"];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_known_by_the_words_of_its_name() {
        let in_query = |query| has_secret(&HeaderMap::new(), Some(query));
        for query in ["api_key=1", "a=1&apiKey=1", "X-Amz-Signature=1", "access_token=1", "sig=1", "_wpnonce=1"] {
            assert!(in_query(query), "{query}");
        }
        for query in ["q=token", "author=ann&design=2", "keyword=lamp", "page=2"] {
            assert!(!in_query(query), "{query}");
        }
        let in_field = |name: &str| has_secret(&HeaderMap::from_iter([(name.parse().unwrap(), 1.into())]), None);
        assert_eq!(
            ["authorization", "ocp-apim-subscription-key", "cookie", "accept"].map(in_field),
            [true, true, false, false]
        );
    }
}
