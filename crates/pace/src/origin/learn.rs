//! What an origin makes of each answer, and which bucket gets to hear of it.

use std::time::Duration;

use super::Origin;
use super::carry::follow_rename;
use super::shared::Why;
use crate::answer::Answer;
use crate::bucket::Bucket;
use crate::detect::Blame;
use crate::ticket::Retry;
use crate::{EventKind, ExitId, Kind, Moment, Outcome, Report, Rules, Scope, Signal, Ticket, Want};

impl Origin {
    /// Call at most once for a ticket, when its answer has been classified.
    pub fn report(&mut self, now: Moment, rules: &Rules, ticket: &mut Ticket, report: &Report) {
        follow_rename(ticket, rules);
        self.unblocked.add(ticket.exit);
        if rules.policy.observe {
            if let Outcome::Pushback(signal) = report.outcome {
                self.journal.record(now, Some(ticket.exit), EventKind::Pushback { signal });
            }
        } else if let Some(position) = self.exits.position(ticket.exit) {
            self.note_whether_it_answers(ticket, report);
            if !self.quota_explains(now, rules, position, ticket, report)
                && !self.url_explains(now, rules, ticket, report)
            {
                self.teach(now, rules, position, ticket, report);
            }
            self.cancel_half_open(ticket);
            if self.exits.seats().len() > 1 {
                self.requeue(now, rules, ticket);
            }
        }
        self.total_events(now, rules);
    }

    /// The earliest that a retry could leave on the same exit, or `None` if there should be none. It spends from the
    /// retry budget, so call it once.
    pub fn retry_at(&mut self, now: Moment, rules: &Rules, ticket: &Ticket) -> Option<Moment> {
        let not_before = match ticket.retry {
            Retry::Pointless => return None,
            Retry::Charged { .. } if self.retry_debt + 1.0 > RETRY_CREDIT => return None,
            Retry::Charged { not_before } => {
                self.retry_debt += 1.0;
                not_before
            }
            Retry::AfterHold => now,
        };
        let request = Want { exit: Some(ticket.exit), kind: Kind::Retry, ..ticket.request };
        Some(self.forecast(now, rules, &request, |_| 0).until.unwrap_or(now).max(not_before).max(now))
    }

    /// Spends one retry that a copy of this origin has granted.
    pub fn charge_retry(&mut self) {
        self.retry_debt += 1.0;
    }

    /// The scraper saw a block that we could not. Without an `exit` it counts for all of them.
    pub fn feedback(&mut self, now: Moment, rules: &Rules, exit: Option<ExitId>, retry_after: Option<Duration>) {
        let (pool, terms) = (&rules.pool, self.terms(now, rules));
        let named = exit.and_then(|exit| pool.get(exit));
        let Some(exit) = named.or_else(|| pool.get(self.exits.lead()?.exit())).or_else(|| pool.first()) else {
            return;
        };
        self.exits.seat(exit, pool, &terms);
        if named.is_none() && pool.len() > 1 && self.shared.is_none() && !rules.policy.observe {
            self.share(now, rules, Why::Interrupted);
        }
        let report = Report { outcome: Outcome::Pushback(Signal::Feedback), retry_after, ..Report::default() };
        self.report(now, rules, &mut Ticket::new(now, exit.id, Want::default()), &report);
        self.refresh(now, rules);
    }

    fn teach(&mut self, now: Moment, rules: &Rules, position: usize, ticket: &mut Ticket, report: &Report) {
        let delay = report.retry_after.unwrap_or_default().min(rules.policy.max_hold);
        ticket.retry = match report.outcome {
            Outcome::Pushback(_) | Outcome::SecondLook => Retry::AfterHold,
            _ => Retry::Charged { not_before: now + delay },
        };
        let answer = Answer::new(ticket, report);
        if self.shared.is_some() {
            return self.teach_shared(now, rules, &answer);
        }
        let terms = self.terms(now, rules);
        let mut lesson = self.exits.seats_mut()[position].bucket.on_answer(&answer, &terms, &mut self.journal);
        match lesson.finished.take() {
            Some(view) => self.conclude(now, rules, view),
            None => self.compare(&terms, rules, ticket, report, &lesson),
        }
    }

