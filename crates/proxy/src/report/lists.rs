//! Pages of many origins or buckets.

use std::sync::Arc;
use std::time::Duration;

use pace::{Phase, Rate};
use serde::Deserialize;

use super::origin_rows::{OriginRows, lead_bucket};
use super::rows::keep_first;
use super::shapes::{Buckets, Origins};
use crate::base::clock::Clock;
use crate::control::ControlError;
use crate::origin::{Blocker, Budgets, OriginHandle, OriginView};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct OriginQuery {
    /// Only origins whose name has this in it, or that this URL or host belongs to.
    pub search: String,
    pub sort: Sort,
    pub reverse: bool,
    pub offset: usize,
    pub limit: Option<usize>,
}

/// Names sort upwards, and the rest downwards.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sort {
    #[default]
    LastUsed,
    Origin,
    State,
    Rate,
    Knee,
    HeldFor,
    Queued,
}

/// Where a page of buckets begins.
#[derive(Default)]
pub struct Cursor {
    origin: String,
    /// How many of that origin's rows earlier pages had.
    rows_given: usize,
}

impl Cursor {
    pub fn parse(after: Option<&str>) -> Result<Self, ControlError> {
        let Some(text) = after else { return Ok(Self::default()) };
        let cursor = text
            .rsplit_once('/')
            .and_then(|(origin, rows)| Some(Self { origin: origin.into(), rows_given: rows.parse().ok()? }));
        cursor.ok_or_else(|| ControlError::Invalid("`after` must be the `next` of an earlier page".into()))
    }
}

pub fn buckets(
    mut origins: Vec<Arc<OriginHandle>>,
    cursor: &Cursor,
    limit: Option<usize>,
    budgets: &Budgets,
    clock: Clock,
) -> Buckets {
    let limit = page_size(limit);
    origins.retain(|origin| *origin.name >= *cursor.origin);
    // Every origin has a row, so this many are enough for the page and for knowing whether another follows.
    keep_first(&mut origins, limit + 2, |a, b| a.name.cmp(&b.name));
    let mut page = Buckets::default();
    for origin in origins {
        let rows_given = if *origin.name == *cursor.origin { cursor.rows_given } else { 0 };
        origin.view(|view| {
            let rows = OriginRows::new(view, budgets, clock);
            for (index, bucket) in rows.snapshot.buckets.iter().enumerate().skip(rows_given) {
                if page.buckets.len() == limit {
                    page.next = Some(format!("{}/{index}", view.name));
                    break;
                }
                page.buckets.push(rows.bucket(bucket, index == 0));
            }
        });
        if page.next.is_some() {
            break;
        }
    }
    page
}

pub fn origins(origins: Vec<Arc<OriginHandle>>, query: &OriginQuery, budgets: &Budgets, clock: Clock) -> Origins {
    let search = query.search.trim().to_lowercase();
    let named = budgets.setup.load().lookup_name(&search).map(|(name, _)| name);
    let matching = origins.into_iter().filter(|it| it.name.contains(&search) || named.as_ref() == Some(&it.name));
    let mut ranked: Vec<_> =
        matching.map(|origin| (origin.view(|view| rank(view, budgets, query.sort)), origin)).collect();
    let total = ranked.len();
    keep_first(&mut ranked, query.offset.saturating_add(page_size(query.limit)), |a, b| {
        let order = b.0.total_cmp(&a.0).then_with(|| a.1.name.cmp(&b.1.name));
        if query.reverse { order.reverse() } else { order }
    });
    let row =
        |(_, origin): &(f64, Arc<OriginHandle>)| origin.view(|view| OriginRows::new(view, budgets, clock).total());
    Origins { origins: ranked.iter().skip(query.offset).map(row).collect(), total }
}

fn rank(view: &OriginView<'_>, budgets: &Budgets, sort: Sort) -> f64 {
    match sort {
        Sort::Origin => 0.0,
        Sort::State => state_rank(view, budgets),
        // Busy origins tie, so that they do not trade places on every look.
        Sort::LastUsed => -view.now.since(view.last_used).max(BUSY_WITHIN).as_secs_f64(),
        Sort::Rate => view.working_rate().unwrap_or(f64::MAX),
        Sort::Knee => view.summary().knee.map_or(0.0, Rate::get),
        Sort::HeldFor => view.summary().held_for.as_secs_f64(),
        Sort::Queued => view.waiting() as f64,
    }
}

/// Origins in one state stand together: the paused, the otherwise stopped, the held by their holds, the unseen, those
/// being measured, the rest.
fn state_rank(view: &OriginView<'_>, budgets: &Budgets) -> f64 {
    let summary = view.summary();
    if summary.paused {
        f64::MAX
    } else if let Some(cause) = Blocker::of_origin(view, budgets).and_then(|blocker| blocker.standstill()) {
        f64::MAX / (2.0 + f64::from(cause as u8))
    } else if !summary.held_for.is_zero() {
        summary.held_for.as_secs_f64()
    } else if view.history.unseen {
        -1.0
    } else if lead_bucket(&view.snapshot()).is_some_and(|lead| lead.phase != Phase::Cruise) {
        -2.0
    } else {
        -3.0
    }
}

fn page_size(asked: Option<usize>) -> usize {
    asked.unwrap_or(USUAL_PAGE).clamp(1, MAX_PAGE)
}

/// The status page shows a use this recent as "now".
const BUSY_WITHIN: Duration = Duration::from_secs(3);
const USUAL_PAGE: usize = 500;
const MAX_PAGE: usize = 5000;
