//! The pictures, scripts and styles that a browser loads for a page.
//!
//! Few sites count them, and a page is of no use until all have come. So they are *quick*: they take no slot of the
//! measured pace, and teach nothing about it. Only `max_rate` spaces them. Once the site refuses one, they are paced as
//! pages are.

use std::collections::BTreeMap;
use std::time::Duration;

use schema::learned;

use crate::answer::Answer;
use crate::bucket::Bucket;
use crate::detect::FailureAccrual;
use crate::effective_policy::EffectivePolicy;
use crate::journal::Journal;
use crate::limit::{Hold, Pace, Pacer};
use crate::measurements::{NotTaken, is_later};
use crate::tuning::TUNING;
use crate::{ClockOffset, EventKind, ExitId, Moment, Note, Outcome, RequestInfo, RequestKind};

/// Made at an origin's first asset. Each `policy` here is that of the exits' buckets.
#[derive(Clone, Debug, Default)]
pub(crate) struct Assets {
    /// Keeps each exit's pages and assets together under `max_rate`.
    slots: BTreeMap<ExitId, Pacer>,
    /// Until then the site is taken to count them.
    counted_until: Moment,
    /// The URL of the only refusal that says so. It may be one that is always refused.
    only_refusal: Option<u64>,
    /// Apart from the pages', which so many good answers would drown.
    failures: FailureAccrual,
    /// When the last quick one that was answered well had left.
    last_served: Moment,
}

impl Assets {
    pub fn are_quick(&self, policy: &EffectivePolicy) -> bool {
        // Their slots are not stored, so a restart could shorten a long interval.
        policy.configured.measures()
            && policy.now >= self.counted_until
            && policy.max_rate.interval() < TUNING.long_interval
    }

    /// When `max_rate` lets the next request leave by the exit of this `bucket`.
    pub fn ready_at(&self, bucket: &Bucket, policy: &EffectivePolicy) -> Moment {
        if !self.are_quick(policy) {
            return Moment::EPOCH;
        }
        let own = bucket.exit().and_then(|exit| self.slots.get(&exit));
        own.unwrap_or(bucket.pacer()).ready_at(pace(policy))
    }

    /// Call for every request, before its `bucket` lets it through.
    pub fn take(&mut self, bucket: &Bucket, policy: &EffectivePolicy) {
        let Some(exit) = bucket.exit().filter(|_| policy.configured.measures()) else { return };
        self.slots.entry(exit).or_insert(*bucket.pacer()).take(policy.now, pace(policy), Moment::EPOCH);
    }

    /// Keeps the slots, so that this cannot be used to skip a wait.
    pub fn forget(&mut self) {
        self.counted_until = Moment::EPOCH;
        self.only_refusal = None;
    }

    /// When `max_rate` lets an admitted request be written.
    pub fn writable_at(&self, exit: ExitId, policy: &EffectivePolicy) -> Moment {
        let slot = self.slots.get(&exit).filter(|_| self.are_quick(policy));
        slot.map_or(Moment::EPOCH, |slot| slot.writable_at(pace(policy)))
    }

    pub fn write(&mut self, exit: ExitId, policy: &EffectivePolicy) {
        if let Some(slot) = self.slots.get_mut(&exit) {
            slot.write(policy.now, pace(policy));
        }
    }

    /// What the answer to a quick asset amounts to. A failure or a denial is a refusal if it is one too many.
    pub fn weigh(&mut self, answer: &Answer) -> Outcome {
        let (signal, is_too_many) = match answer.outcome {
            // Retries of a few broken ones would add up to a refusal.
            Outcome::Failure(_) | Outcome::Denial(_) if answer.kind == RequestKind::Retry => return Outcome::Unknown,
            Outcome::Failure(signal) => (signal, self.failures.on_failure()),
            Outcome::Denial(signal) => (signal, self.failures.on_denial()),
            Outcome::Clean => {
                self.failures.on_clean();
                self.last_served = self.last_served.max(answer.sent);
                return Outcome::Clean;
            }
            outcome => return outcome,
        };
        if !is_too_many {
            return Outcome::Unknown;
        }
        self.failures = FailureAccrual::default();
        Outcome::Pushback(signal)
    }

    /// Whether the site has served anything since this hold. While it is closed, it refuses assets that it does not count.
    pub fn was_open_after(&self, hold: &Hold) -> bool {
        hold.is_lifted() || self.last_served >= hold.until()
    }

    /// A quick asset has closed a site that was open, which is now held for `span`.
    pub fn on_closure(&mut self, url: u64, span: Duration, policy: &EffectivePolicy, journal: &mut Journal) {
        journal.record(policy.now, None, EventKind::AssetsCounted);
        let window = policy.configured.window;
        // Trying again soon is not worth a second ban.
        if span > window {
            return self.confirm(policy, journal);
        }
        self.counted_until = policy.now + span + window.saturating_mul(TUNING.asset_trial_windows);
        self.only_refusal = Some(url);
    }

    /// Call for the refusal of any asset.
    pub fn on_refusal(&mut self, request: &RequestInfo, policy: &EffectivePolicy, journal: &mut Journal) {
        if policy.now < self.counted_until && self.only_refusal.is_some_and(|url| url != request.url) {
            self.confirm(policy, journal);
        }
    }

    /// Sends no sooner than `other` would.
    pub fn keep_commitments_of(&mut self, other: &Self) {
        if other.counted_until > self.counted_until {
            self.counted_until = other.counted_until;
            self.only_refusal = other.only_refusal;
        }
    }

    pub fn is_rested(&self, policy: &EffectivePolicy) -> bool {
        self.slots.values().all(|slot| slot.rested_at(pace(policy)) <= policy.now)
    }

    pub fn note(&self, policy: &EffectivePolicy) -> Option<Note> {
        if self.are_quick(policy) {
            return Some(Note::AssetsQuick { rate: policy.max_rate });
        }
        (policy.configured.measures() && policy.now < self.counted_until).then_some(Note::AssetsCounted)
    }

    pub fn save(&self, now: Moment, clock: ClockOffset) -> Option<learned::CountedAssets> {
        let (until, only_refusal) = (clock.time(self.counted_until), self.only_refusal);
        (now < self.counted_until).then_some(learned::CountedAssets { until, only_refusal })
    }

    pub fn restore(stored: learned::CountedAssets, clock: ClockOffset) -> Self {
        Self { counted_until: clock.moment(stored.until), only_refusal: stored.only_refusal, ..Self::default() }
    }

    /// Until when they count, if more than one refusal says so.
    pub fn export(&self, now: Moment) -> Option<Moment> {
        (now < self.counted_until && self.only_refusal.is_none()).then_some(self.counted_until)
    }

    pub fn import(&mut self, until: Moment, policy: &EffectivePolicy) -> Result<(), NotTaken> {
        let until = until.min(policy.now + policy.configured.probe_every);
        if until <= policy.now {
            return Err(NotTaken::Expired);
        }
        if !is_later(until, self.counted_until) {
            return Err(NotTaken::NotNewer);
        }
        self.counted_until = until;
        self.only_refusal = None;
        Ok(())
    }

    fn confirm(&mut self, policy: &EffectivePolicy, journal: &mut Journal) {
        self.counted_until = self.counted_until.max(policy.now + policy.configured.probe_every);
        self.only_refusal = None;
        journal.dirty = true;
    }
}

fn pace(policy: &EffectivePolicy) -> Pace {
    Pace::new(policy.max_rate, policy.configured.burst, policy.slots_per_request())
}
