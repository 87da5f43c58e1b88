//! robots.txt (RFC 9309), with `Crawl-delay` and `Request-rate`.

mod limits;
mod rules;

use std::borrow::Cow;
use std::collections::BTreeMap;

use pace::{Moment, Rate};

use limits::Limits;
use rules::Rule;

/// The RFC asks that at least this much be read. The rest is ignored.
pub const ROBOTS_MAX_BYTES: usize = 500 << 10;

/// A parsed file. The default has no rules.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Robots {
    /// Sorted by token.
    agents: Box<[Agent]>,
    /// Each group's rules, the one that wins first.
    groups: Box<[Box<[Rule]>]>,
    has_limits: bool,
}

/// All that the groups naming one product token say.
#[derive(Clone, Debug, Default, PartialEq)]
struct Agent {
    /// In lower case.
    token: Box<str>,
    groups: Vec<usize>,
    limits: Limits,
}

#[derive(Default)]
struct Group {
    tokens: Vec<String>,
    rules: Vec<Rule>,
    limits: Limits,
    has_directives: bool,
}

impl Robots {
    /// Never fails: lines that make no sense are skipped, and an HTML page has no rules.
    pub fn parse(file: &[u8]) -> Self {
        let text = text_of(file);
        if is_html(&text) {
            return Self::default();
        }
        // A limit above the first group is surely meant for everyone.
        let mut groups = vec![Group { tokens: vec!["*".into()], has_directives: true, ..Group::default() }];
        for (key, value) in text.split(['\n', '\r']).filter_map(directive) {
            if key == "useragent" && groups.last().is_some_and(|group| group.has_directives) {
                groups.push(Group::default());
            }
            let is_named = groups.len() > 1;
            let Some(group) = groups.last_mut() else { continue };
            match key.as_str() {
                "useragent" => group.tokens.extend(value.split(',').filter_map(token).map(str::to_ascii_lowercase)),
                "allow" | "disallow" if is_named => group.rules.extend(Rule::new(key == "allow", value)),
                "crawldelay" => group.limits.add_crawl_delay(value),
                "requestrate" => group.limits.add_request_rate(value),
                _ => continue,
            }
            group.has_directives |= key != "useragent";
        }
        Self::merge(groups)
    }

