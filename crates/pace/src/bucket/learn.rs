//! What a bucket makes of each answer.

use std::time::Duration;

use super::Bucket;
use crate::detect::FailureAccrual;
use crate::detect::RandomRefusalDetector;
use crate::detect::Trend;
use crate::effective_policy::{EffectivePolicy, Regime};
use crate::journal::Journal;
use crate::recovery::{Episode, Hindsight, Recovery};
use crate::search::Refusal;
use crate::search::{Progress, Staircase};
use crate::ticket::Retry;
use crate::{EventKind, Kind, Outcome, Report, Signal, StaircaseView, Ticket};

/// What the origin needs to know of an answer, beyond its events.
#[derive(Debug, Default)]
pub(crate) struct Lesson {
    /// The site refused a rate that was thought safe.
    pub surprised: bool,
    /// And not for the first time lately: the knee is in doubt.
    pub remeasure: bool,
    /// The first clean answer after a hold.
    pub reopened: bool,
    pub outage_over: bool,
    pub finished: Option<Box<StaircaseView>>,
}

/// One answer on its way through a bucket.
struct Answer<'a> {
    bucket: &'a mut Bucket,
    ticket: &'a Ticket,
    report: &'a Report,
    terms: &'a EffectivePolicy<'a>,
    journal: &'a mut Journal,
    lesson: Lesson,
}

impl Bucket {
    pub fn learn(
        &mut self,
        ticket: &mut Ticket,
        report: &Report,
        terms: &EffectivePolicy,
        journal: &mut Journal,
    ) -> Lesson {
        if let Some(staircase) = self.search(terms)
            && ticket.request.kind != Kind::Robots
            && report.outcome != Outcome::Unknown
        {
            staircase.tally(report);
        }
        let mut answer = Answer { bucket: self, ticket, report, terms, journal, lesson: Lesson::default() };
        answer.judge();
        let mut lesson = answer.lesson;
        if self.staircase().is_some_and(Staircase::is_in_vain) {
            lesson.finished = self.stop(terms, journal);
        }
        let delay = report.retry_after.unwrap_or_default().min(terms.configured.max_hold);
        ticket.retry = match report.outcome {
            Outcome::Pushback(_) | Outcome::SecondLook => Retry::AfterHold,
            _ => Retry::Charged { not_before: terms.now + delay },
        };
        lesson
    }
}

