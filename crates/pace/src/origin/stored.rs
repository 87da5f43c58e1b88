//! An origin to and from its stored form.

use schema::Pacing;
use schema::learned::Learned;
use schema::working::Working;

use super::Origin;
use crate::bucket::Bucket;
use crate::journal::Journal;
use crate::limit::{OriginLimits, RetryBudget};
use crate::probe::Prober;
use crate::refusal_history::RefusalHistory;
use crate::rng::Rng;
use crate::scope::{Context, Scopes, keep_committed_rates, restore_scopes, save_scopes};
use crate::wait::Unblocked;
use crate::{ClockOffset, Moment, RateMode, Rules};

impl Origin {
    /// Times are written on the other clock of `clock`.
    pub fn save(&self, now: Moment, rules: &Rules, clock: ClockOffset) -> Pacing {
        let cx = Context { now, rules, limits: &self.limits };
        let (mut commitments, mut learned, mut working) = save_scopes(&self.scopes, &cx, clock);
        commitments.paused = self.paused;
        self.limits.save(&mut commitments, clock);
        self.refusals.save(&mut learned);
        let last_staircase = self.prober.save(&mut learned, clock);
        working.seed = self.journal.rng.0;
        working.retry_debt = self.retry_budget.save();
        Pacing { commitments, learned: Some(learned), working: Some(working), last_staircase }
    }

    /// Times are read on the other clock of `clock`. Whatever is missing, the origin goes no faster than it did.
    pub fn restore(stored: &Pacing, now: Moment, rules: &Rules, clock: ClockOffset) -> Self {
        let (no_learned, no_working) = (Learned::default(), Working::default());
        let commitments = &stored.commitments;
        let learned = stored.learned.as_ref().unwrap_or(&no_learned);
        let working = stored.working.as_ref().unwrap_or(&no_working);
        let mut origin = Self {
            scopes: restore_scopes(commitments, learned, working, clock),
            limits: OriginLimits::restore(commitments, clock),
            prober: Prober::restore(learned, stored.last_staircase.as_ref(), clock),
            refusals: RefusalHistory::restore(learned),
            retry_budget: RetryBudget::restore(working.retry_debt),
            paused: commitments.paused,
            journal: Journal::new(Rng(working.seed)),
            unblocked: Unblocked::All,
        };
        if rules.policy.rate == RateMode::Auto && !has_every_knee_and_search(&origin.scopes, stored) {
            keep_committed_rates(&mut origin.scopes, commitments, &Context { now, rules, limits: &origin.limits });
        }
        origin.reconfigure(now, rules);
        origin
    }
}

fn has_every_knee_and_search(restored: &Scopes, stored: &Pacing) -> bool {
    let (Some(_), Some(working)) = (&stored.learned, &stored.working) else { return false };
    let stored_buckets = working.exits.iter().map(|(_, bucket)| bucket).chain(&working.shared);
    let stored_buckets = stored_buckets.chain(working.routes.iter().map(|(_, bucket)| bucket));
    let stored_searches = stored_buckets.filter(|bucket| bucket.staircase.is_some()).count();
    let on_routes = restored.routes.iter().flat_map(|routes| routes.buckets());
    restored.buckets().chain(on_routes).filter_map(Bucket::staircase).count() == stored_searches
}
