//! What limited a `curtsy run`, and the setting that would change it.

use std::sync::Arc;
use std::time::Duration;

use pace::{LimitDetail, Reason, RequestInfo, Source};
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::origin_rows::lead_bucket;
use super::runs::RunOrigin;
use crate::base::run_counts::RunCounts;
use crate::base::wait_cause::WaitCause;
use crate::origin::{Blocker, Budgets, Description, OriginView, awaited};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunLimit {
    pub origin: String,
    pub cause: String,
    pub reason: String,
    /// A key of the configuration, after `defaults.` or `origins.`.
    pub setting: Option<String>,
}

/// Waits, or requests that were turned away, limit a run from this share on.
const NOTABLE_SHARE: f64 = 0.1;

/// The origin that turned most requests away, or else the one at which they waited longest. `None` if neither is notable.
pub fn most_limiting<'a>(origins: &'a [RunOrigin], total: &RunCounts, waiting_share: f64) -> Option<&'a RunOrigin> {
    if total.turned_away() > 0 && total.turned_away() as f64 >= NOTABLE_SHARE * total.requests as f64 {
        return origins.iter().max_by_key(|origin| origin.counts.turned_away());
    }
    let waited = |origin: &RunOrigin| origin.counts.waited.values().sum::<f64>();
    let longest = origins.iter().max_by(|a, b| waited(a).total_cmp(&waited(b)))?;
    (waiting_share >= NOTABLE_SHARE && waited(longest) > 0.0).then_some(longest)
}

impl RunLimit {
    /// `slowest` is the path or the route that the run waited longest for.
    pub fn of(
        view: &OriginView<'_>,
        budgets: &Budgets,
        counts: &RunCounts,
        slowest: Option<(Source, Duration)>,
    ) -> Self {
        let blocker = Blocker::of_request(view, budgets, &RequestInfo::default());
        let cause = match &blocker {
            Some(blocker) if counts.turned_away() > 0 => blocker.cause(),
            _ => longest_wait(counts),
        };
        let blocker = blocker.filter(|blocker| blocker.cause() == cause);
        let for_the_pace = counts.waited.get(WaitCause::Pace.name()).copied().unwrap_or(0.0);
        let source = slowest.filter(|(_, time)| 2.0 * time.as_secs_f64() > for_the_pace).map(|(source, _)| source);
        let (reason, key) = match (cause, blocker) {
            (WaitCause::Pace, _) if source.is_some() => {
                (Description::of_pace(view, source).reason, matches!(source, Some(Source::Path(_))).then_some("paths"))
            }
            (WaitCause::Pace, _) => pace(view),
            (WaitCause::Outage, _) => (Description::of(&Blocker::Outage, view).in_full(), None),
            (WaitCause::Concurrency, _) => {
                let description = Description::of(&Blocker::Own(cause), view);
                (description.reason, description.remedy.and(Some("concurrency")))
            }
            (_, Some(blocker)) => (Description::of(&blocker, view).in_full(), None),
            (_, None) => (format!("requests waited for {}", awaited(cause)), None),
        };
        let table = if Arc::ptr_eq(view.rule, &budgets.setup.load().defaults) { "defaults" } else { "origins" };
        let setting = key.map(|key| format!("{table}.{key}"));
        Self { origin: view.name.to_string(), cause: cause.name().to_owned(), reason, setting }
    }
}

/// What sets the origin's rate, and the key that changes it.
fn pace(view: &OriginView<'_>) -> (String, Option<&'static str>) {
    let snapshot = view.snapshot();
    let Some(lead) = lead_bucket(&snapshot) else { return ("the pace".to_owned(), None) };
    let near_max_rate = Some(view.replica.rules().policy.max_rate.times(0.99));
    let key = match lead.reason {
        Reason::Searching(_) | Reason::StartRate if lead.rate >= near_max_rate => Some("max_rate"),
        Reason::FixedRate | Reason::Searching(_) | Reason::StartRate => Some("rate"),
        Reason::MaxRate => Some("max_rate"),
        Reason::UnderLowerBound { .. } if lead.knee >= near_max_rate => Some("max_rate"),
        Reason::UnderLowerBound { .. } | Reason::UnderKnee { .. } => Some("margin"),
        Reason::OuterLimit(LimitDetail::MaxTotalRate) => Some("max_total_rate"),
        _ => None,
    };
    let rate = view.working_rate().filter(|rate| *rate > 0.0).map(pace::Rate::per_second);
    let rate = rate.map(|rate| format!(", at {rate}")).unwrap_or_default();
    (format!("{}{rate}", wording::reason(&lead.reason)), key)
}

fn longest_wait(counts: &RunCounts) -> WaitCause {
    let waited = |cause: &WaitCause| counts.waited.get(cause.name()).copied().unwrap_or(0.0);
    // The last of equals wins, which is then the pace.
    WaitCause::VARIANTS.iter().copied().rev().max_by(|a, b| waited(a).total_cmp(&waited(b))).unwrap_or_default()
}
