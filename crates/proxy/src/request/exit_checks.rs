//! Checking a list's doubtful exits side by side, in the background.
//!
//! A check asks an exit for a tunnel to a site that a client is asking for, and sends no request through it. Checks that
//! fail never get to the site, so they may be many. Those that pass are rationed: each answer from the site pays for one.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use foldhash::HashMap;
use pace::{Moment, Route};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::context::{RequestContext, dialer};
use super::forwarder::Forwarder;
use crate::base::target::Target;
use crate::egress::{self, Check, Exit, ExitTable, Failure, Penalty, SiteId, Standing};
use crate::origin::{self, OriginHandle};
use crate::setup::{Rule, Setup};

pub struct ExitChecks {
    /// By the address of the list's table. Each has a task, which removes it.
    sweeps: Mutex<HashMap<usize, Sweep>>,
    /// Each check holds a descriptor.
    room: Arc<Semaphore>,
}

/// The checks of one list.
struct Sweep {
    site: Arc<Site>,
    asked_at: Moment,
    ration: Ration,
}

/// Where checks go.
struct Site {
    id: SiteId,
    target: Arc<Target>,
    origin: Arc<OriginHandle>,
    rule: Arc<Rule>,
    setup: Arc<Setup>,
    /// When an exit last reached it.
    reached_at: Mutex<Option<Moment>>,
}

/// How many checks begin in each tick: more while few of them get to the site.
#[derive(Debug)]
struct Ration {
    /// Connections that the site may still be given.
    credit: u32,
    batch: f32,
    /// Checks that got to the site in this tick.
    arrivals: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Asked,
    Reached,
}

const TICK: Duration = Duration::from_millis(250);
/// The batch doubles each second.
const GROWTH: f32 = 1.19;
const MAX_BATCH: f32 = 32.0;
/// Until an exit has reached the site, failures may end for all exits at once, and every check under way then arrives.
const MAX_FIRST_BATCH: f32 = 4.0;
const MAX_ARRIVALS: u32 = 3;
const MAX_CREDIT: u32 = 16;
/// How long checks outlast the last request.
const LINGER: Duration = Duration::from_secs(3);
/// For this long after an exit reached a site, another that does not is at fault.
const SITE_IS_UP_FOR: Duration = Duration::from_secs(10);

impl ExitChecks {
    pub fn new(most_at_once: usize) -> Self {
        Self { sweeps: Mutex::default(), room: Arc::new(Semaphore::new(most_at_once)) }
    }
}

/// Starts the checks of the request's list or keeps them going, if it needs any, and offers them the request's site.
pub fn note(context: &RequestContext, progress: Progress) {
    let exits = &context.rule.exits;
    if !exits.needs_checks() {
        return;
    }
    let (id, now, has_one_that_works) = (SiteId::of(&context.target), context.now(), exits.has_one_that_works());
    let site = || {
        let RequestContext { target, origin, rule, setup, .. } = context;
        Arc::new(Site {
            id,
            target: target.clone(),
            origin: origin.clone(),
            rule: rule.clone(),
            setup: setup.clone(),
            reached_at: Mutex::default(),
        })
    };
    let mut sweeps = context.forwarder.exit_checks.sweeps.lock();
    let sweep = sweeps.entry(key(exits)).or_insert_with(|| {
        context.services().watchdog.spawn("checks exits", run(context.forwarder.clone(), exits.clone()));
        Sweep { site: site(), asked_at: now, ration: Ration::new() }
    });
    if sweep.site.id != id {
        // A check shows more at a site that is known to be up.
        if progress == Progress::Asked && sweep.site.was_reached_since(now - LINGER) {
            return;
        }
        sweep.site = site();
        sweep.ration.credit = u32::from(progress == Progress::Asked);
    }
    sweep.asked_at = now;
    if progress == Progress::Reached {
        *sweep.site.reached_at.lock() = Some(now);
        sweep.ration.earn();
    } else if !has_one_that_works && sweep.ration.credit == 0 {
        sweep.ration.earn();
    }
}

async fn run(forwarder: Arc<Forwarder>, exits: Arc<ExitTable>) {
    while let Some((site, batch)) = next_batch(&forwarder, &exits) {
        let is_up = site.was_reached_since(forwarder.services.clock.now() - SITE_IS_UP_FOR);
        let fits = |exit: &Exit| !exit.is_being_checked.load(Relaxed) && (is_up || !exit.has_missed(site.id));
        for exit in exits.due_for_check(batch, fits) {
            if origin::is_held(&site.origin, exit.id, Route::default()) {
                continue;
            }
            let Ok(place) = forwarder.exit_checks.room.clone().try_acquire_owned() else { break };
            if !exit.is_being_checked.swap(true, Relaxed) {
                tokio::spawn(check(forwarder.clone(), site.clone(), exit, place));
            }
        }
        tokio::time::sleep(TICK).await;
    }
}

