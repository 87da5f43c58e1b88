//! Carrying commitments over: to an exit that has a new name, and from another copy or name of the origin.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::Origin;
use super::shared::Why;
use crate::bucket::Inherit;
use crate::exit_table::ExitState;
use crate::knee::Knee;
use crate::limit::Pacer;
use crate::pool::Successor;
use crate::rate::lower;
use crate::{EventKind, ExitId, Moment, PoolExit, Rules, Scope, Ticket};

impl Origin {
    /// Sends no sooner than `other` would. Both must be under the same `rules`. A pause is left to the caller.
    pub fn keep_commitments_of(&mut self, now: Moment, rules: &Rules, other: &Self, inherit: Inherit) {
        for theirs in other.exits.seats() {
            if let Some(exit) = rules.pool.get(theirs.exit()) {
                self.inherit_seat(now, rules, exit, theirs, inherit);
            }
        }
        if let Some(theirs) = other.shared() {
            if theirs.hold().until() > now {
                self.hold_all_like(now, rules, theirs);
            }
            if inherit == Inherit::WaitsAndCuts && self.shared_limit().is_none() && other.shared_limit().is_some() {
                self.share(now, rules, Why::Found);
            }
            let terms = self.shared_terms(now, rules);
            if let Some(ours) = &mut self.shared {
                ours.bucket.keep_commitments_of(theirs, inherit, &terms);
            }
        }
        self.gate.keep_slot_of(&other.gate);
        if let Some(theirs) = &other.extras {
            let ours = self.extras();
            ours.robots = lower(ours.robots, theirs.robots);
            ours.paths.resize(ours.paths.len().max(theirs.paths.len()), Pacer::default());
            for (ours, theirs) in ours.paths.iter_mut().zip(&theirs.paths) {
                ours.keep_slot_of(theirs);
            }
            if let Some(quotas) = &theirs.quotas {
                ours.quotas.get_or_insert_default().keep_spent_of(quotas, now);
            }
        }
        self.journal.dirty = true;
        self.reconfigure(now, rules);
    }

    /// When the last hold ends, or the last spent quota resets.
    pub fn waits_until(&self) -> Moment {
        let seats = self.exits.seats();
        let holds = seats.iter().map(|seat| &seat.bucket).chain(self.shared()).map(|bucket| bucket.hold().until());
        let quotas = seats.iter().filter_map(|seat| seat.quotas.as_deref()).chain(self.quotas());
        holds.chain(quotas.filter_map(|quotas| quotas.spent_until())).max().unwrap_or_default()
    }

    /// Whether pushback has lowered the rate of any of its buckets.
    pub fn has_met_pushback(&self) -> bool {
        self.exits.seats().iter().map(|seat| &seat.bucket).chain(self.shared()).any(|bucket| bucket.has_met_pushback())
    }

    /// Gives each seat to the exit that now leads where its own did. Returns the lead's knee if it no longer applies.
    pub(super) fn reassign_seats(&mut self, now: Moment, rules: &Rules) -> Option<Knee> {
        let (pool, terms) = (&rules.pool, self.terms(now, rules));
        let is_unchanged =
            |seat: &ExitState| pool.get(seat.exit()).is_some_and(|exit| exit.fingerprint == seat.fingerprint);
        if self.exits.seats().iter().all(is_unchanged) {
            return None;
        }
        let mut taken: HashSet<ExitId> =
            self.exits.seats().iter().filter(|s| is_unchanged(s)).map(ExitState::exit).collect();
        let (mut seats, mut merged, mut doubtful) = (Vec::new(), Vec::new(), None);
        // Combined for each account first, since a large pool can change all of its passwords at once.
        let mut by_account = BTreeMap::<u32, ExitState>::new();
        for (position, mut seat) in self.exits.take_seats().into_iter().enumerate() {
            if is_unchanged(&seat) {
                seats.push(seat);
                continue;
            }
            let successor = pool.successor(seat.exit(), seat.fingerprint);
            if !matches!(successor, Successor::One(exit) if exit.fingerprint.may_be(seat.fingerprint)) {
                if position == 0 {
                    doubtful = seat.bucket.knee();
                }
                seat.bucket.on_address_change(&terms, &mut self.journal);
            }
            match successor {
                Successor::One(exit) if taken.insert(exit.id) => {
                    self.rename_seat(now, &mut seat, exit);
                    seats.push(seat);
                }
                Successor::One(exit) => merged.push((exit, seat)),
                Successor::AnyOnAccount => match by_account.get_mut(&seat.fingerprint.account) {
                    Some(combined) => combined.keep_commitments_of(&seat, Inherit::WaitsAndCuts, &terms),
                    None => drop(by_account.insert(seat.fingerprint.account, seat)),
                },
                // The site counts all exits together, so what it asked of this one binds the others.
                Successor::None if rules.policy.scope == Scope::Origin && pool.len() == 1 => {
                    merged.extend(pool.first().map(|exit| (exit, seat)));
                }
                // The exit may come back before its hold is over.
                Successor::None if seat.in_flight > 0 || seat.bucket.hold().until() > now => seats.push(seat),
                Successor::None => {}
            }
        }
        self.exits.replace_seats(seats, pool, &terms);
        for (exit, seat) in merged {
            self.pass_on(now, rules, exit, &seat);
        }
        for (account, seat) in by_account {
            let newcomers = pool.on_account(account).filter(|(_, id)| !taken.contains(id));
            for exit in newcomers.filter_map(|(_, id)| pool.get(id)) {
                self.pass_on(now, rules, exit, &seat);
            }
        }
        if let Some(spread) = &mut self.spread {
            spread.trial.take_if(|trial| pool.get(trial.exit).is_none());
        }
        doubtful
    }

    fn rename_seat(&mut self, now: Moment, seat: &mut ExitState, exit: &PoolExit) {
        if exit.id != seat.exit() {
            if let Some(view) = self.extras.as_mut().and_then(|extras| extras.last_staircase.as_mut())
                && view.exit == Some(seat.exit())
            {
                view.exit = Some(exit.id);
            }
            if seat.is_restricted(now) {
                self.journal.record(now, Some(exit.id), EventKind::CarriedOver);
            }
            seat.bucket.rename(exit.id);
        }
        seat.fingerprint = exit.fingerprint;
    }

    fn pass_on(&mut self, now: Moment, rules: &Rules, exit: &PoolExit, seat: &ExitState) {
        if seat.is_restricted(now) {
            self.journal.record(now, Some(exit.id), EventKind::CarriedOver);
        }
        self.inherit_seat(now, rules, exit, seat, Inherit::WaitsAndCuts);
    }

    fn inherit_seat(&mut self, now: Moment, rules: &Rules, exit: &PoolExit, theirs: &ExitState, inherit: Inherit) {
        let terms = self.terms(now, rules);
        let binds =
            theirs.is_restricted(now) || theirs.bucket.has_met_pushback() || theirs.bucket.rested_at(&terms) > now;
        if !binds {
            return;
        }
        let position = self.exits.seat(exit, &rules.pool, &terms);
        let ours = &mut self.exits.seats_mut()[position];
        ours.keep_commitments_of(theirs, inherit, &terms);
        if self.shared.is_some() {
            ours.bucket.defer_to_shared_bucket();
        }
    }
}

/// Points a ticket at its exit's new name, if a reload has renamed that while the request was in flight.
pub(super) fn follow_rename(ticket: &mut Ticket, rules: &Rules) {
    let Some(fingerprint) = ticket.fingerprint else { return };
    if let Successor::One(exit) = rules.pool.successor(ticket.exit, fingerprint) {
        ticket.exit = exit.id;
    }
}
