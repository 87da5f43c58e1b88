//! When a request may leave, and through which exit.

use std::time::Duration;

use super::carry::follow_rename;
use super::{Origin, lower};
use crate::effective_policy::EffectivePolicy;
use crate::limit::{Pace, Pacer};
use crate::wait::{Blocked, Obstacle};
use crate::{Cause, Departure, ExitId, Kind, Moment, Rate, RateMode, Rules, Ticket, Wait, Want};

impl Origin {
    /// Picks an exit and takes a slot, or says what to wait for.
    pub fn admit(&mut self, now: Moment, rules: &Rules, request: &Want) -> Result<Ticket, Wait> {
        self.try_admit(now, rules, request).map_err(|stop| stop.wait)
    }

    /// Call just before the request is written, and again for as long as it says to wait.
    pub fn depart(&mut self, now: Moment, rules: &Rules, ticket: &mut Ticket) -> Departure {
        follow_rename(ticket, rules);
        let Some(position) = self.exits.position(ticket.exit) else { return Departure::Now };
        let (terms, bucket) = (self.terms(now, rules), &self.exits.seats()[position].bucket);
        if self.paused {
            return Departure::Requeue;
        }
        if rules.policy.observe {
            return Departure::Now;
        }
        if [Some(bucket), self.shared()].into_iter().flatten().any(|bucket| bucket.hold().began_after(ticket.sent)) {
            return Departure::Requeue;
        }
        let gate_pace = self.gate_pace(&terms, rules).filter(|_| ticket.request.kind != Kind::Robots);
        let shared_terms = self.shared.is_some().then(|| self.shared_terms(now, rules));
        let writable_at = [
            Some(bucket.writable_at(ticket, &terms)),
            gate_pace.map(|pace| self.gate.writable_at(pace)),
            self.shared().zip(shared_terms).map(|(gate, terms)| gate.writable_at(ticket, &terms)),
        ];
        if let Some(moment) = writable_at.into_iter().flatten().max().filter(|&moment| moment > now) {
            return Departure::At(moment);
        }
        self.exits.seats_mut()[position].bucket.write(ticket, &terms);
        if let Some(pace) = gate_pace {
            self.gate.write(now, pace);
        }
        if let Some((shared, terms)) = self.shared.as_mut().zip(shared_terms) {
            shared.bucket.write(ticket, &terms);
        }
        Departure::Now
    }

    /// Call when the body has ended or the attempt is dropped.
    pub fn release(&mut self, now: Moment, rules: &Rules, mut ticket: Ticket) {
        follow_rename(&mut ticket, rules);
        self.in_flight = self.in_flight.saturating_sub(1);
        self.cancel_half_open(&ticket);
        if let Some(position) = self.exits.position(ticket.exit) {
            let seat = &mut self.exits.seats_mut()[position];
            seat.in_flight = seat.in_flight.saturating_sub(1);
            if self.exits.seats().len() > 1 {
                self.exits.requeue(position, &ticket.request, &self.terms(now, rules));
            }
        }
        self.unblocked.add(ticket.exit);
    }

    pub(crate) fn try_admit(&mut self, now: Moment, rules: &Rules, request: &Want) -> Result<Ticket, Blocked> {
        if self.paused {
            return Err(Blocked::pending(Cause::Paused));
        }
        self.prepare(now, rules, request);
        let terms = self.terms(now, rules);
        self.exits.tidy(request, &rules.pool, &terms);
        let exit = self.choose(request, &terms, rules);
        let checked = if rules.policy.observe { exit } else { self.check(request, exit, &terms, rules) };
        if let (Err(stop), Some(spread)) = (&checked, &mut self.spread)
            && stop.wait.cause == Cause::Pace
        {
            spread.ramp.want_more();
        }
        let exit = rules.pool.get(checked?).ok_or(Blocked::pending(Cause::NoExit))?;
        let position = self.exits.seat(exit, &rules.pool, &terms);
        Ok(self.take(position, request, &terms, rules))
    }