/// `None` ends the sweep.
fn next_batch(forwarder: &Forwarder, exits: &Arc<ExitTable>) -> Option<(Arc<Site>, usize)> {
    let (sweeps, now) = (&forwarder.exit_checks.sweeps, forwarder.services.clock.now());
    let site = sweeps.lock().get(&key(exits))?.site.clone();
    let has_queue = site.origin.view(|view| view.replica.waiting_here() > 0);
    let is_current = Arc::ptr_eq(&site.setup, &forwarder.setup.load()) && !forwarder.services.shutdown.is_cancelled();
    let mut sweeps = sweeps.lock();
    let sweep = sweeps.get_mut(&key(exits))?;
    if is_current && exits.needs_checks() && (has_queue || now < sweep.asked_at + LINGER) {
        let is_up = sweep.site.was_reached_since(now - SITE_IS_UP_FOR);
        return Some((sweep.site.clone(), sweep.ration.next_batch(is_up)));
    }
    sweeps.remove(&key(exits));
    None
}

async fn check(forwarder: Arc<Forwarder>, site: Arc<Site>, exit: Arc<Exit>, _place: OwnedSemaphorePermit) {
    let (supervisor, clock) = (&forwarder.supervisor, forwarder.services.clock);
    let began = clock.now();
    let result = egress::check(&dialer(&site.setup, &site.rule, &site.target, &exit), &site.rule.policy).await;
    let penalty = Penalty::Rest { took: clock.now().since(began) };
    match result {
        Check::Reached => {
            if let Some(sweep) = forwarder.exit_checks.sweeps.lock().get_mut(&key(&site.rule.exits)) {
                sweep.ration.on_arrival();
            }
            *site.reached_at.lock() = Some(clock.now());
            exit.note_reached(site.id);
            supervisor.on_check_passed(&exit);
        }
        Check::Declined => supervisor.on_check_passed(&exit),
        // A request has got through meanwhile.
        Check::Failed(..) if exit.is_working() => {}
        Check::Failed(Failure::ExitDown(why), _) => supervisor.on_failure(&exit, &why, penalty),
        Check::Failed(Failure::ExitRefused { why, .. }, _) if site.was_reached_since(began - SITE_IS_UP_FOR) => {
            let why = format!("it did not reach {}, which another exit did ({why})", site.target.origin());
            supervisor.on_failure(&exit, &why, penalty);
        }
        Check::Failed(..) => {
            supervisor.on_miss(&exit, site.id);
            // It is down already, and a rest lets the others have their turns.
            if exit.standing(clock.now()) == Standing::Dead {
                supervisor.on_failure(&exit, &exit.health().last_error.unwrap_or_default(), penalty);
            }
        }
    }
    supervisor.charge_traffic(&exit);
    exit.is_being_checked.store(false, Relaxed);
}

fn key(exits: &Arc<ExitTable>) -> usize {
    Arc::as_ptr(exits).addr()
}

impl Site {
    fn was_reached_since(&self, moment: Moment) -> bool {
        self.reached_at.lock().is_some_and(|at| at >= moment)
    }
}

impl Ration {
    fn new() -> Self {
        Self { credit: 1, batch: 1.0, arrivals: 0 }
    }

    fn earn(&mut self) {
        self.credit = (self.credit + 1).min(MAX_CREDIT);
    }

    fn on_arrival(&mut self) {
        self.credit = self.credit.saturating_sub(1);
        self.arrivals += 1;
    }

    fn next_batch(&mut self, is_site_up: bool) -> usize {
        if std::mem::take(&mut self.arrivals) > MAX_ARRIVALS {
            self.batch = (self.batch / 2.0).max(1.0);
        }
        if self.credit == 0 {
            return 0;
        }
        let batch = self.batch.min(if is_site_up { MAX_BATCH } else { MAX_FIRST_BATCH });
        self.batch = batch * GROWTH;
        batch as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks begun, and those that got to the site, if one exit in `one_in` is live and the site gives `answers` a tick.
    fn sweep(seconds: usize, one_in: usize, answers: usize) -> (usize, usize) {
        let (mut ration, mut begun) = (Ration::new(), 0);
        for _ in 0..seconds * 4 {
            for _ in 0..ration.next_batch(begun >= one_in) {
                begun += 1;
                if begun % one_in == 0 {
                    ration.on_arrival();
                }
            }
            (0..answers).for_each(|_| ration.earn());
        }
        (begun, begun / one_in)
    }

    #[test]
    fn a_list_that_is_mostly_dead_is_swept_quickly() {
        assert!(sweep(7, 20, 5).0 > 200 && sweep(90, 20, 5).0 > 10_000);
    }

    #[test]
    fn a_list_that_is_live_gives_the_site_few_connections() {
        assert!(sweep(60, 1, 100).1 <= 60 * 12);
    }

    #[test]
    fn failures_at_a_site_that_no_exit_has_reached_leave_the_batch_small() {
        assert_eq!(sweep(60, usize::MAX, 0).0 / 60, 15);
    }

    #[test]
    fn without_answers_the_first_live_exit_ends_the_checks() {
        assert_eq!([1, 20].map(|one_in| sweep(60, one_in, 0).1), [1, 1]);
    }
}
