//! What is known about one kind of reply, and how each sighting and each test changes that.

use std::time::Duration;

use pace::Moment;

use super::acquittal::{Acquittal, Ground};
use super::frequency::Frequency;
use super::kind::{Kind, Observation};
use super::words::{ALIKE, SAME};
use crate::{KindId, Role};

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Record {
    pub id: KindId,
    pub kind: Kind,
    /// The share of words that makes a page one of this kind. A verdict on identical pages covers only those, since a
    /// block page and "no results" may differ in one sentence of a shared layout.
    pub bar: u8,
    pub weight: u64,
    pub is_small: bool,
    pub last_url: u64,
    pub seen: Moment,
    pub standing: Standing,
    /// It first came from a folder that had been answering well, so it may stand in the place of good replies.
    pub displaces: bool,
    /// How many times it has been found real.
    pub proofs: u8,
    /// How many of [`LONG_RUNS`] it has had.
    pub long_runs: u8,
    pub acquittals: u8,
    /// Since it was last put in doubt.
    pub tally: Tally,
    pub test: Option<Test>,
    pub frequency: Frequency,
    /// Tests of the present surge in its share. Each doubles the excess that the next one takes.
    surge_tests: u8,
    /// How many times it has been put down to chance.
    chances: u8,
    failed_control: Option<FailedControl>,
    acquittal: Acquittal,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Standing {
    /// Seen at one URL, or too seldom to matter.
    #[default]
    Unjudged,
    /// What the site has given from the start, or gives most of the time.
    Usual,
    Undecided,
    /// It comes now and then at any rate, and another attempt does better.
    Chance,
    Real {
        until: Moment,
    },
    /// A control got it too, and nothing has been answered well since.
    Shut {
        since: Moment,
        /// The cookies that were refused, while the end of a session could explain it.
        session: Option<u64>,
    },
    /// `proved` once one URL has been answered well, then with this kind, and then well again.
    Refusal {
        proved: bool,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Tally {
    pub tests: u8,
    pub controls_passed: u8,
    pub controls_failed: u8,
    pub stayed: u8,
    pub changed: u8,
}

/// A test under way.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Test {
    pub has_controls: bool,
    /// It renews a verdict, so one agreeing result is enough.
    pub is_renewal: bool,
    /// Set while something in the plan has yet to give a usable answer.
    pub awaited: u8,
    pub has_failed: bool,
    pub has_changed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct FailedControl {
    url: u64,
    folder: u64,
}

/// What the origin as a whole says about a sighting.
#[derive(Clone, Copy)]
pub(super) struct Context {
    /// The count of its replies, and of the good ones.
    pub position: u64,
    pub good_replies: u64,
    /// It has given a good reply that cannot be of this kind.
    pub has_others: bool,
    pub has_control: bool,
    /// This URL has lately been answered well.
    pub was_good: bool,
}

/// What the experiments so far make of one reply.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Finding {
    pub class: Class,
    /// The kind to test, or to wait for a verdict on.
    pub doubt: Option<KindId>,
    /// The reply has shown a kind with this status to be a refusal, and the rate has not been cut for it yet.
    pub convicts: Option<u16>,
    /// Pushback since then was not about the rate.
    pub retracts: Option<Moment>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Class {
    /// It is like no other reply, or it is the usual one.
    #[default]
    Ordinary,
    /// Not a refusal, but not one of the site's good replies either.
    Real,
    /// `is_marked` if the client should be told.
    Doubtful {
        is_marked: bool,
    },
    Shut,
    Refusal {
        proved: bool,
    },
}

impl Record {
    pub fn new(id: KindId, kind: Kind, reply: &Observation, displaces: bool) -> Self {
        let (weight, is_small) = (reply.weight.unwrap_or(0), reply.is_small);
        Self { id, kind, bar: if is_small { ALIKE } else { SAME }, weight, is_small, displaces, ..Self::default() }
    }

    /// The weight by which its replies can be told before they are read.
    pub fn telling_weight(&self) -> Option<u64> {
        self.kind.is_success().then_some(self.weight)
    }

    /// Whether it comes as refusals do once a limit is passed: far more often than it used to, or at even gaps.
    pub fn is_dense(&self, position: u64) -> bool {
        self.frequency.excess(position) >= self.dense_excess() || self.is_evenly_spaced()
    }

    pub fn failed_url(&self) -> Option<u64> {
        self.failed_control.map(|control| control.url)
    }

    /// `shared` is the share of words that the reply has in common with this kind.
    pub fn on_sighting(&mut self, reply: &Observation, shared: u8, cx: Context) -> Finding {
        let head = reply.head;
        let counts = match head.role {
            Role::Control(Some(id)) if id == self.id => true,
            Role::Request | Role::Control(_) => head.url != self.last_url || self.frequency.run() == 0,
            Role::Repeat(_) => false,
            // A probe has one URL, whose page may change for good reasons.
            Role::Probe => !self.kind.is_success() || reply.is_small,
        };
        let gap = if counts { self.count(cx.position) } else { None };
        self.last_url = head.url;
        self.seen = head.now;
        match self.standing {
            Standing::Unjudged if gap.is_some_and(|gap| gap <= MAX_FIRST_GAP) => self.on_second_url(shared, cx),
            Standing::Usual if !self.is_still_usual(cx) => self.standing = Standing::Unjudged,
            Standing::Real { .. } if self.has_become_usual(cx) => self.standing = Standing::Usual,
            _ => {}
        }
        match head.role {
            Role::Control(Some(id)) if id == self.id => self.on_control_got_it(reply, cx),
            Role::Control(None) if matches!(self.standing, Standing::Refusal { .. }) => self.note_failed_control(reply),
            Role::Probe if counts && cx.was_good => self.on_probe_got_it(reply, cx),
            Role::Repeat(id) if id == self.id => self.on_repeat_stayed(),
            _ => {}
        }
        let retracts = self.check_conviction(reply, gap, cx);
        if let Standing::Shut { session, .. } = &mut self.standing {
            // New cookies fare no better, so it is not the session.
            session.take_if(|cookies| *cookies != head.sender.cookies);
        }
        let mut finding = Finding { retracts, ..self.classify(head.now, counts, cx) };
        if head.role == Role::Repeat(self.id) {
            finding.doubt = Some(self.id);
        }
        finding
    }

    /// Counts a reply that was not read, and whose weight is that of this kind.
    pub fn count_unread(&mut self, position: u64) {
        self.count(position);
    }

    /// Takes in a reply of another kind that the site answered well.
    pub fn on_good_reply(&mut self, reply: &Observation, position: u64, finding: &mut Finding) {
        let head = reply.head;
        if head.role == Role::Control(Some(self.id)) {
            self.tally.controls_passed = self.tally.controls_passed.saturating_add(1);
            self.on_result();
        }
        let Some(failed) = self.failed_control else { return self.acquittal.on_good_reply(head.url) };
        match self.standing {
            Standing::Shut { since, session: Some(cookies) } if cookies != head.sender.cookies => {
                finding.retracts = Some(since);
                self.trust(head.now);
            }
            // Public pages stay open when a session ends.
            Standing::Shut { session: Some(_), .. } if failed.folder != reply.sample.folder => {}
            Standing::Shut { .. } => self.convict(failed.url == head.url, head.now),
            Standing::Refusal { proved: false } if failed.url == head.url => self.convict(true, head.now),
            Standing::Undecided if failed.url == head.url && self.is_dense(position) => {
                finding.convicts = Some(self.kind.status);
                self.convict(true, head.now);
            }
            _ => {}
        }
        self.failed_control.take_if(|failed| failed.url == head.url);
        self.acquittal.on_good_reply(head.url);
    }

    /// The request that got this kind has been sent again, and has got an ordinary reply.
    pub fn on_repeat_changed(&mut self, now: Moment, position: u64, finding: &mut Finding) {
        let Some(test) = &mut self.test else { return };
        test.has_changed = true;
        // A job that has finished changes too. It does not answer with these statuses, or displace good replies.
        let is_error = self.kind.status == 403 || self.kind.status >= 500;
        let is_enough = self.acquittals == 0 && (is_error || self.displaces && !test.has_controls);
        self.tally.changed = self.tally.changed.saturating_add(1);
        self.on_result();
        if self.standing == Standing::Undecided && is_enough && self.is_dense(position) {
            finding.convicts = Some(self.kind.status);
            self.convict(false, now);
        }
    }

    /// Whether a sighting should start a test now.
    pub fn is_due(&self, now: Moment, position: u64, has_control: bool) -> bool {
        let threshold = self.dense_excess() * f32::from(1u16 << self.surge_tests.min(8));
        let has_surged = self.frequency.excess(position) >= threshold;
        match self.standing {
            Standing::Undecided => true,
            Standing::Chance => has_surged || self.is_evenly_spaced(),
            Standing::Real { until } => now >= until || has_surged || !has_control && self.long_run_pause().is_some(),
            Standing::Unjudged | Standing::Usual | Standing::Shut { .. } | Standing::Refusal { .. } => false,
        }
    }

    /// Starts a test with so many controls. Returns how long the repeat should wait.
    pub fn begin_test(&mut self, controls: u8, has_repeat: bool, now: Moment) -> Duration {
        let is_renewal = matches!(self.standing, Standing::Real { .. });
        match self.standing {
            Standing::Real { until } if now >= until => self.proofs = self.proofs.saturating_add(1),
            Standing::Real { .. } | Standing::Chance => self.surge_tests = self.surge_tests.saturating_add(1),
            _ => {}
        }
        if self.standing != Standing::Undecided {
            self.doubt();
        }
        let (has_controls, awaited) = (controls > 0, controls + u8::from(has_repeat));
        self.test = Some(Test { has_controls, is_renewal, awaited, ..Test::default() });
        self.tally.tests = self.tally.tests.saturating_add(1);
        if has_controls {
            return Duration::ZERO;
        }
        // With nothing to compare it with, the repeat shows something only if a limiter has had time to recover.
        let Some(pause) = self.long_run_pause() else { return SHORT_PAUSE };
        self.long_runs += 1;
        pause
    }

    /// Ends a test, and weighs it if it gave all its answers.
    pub fn end_test(&mut self, now: Moment, position: u64) {
        let Some(test) = self.test.take() else { return };
        if self.standing != Standing::Undecided {
            return;
        }
        let Tally { tests, stayed, changed, .. } = self.tally;
        let has_stayed = test.awaited == 0 && !test.has_failed && !test.has_changed;
        // Where the request cannot be sent again, a test that found nothing against the kind counts as a stay.
        let lead = i16::from(tests) - i16::from(self.tally.controls_failed) - 2 * i16::from(changed);
        let is_sparse = self.frequency.excess(position) < self.dense_excess() - 1.0 && !self.is_evenly_spaced();
        if has_stayed && (test.is_renewal || lead >= DECISIVE) || tests >= MAX_TESTS && stayed > 0 {
            self.trust(now);
        } else if tests >= MAX_TESTS || lead <= -DECISIVE && is_sparse {
            self.become_chance();
        }
    }

    fn dense_excess(&self) -> f32 {
        if self.chances > 0 { 2.0 * DENSE } else { DENSE }
    }

    /// It takes twice as many gaps each time, since over a long crawl chance has even spells too.
    fn is_evenly_spaced(&self) -> bool {
        self.chances > 0 && self.frequency.even_gaps() >= EVEN_GAPS << (self.chances - 1).min(16)
    }

    fn count(&mut self, position: u64) -> Option<u64> {
        let is_trusted = matches!(self.standing, Standing::Usual | Standing::Real { .. } | Standing::Chance);
        if self.frequency.excess(position) == 0.0 {
            self.surge_tests = 0;
        }
        self.frequency.add(position, if is_trusted { 1.0 } else { MAX_UNTRUSTED_DRAIN })
    }

    fn on_second_url(&mut self, shared: u8, cx: Context) {
        if self.is_small {
            self.bar = if shared == SAME { SAME } else { shared.saturating_sub(LEEWAY).max(ALIKE) };
        }
        if cx.has_others || self.is_small {
            self.doubt();
        } else {
            self.standing = Standing::Usual;
        }
    }

    fn is_still_usual(&self, cx: Context) -> bool {
        !cx.has_others || self.kind.is_success() && self.frequency.share(cx.position) >= USUAL_SHARE / 2.0
    }

    /// A run of refusals can reach that share too, but not while controls pass or through every pause.
    fn has_become_usual(&self, cx: Context) -> bool {
        let is_vouched_for = self.tally.controls_passed > 0 || !self.displaces || self.next_long_run().is_none();
        let is_common = cx.position >= USUAL_REPLIES && self.frequency.share(cx.position) >= USUAL_SHARE;
        self.kind.is_success() && is_vouched_for && is_common
    }

    fn on_control_got_it(&mut self, reply: &Observation, cx: Context) {
        self.frequency.emphasise();
        self.note_failed_control(reply);
        self.on_result();
        if let Some(test) = &mut self.test {
            test.has_failed = true;
        }
        if self.standing == Standing::Undecided && self.is_dense(cx.position) {
            let cookies = reply.head.sender.cookies;
            self.standing = Standing::Shut { since: reply.head.now, session: (cookies != 0).then_some(cookies) };
        }
    }

    /// A probe's URL is its own control.
    fn on_probe_got_it(&mut self, reply: &Observation, cx: Context) {
        self.note_failed_control(reply);
        if self.is_dense(cx.position) && !matches!(self.standing, Standing::Shut { .. } | Standing::Refusal { .. }) {
            self.standing = Standing::Shut { since: reply.head.now, session: None };
        }
    }

    fn note_failed_control(&mut self, reply: &Observation) {
        self.failed_control = Some(FailedControl { url: reply.head.url, folder: reply.sample.folder });
        self.tally.controls_failed = self.tally.controls_failed.saturating_add(1);
    }

    fn on_repeat_stayed(&mut self) {
        // Chance seldom strikes twice.
        if self.standing == Standing::Chance {
            self.doubt();
        }
        self.tally.stayed = self.tally.stayed.saturating_add(1);
        self.on_result();
    }

    fn on_result(&mut self) {
        if let Some(test) = &mut self.test {
            test.awaited = test.awaited.saturating_sub(1);
        }
    }

    /// Acquits a refusal if this sighting gives ground for that, and returns since when it was wrongly taken for one.
    fn check_conviction(&mut self, reply: &Observation, gap: Option<u64>, cx: Context) -> Option<Moment> {
        let head = reply.head;
        let Standing::Refusal { proved } = self.standing else { return None };
        let by_url = match head.role {
            Role::Probe => return None,
            Role::Control(_) => None,
            _ => self.acquittal.by_url(head.url, cx.good_replies, head.now),
        };
        match by_url.or_else(|| self.acquittal.by_rate(gap?, proved, head.now))? {
            Ground::SameUrl { since } => {
                self.acquittals = self.acquittals.saturating_add(1);
                self.doubt();
                Some(since)
            }
            Ground::AnyRate { since } => {
                self.acquittals = self.acquittals.max(1);
                self.become_chance();
                Some(since)
            }
        }
    }

    fn classify(&self, now: Moment, counts: bool, cx: Context) -> Finding {
        let has_displaced_all =
            !cx.has_control && self.frequency.run() >= SUSPECT_RUN && self.next_long_run().is_some();
        let is_marked = self.is_small || has_displaced_all || self.is_dense(cx.position);
        let is_routine = self.test.is_some_and(|test| test.is_renewal && !test.has_failed)
            && !has_displaced_all
            && !self.is_dense(cx.position);
        let is_due = counts && self.is_due(now, cx.position, cx.has_control);
        let (class, is_in_doubt) = match self.standing {
            Standing::Unjudged | Standing::Usual => (Class::Ordinary, false),
            Standing::Undecided if is_routine => (Class::Real, counts),
            Standing::Undecided => (Class::Doubtful { is_marked }, counts),
            Standing::Real { .. } if has_displaced_all => (Class::Doubtful { is_marked }, is_due),
            Standing::Real { .. } => (Class::Real, is_due),
            Standing::Chance => (Class::Real, counts),
            Standing::Shut { .. } => (Class::Shut, true),
            Standing::Refusal { proved } => (Class::Refusal { proved }, false),
        };
        Finding { class, doubt: is_in_doubt.then_some(self.id), ..Finding::default() }
    }

    /// A run of 403s is backed off from without this.
    fn next_long_run(&self) -> Option<(u32, Duration)> {
        LONG_RUNS.get(usize::from(self.long_runs)).copied().filter(|_| self.displaces && self.kind.status != 403)
    }

    fn long_run_pause(&self) -> Option<Duration> {
        self.next_long_run().filter(|&(length, _)| self.frequency.run() >= length).map(|(_, pause)| pause)
    }

    fn doubt(&mut self) {
        self.standing = Standing::Undecided;
        self.tally = Tally::default();
    }

    fn trust(&mut self, now: Moment) {
        let term = REAL_FOR.saturating_mul(4u32.saturating_pow(self.proofs.into())).min(REAL_FOR_AT_MOST);
        self.standing = Standing::Real { until: now + term };
        self.failed_control = None;
    }

    pub fn become_chance(&mut self) {
        self.standing = Standing::Chance;
        self.chances = self.chances.saturating_add(1);
    }

    fn convict(&mut self, proved: bool, now: Moment) {
        // Some URLs get it for real and the others as a refusal, so only a test can tell each time.
        if self.acquittals >= MAX_ACQUITTALS {
            return self.doubt();
        }
        if !matches!(self.standing, Standing::Refusal { .. }) {
            self.acquittal = Acquittal::since(now);
        }
        self.standing = Standing::Refusal { proved };
    }
}

/// The excess that four sightings close together reach, or two and a control.
const DENSE: f32 = 3.0;
/// By chance, so many gaps in a row are even once in several hundred times.
const EVEN_GAPS: u32 = 8;
/// A kind that has not been cleared is dense above a share of a fifth, however long it has been so.
const MAX_UNTRUSTED_DRAIN: f32 = 0.2;
/// Two sightings with more replies between them are too rare to be worth a test.
const MAX_FIRST_GAP: u64 = 64;
/// A third small page of a kind may differ a little more than the first two did, in percent.
const LEEWAY: u8 = 10;
/// A real kind with this share is the site's usual reply, until its share has halved.
const USUAL_SHARE: f32 = 0.6;
/// Fewer replies, as just after a restart, show no share.
const USUAL_REPLIES: u64 = 16;

/// By how many the tests that point one way must outnumber those that point the other.
const DECISIVE: i16 = 3;
/// A limiter that refuses a fifth of all requests misses the controls of so many tests once in fifty times.
const MAX_TESTS: u8 = 6;
const MAX_ACQUITTALS: u8 = 2;

/// "Real" lasts four times as long with each proof.
const REAL_FOR: Duration = Duration::from_secs(60);
pub(super) const REAL_FOR_AT_MOST: Duration = Duration::from_secs(6 * 3600);

/// Sites count in whole seconds.
const SHORT_PAUSE: Duration = Duration::from_secs(1);
/// Without a control, this many in a row may be a block.
const SUSPECT_RUN: u32 = 8;
/// The lengths of such a run that earn it a longer pause, once each.
const LONG_RUNS: [(u32, Duration); 3] =
    [(16, Duration::from_secs(4)), (64, Duration::from_secs(20)), (256, Duration::from_secs(60))];
