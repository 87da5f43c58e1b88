//! Tells block pages from real pages that are small and alike, by fetching one of them again after a hold.

use std::time::Duration;

use pace::{ClockOffset, Moment, Outcome};
use schema::pages;

use super::Page;
use super::sizes::{Sizes, kib};
use super::words::{SAME, Words};
use crate::{Label, RetryAdvice, Verdict, prose};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lookalikes {
    families: Vec<Family>,
    /// URLs that are being fetched again.
    looks: Vec<Look>,
    /// For a new page that has come twice word for word, as block pages do.
    urgent: Allowance,
    /// For renewals and for pages that are merely alike, which so cannot use up the look that a block page needs.
    routine: Allowance,
    /// The family of the latest pages, and how many of them came with no other page between.
    run: (u32, u32),
    full_pages: u64,
    next_id: u32,
    pub dirty: bool,
}

/// Small pages that are alike.
#[derive(Clone, Debug, Default, PartialEq)]
struct Family {
    id: u32,
    words: Words,
    /// The share of words that makes a page a member. A verdict on identical pages covers only those, since a
    /// block page and "no results" may differ in one sentence of a shared layout.
    bar: u8,
    weight: u64,
    first_url: u64,
    excerpt: Option<String>,
    seen: Moment,
    standing: Standing,
    /// How many times it has been found real, and how many long runs of it were questioned.
    proofs: u8,
    doubts: u8,
    /// The URLs that last got it as a block page.
    refused: Vec<Refused>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Standing {
    #[default]
    Unjudged,
    Real {
        until: Moment,
    },
    Block,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Look {
    url: u64,
    family: u32,
    weight: u64,
    hold_ends: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Refused {
    url: u64,
    full_pages: u64,
    repeats: u8,
}

/// The time up to which holds have been paid for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Allowance(Moment);

impl Lookalikes {
    /// Pages below this weight may be a known block page or the answer to a second look, whatever is usual by now.
    pub fn reach(&self) -> u64 {
        let blocks = self.families.iter().filter(|family| family.standing == Standing::Block);
        let weights = blocks.map(|family| family.weight).chain(self.looks.iter().map(|look| look.weight));
        weights.max().map_or(0, |weight| weight.saturating_mul(2).saturating_add(1))
    }

    /// Also says whether the page counts towards the usual size. A family counts once, so it cannot drag that down.
    pub fn judge(&mut self, page: &Page, sizes: &Sizes, now: Moment) -> (Verdict, bool) {
        let (is_small, is_in_reach) = (sizes.is_small(page), page.weight < self.reach());
        self.looks.retain(|look| now < look.hold_ends + LOOK_PATIENCE);
        let look = self.looks.iter().position(|look| look.url == page.url).map(|at| self.looks.remove(at));
        let Some(text) = page.text.filter(|_| is_small || is_in_reach) else {
            return (self.on_full_page(page, look, sizes), true);
        };
        let words = Words::of(text);
        if let Some(look) = look
            && let Some(verdict) = self.on_same_page(look, &words, now)
        {
            return (verdict, false);
        }
        let nearest = self.nearest(&words);
        if let Some((at, _)) = nearest
            && let Some(verdict) = self.on_known_block(at, page.url, now)
        {
            return (verdict, false);
        }
        if !is_small {
            return (self.on_full_page(page, look, sizes), true);
        }
        let small = format!("a page of {} where {} is usual", kib(page.weight), sizes.usual());
        match nearest {
            Some((at, shared)) => {
                let may_look = page.may_look_again && look.is_none();
                let is_typical = self.families.get(at).is_some_and(|family| family.is_typical(sizes, now));
                (self.on_member(at, shared, page, may_look, now, small), is_typical)
            }
            None => {
                self.found_family(words, page, prose::excerpt(text), now);
                (if sizes.is_tentative() { Verdict::default() } else { suspect(small) }, true)
            }
        }
    }

    pub fn notes(&self, now: Moment) -> impl Iterator<Item = String> {
        self.families.iter().filter_map(move |family| {
            let what = match family.standing {
                Standing::Block => "a confirmed block page",
                Standing::Real { until } if now < until => "a small page that is real",
                _ => return None,
            };
            let excerpt = family.excerpt.as_deref().map_or_else(|| "no text".to_owned(), prose::quoted);
            Some(format!("{what} ({}): {excerpt}", kib(family.weight)))
        })
    }

    pub fn save(&self) -> pages::Lookalikes {
        pages::Lookalikes { families: self.families.iter().map(Family::save).collect(), next_id: self.next_id }
    }

    pub fn restore(stored: pages::Lookalikes) -> Self {
        let families = stored.families.into_iter().map(Family::restore).collect();
        Self { families, next_id: stored.next_id, ..Self::default() }
    }

    /// The reply is clean even when it confirms a block: the hold has been served, and the next block page is pushback.
    fn on_full_page(&mut self, page: &Page, look: Option<Look>, sizes: &Sizes) -> Verdict {
        if page.weight < sizes.small_under() {
            // It was cut off, so it says nothing.
            return Verdict::default();
        }
        self.run = (0, 0);
        self.full_pages += 1;
        let look = look.filter(|look| page.weight > look.weight.saturating_mul(2));
        let Some(family) = look.and_then(|look| self.families.iter_mut().find(|f| f.id == look.family)) else {
            return Verdict::default();
        };
        if family.standing != Standing::Block {
            family.standing = Standing::Block;
            self.dirty = true;
        }
        let evidence = "the same URL gave a full page after a hold, so the small one was a block page";
        Verdict::new(Outcome::Clean, Label::Ok, RetryAdvice::No, evidence)
    }

    /// A second look that brings the same page proves it real, provided that it waited for the hold.
    fn on_same_page(&mut self, look: Look, words: &Words, now: Moment) -> Option<Verdict> {
        let family = self.families.iter_mut().find(|family| family.id == look.family)?;
        if family.standing == Standing::Block || family.words.shared_with(words) < ALIKE || now < look.hold_ends {
            return None;
        }
        if !family.is_real(now) {
            let term = REAL_FOR.saturating_mul(4u32.saturating_pow(family.proofs.into())).min(REAL_FOR_AT_MOST);
            family.standing = Standing::Real { until: now + term };
            family.proofs = family.proofs.saturating_add(1);
            self.dirty = true;
        }
        if family.bar < SAME {
            family.bar = ALIKE;
        }
        let run = self.extend_run(look.family);
        Some(real(run))
    }

    fn on_known_block(&mut self, at: usize, url: u64, now: Moment) -> Option<Verdict> {
        let family = self.families.get_mut(at).filter(|family| family.standing == Standing::Block)?;
        family.seen = now;
        let before = family.refused.iter().position(|refused| refused.url == url).map(|at| family.refused.remove(at));
        let repeats = before.map_or(0, |before| before.repeats + u8::from(before.full_pages < self.full_pages));
        if repeats >= REPEATS_TO_ACQUIT {
            // One URL keeps getting it while others are served: the confirmation was a coincidence.
            family.standing = Standing::Real { until: now + REAL_FOR };
            family.refused.clear();
            self.dirty = true;
            return None;
        }
        family.refused.drain(..family.refused.len().saturating_sub(MAX_REFUSED - 1));
        family.refused.push(Refused { url, full_pages: self.full_pages, repeats });
        Some(Verdict::block_page("the page matches a block page that was confirmed earlier"))
    }

    fn on_member(&mut self, at: usize, shared: u8, page: &Page, may_look: bool, now: Moment, small: String) -> Verdict {
        let Some(id) = self.families.get(at).map(|family| family.id) else { return suspect(small) };
        let run = self.extend_run(id);
        let Some(family) = self.families.get_mut(at) else { return suspect(small) };
        family.seen = now;
        let doubt = LONG_RUNS.get(usize::from(family.doubts)).filter(|(length, _)| shared == SAME && run >= *length);
        let under_way = self.looks.iter().filter(|look| look.family == id).map(|look| look.hold_ends).max();
        if family.is_real(now) && doubt.is_none() && under_way.is_none_or(|hold_ends| now >= hold_ends) {
            return real(run);
        }
        if !may_look || self.looks.len() >= MAX_LOOKS || family.first_url == page.url {
            return suspect(small);
        }
        let mut verdict = Verdict::new(
            Outcome::Unrelated(pace::Signal::BlockPage),
            Label::Suspect,
            RetryAdvice::SecondLook,
            small + ", seen before",
        );
        let hold_ends = match (under_way, doubt) {
            (Some(hold_ends), _) if now < hold_ends => hold_ends,
            // The hold has been served, and this page only waits for the answer.
            (Some(hold_ends), None) => {
                verdict.report.outcome = Outcome::Unknown;
                hold_ends
            }
            (_, Some(&(_, hold))) => {
                family.doubts += 1;
                verdict.report.retry_after = Some(hold);
                now + hold.saturating_sub(SLACK)
            }
            (None, None) => {
                let is_urgent = shared == SAME && family.standing == Standing::Unjudged;
                if !((is_urgent && self.urgent.spend(now, URGENT_BURST)) || self.routine.spend(now, 1)) {
                    return Verdict { evidence: verdict.evidence, ..suspect(String::new()) };
                }
                if family.standing == Standing::Unjudged {
                    family.bar = if shared == SAME { SAME } else { shared.saturating_sub(LEEWAY).max(ALIKE) };
                }
                now + SHORTEST_HOLD.saturating_sub(SLACK)
            }
        };
        self.looks.push(Look { url: page.url, family: id, weight: page.weight, hold_ends });
        verdict
    }

    fn nearest(&self, words: &Words) -> Option<(usize, u8)> {
        let shares = self.families.iter().map(|family| (family.words.shared_with(words), family.bar)).enumerate();
        let members = shares.filter(|(_, (shared, bar))| shared >= bar.max(&ALIKE));
        members.map(|(at, (shared, _))| (at, shared)).max_by_key(|&(_, shared)| shared)
    }

    fn found_family(&mut self, words: Words, page: &Page, excerpt: Option<String>, now: Moment) {
        while self.families.len() >= MAX_FAMILIES {
            self.forget_one();
        }
        self.next_id = self.next_id.wrapping_add(1);
        let (id, weight, first_url) = (self.next_id, page.weight, page.url);
        self.families.push(Family {
            id,
            words,
            bar: ALIKE,
            weight,
            first_url,
            excerpt,
            seen: now,
            ..Family::default()
        });
        self.run = (id, 1);
    }

    /// The oldest goes, but one-off pages cannot push out verdicts, nor verdicts leave no room for newcomers.
    fn forget_one(&mut self) {
        let unjudged = self.families.iter().filter(|family| family.standing == Standing::Unjudged).count();
        let worth = |family: &Family| match family.standing {
            _ if self.looks.iter().any(|look| look.family == family.id) => 3,
            Standing::Unjudged if unjudged > MAX_FAMILIES / 3 => 0,
            Standing::Real { .. } => 1,
            Standing::Block => 2,
            Standing::Unjudged => 3,
        };
        let least = self.families.iter().enumerate().min_by_key(|(_, family)| (worth(family), family.seen));
        if let Some(at) = least.map(|(at, _)| at) {
            self.families.remove(at);
        }
    }

    fn extend_run(&mut self, family: u32) -> u32 {
        self.run = (family, if self.run.0 == family { self.run.1.saturating_add(1) } else { 1 });
        self.run.1
    }
}

impl Family {
    fn save(&self) -> pages::Family {
        let Self { id, bar, weight, first_url, proofs, doubts, .. } = *self;
        let standing = match self.standing {
            Standing::Unjudged => pages::Standing::Unjudged,
            Standing::Real { until } => pages::Standing::Real { until: WALL_CLOCK.time(until) },
            Standing::Block => pages::Standing::Block,
        };
        let (words, excerpt, seen) = (self.words.save(), self.excerpt.clone(), WALL_CLOCK.time(self.seen));
        pages::Family { id, words, bar, weight, first_url, excerpt, seen, standing, proofs, doubts }
    }

    fn restore(stored: pages::Family) -> Self {
        let pages::Family { id, words, bar, weight, first_url, excerpt, seen, standing, proofs, doubts } = stored;
        let standing = match standing {
            pages::Standing::Unjudged => Standing::Unjudged,
            pages::Standing::Real { until } => Standing::Real { until: WALL_CLOCK.moment(until) },
            pages::Standing::Block => Standing::Block,
        };
        let (words, seen) = (Words::restore(words), WALL_CLOCK.moment(seen));
        Self { id, words, bar, weight, first_url, excerpt, seen, standing, proofs, doubts, refused: Vec::new() }
    }

    fn is_real(&self, now: Moment) -> bool {
        matches!(self.standing, Standing::Real { until } if now < until)
    }

    /// Whether these may be the site's usual pages: little speaks against it, or they have outlasted every hold.
    fn is_typical(&self, sizes: &Sizes, now: Moment) -> bool {
        self.is_real(now) && (sizes.is_tentative() || usize::from(self.doubts) >= LONG_RUNS.len())
    }
}

impl Allowance {
    fn spend(&mut self, now: Moment, burst: u32) -> bool {
        let is_granted = self.0 <= now + LOOK_EVERY * (burst - 1);
        if is_granted {
            self.0 = self.0.max(now) + LOOK_EVERY;
        }
        is_granted
    }
}

fn suspect(evidence: String) -> Verdict {
    Verdict::new(Outcome::Clean, Label::Suspect, RetryAdvice::No, evidence)
}

/// A block can outlast a hold, and then every page is the same one: so a run of a "real" page stays suspect.
fn real(run: u32) -> Verdict {
    if run < SUSPECT_RUN { Verdict::default() } else { suspect(format!("the same small page {run} times in a row")) }
}

/// Pages are judged and stored by the same clock.
const WALL_CLOCK: ClockOffset = ClockOffset::NONE;

/// The share of words, in percent, from which two pages are alike.
const ALIKE: u8 = 70;
/// A third page of a kind may differ a little more than the first two did.
const LEEWAY: u8 = 10;

/// With two allowances and a hold of about 1.1 s, second looks take under 2.5% of a long crawl.
const LOOK_EVERY: Duration = Duration::from_secs(90);
const URGENT_BURST: u32 = 2;

/// The controller's shortest hold, and how much earlier it may seem to end on the wall clock.
const SHORTEST_HOLD: Duration = Duration::from_secs(1);
const SLACK: Duration = Duration::from_millis(100);

/// After this, a second look is taken to be abandoned. It is one and a half intervals at the default `min_rate`.
const LOOK_PATIENCE: Duration = Duration::from_secs(900);

/// "Real" lasts four times as long with each proof.
const REAL_FOR: Duration = Duration::from_secs(60);
const REAL_FOR_AT_MOST: Duration = Duration::from_secs(6 * 3600);

/// Two sightings and the second look.
const SUSPECT_RUN: u32 = 3;

/// Unbroken runs of one page that earn it a longer hold, once each. At 20 pages a second each costs less than the run.
const LONG_RUNS: [(u32, Duration); 3] =
    [(64, Duration::from_secs(3)), (512, Duration::from_secs(15)), (4096, Duration::from_secs(60))];

/// With the default two retries, the page reaches the client on the last.
const REPEATS_TO_ACQUIT: u8 = 2;

const MAX_FAMILIES: usize = 24;
const MAX_LOOKS: usize = 64;
const MAX_REFUSED: usize = 8;
