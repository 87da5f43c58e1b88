//! Telling a site that drops requests from one that is still working on them.
//!
//! A silent request alone shows neither. The site is dropping if a control goes unanswered too, or if other requests
//! do where answers used to be quick.

use std::time::Duration;

use pace::{ExitId, Moment};

#[derive(Debug, Default)]
pub struct Stalls {
    site: Speed,
    /// By a hash of the route's template, the latest first.
    routes: [(u32, Speed); ROUTES],
    /// Most origins never have a stall.
    log: Option<Box<Log>>,
}

/// A request that has been silent for longer than a page takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stall {
    pub exit: ExitId,
    pub url: u64,
    pub route: u32,
    pub sent: Moment,
    pub is_control: bool,
}

/// How long an answer took.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delay {
    Quick,
    /// It came after its request had stalled.
    Late,
    /// It came after its request could have been taken for dropped.
    Overdue,
}

#[derive(Clone, Copy, Debug, Default)]
struct Speed {
    /// Quick answers in a row.
    quick_run: u8,
    was_last_slow: bool,
    /// It has given an overdue answer, so silence is not unusual until `quick_run` is full.
    has_heavy_queries: bool,
}

#[derive(Debug, Default)]
struct Log {
    waiting: Vec<Stall>,
    /// Those that were given up on, and when. The oldest first.
    unanswered: Vec<(Stall, Moment)>,
    next_control: Option<(ExitId, Moment)>,
}

impl Stalls {
    pub fn on_answer(&mut self, route: u32, delay: Delay) {
        let known = self.routes.iter().position(|(known, _)| *known == route);
        self.routes[..=known.unwrap_or(ROUTES - 1)].rotate_right(1);
        if known.is_none() {
            self.routes[0] = (route, Speed::default());
        }
        self.routes[0].1.on_answer(delay);
        self.site.on_answer(delay);
    }

    pub fn begin(&mut self, stall: Stall) {
        self.log.get_or_insert_default().waiting.push(stall);
    }

    /// `given_up` is the time, if it was waited for in vain.
    pub fn end(&mut self, stall: &Stall, given_up: Option<Moment>) {
        let log = self.log.get_or_insert_default();
        if let Some(position) = log.waiting.iter().position(|waiting| waiting == stall) {
            log.waiting.swap_remove(position);
        }
        log.unanswered.extend(given_up.map(|at| (*stall, at)));
        log.unanswered.drain(..log.unanswered.len().saturating_sub(MAX_UNANSWERED));
    }

    /// Whether to send a control for this stall. One serves all that stall before `until`.
    pub fn claim_control(&mut self, stall: &Stall, now: Moment, until: Moment) -> bool {
        let is_expected = self.speed_of(stall.route).was_last_slow;
        let log = self.log.get_or_insert_default();
        if is_expected || log.next_control.is_some_and(|(exit, at)| exit == stall.exit && now < at) {
            return false;
        }
        log.next_control = Some((stall.exit, until));
        true
    }

    pub fn is_dropped(&self, stall: &Stall, now: Moment) -> bool {
        let Some(log) = &self.log else { return false };
        let is_on_exit = |other: &&Stall| other.exit == stall.exit;
        let waiting = || log.waiting.iter().filter(is_on_exit).filter(|other| *other != stall);
        let unanswered_since = |since: Moment| {
            log.unanswered.iter().filter(move |(_, at)| *at >= since).map(|(other, _)| other).filter(is_on_exit)
        };
        if waiting().chain(unanswered_since(stall.sent)).any(|other| other.is_control) {
            return true;
        }
        // A query is as slow each time, so its earlier attempts are no evidence.
        let unanswered = || unanswered_since(now - REMEMBERED_FOR).filter(|other| other.url != stall.url);
        let speed = self.speed_of(stall.route);
        if speed.is_quick() {
            return waiting().count() >= speed.witnesses_needed()
                || unanswered().any(|other| self.speed_of(other.route).is_quick());
        }
        // Where each page has a template of its own, no route has a record. Heavy queries would share one.
        let mut routes: Vec<_> = waiting().chain(unanswered()).map(|other| other.route).collect();
        routes.retain(|&route| route != stall.route);
        routes.sort_unstable();
        routes.dedup();
        self.site.is_quick() && routes.len() >= OTHER_ROUTES
    }

    fn speed_of(&self, route: u32) -> Speed {
        self.routes.iter().find(|(known, _)| *known == route).map_or_else(Speed::default, |(_, speed)| *speed)
    }
}

impl Speed {
    fn on_answer(&mut self, delay: Delay) {
        self.was_last_slow = delay != Delay::Quick;
        self.quick_run = if self.was_last_slow { 0 } else { self.quick_run.saturating_add(1) };
        if delay == Delay::Overdue {
            self.has_heavy_queries = true;
        } else if self.quick_run == u8::MAX {
            self.has_heavy_queries = false;
        }
    }

