//! An origin to and from its stored form.

use foldhash::HashMap;
use schema::Pacing;
use schema::commitments::{self, Commitments};
use schema::learned::{self, Learned, WhyShared};
use schema::working::Working;

use super::shared::{Shared, Why};
use super::{Extras, Origin};
use crate::bucket::{Bucket, StoredBucket};
use crate::detect::RefusedUrlDetector;
use crate::exit_table::{ExitState, ExitTable};
use crate::journal::Journal;
use crate::knee::Knee;
use crate::limit::Pacer;
use crate::limit::Quotas;
use crate::pool_state::PoolState;
use crate::rng::Rng;
use crate::schedule::Schedule;
use crate::{ClockOffset, ExitId, Fingerprint, Moment, Rate, RateMode, Rules, StaircaseView};

impl Origin {
    /// Times are written on the other clock of `clock`.
    pub fn save(&self, now: Moment, rules: &Rules, clock: ClockOffset) -> Pacing {
        let no_extras = Extras::default();
        let extras = self.extras.as_deref().unwrap_or(&no_extras);
        let mut commitments = Commitments {
            paused: self.paused,
            robots: extras.robots.map(Rate::get),
            slot: self.gate.save(clock),
            path_slots: extras.paths.iter().map(|pacer| pacer.save(clock)).collect(),
            quotas: extras.quotas.as_ref().map(|quotas| quotas.save(clock)),
            ..Commitments::default()
        };
        let mut learned = Learned {
            pool_knee: self.pool_knee().map(|knee| knee.save(clock)),
            hint: extras.hint.map(Rate::get),
            schedule: self.schedule.save(clock),
            refused_urls: extras.grudges.save(),
            never_answered: extras.never_answered,
            ..Learned::default()
        };
        let mut working = Working {
            seed: self.journal.rng.0,
            pool_offset: self.exits.offset(),
            retry_debt: self.retry_debt,
            pool: self.spread.as_ref().map(|spread| spread.save(clock)),
            ..Working::default()
        };
        let terms = self.terms(now, rules);
        for seat in self.exits.seats() {
            let (id, bucket) = (seat.exit().0, seat.bucket.save(&terms, clock));
            let quotas = seat.quotas.as_ref().map(|quotas| quotas.save(clock));
            let fingerprint = seat.fingerprint.save();
            commitments.exits.push(commitments::Exit { id, fingerprint, bucket: bucket.committed, quotas });
            learned.exits.push((id, bucket.learned));
            working.exits.push((id, bucket.working));
        }
        if let Some(shared) = &self.shared {
            let bucket = shared.bucket.save(&self.shared_terms(now, rules), clock);
            let why = match shared.why {
                Why::Configured => WhyShared::Configured,
                Why::Suspected => WhyShared::Suspected,
                Why::Found => WhyShared::Found,
                Why::Interrupted => WhyShared::Interrupted,
            };
            commitments.shared = Some(bucket.committed);
            learned.shared = Some(learned::Shared { why, bucket: bucket.learned });
            working.shared = Some(bucket.working);
        }
        let last_staircase = extras.last_staircase.as_ref().map(|view| view.save(clock));
        Pacing { commitments, learned: Some(learned), working: Some(working), last_staircase }
    }

