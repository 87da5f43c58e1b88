//! What is remembered about one origin's pages.

mod countdown;
mod expectations;
mod lookalikes;
mod sizes;
mod words;

use std::time::Duration;

use pace::Moment;
use schema::pages;

use crate::limits::MAX_EXAMINED_BYTES;
use crate::{Sample, Verdict};
use countdown::Countdown;
use expectations::Expectations;
use lookalikes::Lookalikes;
use sizes::Sizes;

/// Two pointers until the origin has served HTML, and a few KiB at most after that.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Memory {
    pages: Option<Box<Pages>>,
    countdown: Option<Box<Countdown>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Pages {
    sizes: Sizes,
    lookalikes: Lookalikes,
    expectations: Expectations,
}

/// What an inspection needs from [`Memory`] before it reads a body.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usual {
    examine_under: u64,
}

/// An HTML 200 that nothing else has found fault with.
pub(crate) struct Page<'a> {
    pub url: u64,
    /// A lower bound while the page is `unfinished`.
    pub weight: u64,
    pub unfinished: Option<Sample>,
    /// All of it, where that was read and may be judged by its size.
    pub text: Option<&'a [u8]>,
    pub may_look_again: bool,
}

impl Memory {
    pub fn usual(&self) -> Usual {
        let under = self.pages.as_ref().map_or(0, |pages| pages.sizes.small_under().max(pages.lookalikes.reach()));
        Usual { examine_under: under.min(MAX_EXAMINED_BYTES) }
    }

    /// Takes the size of a page that was still arriving at its verdict.
    pub fn saw_size(&mut self, sample: Sample, wire_bytes: u64) {
        let (sizes, weight) = (&mut self.pages().sizes, sample.weigh(wire_bytes));
        // A small page that was too slow to be examined may have been a block page.
        if weight >= sizes.small_under() {
            sizes.add(weight);
        }
    }

    /// Sentences for `explain`.
    pub fn notes(&self, now: Moment) -> Vec<String> {
        let Some(pages) = &self.pages else { return Vec::new() };
        pages.sizes.note().into_iter().chain(pages.lookalikes.notes(now)).chain(pages.expectations.notes()).collect()
    }

    /// A likely mistake in the configuration. Each is given once.
    pub fn take_warning(&mut self) -> Option<String> {
        self.pages.as_mut()?.expectations.take_warning()
    }

    /// Whether something worth saving was learned since the last call.
    pub fn take_dirty(&mut self) -> bool {
        self.pages.as_mut().is_some_and(|pages| {
            std::mem::take(&mut pages.lookalikes.dirty) | std::mem::take(&mut pages.expectations.dirty)
        })
    }

    pub fn save(&self) -> Option<pages::Pages> {
        let Pages { sizes, lookalikes, expectations } = self.pages.as_deref()?;
        Some(pages::Pages { sizes: sizes.save(), lookalikes: lookalikes.save(), expectations: expectations.save() })
    }

    pub fn restore(stored: Option<pages::Pages>) -> Self {
        let restore = |stored: pages::Pages| Pages {
            sizes: Sizes::restore(stored.sizes),
            lookalikes: Lookalikes::restore(stored.lookalikes),
            expectations: Expectations::restore(stored.expectations),
        };
        Self { pages: stored.map(restore).map(Box::new), countdown: None }
    }

    /// Takes the `Retry-After` of a 200, and says whether this origin's have proved to be a countdown.
    pub(crate) fn is_countdown(&mut self, wait: Duration, now: Moment) -> bool {
        self.countdown.get_or_insert_default().observe(wait, now)
    }

    /// Notes whether a page had the sentinel or the selector.
    pub(crate) fn expected(&mut self, key: &str, text: &str, is_there: bool) {
        self.pages().expectations.record(key, text, is_there);
    }

    pub(crate) fn judge(&mut self, page: &Page, now: Moment) -> Verdict {
        let Pages { sizes, lookalikes, .. } = self.pages();
        let (mut verdict, is_typical) = lookalikes.judge(page, sizes, now);
        match page.unfinished {
            None if is_typical => sizes.add(page.weight),
            sample => verdict.sample = sample,
        }
        verdict
    }

    fn pages(&mut self) -> &mut Pages {
        self.pages.get_or_insert_default()
    }
}

impl Usual {
    pub(crate) fn examine_under(self) -> u64 {
        self.examine_under
    }
}
