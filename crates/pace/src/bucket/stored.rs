//! A bucket to and from the three sections of a document that it is stored in.

use schema::{commitments, learned, working};

use super::Bucket;
use crate::detect::{ConcurrencyDetector, Detectors, FailureAccrual, LatencyDetector, StallDetector};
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

impl StoredBucket {
    pub fn of(bucket: &Bucket, policy: &EffectivePolicy, clock: ClockOffset) -> Self {
        let (cut_to, increase_progress) = bucket.aimd.save();
        let concurrency = bucket.detectors.concurrency.save();
        let committed = commitments::Bucket {
            slot: bucket.pacer.save(clock),
            hold: (bucket.hold != Hold::default()).then(|| bucket.hold.save(clock)),
            cut_to,
            rate: if policy.regime == Regime::Measured { bucket.rate(policy).map(Rate::get) } else { None },
            max_in_flight: concurrency.limited.then_some(concurrency.accepted),
        };
        let working = working::Bucket {
            staircase: bucket.staircase().map(|staircase| Box::new(staircase.save(clock))),
            recovery: bucket.recovery.as_ref().map(|recovery| Box::new(recovery.save(clock))),
            increase_progress,
            failures: bucket.detectors.failures.save(),
            latency: bucket.detectors.latency.save(),
            concurrency,
            clean_run: bucket.detectors.clean_run,
        };
        let learned = learned::Bucket {
            knee: bucket.knee().map(|knee| knee.save(clock)),
            answered: bucket.detectors.has_answered,
        };
        Self { committed, learned, working }
    }

    pub fn restore(&self, exit: Option<ExitId>, clock: ClockOffset) -> Bucket {
        let Self { committed, learned, working } = self;
        let mut concurrency = ConcurrencyDetector::restore(&working.concurrency);
        if let Some(limit) = committed.max_in_flight {
            concurrency.limit_to(limit);
        }
        Bucket {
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
                stall: StallDetector::default(),
                concurrency,
                clean_run: working.clean_run,
                has_answered: learned.answered,
            },
            unread: false,
        }
    }
}
