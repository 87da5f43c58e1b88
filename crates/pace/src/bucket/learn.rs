//! What a bucket makes of each answer.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Bucket;
use crate::latency::Trend;
use crate::noise::Noise;
use crate::staircase::{Progress, Staircase};
use crate::strain::Strain;
use crate::terms::{Journal, Terms};
use crate::ticket::Retry;
use crate::trace::Trip;
use crate::{EventKind, Kind, Moment, Outcome, Phase, RateMode, Report, Signal, StaircaseView, Ticket, Trigger};

/// What the origin needs to know of an answer, beyond its events.
#[derive(Debug, Default)]
pub(crate) struct Lesson {
    /// The site refused a rate that was thought safe.
    pub surprised: bool,
    /// And not for the first time lately: the knee is in doubt.
    pub remeasure: bool,
    /// The first clean answer after a refusal.
    pub reopened: bool,
    pub outage_over: bool,
    pub finished: Option<Box<StaircaseView>>,
}

/// What a bucket remembers of pushback. Most never meet any.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Trouble {
    /// Requests sent before this belong to a wave that has already been acted on.
    reacted_at: Moment,
    incident: Option<Incident>,
    /// For how long the site kept refusing last time.
    known_shut: Duration,
    /// The last cut while cruising.
    cut_at: Option<Moment>,
    /// Grows with each refusal that comes out of the blue at a rate thought safe.
    doubt: u8,
    noise: Option<Noise>,
    /// This staircase has started over after an outage, and will not again.
    excused: bool,
}

/// The time from a refusal to the next clean answer.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Incident {
    signal: Signal,
    since: Moment,
    last_refusal: Moment,
    /// The last hold that we chose ourselves.
    backoff: Duration,
    /// What it adds to the doubt if the next request passes. `None` if it says nothing either way.
    doubt: Option<u8>,
}

impl Trouble {
    pub fn close_search(&mut self) {
        (self.cut_at, self.excused) = (None, false);
    }

    pub fn is_noisy(&self) -> bool {
        self.noise.is_some()
    }

    pub fn open_incident(&self) -> Option<(Signal, Moment)> {
        self.incident.map(|incident| (incident.signal, incident.since))
    }
}

impl Bucket {
    pub fn learn(&mut self, ticket: &mut Ticket, report: &Report, terms: &Terms, journal: &mut Journal) -> Lesson {
        if let Some(staircase) = &mut self.staircase
            && ticket.want.kind != Kind::Robots
            && report.outcome != Outcome::Unknown
        {
            staircase.tally(report);
        }
        let mut answer = Answer { bucket: self, ticket, report, terms, journal, lesson: Lesson::default() };
        answer.judge();
        let mut lesson = answer.lesson;
        if let (Outcome::Failure(_), Retry::AfterHold) = (report.outcome, ticket.retry) {
            ticket.retry = Retry::Charged { not_before: terms.now };
        }
        if self.staircase().is_some_and(Staircase::is_in_vain) {
            lesson.finished = self.stop(terms, journal);
        }
        lesson
    }

    /// Starts the staircase that [`Lesson::remeasure`] asked for.
    pub fn remeasure(&mut self, terms: &Terms, journal: &mut Journal) {
        if let (RateMode::Auto, None, Some(rate)) = (terms.mode, &self.staircase, self.rate(terms)) {
            self.start(Staircase::search(Trigger::Failures, rate, terms), terms, journal);
        }
    }

    /// Holds for as long as the site asked, up to `max_hold`.
    pub fn hold_as_asked(&mut self, span: Duration, terms: &Terms, journal: &mut Journal) {
        self.hold_for(span, true, terms, journal);
    }

    fn hold_for(&mut self, span: Duration, asked: bool, terms: &Terms, journal: &mut Journal) {
        let was_held = self.hold.until() > terms.now + span / 2;
        let span = journal.dice.pad(span).min(terms.policy.max_hold);
        if self.hold.extend(terms.now, span, asked) {
            journal.dirty = true;
            if !was_held {
                journal.tell(terms.now, self.exit, EventKind::Held { span, asked });
            }
        }
    }
}

/// One answer on its way through a bucket.
struct Answer<'a> {
    bucket: &'a mut Bucket,
    ticket: &'a mut Ticket,
    report: &'a Report,
    terms: &'a Terms<'a>,
    journal: &'a mut Journal,
    lesson: Lesson,
}

