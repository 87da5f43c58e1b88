//! For how long a bucket holds after pushback.

use std::time::Duration;

use super::Bucket;
use crate::effective_policy::EffectivePolicy;
use crate::journal::Journal;
use crate::limit::HoldSource;
use crate::moment::scale;
use crate::recovery::Onset;
use crate::tuning::TUNING;
use crate::{EventKind, Signal};

impl Bucket {
    /// Opens or prolongs an episode and holds, without any conclusion about the rate.
    pub fn back_off(
        &mut self,
        signal: Signal,
        retry_after: Option<Duration>,
        policy: &EffectivePolicy,
        journal: &mut Journal,
    ) {
        self.prolong_episode(signal, policy);
        self.hold_in_episode(retry_after, policy, journal);
    }

    /// Holds for as long as the site asked, if it did.
    pub fn obey(&mut self, retry_after: Option<Duration>, policy: &EffectivePolicy, journal: &mut Journal) {
        if let Some(span) = retry_after {
            self.hold_for(span, HoldSource::RetryAfter, policy, journal);
        }
    }

    pub(super) fn begin_episode(
        &mut self,
        signal: Signal,
        onset: Onset,
        policy: &EffectivePolicy,
        journal: &mut Journal,
    ) {
        journal.record(policy.now, self.exit, EventKind::Pushback { signal });
        let recovery = self.recovery_mut();
        recovery.on_refusal(policy.now, signal);
        recovery.set_onset(onset);
    }

    pub(super) fn prolong_episode(&mut self, signal: Signal, policy: &EffectivePolicy) {
        let closed_for = self.recovery_mut().on_refusal(policy.now, signal);
        if let Some(staircase) = self.active_search(policy) {
            staircase.on_closed_for(closed_for, policy);
        }
    }

    pub(super) fn hold_after_first_refusal(
        &mut self,
        retry_after: Option<Duration>,
        policy: &EffectivePolicy,
        journal: &mut Journal,
    ) {
        if let Some(span) = retry_after
            && span > TUNING.rounded_retry_after
            && let Some(staircase) = self.active_search(policy)
        {
            staircase.on_closed_for(span, policy);
        }
        self.hold_in_episode(retry_after, policy, journal);
    }

    fn hold_in_episode(&mut self, retry_after: Option<Duration>, policy: &EffectivePolicy, journal: &mut Journal) {
        if let Some(span) = retry_after {
            self.hold_for(span, HoldSource::RetryAfter, policy, journal);
        } else {
            let shortest = self.state(policy).shortest_hold();
            let memory = policy.memory(self.knee());
            let span = self.recovery_mut().next_backoff(shortest, memory);
            self.hold_for(span, HoldSource::Backoff, policy, journal);
        }
    }

    /// Backs off from at least the time that a queue of `latency` takes to drain, up to the end of the longest pause.
    pub(super) fn pause_for_latency(
        &mut self,
        latency: Duration,
        retry_after: Option<Duration>,
        policy: &EffectivePolicy,
        journal: &mut Journal,
    ) {
        let shortest = self.state(policy).shortest_hold().max(latency);
        let recovery = self.recovery_mut();
        let since = recovery.episode.map_or(policy.now, |episode| episode.since);
        let left = (since + policy.longest_pause_for_latency()).since(policy.now);
        let span = recovery.next_backoff(shortest, policy.configured.window).min(left.max(TUNING.min_hold));
        self.hold_for(span, HoldSource::Backoff, policy, journal);
        self.obey(retry_after, policy, journal);
    }

    /// Holds for a little over `span`, up to `max_hold`.
    pub(super) fn hold_for(
        &mut self,
        span: Duration,
        source: HoldSource,
        policy: &EffectivePolicy,
        journal: &mut Journal,
    ) {
        // Each refusal of a wave asks for much the same hold. Only the first is worth an event.
        let is_mostly_held_already = self.hold.until() > policy.now + span / 2;
        let jitter = scale(span, TUNING.hold_jitter * journal.rng.fraction());
        let span = span.saturating_add(jitter).min(policy.configured.max_hold);
        journal.dirty |= self.hold.extend(policy.now, span, source);
        if !is_mostly_held_already {
            journal.record(policy.now, self.exit, EventKind::Held { span, asked: source == HoldSource::RetryAfter });
        }
    }
}