    /// A lower bound on the wait of a request, given how many are `ahead` of it at each obstacle and in the line.
    pub(crate) fn forecast(
        &self,
        now: Moment,
        rules: &Rules,
        request: &Want,
        ahead: impl Fn(Option<Obstacle>) -> usize,
    ) -> Wait {
        if self.paused {
            return Blocked::pending(Cause::Paused).wait;
        }
        let terms = self.terms(now, rules);
        let exit = self.choose(request, &terms, rules);
        let first = match if rules.policy.observe { exit } else { self.check(request, exit, &terms, rules) } {
            Ok(_) => Wait { until: Some(now), cause: Cause::Pace },
            Err(stop) if stop.wait.cause == Cause::NoExit => return stop.wait,
            Err(stop) => stop.wait,
        };
        let (each, total) = self.fastest(&terms, rules);
        let turns = |rate: Option<Rate>, count: usize| {
            let count = u32::try_from(count).unwrap_or(u32::MAX).saturating_sub(rules.policy.burst.saturating_sub(1));
            rate.map_or(Duration::ZERO, |rate| rate.interval().saturating_mul(count))
        };
        let start = first.until.unwrap_or(now);
        let own_exit = request.exit.map(|exit| turns(each, ahead(Some(Obstacle::Exit(exit)))));
        let own_path = request.path.map(|path| turns(rules.policy.path_rate(path), ahead(Some(Obstacle::Path(path)))));
        let in_line = turns(total, ahead(None) + request.exit.map_or(ahead(Some(Obstacle::FreeExits)), |_| 0));
        // Those ahead may leave while this one waits for something of its own, unless that stops them too.
        let stops_all =
            first.cause != Cause::Quota && request.path.is_none() && (request.exit.is_none() || rules.pool.len() == 1);
        let queued = own_exit.max(own_path).unwrap_or_default().max(in_line);
        let until = if stops_all { start + queued } else { start.max(now + queued) };
        if queued.is_zero() || rules.policy.observe {
            return first;
        }
        Wait { until: Some(until), cause: if queued > start.since(now) { Cause::Pace } else { first.cause } }
    }

    /// The pace for all exits together: robots.txt, `max_total_rate`, and a pool that is still widening.
    pub(super) fn gate_pace(&self, terms: &EffectivePolicy, rules: &Rules) -> Option<Pace> {
        let rate = lower(lower(self.robots(), total_limit(rules)), self.ramp_rate(terms, rules))?;
        Some(Pace::new(rate, if self.robots().is_some() { 1 } else { rules.policy.burst }, terms.slots_per_request()))
    }

    pub(super) fn cancel_half_open(&mut self, ticket: &Ticket) {
        if !ticket.half_open {
            return;
        }
        let seat = self.exits.position(ticket.exit).map(|position| &mut self.exits.seats_mut()[position].bucket);
        for bucket in seat.into_iter().chain(self.shared.as_mut().map(|shared| &mut shared.bucket)) {
            bucket.hold_mut().cancel_half_open(ticket.sent);
        }
    }

    /// Of all that stop a request, the one that lasts longest is reported.
    fn check(
        &self,
        request: &Want,
        exit: Result<ExitId, Blocked>,
        terms: &EffectivePolicy,
        rules: &Rules,
    ) -> Result<ExitId, Blocked> {
        let (now, exit) = (terms.now, exit?);
        let seat = self.exits.get(exit).map_or(Ok(()), |seat| seat.check(request, terms));
        let seat = match request.exit {
            _ if rules.pool.len() == 1 => seat,
            Some(exit) => seat.map_err(|stop| stop.at(Obstacle::Exit(exit))),
            None => seat.map_err(|stop| stop.at(Obstacle::FreeExits)),
        };
        let path = request.path.and_then(|path| {
            let ready_at = self.extras.as_ref()?.paths.get(path)?.ready_at(path_pace(terms, path)?);
            Blocked::until(ready_at, Cause::Pace, now).err().map(|stop| stop.at(Obstacle::Path(path)))
        });
        let quota = self
            .quotas()
            .filter(|_| request.kind != Kind::Robots)
            .map_or(Ok(()), |quotas| quotas.check(request, terms));
        let gate = self
            .gate_pace(terms, rules)
            .map_or(Ok(()), |pace| Blocked::until(self.gate.ready_at(pace), Cause::Pace, now));
        let shared = self.shared().map_or(Ok(()), |bucket| {
            bucket.check(&self.shared_terms(now, rules))?;
            if bucket.detectors().concurrency.limit().is_some_and(|limit| self.in_flight >= limit) {
                return Err(Blocked::pending(Cause::Concurrency));
            }
            Ok(())
        });
        [path.map_or(Ok(()), Err), quota, gate, shared].into_iter().fold(seat, Blocked::longer).map(|()| exit)
    }