impl Answer<'_> {
    fn judge(&mut self) {
        let incident = self.incident().filter(|_| !self.is_stale());
        // Retries of a few broken pages would add up to a trip.
        let counts = !self.is_stale() && self.ticket.want.kind != Kind::Retry;
        match self.report.outcome {
            Outcome::Clean => self.accepted(),
            Outcome::Pushback(signal) => self.refused(signal),
            Outcome::Failure(signal) if incident.is_some() || counts && self.bucket.strain.fail() => {
                self.refused(signal)
            }
            Outcome::Failure(_) => {
                let delay = self.report.retry_after.unwrap_or_default().min(self.terms.policy.max_hold);
                self.ticket.retry = Retry::Charged { not_before: self.terms.now + delay };
            }
            Outcome::Denial(signal) => {
                let prolongs = incident.is_some_and(|incident| incident.signal == signal || signal.suggests_outage());
                if prolongs || counts && self.bucket.answered && self.bucket.strain.deny() {
                    self.refused(signal);
                }
            }
            Outcome::Unrelated(signal) => self.back_off(signal),
            Outcome::SecondLook => {
                self.ticket.retry = Retry::AfterHold;
                let span = self.shortest_hold().max(self.report.retry_after.unwrap_or_default());
                self.bucket.hold_for(span, false, self.terms, self.journal);
            }
            Outcome::Unknown => {}
        }
    }

    fn accepted(&mut self) {
        if self.bucket.hold.is_tested_by(self.ticket.sent) {
            self.bucket.hold.lift(self.terms.now);
            self.reopened();
        }
        if let Some(span) = self.report.retry_after {
            self.bucket.hold_as_asked(span, self.terms, self.journal);
        }
        if self.ticket.want.kind == Kind::Robots {
            return;
        }
        self.bucket.answered = true;
        self.bucket.clean_run = self.bucket.clean_run.saturating_add(1);
        self.bucket.strain.clean();
        if let Some(trouble) = self.bucket.trouble.as_mut().filter(|_| Noise::is_disproved_by(self.bucket.clean_run)) {
            (trouble.noise, trouble.doubt) = (None, 0);
        }
        self.bucket.overlap.accept(self.ticket.overlap);
        match self.latency_trend() {
            Trend::Steady => self.advance(),
            Trend::Pending => self.bucket.staircase.iter_mut().for_each(|staircase| staircase.note(self.ticket)),
            Trend::Rising => {
                self.tell(EventKind::Pushback { signal: Signal::Latency });
                self.slow_down(Signal::Latency);
            }
            Trend::Unmoved => {
                self.tell(EventKind::SlowAnyway { baseline: self.bucket.latency.baseline().unwrap_or_default() });
                self.take_back();
            }
        }
    }

    fn latency_trend(&mut self) -> Trend {
        match (self.report.latency, self.ticket.rate) {
            (Some(latency), Some(rate)) if !self.is_stale() => {
                self.bucket.latency.observe(latency, rate, self.bucket.staircase.is_none())
            }
            _ => Trend::Steady,
        }
    }

    fn advance(&mut self) {
        if let Some(staircase) = &mut self.bucket.staircase {
            let progress = staircase.accept(self.ticket, self.terms);
            self.follow(progress);
        } else if let Some(rate) = self.ticket.rate.filter(|_| !self.is_stale())
            && self.bucket.aimd.grow(rate, self.window(), self.ticket.missed)
        {
            self.tell(EventKind::Recovered { rate: self.bucket.rate(self.terms).unwrap_or(rate) });
        }
    }

    /// The first clean answer after a hold. How long the site was shut says what the refusal was.
    fn reopened(&mut self) {
        let window = self.window();
        let Some(trouble) = &mut self.bucket.trouble else { return };
        let Some(incident) = trouble.incident.take() else { return };
        let shut_for = self.ticket.sent.since(incident.since);
        self.journal.dirty = true;
        self.lesson.reopened = true;
        trouble.known_shut = incident.last_refusal.since(incident.since);
        trouble.doubt = match incident.doubt {
            Some(doubt) if doubt > 0 && incident.last_refusal == incident.since => trouble.doubt.saturating_add(doubt),
            Some(_) => trouble.doubt / 2,
            None => trouble.doubt,
        };
        if incident.signal.suggests_outage() && shut_for > window && incident.last_refusal > incident.since {
            trouble.cut_at = None;
            if let Some(staircase) = &mut self.bucket.staircase {
                if std::mem::replace(&mut trouble.excused, true) {
                    return;
                }
                staircase.start_over(false, self.terms);
            }
            self.lesson.outage_over = true;
            self.tell(EventKind::OutageOver { lasted: shut_for });
        } else if trouble.doubt >= DOUBT && trouble.noise.is_none() && self.terms.mode == RateMode::Auto {
            (trouble.noise, trouble.doubt) = (Some(Noise::default()), 0);
            self.tell(EventKind::NoiseSuspected);
            match &mut self.bucket.staircase {
                Some(staircase) => staircase.start_over(true, self.terms),
                None => self.bucket.remeasure(self.terms, self.journal),
            }
        }
    }

    fn refused(&mut self, signal: Signal) {
        self.tell(EventKind::Pushback { signal });
        let textbook = self.bucket.staircase().is_some_and(Staircase::is_textbook);
        // In a tunnel we see no answers, but the scraper did.
        self.bucket.answered |= signal == Signal::Feedback;
        if self.is_stale() || self.incident().is_some() && !textbook {
            self.back_off(signal);
        } else if !self.bucket.answered && !textbook {
            // Nothing has been accepted, so no rate is to blame.
            self.lesson.surprised = true;
            self.back_off(signal);
        } else if !textbook && self.is_stray(signal) {
            self.ticket.retry = Retry::AfterHold;
            let (span, asked) = (self.report.retry_after.unwrap_or(SHORTEST_HOLD), self.report.retry_after.is_some());
            self.bucket.hold_for(span, asked, self.terms, self.journal);
            self.trouble().reacted_at = self.terms.now;
        } else {
            let weight = match self.bucket.staircase().map(Staircase::phase) {
                None | Some(Phase::Rest) => DOUBT / 2,
                Some(Phase::Confirm) => DOUBT / 3,
                _ => 0,
            };
            let lone = Noise::resembles(self.bucket.clean_run, self.report.retry_after, self.terms.policy.window);
            let telling = weight > 0 && matches!(self.report.outcome, Outcome::Pushback(_));
            self.open_incident(signal, telling.then_some(if lone { weight } else { 0 }));
            if self.bucket.overlap.refuse(self.ticket.overlap) {
                self.tell(EventKind::ConcurrencyLowered { to: self.bucket.concurrency(self.terms) });
                self.trouble().reacted_at = self.terms.now;
                self.take_back();
                self.bucket.remeasure(self.terms, self.journal);
            } else {
                self.slow_down(signal);
            }
            if let Some(span) = self.report.retry_after.filter(|&span| span > 2 * SHORTEST_HOLD) {
                self.stayed_shut(span);
            }
            self.hold();
        }
    }

    fn is_stray(&mut self, signal: Signal) -> bool {
        let Some(noise) = self.bucket.trouble.as_mut().and_then(|trouble| trouble.noise.as_mut()) else { return false };
        if matches!(self.report.outcome, Outcome::Failure(_) | Outcome::Denial(_)) || signal == Signal::Feedback {
            return false;
        }
        let hold = self.report.retry_after.unwrap_or(SHORTEST_HOLD);
        let stray = noise.absorbs(self.terms.now, self.bucket.clean_run, hold, self.terms.policy.window);
        if stray {
            self.bucket.clean_run = 0;
        }
        stray
    }

    /// Fails the stage, or cuts the rate.
    fn slow_down(&mut self, signal: Signal) {
        let (now, window) = (self.terms.now, self.window());
        let clean_run = std::mem::take(&mut self.bucket.clean_run);
        self.bucket.strain = Strain::default();
        self.trouble().reacted_at = now;
        let Some(from) = self.bucket.rate(self.terms) else { return };
        if let Some(staircase) = &mut self.bucket.staircase {
            let opens_at = self.report.retry_after.map(|span| now + span);
            let trip = Trip { sent: self.ticket.sent, rate: self.ticket.rate.unwrap_or(from), opens_at };
            let progress = staircase.trip(trip, self.terms);
            self.follow(progress);
        } else if let Some(ceiling) = self.bucket.ceiling(self.terms) {
            self.bucket.aimd.cut(ceiling, self.terms.policy.min_rate);
            let earlier = self.trouble().cut_at.replace(now);
            self.lesson.surprised = true;
            self.lesson.remeasure =
                earlier.is_some_and(|at| now.since(at) <= window.saturating_mul(10) || clean_run < SOON_AFTER);
        }
        if let Some(to) = self.bucket.rate(self.terms).filter(|&to| to < from) {
            self.tell(EventKind::Cut { signal, from, to });
        }
    }

    /// Undoes the last slowing down, whose cause was not the rate.
    fn take_back(&mut self) {
        self.trouble().cut_at = None;
        match &mut self.bucket.staircase {
            Some(staircase) => staircase.start_over(false, self.terms),
            None => self.bucket.aimd.undo_cut(),
        }
    }

    /// Holds, and learns nothing about the rate.
    fn back_off(&mut self, signal: Signal) {
        if self.is_stale() {
            self.ticket.retry = Retry::AfterHold;
            if let Some(span) = self.report.retry_after {
                self.bucket.hold_as_asked(span, self.terms, self.journal);
            }
            return;
        }
        let now = self.terms.now;
        self.trouble().reacted_at = now;
        match &mut self.trouble().incident {
            Some(incident) => (incident.signal, incident.last_refusal) = (signal, now),
            None => self.open_incident(signal, None),
        }
        self.stayed_shut(self.incident().map_or(Duration::ZERO, |incident| now.since(incident.since)));
        self.hold();
    }

    fn open_incident(&mut self, signal: Signal, doubt: Option<u8>) {
        let since = self.terms.now;
        self.trouble().incident = Some(Incident { signal, since, last_refusal: since, backoff: Duration::ZERO, doubt });
    }

    fn stayed_shut(&mut self, span: Duration) {
        if let Some(staircase) = &mut self.bucket.staircase {
            staircase.stayed_shut(span);
        }
    }

    /// Holds for as long as the site asked, or else for twice as long as last time.
    fn hold(&mut self) {
        self.ticket.retry = Retry::AfterHold;
        if let Some(span) = self.report.retry_after {
            return self.bucket.hold_as_asked(span, self.terms, self.journal);
        }
        let (shortest, window) = (self.shortest_hold(), self.window());
        let known_shut = Some(self.trouble().known_shut).filter(|&span| span > window).unwrap_or_default();
        let Some(incident) = &mut self.trouble().incident else { return };
        // A limiter that is still shut after a second counts over a window, and each early try is one more refusal.
        let longer = if incident.backoff.is_zero() {
            shortest
        } else {
            incident.backoff.saturating_mul(2).max(window / 4).max(known_shut)
        };
        incident.backoff = longer.min(window.saturating_mul(4)).max(shortest);
        let span = incident.backoff;
        self.bucket.hold_for(span, false, self.terms, self.journal);
    }

    fn follow(&mut self, progress: Progress) {
        match (progress, self.bucket.staircase()) {
            (Progress::Finished(knee), _) => self.lesson.finished = self.bucket.finish(knee, self.terms, self.journal),
            (Progress::NewStage, Some(staircase)) => {
                self.tell(EventKind::StageStarted { phase: staircase.phase(), rate: staircase.rate() });
            }
            _ => {}
        }
    }

    fn is_stale(&self) -> bool {
        self.ticket.sent <= self.reacted_at()
            || self.bucket.hold.overtook(self.ticket.sent) && self.incident().is_some()
    }

    fn reacted_at(&self) -> Moment {
        self.bucket.trouble.as_ref().map_or(Moment::EPOCH, |trouble| trouble.reacted_at)
    }

    fn incident(&self) -> Option<Incident> {
        self.bucket.trouble.as_ref()?.incident
    }

    fn trouble(&mut self) -> &mut Trouble {
        self.bucket.trouble.get_or_insert_default()
    }

    fn window(&self) -> Duration {
        self.terms.window(self.bucket.knee())
    }

    fn shortest_hold(&self) -> Duration {
        self.bucket.rate(self.terms).map_or(SHORTEST_HOLD, |rate| rate.interval().max(SHORTEST_HOLD))
    }

    fn tell(&mut self, kind: EventKind) {
        self.journal.tell(self.terms.now, self.bucket.exit, kind);
    }
}

const SHORTEST_HOLD: Duration = Duration::from_secs(1);
/// At slow rates ten windows hold too few requests for a second refusal to show.
const SOON_AFTER: u32 = 1000;
/// Two lone refusals at a safe rate, or three while confirming, where a real limit causes some too.
const DOUBT: u8 = 6;
