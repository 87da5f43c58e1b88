//! A bucket to and from the three sections of a document that it is stored in.

use schema::{commitments, learned, working};

use super::Bucket;
use crate::detect::{ConcurrencyDetector, Detectors, FailureAccrual, LatencyDetector};
use crate::effective_policy::{EffectivePolicy, Regime};
use crate::knee::Knee;
use crate::limit::{Aimd, Hold, Pacer};
use crate::recovery::Recovery;
use crate::search::Staircase;
use crate::{ClockOffset, ExitId, Rate};

#[derive(Debug, PartialEq)]
pub(crate) struct StoredBucket {
    pub committed: commitments::Bucket,
    pub learned: learned::Bucket,
    pub working: working::Bucket,
}

impl Bucket {
    pub fn save(&self, policy: &EffectivePolicy, clock: ClockOffset) -> StoredBucket {
        let (cut_to, increase_progress) = self.aimd.save();
        let concurrency = self.detectors.concurrency.save();
        let committed = commitments::Bucket {
            slot: self.pacer.save(clock),
            hold: (self.hold != Hold::default()).then(|| self.hold.save(clock)),
            cut_to,
            rate: if policy.regime == Regime::Measured { self.rate(policy).map(Rate::get) } else { None },
            max_in_flight: concurrency.limited.then_some(concurrency.accepted),
        };
        let working = working::Bucket {
            staircase: self.staircase().map(|staircase| Box::new(staircase.save(clock))),
            recovery: self.recovery.as_ref().map(|recovery| Box::new(recovery.save(clock))),
            increase_progress,
            failures: self.detectors.failures.save(),
            latency: self.detectors.latency.save(),
            concurrency,
            clean_run: self.detectors.clean_run,
        };
        let learned =
            learned::Bucket { knee: self.knee().map(|knee| knee.save(clock)), answered: self.detectors.has_answered };
        StoredBucket { committed, learned, working }
    }

    pub fn restore(exit: Option<ExitId>, stored: &StoredBucket, clock: ClockOffset) -> Self {
        let StoredBucket { committed, learned, working } = stored;
        let mut concurrency = ConcurrencyDetector::restore(&working.concurrency);
        if let Some(limit) = committed.max_in_flight {
            concurrency.limit_to(limit);
        }
        Self {
            exit,
            pacer: Pacer::restore(&committed.slot, clock),
            hold: committed.hold.map(|hold| Hold::restore(&hold, clock)).unwrap_or_default(),
            aimd: Aimd::restore(committed.cut_to, working.increase_progress),
            knee: learned.knee.map(|knee| Box::new(Knee::restore(&knee, clock))),
            staircase: working.staircase.as_ref().and_then(|stored| Staircase::restore(stored, clock)).map(Box::new),
            recovery: working.recovery.as_ref().map(|recovery| Box::new(Recovery::restore(recovery, clock))),
            detectors: Detectors {
                failures: FailureAccrual::restore(&working.failures),
                latency: LatencyDetector::restore(&working.latency),
                concurrency,
                clean_run: working.clean_run,
                has_answered: learned.answered,
            },
            unread: false,
        }
    }
}