impl Answer<'_> {
    fn judge(&mut self) {
        let open = self.episode().filter(|_| !self.is_stale()).map(|episode| episode.signal);
        // Retries of a few broken pages would add up to a trip.
        let counts = !self.is_stale() && self.ticket.request.kind != Kind::Retry;
        let (strain, answered) = (&mut self.bucket.strain, self.bucket.answered);
        let refusal = match self.report.outcome {
            Outcome::Clean => return self.accepted(),
            Outcome::Unrelated(signal) => return self.back_off(signal),
            Outcome::SecondLook => {
                let span = self.shortest_hold().max(self.report.retry_after.unwrap_or_default());
                return self.bucket.hold_for(span, false, self.terms, self.journal);
            }
            Outcome::Unknown => None,
            Outcome::Pushback(signal) => Some(signal),
            Outcome::Failure(signal) => (open.is_some() || counts && strain.fail()).then_some(signal),
            Outcome::Denial(signal) => {
                let prolongs = open.is_some_and(|open| open == signal || signal.suggests_outage());
                (prolongs || counts && answered && strain.deny()).then_some(signal)
            }
        };
        if let Some(signal) = refusal {
            self.refused(signal);
        }
    }

    fn accepted(&mut self) {
        if self.bucket.hold.is_tested_by(self.ticket.sent) {
            self.bucket.hold.lift(self.terms.now);
            self.reopened();
        }
        self.obey_retry_after();
        if self.ticket.request.kind == Kind::Robots {
            return;
        }
        let (stale, bucket) = (self.is_stale(), &mut *self.bucket);
        (bucket.answered, bucket.clean_run) = (true, bucket.clean_run.saturating_add(1));
        bucket.strain.clean();
        bucket.overlap.accept(self.ticket.in_flight);
        bucket.recovery.iter_mut().for_each(|recovery| recovery.accepted(bucket.clean_run));
        let timed = self.report.latency.zip(self.ticket.rate).filter(|_| !stale);
        let may_drift = bucket.staircase.is_none();
        match timed.map_or(Trend::Steady, |(latency, rate)| bucket.latency.observe(latency, rate, may_drift)) {
            Trend::Steady => self.advance(),
            Trend::Pending => bucket.search(self.terms).into_iter().for_each(|staircase| staircase.note(self.ticket)),
            Trend::Rising => {
                self.record(EventKind::Pushback { signal: Signal::Latency });
                self.slow_down(Signal::Latency);
            }
            Trend::Unmoved => {
                self.record(EventKind::SlowAnyway { baseline: self.bucket.latency.baseline().unwrap_or_default() });
                self.take_back();
            }
        }
    }

    fn advance(&mut self) {
        let window = self.window();
        if let Some(staircase) = self.bucket.search(self.terms) {
            let progress = staircase.accept(self.ticket, self.terms);
            self.follow(progress);
        } else if let Some(rate) = self.ticket.rate.filter(|_| !self.is_stale())
            && self.bucket.aimd.grow(rate, window, self.ticket.unused_slots)
        {
            self.record(EventKind::Recovered { rate: self.bucket.rate(self.terms).unwrap_or(rate) });
        }
    }

    fn reopened(&mut self) {
        (self.lesson.reopened, self.journal.dirty) = (true, true);
        let long = self.terms.configured.window.max(self.shortest_hold().saturating_mul(2));
        let (opened, searching) = (self.bucket.hold.until(), self.bucket.staircase.is_some());
        match self.bucket.recovery.as_mut().and_then(|recovery| recovery.close(opened, long, searching)) {
            Some(Hindsight::Outage { lasted }) => {
                self.lesson.outage_over = true;
                self.record(EventKind::OutageOver { lasted });
                self.bucket
                    .search(self.terms)
                    .into_iter()
                    .for_each(|staircase| staircase.start_over(false, self.terms));
            }
            Some(Hindsight::LongWindow(turn)) => self.bucket.measure_from(turn, self.terms, self.journal),
            Some(Hindsight::Chance) if self.terms.regime == Regime::Measured => {
                self.recovery().expect_noise(true);
                self.record(EventKind::NoiseSuspected);
                match self.bucket.search(self.terms) {
                    Some(staircase) => staircase.start_over(true, self.terms),
                    None => self.bucket.remeasure(self.terms, self.journal),
                }
            }
            _ => {}
        }
    }

    fn refused(&mut self, signal: Signal) {
        self.record(EventKind::Pushback { signal });
        // In a tunnel we see no answers, but the scraper did.
        self.bucket.answered |= signal == Signal::Feedback;
        let by_the_book = self.bucket.staircase().is_some_and(Staircase::is_textbook);
        if by_the_book && !self.is_stale() {
            self.trip(signal);
        } else if self.is_stale() || self.episode().is_some() {
            self.back_off(signal);
        } else if self.is_stray(signal) {
            (self.recovery().started_at, self.bucket.clean_run) = (self.terms.now, 0);
            let asked = self.report.retry_after;
            self.bucket.hold_for(asked.unwrap_or(SHORTEST_HOLD), asked.is_some(), self.terms, self.journal);
        } else if self.bucket.answered {
            self.trip(signal);
        } else {
            // Nothing has been accepted, so no rate of its own is to blame.
            self.lesson.surprised = true;
            self.back_off(signal);
        }
    }

    /// The first refusal of a wave.
    fn trip(&mut self, signal: Signal) {
        let (now, phase) = (self.terms.now, self.bucket.phase(self.terms));
        self.recovery().refused(now, signal);
        let lone = RandomRefusalDetector::resembles(
            self.bucket.clean_run,
            self.report.retry_after,
            self.terms.configured.window,
        );
        let plain = matches!(self.report.outcome, Outcome::Pushback(_));
        self.recovery().weigh(plain && lone, phase);
        if self.bucket.overlap.refuse(self.ticket.in_flight) {
            self.record(EventKind::ConcurrencyLowered { to: self.bucket.concurrency(self.terms) });
            self.take_back();
            self.bucket.remeasure(self.terms, self.journal);
        } else {
            self.slow_down(signal);
        }
        // Sites round a wait up to a second or two, however short it is.
        self.hold(self.report.retry_after.filter(|&span| span > 2 * SHORTEST_HOLD));
    }

    /// Holds, and learns nothing about the rate.
    fn back_off(&mut self, signal: Signal) {
        if self.is_stale() {
            return self.obey_retry_after();
        }
        let now = self.terms.now;
        let shut_for = self.recovery().refused(now, signal);
        self.hold(Some(shut_for));
    }

    /// `shut_for` is set if the site has shown that it does not open again at once.
    fn hold(&mut self, shut_for: Option<Duration>) {
        if let Some((staircase, span)) = self.bucket.search(self.terms).zip(shut_for) {
            staircase.stayed_shut(span);
        }
        if self.report.retry_after.is_some() {
            return self.obey_retry_after();
        }
        let (shortest, window) = (self.shortest_hold(), self.window());
        let span = self.recovery().back_off(shortest, window);
        self.bucket.hold_for(span, false, self.terms, self.journal);
    }

    /// Fails the stage, or cuts the rate.
    fn slow_down(&mut self, signal: Signal) {
        let (now, window, clean_before) = (self.terms.now, self.window(), std::mem::take(&mut self.bucket.clean_run));
        (self.bucket.strain, self.recovery().started_at) = (FailureAccrual::default(), now);
        let Some((from, ceiling)) = self.bucket.rate(self.terms).zip(self.bucket.ceiling(self.terms)) else { return };
        if let Some(staircase) = self.bucket.search(self.terms) {
            let opens_at = self.report.retry_after.map(|span| now + span);
            let trip = Refusal { sent: self.ticket.sent, rate: self.ticket.rate.unwrap_or(from), opens_at };
            let progress = staircase.trip(trip, self.terms);
            self.follow(progress);
        } else {
            self.bucket.aimd.cut(ceiling, self.terms.configured.min_rate);
            self.lesson.surprised = true;
            self.lesson.remeasure = self.recovery().cut(now, clean_before, window);
        }
        if let Some(to) = self.bucket.rate(self.terms).filter(|&to| to < from) {
            self.record(EventKind::Cut { signal, from, to });
        }
    }

    /// Undoes the last slowing down, whose cause was not the rate.
    fn take_back(&mut self) {
        self.recovery().forget_cut();
        match self.bucket.search(self.terms) {
            Some(staircase) => staircase.start_over(false, self.terms),
            None => self.bucket.aimd.undo_cut(),
        }
    }

    fn follow(&mut self, progress: Progress) {
        match (progress, self.bucket.staircase()) {
            (Progress::Finished(knee), _) => self.lesson.finished = self.bucket.finish(knee, self.terms, self.journal),
            (Progress::NewStage, Some(staircase)) => {
                self.record(EventKind::StageStarted { phase: staircase.phase(), rate: staircase.rate() });
            }
            _ => {}
        }
    }

    fn obey_retry_after(&mut self) {
        if let Some(span) = self.report.retry_after {
            self.bucket.hold_for(span, true, self.terms, self.journal);
        }
    }

    fn is_stray(&mut self, signal: Signal) -> bool {
        let (terms, clean_before) = (self.terms, self.bucket.clean_run);
        if self.report.outcome != Outcome::Pushback(signal) || signal == Signal::Feedback {
            return false;
        }
        let hold = self.report.retry_after.unwrap_or(SHORTEST_HOLD);
        let noise = &mut self.recovery().noise;
        if terms.expects_random_refusals {
            noise.get_or_insert_default();
        }
        noise.as_mut().is_some_and(|noise| noise.absorbs(terms.now, clean_before, hold, terms.configured.window))
    }

    /// Whether the request left before the refusal that was last acted on could have been heeded.
    fn is_stale(&self) -> bool {
        self.bucket.recovery.as_ref().is_some_and(|recovery| self.ticket.sent <= recovery.started_at)
    }

    fn episode(&self) -> Option<Episode> {
        self.bucket.recovery.as_ref()?.episode
    }

    fn recovery(&mut self) -> &mut Recovery {
        self.bucket.recovery.get_or_insert_default()
    }

    fn window(&self) -> Duration {
        self.terms.memory(self.bucket.knee())
    }

    fn shortest_hold(&self) -> Duration {
        self.bucket.rate(self.terms).map_or(SHORTEST_HOLD, |rate| rate.interval().max(SHORTEST_HOLD))
    }

    fn record(&mut self, kind: EventKind) {
        self.journal.record(self.terms.now, self.bucket.exit, kind);
    }
}

const SHORTEST_HOLD: Duration = Duration::from_secs(1);
