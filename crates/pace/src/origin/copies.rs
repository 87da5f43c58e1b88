//! For when several instances each run a copy of one origin, and cannot reach each other.

use std::num::NonZeroU32;

use super::{Origin, admit};
use crate::rng::Rng;
use crate::{Moment, Rules};

impl Origin {
    /// With `Some(n)`, every request costs `n` slots of each pace and quota, so that `n` copies together keep to the
    /// rates known now. Cuts and holds work as usual, and nothing rises or is measured. It is not stored.
    pub fn set_share(&mut self, now: Moment, rules: &Rules, copies: Option<NonZeroU32>) {
        if std::mem::replace(&mut self.copies, copies) == copies {
            return;
        }
        // The copies were made with the same dice, but they do not get here in the same nanosecond.
        self.journal.rng = Rng(self.journal.rng.0 ^ now.to_unix().as_nanos() as u64);
        let (part, terms, shared_terms) =
            (self.journal.rng.fraction(), self.terms(now, rules), self.shared_terms(now, rules));
        self.exits.seats_mut().iter_mut().for_each(|seat| seat.bucket.on_copies_changed(part, &terms));
        self.shared.iter_mut().for_each(|shared| shared.bucket.on_copies_changed(part, &shared_terms));
        self.spread.iter_mut().for_each(|spread| spread.ramp.restart(now));
        if let Some(pace) = self.gate_pace(&terms, rules) {
            self.gate.stagger(now, pace, part);
        }
        for (path, pacer) in self.extras.iter_mut().flat_map(|extras| &mut extras.paths).enumerate() {
            admit::path_pace(&terms, path).into_iter().for_each(|pace| pacer.stagger(now, pace, part));
        }
        self.refresh(now, rules);
    }
}