    /// The part of a file that [`Self::parse`] uses: no comments or sitemaps, and nothing of an HTML page.
    pub fn essentials(file: &[u8]) -> Cow<'_, [u8]> {
        let text = text_of(file);
        if is_html(&text) {
            return Cow::default();
        }
        let used = text.split(['\n', '\r']).filter_map(directive).filter(|(key, _)| KEYS.contains(&key.as_str()));
        let kept: Vec<u8> = used.flat_map(|(key, value)| format!("{key}:{value}\n").into_bytes()).collect();
        // Decoding can make the text longer, and the cap would then cut it.
        if kept.len() < file.len().min(ROBOTS_MAX_BYTES) { kept.into() } else { file.into() }
    }

    /// About how many bytes of the heap it takes, which for short rules is several times the file's size.
    pub fn heap_size(&self) -> usize {
        let of_agent = |agent: &Agent| {
            size_of::<Agent>() + agent.token.len() + size_of_val(&*agent.groups) + agent.limits.heap_size()
        };
        let of_group = |rules: &[Rule]| rules.iter().map(|rule| rule.size() + PER_ALLOCATION).sum::<usize>();
        let agents = self.agents.iter().map(|agent| of_agent(agent) + 3 * PER_ALLOCATION);
        agents.chain(self.groups.iter().map(|rules| of_group(rules) + 2 * PER_ALLOCATION)).sum()
    }

    /// The strictest limit that applies to this `User-Agent` at this time of day.
    pub fn limit(&self, user_agent: &str, now: Moment) -> Option<Rate> {
        self.has_limits.then(|| self.agent(user_agent)?.limits.at(now))?
    }

    pub fn allows(&self, user_agent: &str, path_and_query: &str) -> bool {
        let Some(agent) = self.agent(user_agent).filter(|_| path_and_query != "/robots.txt") else { return true };
        let path = rules::normalise(path_and_query, true);
        let groups = agent.groups.iter().filter_map(|&at| self.groups.get(at));
        let matches = groups.filter_map(|rules| rules.iter().find(|rule| rule.matches(&path)));
        matches.max_by_key(|rule| rule.rank()).is_none_or(|rule| rule.allows)
    }

    fn merge(groups: Vec<Group>) -> Self {
        let mut agents = BTreeMap::<String, Agent>::new();
        let mut kept = Vec::new();
        for Group { mut tokens, mut rules, limits, .. } in groups {
            tokens.sort_unstable();
            tokens.dedup();
            for token in tokens {
                let agent = agents.entry(token).or_default();
                agent.limits.merge(&limits);
                agent.groups.extend((!rules.is_empty()).then_some(kept.len()));
            }
            if !rules.is_empty() {
                rules.sort_by_key(|rule| std::cmp::Reverse(rule.rank()));
                kept.push(rules.into_boxed_slice());
            }
        }
        let has_limits = agents.values().any(|agent| !agent.limits.is_empty());
        if !has_limits && kept.is_empty() {
            return Self::default();
        }
        let agents = agents.into_iter().map(|(token, agent)| Agent { token: token.into(), ..agent }).collect();
        Self { agents, groups: kept.into(), has_limits }
    }

    /// The first product in the `User-Agent` that the file names, passing over those that every browser claims.
    fn agent(&self, user_agent: &str) -> Option<&Agent> {
        let named = |token: &str| {
            let lower = || token.bytes().map(|b| b.to_ascii_lowercase());
            self.agents.get(self.agents.binary_search_by(|agent| agent.token.bytes().cmp(lower())).ok()?)
        };
        let parts = user_agent.split([' ', '(', ')', ';', ',']).filter(|part| !part.contains([':', '@']));
        let products = parts.filter_map(token).filter(|&product| product != "*").take(MAX_PRODUCTS);
        let is_borrowed = |product: &&str| BROWSER_WORDS.iter().any(|word| word.eq_ignore_ascii_case(product));
        let own = products.clone().filter(|product| !is_borrowed(product));
        own.chain(products.filter(is_borrowed)).chain(["*"]).find_map(named)
    }
}

/// Follows a byte order mark. A line that the cap may have cut is dropped, or a delay of 600 could become 6.
fn text_of(file: &[u8]) -> Cow<'_, str> {
    let mut file = file;
    if let Some(capped) = file.get(..ROBOTS_MAX_BYTES) {
        file = capped.get(..memchr::memrchr2(b'\n', b'\r', capped).unwrap_or(0)).unwrap_or_default();
    }
    encoding_rs::UTF_8.decode(file).0
}

/// Comments do not count, since some tools put one at the top of every file.
fn is_html(text: &str) -> bool {
    let mut rest = text.trim_start();
    while let Some(comment) = rest.strip_prefix("<!--") {
        rest = comment.split_once("-->").map_or("", |(_, after)| after.trim_start());
    }
    rest.starts_with('<')
}

/// The key in lower case without its hyphen, and the value without its comment.
fn directive(line: &str) -> Option<(String, &str)> {
    let line = line.split('#').next()?.trim();
    let is_key = |(key, _): &(&str, &str)| !key.contains(|c: char| c.is_ascii_digit() || c == '/');
    let (key, value) = line.split_once([':', '：']).filter(is_key).or_else(|| line.split_once(char::is_whitespace))?;
    let key = key.chars().filter(char::is_ascii_alphabetic).map(|c| c.to_ascii_lowercase()).collect();
    Some((key, value.trim()))
}

/// `ShopBot` of `ShopBot/2.1`.
fn token(product: &str) -> Option<&str> {
    let product = product.trim().trim_matches('"');
    if product.split_whitespace().next() == Some("*") {
        return Some("*");
    }
    product.split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c)).next().filter(|token| !token.is_empty())
}

const KEYS: [&str; 5] = ["useragent", "allow", "disallow", "crawldelay", "requestrate"];
/// What an allocator adds for its header and by rounding up.
const PER_ALLOCATION: usize = 24;

const BROWSER_WORDS: [&str; 8] = ["mozilla", "compatible", "applewebkit", "khtml", "like", "gecko", "chrome", "safari"];

/// A browser's `User-Agent` has about fifteen words.
const MAX_PRODUCTS: usize = 64;