    /// Takes in the announced quotas, and returns whether a spent one is the whole reason for a refusal.
    fn quota_explains(
        &mut self,
        now: Moment,
        rules: &Rules,
        position: usize,
        ticket: &mut Ticket,
        report: &Report,
    ) -> bool {
        let per_exit = rules.policy.scope == Scope::Exit;
        let seat = &mut self.exits.seats_mut()[position];
        let known =
            if per_exit { seat.quotas.is_some() } else { self.extras.as_ref().is_some_and(|e| e.quotas.is_some()) };
        if ticket.request.kind == Kind::Robots
            || report.quotas.is_empty() && (!known || report.outcome != Outcome::Clean)
        {
            return false;
        }
        let (quotas, in_flight) = match per_exit {
            true => (&mut **seat.quotas.get_or_insert_default(), seat.in_flight),
            false => (self.extras.get_or_insert_default().quotas.get_or_insert_default(), self.in_flight),
        };
        let change = quotas.update(now, ticket, report, in_flight.saturating_sub(1), &rules.policy);
        self.journal.dirty |= change.worth_saving;
        let (Outcome::Pushback(signal), Some(until)) = (report.outcome, change.spent_until) else { return false };
        // A reset that is already past would let refusals follow each other at full speed.
        if until < now + SHORTEST_QUOTA_WAIT {
            return false;
        }
        self.journal.record(now, Some(ticket.exit), EventKind::Pushback { signal });
        self.journal.record(
            now,
            per_exit.then_some(ticket.exit),
            EventKind::QuotaSpent { resets_in: until.since(now) },
        );
        ticket.retry = Retry::AfterHold;
        true
    }

    /// Returns whether a refusal is about its URL and not about the rate.
    fn url_explains(&mut self, now: Moment, rules: &Rules, ticket: &mut Ticket, report: &Report) -> bool {
        let signal = match (report.outcome, &mut self.extras) {
            (Outcome::Pushback(Signal::Feedback), _) => return false,
            (Outcome::Pushback(signal), _) if ticket.request.kind != Kind::Probe => signal,
            (Outcome::Clean, Some(extras)) => {
                extras.grudges.on_clean(ticket.request.url);
                return false;
            }
            _ => return false,
        };
        let blame = self.extras().grudges.on_refusal(ticket.request.url);
        if blame == Blame::Rate {
            return false;
        }
        self.journal.record(now, Some(ticket.exit), EventKind::Pushback { signal });
        if blame == Blame::NewUrl {
            self.journal.record(now, None, EventKind::UrlAlwaysRefused);
        }
        ticket.retry = Retry::Pointless;
        let terms = self.terms(now, rules);
        let bucket = self.shared.as_mut().map(|shared| &mut shared.bucket).or(self.exits.bucket_mut(ticket.exit));
        if let Some(bucket) = bucket {
            bucket.obey(report.retry_after, &terms, &mut self.journal);
        }
        true
    }

    fn note_whether_it_answers(&mut self, ticket: &Ticket, report: &Report) {
        match (report.outcome, &mut self.extras) {
            _ if ticket.request.kind == Kind::Robots => {}
            (Outcome::Pushback(Signal::Feedback), _) => {}
            (Outcome::Clean, Some(extras)) => extras.never_answered = false,
            (Outcome::Pushback(_) | Outcome::Denial(_) | Outcome::Unrelated(_), _) => {
                let buckets = self.exits.seats().iter().map(|seat| &seat.bucket);
                let answered = self.shared().into_iter().chain(buckets).any(Bucket::has_answered);
                if !answered {
                    self.extras().never_answered = true;
                }
            }
            _ => {}
        }
    }

    fn requeue(&mut self, now: Moment, rules: &Rules, ticket: &Ticket) {
        if let Some(position) = self.exits.position(ticket.exit) {
            self.exits.requeue(position, &ticket.request, &self.terms(now, rules));
        }
    }
}

/// Enough for a short stumble at full concurrency.
const RETRY_CREDIT: f32 = 10.0;
const SHORTEST_QUOTA_WAIT: Duration = Duration::from_millis(500);
