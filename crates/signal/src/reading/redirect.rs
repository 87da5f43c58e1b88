//! Recognises a redirect to a waiting room or a CAPTCHA.

use percent_encoding::percent_decode_str;

use super::Finding;
use crate::Head;
use crate::meaning::Meaning;

pub fn read(head: &Head) -> Option<Finding> {
    // A permanent redirect is about the page, and not about the client.
    if !matches!(head.status.as_u16(), 302 | 303 | 307) {
        return None;
    }
    let (host, path) = head.redirect()?;
    read_target(head, host, &path)
}

/// It is retried like a rate limit: the site still serves the page that was asked for, only not now.
pub fn read_target(head: &Head, host: &str, path_and_query: &str) -> Option<Finding> {
    let (path, query) = path_and_query.split_once('?').unwrap_or((path_and_query, ""));
    let segments = path.split('/').filter(|segment| !segment.is_empty());
    let mut names = segments.map(|segment| squeeze(segment.split('.').next().unwrap_or_default()));
    let subdomains: Vec<String> = host.rsplit('.').skip(2).map(squeeze).collect();

    let gate = if host.ends_with(".queue-it.net") {
        "queue"
    } else if leads_back(head, query) {
        names.chain(subdomains).find_map(|name| ending(&name, GATES).or(ending(&name, VAGUE_GATES)))?
    } else {
        // Deeper in a path the word is likelier to be a topic, as in `/wiki/CAPTCHA`. Two letters are a language.
        let first = names.find(|name| name.len() > 2);
        first.into_iter().chain(subdomains).find_map(|name| GATES.iter().copied().find(|&gate| gate == name))?
    };
    // A scraper that asked for such a page has not been turned away.
    let is_in_path = squeeze(path).contains(gate);
    let was_asked_for = squeeze(head.path_and_query).contains(gate) || !is_in_path && squeeze(head.host).contains(gate);
    (!was_asked_for)
        .then(|| Finding::new(Meaning::Slower, format!("a redirect to a waiting room or a CAPTCHA ({gate})")))
}

/// Whether the query says where to return to, as a gate's does and a topic's does not.
fn leads_back(head: &Head, query: &str) -> bool {
    let own_path = head.path_and_query.split('?').next().unwrap_or_default();
    query.split('&').filter_map(|pair| pair.split_once('=')).any(|(key, value)| {
        let key = squeeze(key);
        RETURN_KEYS.iter().any(|start| key.starts_with(start))
            || (own_path.len() > 1 && percent_decode_str(value).decode_utf8_lossy().contains(own_path))
    })
}

fn ending(name: &str, words: &[&'static str]) -> Option<&'static str> {
    words.iter().copied().find(|word| name.ends_with(word))
}

fn squeeze(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

const GATES: &[&str] = &[
    "captcha",
    "recaptcha",
    "showcaptcha",
    "waitingroom",
    "waitroom",
    "antibot",
    "antispider",
    "botcheck",
    "areyouhuman",
    "areyouahuman",
    "verifyhuman",
    "ratelimited",
    "toomanyrequests",
];

/// These name ordinary pages too.
const VAGUE_GATES: &[&str] = &["queue", "blocked", "ratelimit", "unhuman"];

const RETURN_KEYS: &[&str] = &["ret", "redir", "next", "continue", "url", "back", "dest", "target"];
