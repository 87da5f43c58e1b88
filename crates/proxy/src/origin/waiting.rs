//! Counting a request among its origin's waiters, and telling the log when a stoppage begins and ends.

use std::sync::Arc;
use std::time::Duration;

use pace::RequestInfo;

use super::blocker::{Blocker, Budgets, constraint};
use super::blocker_words::{Description, awaited};
use super::handle::{OriginHandle, OriginView};
use super::waiters::{Change, Stoppage, WaiterId, Waiters};
use crate::base::local_reply::spoken;
use crate::base::run::Run;
use crate::base::wait_cause::{WaitCause, WaitTimes};

/// The request counts as waiting until this is dropped.
pub struct Waiting {
    origin: Arc<OriginHandle>,
    id: WaiterId,
    /// The origin's, when it began.
    times: WaitTimes,
    request: RequestInfo,
    run: Option<Arc<Run>>,
}

impl Waiting {
    /// `awaits` is its cause for as long as nothing else would stop the request.
    pub fn begin(
        origin: &Arc<OriginHandle>,
        budgets: &Budgets,
        request: RequestInfo,
        awaits: WaitCause,
        run: Option<Arc<Run>>,
    ) -> Self {
        let services = &origin.services;
        services.count_waiting(1);
        let (id, times, is_watched, needs_look) = origin.with_details(|details| {
            let is_watched = details.waiters.is_some();
            let waiters = details.waiters.get_or_insert_default();
            let id = waiters.add(awaits, request);
            (id, waiters.times(services.clock.now()), is_watched, waiters.take_shift() || waiters.count() == 1)
        });
        if needs_look {
            note_cause(origin, budgets);
        }
        if !is_watched {
            services.runtime.spawn(watch(origin.clone(), budgets.clone()));
        }
        if let Some(run) = &run {
            run.waits.lock().begin(&origin.name, services.clock.now());
        }
        Self { origin: origin.clone(), id, times, request, run }
    }

    pub fn is_for(&self, origin: &Arc<OriginHandle>, awaits: WaitCause) -> bool {
        Arc::ptr_eq(&self.origin, origin) && self.id.awaits == awaits
    }

    fn count_for(&self, run: &Run) {
        let (name, mut times) = (&self.origin.name, self.times());
        run.count(name, |counts| counts.count_wait(times));
        // The request has just taken its turn, so the next one like it would wait for the same limit.
        let source = self.origin.view(|view| constraint(view, &self.request)?.source).filter(|_| run.lists(name));
        let mut waits = run.waits.lock();
        waits.end(name, self.origin.services.clock.now());
        if let Some(source) = source {
            waits.add_to_source(name, source, *times.of(WaitCause::Pace));
        }
    }

    /// Its wait so far, divided by what most of the origin's requests waited for at the time.
    fn times(&self) -> WaitTimes {
        self.origin.view(|view| view.waiters.map_or(self.times, |waiters| waiters.times(view.now))) - self.times
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        if let Some(run) = &self.run {
            self.count_for(run);
        }
        with_waiters(&self.origin, |waiters| waiters.remove(self.id));
        self.origin.services.count_waiting(-1);
    }
}

/// Runs for as long as the origin has its [`Waiters`]. One task looks for all, since 10,000 requests may wait.
async fn watch(origin: Arc<OriginHandle>, budgets: Budgets) {
    let clock = origin.services.clock;
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        let blocker = note_cause(&origin, &budgets);
        if let Some(change) = with_waiters(&origin, |waiters| waiters.take_change(clock.now())).flatten() {
            origin.view(|view| tell(&origin, view, &change, blocker.as_ref()));
        }
        let is_over = origin.with_details(|details| {
            let is_idle = clock.now().since(details.last_used) >= IDLE;
            details.waiters.take_if(|waiters| waiters.count() == 0 && (is_idle || !waiters.has_stoppage())).is_some()
        });
        if is_over {
            return;
        }
    }
}

fn note_cause(origin: &OriginHandle, budgets: &Budgets) -> Option<Blocker> {
    let blocker = origin.view(|view| Blocker::in_force(view, budgets));
    let cause = blocker.as_ref().map(Blocker::cause);
    with_waiters(origin, |waiters| waiters.note_cause(cause, origin.services.clock.now()));
    blocker
}

fn tell(origin: &OriginHandle, view: &OriginView<'_>, change: &Change, blocker: Option<&Blocker>) {
    let (notices, name) = (&origin.services.notices, Some(&*origin.name));
    match (change, blocker) {
        (Change::Began(stoppage), Some(blocker)) if !was_announced(view, stoppage) => {
            notices.warn(name, None, format!("requests wait: {}", Description::of(blocker, view).in_full()));
        }
        (Change::Began(_), _) => {}
        (Change::Ended(Stoppage { cause, since, last_seen }), _) => {
            let lasted = spoken(last_seen.since(*since));
            notices.tell(name, None, format!("after {lasted}, requests no longer wait for {}", awaited(*cause)));
        }
    }
}

/// A hold or a pause is logged as an event, unless it dates from before anything waited for it.
fn was_announced(view: &OriginView<'_>, stoppage: &Stoppage) -> bool {
    let is_news = |at| at + 2 * LOOK_EVERY >= stoppage.since;
    matches!(stoppage.cause, WaitCause::Hold | WaitCause::Paused)
        && view.history.events.iter().any(|event| event.notable && is_news(event.at))
}

fn with_waiters<T>(origin: &OriginHandle, change: impl FnOnce(&mut Waiters) -> T) -> Option<T> {
    origin.with_details(|details| details.waiters.as_deref_mut().map(change))
}

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// A stoppage is no longer watched once its clients have been gone for this long.
const IDLE: Duration = Duration::from_secs(60);
