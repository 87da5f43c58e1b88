//! What requests and their replies tell an origin, other than through a permit.

use std::sync::Arc;
use std::time::Duration;

use pace::{Moment, Outcome, Rate, RequestKind, Signal};
use signal::{ControlSlot, Sample, Verdict};

use super::OriginHandle;
use crate::base::kept_request::{KeptRequest, Memory};
use crate::base::outcome::RequestOutcome;
use crate::base::target::Target;
use crate::metrics::Series;
use crate::origin::history::{BlockPage, Obstacle};
use crate::origin::stalls::Stalls;
use crate::origin::state::Details;
use crate::setup::Rule;

impl OriginHandle {
    /// Returns the time, and whether the origin should have a prober and has none.
    pub fn begin_request(
        self: &Arc<Self>,
        rule: &Arc<Rule>,
        target: &Arc<Target>,
        kind: RequestKind,
    ) -> (Moment, bool) {
        let (now, is_outdated, needs_prober) = self.with_details(|details| {
            self.mark_used(details);
            if kind == RequestKind::First {
                details.recent_requests = details.recent_requests.saturating_add(1);
                details.last_target = Some(target.clone());
            }
            let needs_prober =
                rule.policy.probe_url.is_some() && rule.policy.pace.measures() && details.prober.is_none();
            (details.last_used, rule.generation > details.rule.generation, needs_prober)
        });
        if is_outdated {
            self.set_rule(rule);
        }
        (now, needs_prober)
    }

    pub fn limit_by_robots(self: &Arc<Self>, limit: Option<Rate>) {
        self.step(|replica, details, cx| replica.limit_by_robots(limit.filter(|_| details.rule.policy.robots), cx));
    }

    /// Counts a reply's latency, and starts its inspection by what is known of the origin's other replies.
    pub fn begin_inspection<T>(&self, latency: Option<Duration>, start: impl FnOnce(&mut Memory) -> T) -> T {
        self.with_details(|details| {
            if let Some(latency) = latency {
                details.series(&self.name, &self.services).count_latency(latency);
            }
            details.history.failures = None;
            start(&mut details.pages)
        })
    }

    /// Judges a reply by the origin's other pages, and lets it count among them.
    pub fn finish_inspection(&self, judge: impl FnOnce(&mut Memory) -> Verdict) -> Verdict {
        self.with_details(|details| {
            let verdict = judge(&mut details.pages);
            if let Some(warning) = details.pages.take_warning() {
                self.services.notices.warn(Some(&self.name), None, warning);
            }
            details.history.has_answered |= verdict.report.outcome == Outcome::Clean;
            verdict
        })
    }

    /// For a page that was still arriving when it was judged.
    pub fn note_page_size(&self, sample: Sample, bytes: u64) {
        self.with_details(|details| details.pages.saw_size(sample, bytes));
    }

    /// Takes a step of an experiment, and wakes the requests that wait for its verdict.
    pub fn experiment<T>(self: &Arc<Self>, step: impl FnOnce(&mut Memory) -> T) -> T {
        let result = self.step(|_, details, _| step(&mut details.pages));
        self.changed.notify_waiters();
        result
    }

    /// Returns whether the origin had no control before.
    pub fn keep_control(&self, slot: ControlSlot, reply_bytes: u64, request: Arc<KeptRequest>) -> bool {
        self.with_details(|details| details.pages.keep_control(slot, reply_bytes, request))
    }

    pub fn drop_controls(&self) {
        self.with_details(|details| details.pages.drop_controls());
    }

    pub fn note_block_page(&self, page: BlockPage) {
        self.with_details(|details| details.history.last_block_page = Some(Box::new(page)));
    }

    /// Keeps the evidence for `explain`. `may_be_our_handshake` marks refusals that a TLS fingerprint would explain.
    pub fn note_signal(self: &Arc<Self>, signal: Signal, evidence: Option<String>, may_be_our_handshake: bool) {
        let refusals = self.with_details(|Details { history, .. }| {
            history.add_sighting(signal, self.services.clock.now(), evidence);
            if may_be_our_handshake && !history.has_answered {
                history.refused_from_the_start = history.refused_from_the_start.saturating_add(1);
            }
            history.refused_from_the_start
        });
        if refusals >= REFUSALS_BEFORE_ADVICE {
            self.note_obstacle(Obstacle::Refusals);
        }
    }

    /// An attempt got no reply, and neither curtsy nor an exit is known to be the cause.
    pub fn note_failure(&self, sentence: String) {
        self.with_details(|details| details.history.add_failure(sentence));
    }

    /// Says once that the site seems to need `intercept = false`, unless it has answered without that.
    pub fn note_obstacle(self: &Arc<Self>, obstacle: Obstacle) {
        let is_news = self.with_details(|Details { history, .. }| {
            let is_news = !history.has_answered && history.obstacle.is_none();
            if is_news {
                history.obstacle = Some(obstacle.advice().into());
            }
            is_news
        });
        if is_news {
            self.services.notices.warn(Some(&self.name), None, obstacle.advice().to_owned());
            self.save();
        }
    }

    pub fn clear_obstacle(&self) {
        self.with_details(|details| details.history.obstacle = None);
    }

    pub fn with_stalls<T>(&self, change: impl FnOnce(&mut Stalls) -> T) -> T {
        self.with_details(|details| change(&mut details.stalls))
    }

    /// Some of its traffic passes in a tunnel, where no status can be seen.
    pub fn note_tunnel(&self) {
        self.with_details(|Details { history, .. }| (history.unseen, history.failures) = (true, None));
    }

    pub fn count_request(&self, outcome: RequestOutcome, waited: Duration) {
        self.with_details(|details| details.series(&self.name, &self.services).count_request(outcome, waited));
    }

    /// Takes a metric label if it has never had one and there is room. Returns whether it has its own.
    pub fn has_own_series(&self) -> bool {
        self.with_details(|details| details.series(&self.name, &self.services).is_own())
    }

    /// Clients' requests lately, and whether it has its own label. Each call halves the count.
    pub fn take_recent_requests(&self) -> (u32, bool) {
        self.with_details(|details| {
            let requests = details.recent_requests;
            details.recent_requests /= 2;
            (requests, details.series.as_ref().is_some_and(|series| series.is_own()))
        })
    }

    pub fn set_series(&self, series: Arc<Series>) {
        self.with_details(|details| details.series = Some(series));
    }

    pub(super) fn mark_used(self: &Arc<Self>, details: &mut Details) {
        details.last_used = self.services.clock.now();
        if details.last_used >= details.renew_at {
            self.save();
        }
    }

    /// For what has no bearing on the pace.
    pub(in crate::origin) fn with_details<T>(&self, change: impl FnOnce(&mut Details) -> T) -> T {
        change(&mut self.state.lock().details)
    }
}

/// So many refusals before any good answer suggest that the handshake is what the site dislikes.
const REFUSALS_BEFORE_ADVICE: u8 = 3;
