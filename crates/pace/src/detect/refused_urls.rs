//! Notices a URL that is always refused while others pass.

use schema::learned;

#[derive(Clone, Debug, Default)]
pub(crate) struct RefusedUrlDetector(Vec<RefusedUrl>);

/// A URL that has been refused, and not accepted since.
#[derive(Clone, Copy, Debug, Default)]
struct RefusedUrl {
    url: u64,
    refusals: u8,
    /// Another URL has been accepted since the last of them.
    singled_out: bool,
    proven: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Blame {
    Rate,
    Url { news: bool },
}

impl RefusedUrlDetector {
    pub fn accept(&mut self, url: u64) {
        self.0.retain_mut(|grudge| {
            grudge.singled_out = true;
            grudge.url != url
        });
    }

    pub fn refuse(&mut self, url: u64) -> Blame {
        let known = self.0.iter().position(|grudge| grudge.url == url).map(|position| self.0.remove(position));
        let RefusedUrl { refusals, singled_out, proven, .. } = known.unwrap_or_default();
        let guilty = singled_out && refusals >= REFUSALS_BEFORE;
        self.0.drain(..(self.0.len() + 1).saturating_sub(MAX_URLS));
        self.0.push(RefusedUrl {
            url,
            refusals: refusals.saturating_add(1),
            singled_out: false,
            proven: proven || guilty,
        });
        if guilty { Blame::Url { news: !proven } } else { Blame::Rate }
    }

    pub fn proven(&self) -> usize {
        self.0.iter().filter(|grudge| grudge.proven).count()
    }

    pub fn save(&self) -> Vec<learned::RefusedUrl> {
        let save = |&RefusedUrl { url, refusals, singled_out, proven }| learned::RefusedUrl {
            url,
            refusals,
            singled_out,
            proven,
        };
        self.0.iter().map(save).collect()
    }

    pub fn restore(stored: &[learned::RefusedUrl]) -> Self {
        let restore = |&learned::RefusedUrl { url, refusals, singled_out, proven }| RefusedUrl {
            url,
            refusals,
            singled_out,
            proven,
        };
        Self(stored.iter().map(restore).collect())
    }
}

/// A request and its two retries can all meet a real limit.
const REFUSALS_BEFORE: u8 = 3;
const MAX_URLS: usize = 16;