    fn is_quick(self) -> bool {
        self.quick_run >= SHORT_RUN && !self.has_heavy_queries
    }

    /// How many other requests must be silent at the same time.
    fn witnesses_needed(self) -> usize {
        if self.quick_run >= LONG_RUN { 1 } else { 2 }
    }
}

const ROUTES: usize = 4;
const SHORT_RUN: u8 = 3;
const LONG_RUN: u8 = 20;
const OTHER_ROUTES: usize = 2;
const MAX_UNANSWERED: usize = 16;
const REMEMBERED_FOR: Duration = Duration::from_secs(3600);

#[cfg(test)]
mod tests {
    use super::*;

    const PAGES: u32 = 1;
    const QUERIES: u32 = 2;

    fn at(second: u64) -> Moment {
        Moment::from_unix(Duration::from_secs(100_000 + second))
    }

    fn stall(route: u32, url: u64) -> Stall {
        Stall { exit: ExitId(1), url, route, sent: at(0), is_control: false }
    }

    /// A site whose pages have been quick, with these requests silent now.
    fn site_with(silent: &[Stall]) -> Stalls {
        let mut stalls = Stalls::default();
        (0..5).for_each(|_| stalls.on_answer(PAGES, Delay::Quick));
        silent.iter().for_each(|stall| stalls.begin(*stall));
        stalls
    }

    fn is_first_dropped(silent: &[Stall]) -> bool {
        site_with(silent).is_dropped(&silent[0], at(60))
    }

    #[test]
    fn several_silent_pages_are_dropped_and_several_heavy_queries_are_not() {
        assert!(!is_first_dropped(&[1, 2].map(|url| stall(PAGES, url))));
        assert!(is_first_dropped(&[1, 2, 3].map(|url| stall(PAGES, url))));
        assert!(is_first_dropped(&[11, 12, 13].map(|route| stall(route, route.into()))));
        assert!(!is_first_dropped(&[1, 2, 3, 4].map(|url| stall(QUERIES, url))));
    }

    #[test]
    fn requests_to_one_url_count_for_each_other_but_an_earlier_attempt_does_not() {
        let calls = [0, 1, 2].map(|second| Stall { sent: at(second), ..stall(PAGES, 1) });
        assert!(is_first_dropped(&calls));
        let mut stalls = site_with(&calls[..2]);
        stalls.end(&calls[0], Some(at(60)));
        assert!(!stalls.is_dropped(&calls[1], at(61)));
    }

    #[test]
    fn after_many_quick_pages_two_silent_ones_are_enough() {
        let mut stalls = site_with(&[stall(PAGES, 1)]);
        (0..20).for_each(|_| stalls.on_answer(PAGES, Delay::Quick));
        assert!(!stalls.is_dropped(&stall(PAGES, 1), at(60)));
        stalls.begin(stall(PAGES, 2));
        assert!(stalls.is_dropped(&stall(PAGES, 1), at(60)));
    }

    #[test]
    fn a_silent_control_counts_on_its_own_exit_and_in_its_own_time() {
        let (query, control) = (stall(QUERIES, 1), Stall { is_control: true, ..stall(PAGES, 2) });
        assert!(!is_first_dropped(&[query, Stall { exit: ExitId(2), ..control }]));
        let mut stalls = site_with(&[query, control]);
        assert!(stalls.is_dropped(&query, at(60)));
        stalls.end(&control, Some(at(75)));
        assert!(stalls.is_dropped(&query, at(75)));
        assert!(!stalls.is_dropped(&Stall { sent: at(80), ..query }, at(140)));
    }

    #[test]
    fn a_page_that_was_never_answered_counts_for_an_hour() {
        let (lost, next) = (stall(PAGES, 1), stall(PAGES, 2));
        let mut stalls = site_with(&[lost]);
        stalls.end(&lost, Some(at(600)));
        assert_eq!([700, 4300].map(|second| stalls.is_dropped(&next, at(second))), [true, false]);
    }

    #[test]
    fn an_overdue_answer_shows_that_silence_is_work() {
        let silent = [1, 2, 3].map(|url| stall(PAGES, url));
        let mut stalls = site_with(&silent);
        stalls.on_answer(PAGES, Delay::Overdue);
        assert!(!stalls.claim_control(&silent[0], at(15), at(60)));
        (0..50).for_each(|_| stalls.on_answer(PAGES, Delay::Quick));
        assert!(!stalls.is_dropped(&silent[0], at(60)));
    }

    #[test]
    fn requests_that_stall_together_share_a_control() {
        let mut stalls = site_with(&[]);
        let claims = [15, 16, 75].map(|second| stalls.claim_control(&stall(QUERIES, second), at(second), at(60)));
        assert_eq!(claims, [true, false, true]);
    }
}