    /// Times are read on the other clock of `clock`. Whatever is missing, the origin goes no faster than it did.
    pub fn restore(stored: &Pacing, now: Moment, rules: &Rules, clock: ClockOffset) -> Self {
        let (no_learned, no_working) = (Learned::default(), Working::default());
        let commitments = &stored.commitments;
        let learned = stored.learned.as_ref().unwrap_or(&no_learned);
        let working = stored.working.as_ref().unwrap_or(&no_working);
        let pool_knee = learned.pool_knee.map(|knee| Knee::restore(&knee, clock));
        let spread = match &working.pool {
            Some(pool) => Some(PoolState::restore(pool, pool_knee, clock)),
            None => pool_knee.map(|knee| PoolState { knee: Some(knee), ..PoolState::default() }),
        };
        let extras = Extras {
            robots: commitments.robots.map(Rate::from),
            quotas: commitments.quotas.as_ref().map(|quotas| Quotas::restore(quotas, clock)),
            paths: commitments.path_slots.iter().map(|slot| Pacer::restore(slot, clock)).collect(),
            grudges: RefusedUrlDetector::restore(&learned.refused_urls),
            last_staircase: stored
                .last_staircase
                .as_ref()
                .and_then(|view| StaircaseView::restore(view, clock))
                .map(Box::new),
            hint: learned.hint.map(Rate::from),
            never_answered: learned.never_answered,
        };
        let mut origin = Self {
            exits: ExitTable::new(working.pool_offset, restore_seats(commitments, learned, working, clock)),
            gate: Pacer::restore(&commitments.slot, clock),
            shared: restore_shared(commitments, learned, working, clock).map(Box::new),
            spread: spread.map(Box::new),
            extras: Some(Box::new(extras)),
            schedule: Schedule::restore(&learned.schedule, clock),
            paused: commitments.paused,
            retry_debt: working.retry_debt,
            journal: Journal::new(Rng(working.seed)),
            ..Self::default()
        };
        if rules.policy.rate == RateMode::Auto && !origin.has_all_of(stored) {
            origin.keep_committed_rates(commitments, now, rules);
        }
        origin.reconfigure(now, rules);
        origin
    }

    fn has_all_of(&self, stored: &Pacing) -> bool {
        let (Some(_), Some(working)) = (&stored.learned, &stored.working) else { return false };
        let searches = working.exits.iter().map(|(_, bucket)| bucket).chain(&working.shared);
        let buckets = self.exits.seats().iter().map(|seat| &seat.bucket).chain(self.shared());
        searches.filter(|bucket| bucket.staircase.is_some()).count() == buckets.filter_map(Bucket::staircase).count()
    }

    /// Where a search or a knee has been lost, the rate that it had set still binds.
    fn keep_committed_rates(&mut self, commitments: &Commitments, now: Moment, rules: &Rules) {
        let (terms, shared_terms) = (self.terms(now, rules), self.shared_terms(now, rules));
        for (seat, committed) in self.exits.seats_mut().iter_mut().zip(&commitments.exits) {
            if let Some(rate) = committed.bucket.rate {
                seat.bucket.slow_to(rate.into(), &terms);
            }
        }
        if let Some(shared) = &mut self.shared
            && let Some(rate) = commitments.shared.and_then(|committed| committed.rate)
        {
            shared.bucket.slow_to(rate.into(), &shared_terms);
        }
    }
}

fn restore_seats(
    commitments: &Commitments,
    learned: &Learned,
    working: &Working,
    clock: ClockOffset,
) -> Vec<ExitState> {
    let learned: HashMap<_, _> = learned.exits.iter().copied().collect();
    let working: HashMap<_, _> = working.exits.iter().map(|(id, bucket)| (*id, bucket)).collect();
    let restore = |exit: &commitments::Exit| {
        let stored = StoredBucket {
            committed: exit.bucket,
            learned: learned.get(&exit.id).copied().unwrap_or_default(),
            working: working.get(&exit.id).map(|&bucket| bucket.clone()).unwrap_or_default(),
        };
        let quotas = exit.quotas.as_ref().map(|quotas| Quotas::restore(quotas, clock));
        ExitState::new(
            Bucket::restore(Some(ExitId(exit.id)), &stored, clock),
            Fingerprint::restore(exit.fingerprint),
            quotas,
        )
    };
    commitments.exits.iter().map(restore).collect()
}

fn restore_shared(
    commitments: &Commitments,
    learned: &Learned,
    working: &Working,
    clock: ClockOffset,
) -> Option<Shared> {
    let committed = commitments.shared?;
    let why = match learned.shared.map(|shared| shared.why) {
        Some(WhyShared::Configured) => Why::Configured,
        Some(WhyShared::Suspected) => Why::Suspected,
        Some(WhyShared::Found) => Why::Found,
        Some(WhyShared::Interrupted) => Why::Interrupted,
        // Only a shared limit has a rate or a cut of its own.
        None if committed.rate.is_some() || committed.cut_to.is_some() => Why::Found,
        None => Why::Interrupted,
    };
    let learned = learned.shared.map(|shared| shared.bucket).unwrap_or_default();
    let stored = StoredBucket { committed, learned, working: working.shared.clone().unwrap_or_default() };
    Some(Shared { bucket: Bucket::restore(None, &stored, clock), why })
}
