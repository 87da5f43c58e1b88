//! For when several instances each run a copy of one origin, and cannot reach each other.

use std::num::NonZeroU32;

use super::{Origin, admit};
use crate::dice::Dice;
use crate::{Moment, Rules};

impl Origin {
    /// With `Some(n)`, every request costs `n` slots of each pace and quota, so that `n` copies together keep to the
    /// rates known now. Cuts and holds work as usual, and nothing rises or is measured. It is not stored.
    pub fn set_share(&mut self, now: Moment, rules: &Rules, copies: Option<NonZeroU32>) {
        if std::mem::replace(&mut self.copies, copies) == copies {
            return;
        }
        // The copies were made with the same dice, but they do not get here in the same nanosecond.
        self.journal.dice = Dice(self.journal.dice.0 ^ now.to_unix().as_nanos() as u64);
        let (part, terms, shared_terms) =
            (self.journal.dice.roll(), self.terms(now, rules), self.shared_terms(now, rules));
        self.roster.seats_mut().iter_mut().for_each(|seat| seat.bucket.follow_share(part, &terms));
        self.shared.iter_mut().for_each(|shared| shared.bucket.follow_share(part, &shared_terms));
        self.spread.iter_mut().for_each(|spread| spread.ramp.restart(now));
        if let Some(pace) = self.gate_pace(&terms, rules) {
            self.gate.stagger(now, pace, part);
        }
        for (path, pacer) in self.extras.iter_mut().flat_map(|extras| &mut extras.paths).enumerate() {
            admit::path_pace(&terms, path).into_iter().for_each(|pace| pacer.stagger(now, pace, part));
        }
        self.refresh(now, rules);
    }

    /// Takes over each hold and spent quota of `other` that ends later than ours. Nothing is cut or learned.
    pub fn keep_holds_of(&mut self, now: Moment, rules: &Rules, other: &Self) {
        let terms = self.terms(now, rules);
        for theirs in other.roster.seats() {
            let spent = theirs.quotas.as_deref().filter(|quotas| !quotas.is_idle(now));
            let held = theirs.bucket.hold().until() > now || spent.is_some();
            let Some(exit) = rules.pool.get(theirs.exit()).filter(|_| held) else { continue };
            let position = self.roster.seat(exit, &rules.pool, &terms);
            let ours = &mut self.roster.seats_mut()[position];
            ours.bucket.keep_hold_of(&theirs.bucket);
            spent.into_iter().for_each(|spent| ours.quotas.get_or_insert_default().keep_spent_of(spent, now));
            if self.shared.is_some() {
                ours.bucket.step_aside(false);
            }
        }
        if let Some(theirs) = other.shared().filter(|theirs| theirs.hold().until() > now) {
            self.hold_all_like(now, rules, theirs);
        }
        if let Some(theirs) = other.quotas() {
            self.extras().quotas.get_or_insert_default().keep_spent_of(theirs, now);
        }
        self.journal.dirty = true;
        self.reconfigure(now, rules);
    }
}