    fn take(&mut self, position: usize, request: &Want, terms: &EffectivePolicy, rules: &Rules) -> Ticket {
        let now = terms.now;
        let seat = &mut self.exits.seats_mut()[position];
        let mut ticket = Ticket::new(now, seat.exit(), *request);
        ticket.fingerprint = Some(seat.fingerprint);
        seat.in_flight += 1;
        self.in_flight += 1;
        if rules.policy.observe {
            self.exits.requeue(position, request, terms);
            return ticket;
        }
        ticket.in_flight = seat.in_flight;
        seat.bucket.take(&mut ticket, terms);
        if request.kind != Kind::Robots {
            let origin_wide = self.extras.as_mut().and_then(|extras| extras.quotas.as_mut());
            seat.quotas.as_deref_mut().or(origin_wide).into_iter().for_each(|quotas| quotas.charge(&mut ticket, terms));
            if let Some(pace) = self.gate_pace(terms, rules) {
                self.gate.take(now, pace, Moment::EPOCH);
                ticket.note_interval(pace.interval());
            }
        }
        self.exits.requeue(position, request, terms);
        if self.shared.is_some() {
            let terms = self.shared_terms(now, rules);
            ticket.in_flight = self.in_flight;
            self.shared.iter_mut().for_each(|shared| shared.bucket.take(&mut ticket, &terms));
        }
        if let Some((path, pace)) = request.path.and_then(|path| Some((path, path_pace(terms, path)?))) {
            let paths = &mut self.extras().paths;
            paths.resize(paths.len().max(path + 1), Pacer::default());
            paths[path].take(now, pace, Moment::EPOCH);
            ticket.note_interval(pace.interval());
        }
        if request.kind == Kind::First {
            self.retry_debt = (self.retry_debt - RETRIES_PER_REQUEST).max(0.0);
        }
        self.journal.dirty |= ticket.starts_long_interval;
        ticket
    }

    /// The most that one exit, and all together, can come to without a new measurement.
    fn fastest(&self, terms: &EffectivePolicy, rules: &Rules) -> (Option<Rate>, Option<Rate>) {
        let lead = self.exits.lead().map(|seat| &seat.bucket);
        let cruising = lead.filter(|lead| lead.staircase().is_none() && lead.knee().is_some() && rules.pool.len() == 1);
        let each = match rules.policy.rate {
            RateMode::Auto => cruising.and_then(|lead| lead.ceiling(terms)).or(Some(terms.max_rate)),
            RateMode::Fixed(rate) => Some(rate),
            RateMode::Unlimited => None,
        };
        let total = each.map(|each| each.times(rules.pool.len() as f64));
        (each, lower(lower(total, total_limit(rules)), self.robots()))
    }
}

/// The default of `max_total_rate` is never below the rate of one exit, so one exit can do without it.
pub(super) fn total_limit(rules: &Rules) -> Option<Rate> {
    if rules.pool.len() > 1 { rules.policy.total_rate() } else { rules.policy.max_total_rate }
}

pub(super) fn path_pace(terms: &EffectivePolicy, path: usize) -> Option<Pace> {
    Some(Pace::new(terms.configured.path_rate(path)?, 1, terms.slots_per_request()))
}

/// In an outage, retries add at most a fifth to the traffic.
const RETRIES_PER_REQUEST: f32 = 0.2;
