//! Detects a URL that is always refused while others pass.

use schema::learned;

use crate::tuning::TUNING;

/// The URLs that have been refused and not accepted since, the latest last.
#[derive(Clone, Debug, Default)]
pub(crate) struct RefusedUrlDetector(Vec<RefusedUrl>);

#[derive(Clone, Copy, Debug, Default)]
struct RefusedUrl {
    url: u64,
    refusals: u8,
    /// Another URL has been accepted since its last refusal.
    singled_out: bool,
    /// It has been blamed.
    proven: bool,
}

/// What a refusal is put down to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Blame {
    Rate,
    /// The URL, for the first time.
    NewUrl,
    KnownUrl,
}

impl RefusedUrlDetector {
    pub fn on_clean(&mut self, url: u64) {
        self.0.retain(|refused| refused.url != url);
        for refused in &mut self.0 {
            refused.singled_out = true;
        }
    }

    pub fn on_refusal(&mut self, url: u64) -> Blame {
        let before = match self.0.iter().position(|refused| refused.url == url) {
            Some(position) => self.0.remove(position),
            None => RefusedUrl::default(),
        };
        let blame = if !before.singled_out || before.refusals < TUNING.url_refusals {
            Blame::Rate
        } else if before.proven {
            Blame::KnownUrl
        } else {
            Blame::NewUrl
        };
        self.0.drain(..(self.0.len() + 1).saturating_sub(MAX_URLS));
        let proven = before.proven || blame == Blame::NewUrl;
        self.0.push(RefusedUrl { url, refusals: before.refusals.saturating_add(1), singled_out: false, proven });
        blame
    }

    pub fn blamed_urls(&self) -> usize {
        self.0.iter().filter(|refused| refused.proven).count()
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

const MAX_URLS: usize = 16;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_blamed_from_its_fourth_refusal_and_only_while_others_pass() {
        let mut detector = RefusedUrlDetector::default();
        let blames = [(); 5].map(|()| {
            detector.on_clean(1);
            detector.on_refusal(7)
        });
        assert_eq!(blames, [Blame::Rate, Blame::Rate, Blame::Rate, Blame::NewUrl, Blame::KnownUrl]);
        assert_eq!(detector.on_refusal(7), Blame::Rate);
        assert_eq!(detector.blamed_urls(), 1);
        detector.on_clean(7);
        assert_eq!(detector.blamed_urls(), 0);
    }
}
