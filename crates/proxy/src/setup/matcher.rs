//! Finding the most specific pattern that matches a host.

use configuration::{Host, Pattern};
use foldhash::HashMap;

pub struct Matcher<T> {
    exact: HashMap<Host, ByPort<T>>,
    /// By the name that follows `*.`.
    wildcards: HashMap<Box<str>, ByPort<T>>,
}

/// `None` is any port.
type ByPort<T> = Vec<(Option<u16>, T)>;

impl<T> Matcher<T> {
    /// Of equal patterns, the first stands.
    pub fn insert(&mut self, pattern: Pattern, value: T) {
        let by_port = match pattern.endpoint.host {
            Host::Name(parent) if pattern.subdomains => self.wildcards.entry(parent).or_default(),
            host => self.exact.entry(host).or_default(),
        };
        by_port.push((pattern.endpoint.port.map(origin_port), value));
    }

    /// A whole name beats a wildcard, a longer wildcard a shorter one, and a port no port.
    pub fn find(&self, host: &Host, port: u16) -> Option<&T> {
        if let Some(value) = self.exact.get(host).and_then(|by_port| for_port(by_port, port)) {
            return Some(value);
        }
        let Host::Name(name) = host else { return None };
        let mut name = &**name;
        while let Some((_, parent)) = name.split_once('.') {
            if let Some(value) = self.wildcards.get(parent).and_then(|by_port| for_port(by_port, port)) {
                return Some(value);
            }
            name = parent;
        }
        None
    }
}

impl<T> Default for Matcher<T> {
    fn default() -> Self {
        Self { exact: HashMap::default(), wildcards: HashMap::default() }
    }
}

fn for_port<T>(by_port: &ByPort<T>, port: u16) -> Option<&T> {
    let with = |wanted| by_port.iter().find(|(own, _)| *own == wanted).map(|(_, value)| value);
    with(Some(origin_port(port))).or_else(|| with(None))
}

/// Ports 80 and 443 are one origin, so they have one rule.
fn origin_port(port: u16) -> u16 {
    if port == 80 { 443 } else { port }
}
