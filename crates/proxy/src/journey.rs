//! One request's way out: its budgets, its turn at the gate and its exit, for as many attempts as it takes.

use std::sync::Arc;
use std::time::Duration;

use pace::{Kind, Moment, Outcome, Report, Want};
use tokio::time::Instant;

use crate::budget::{self, Accounts};
use crate::ending::Ending;
use crate::exit::{Condition, Dialer, Exit};
use crate::failure::Failure;
use crate::fields::Directives;
use crate::hash;
use crate::proxy::Proxy;
use crate::refusal::{Refusal, spoken};
use crate::setup::{Rule, Setup};
use crate::site::{Patience, Permit, Site, Stop};
use crate::target::Target;

pub struct Journey {
    pub proxy: Arc<Proxy>,
    pub setup: Arc<Setup>,
    pub rule: Arc<Rule>,
    pub site: Arc<Site>,
    pub target: Arc<Target>,
    pub directives: Directives,
    pub want: Want,
    pub patience: Patience,
    /// The origin's budgets.
    pub accounts: Accounts,
    pub attempts: u32,
    /// Requests written, answered or not.
    pub departures: u32,
    /// The exit of the last attempt.
    pub exit: Option<Arc<Exit>>,
    waited: Duration,
    waiting_since: Option<Moment>,
    /// A request that the site refused stays on its exit.
    stays_on: Option<Arc<Exit>>,
    detour: Option<Box<Detour>>,
}

/// A turn, and the exit that it is for.
pub struct Turn {
    pub permit: Permit,
    pub exit: Arc<Exit>,
}

/// What has gone wrong with exits on the way.
struct Detour {
    since: Moment,
    /// Exits that answered but did not reach the site. Whose fault that was shows when another is tried.
    fell_short: Vec<Arc<Exit>>,
    last_error: Option<Refusal>,
}

/// Long enough to ride out an exit's restart and to keep a scraper from burning its queue; short enough that a wrong
/// password shows as an error and not as a hang.
const WAIT_FOR_AN_EXIT: Duration = Duration::from_secs(15);
/// When so many exits in a row cannot reach a site, it is the site that is down.
const EXITS_TO_ASK: usize = 3;
/// A reload or an operator can end a wait for a budget or an exit early.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

impl Journey {
    pub async fn begin(
        proxy: &Arc<Proxy>,
        target: Arc<Target>,
        directives: Directives,
        kind: Kind,
    ) -> Result<Self, Refusal> {
        let setup = proxy.setup.load_full();
        setup.guard.check_target(&target)?;
        let (name, rule) = setup.place_of(&target);
        let (site, rule) = (proxy.sites.get(name, rule).await, rule.clone());
        let (now, needs_prober) = site.step(|state, now| {
            state.follow(&rule, now);
            state.last_used = now;
            if kind == Kind::First {
                state.busyness = state.busyness.saturating_add(1);
                state.last_target = Some(target.clone());
            }
            (now, rule.policy.probe_url.is_some() && state.prober.is_none())
        });
        if needs_prober {
            proxy.start_prober(&site);
        }
        let max_wait = directives.max_wait.unwrap_or(Duration::MAX).min(rule.policy.max_wait);
        Ok(Self {
            want: Want { kind, ..Want::default() },
            patience: Patience { deadline: now + max_wait, strict: directives.max_wait.is_some() },
            accounts: proxy.ledger.accounts("origin", &site.name, rule.policy.budget),
            proxy: proxy.clone(),
            setup,
            rule,
            site,
            target,
            directives,
            attempts: 0,
            departures: 0,
            exit: None,
            waited: Duration::ZERO,
            waiting_since: None,
            stays_on: None,
            detour: None,
        })
    }

    pub fn now(&self) -> Moment {
        self.proxy.services.clock.now()
    }

    pub fn is_observing(&self) -> bool {
        self.rule.policy.pace.observe
    }

    pub fn waited(&self) -> Duration {
        self.waited + self.waiting_since.map_or(Duration::ZERO, |since| self.now().since(since))
    }

    pub fn is_waiting(&self) -> bool {
        self.waiting_since.is_some()
    }

    pub fn start_waiting(&mut self) {
        self.waiting_since = self.waiting_since.or_else(|| Some(self.now()));
    }

    /// Waits for budget, for an exit and for the gate.
    pub async fn turn(&mut self) -> Result<Turn, Refusal> {
        self.start_waiting();
        let turn = self.wait_for_turn().await;
        (self.waited, self.waiting_since) = (self.waited(), None);
        turn
    }

    async fn wait_for_turn(&mut self) -> Result<Turn, Refusal> {
        loop {
            let now = self.now();
            let spent = self.setup.accounts.spent(now).or_else(|| self.accounts.spent(now));
            let pinned = match (spent.filter(|_| !self.is_observing()), self.pinned_exit(now)?) {
                (None, Ok(pinned)) => pinned,
                (Some(spent), _) => {
                    Box::pin(self.linger(spent.until, self.patience.deadline, spent.refusal(now))).await?;
                    continue;
                }
                (None, Err(candidates)) => {
                    Box::pin(self.wait_for_an_exit(&candidates)).await?;
                    continue;
                }
            };
            self.want.exit = pinned.as_ref().map(|exit| exit.id);
            let admitted = self.site.admit(&self.want, self.patience).await;
            self.catch_up_with_reloads();
            match admitted {
                Ok(permit) => {
                    let (exits, now) = (&self.rule.exits, self.now());
                    let exit = match &pinned {
                        Some(pinned) => exits.named(&pinned.name).filter(|exit| exit.unusable_until(now).is_none()),
                        None => exits.pick(permit.exit(), now),
                    };
                    match exit.filter(|exit| exit.id == permit.exit()) {
                        Some(exit) => return Ok(Turn { permit, exit: exit.clone() }),
                        None => exits.refresh(permit.exit(), now),
                    }
                }
                Err(Stop::Stranded) => {}
                Err(Stop::Refused(refusal)) if refusal.ending == Ending::WaitExceeded && !self.has_a_working_exit() => {
                    return Err(self.no_exit(&self.rule.exits.members));
                }
                Err(Stop::Refused(refusal)) => return Err(refusal),
            }
        }
    }

    /// The exit that this request is tied to, if any; or, when none can be used, those that it is waiting for.
    #[expect(clippy::type_complexity, reason = "a refusal, a wait and a choice")]
    fn pinned_exit(&self, now: Moment) -> Result<Result<Option<Arc<Exit>>, Vec<Arc<Exit>>>, Refusal> {
        let exits = &self.rule.exits;
        if let Some(name) = self.stays_on.as_ref().map(|exit| &*exit.name).or(self.directives.exit.as_deref()) {
            let exit = exits.named(name).cloned().ok_or_else(|| {
                Refusal::bad_request(format!(
                    "{} has no exit named {name:?}; `curtsy exits` lists them.",
                    self.site.name
                ))
            })?;
            return Ok(if exit.unusable_until(now).is_none() { Ok(Some(exit)) } else { Err(vec![exit]) });
        }
        let fell_short = self.detour.as_ref().map_or(&[][..], |detour| &detour.fell_short);
        let chosen = match &self.directives.session {
            Some(session) => self.proxy.sessions.exit_for(session, exits, now),
            None if !fell_short.is_empty() => exits.other_than(fell_short, now),
            None => None,
        };
        Ok(if chosen.is_some() || exits.pool.any_up() { Ok(chosen.cloned()) } else { Err(exits.members.clone()) })
    }

    async fn wait_for_an_exit(&mut self, candidates: &[Arc<Exit>]) -> Result<(), Refusal> {
        let now = self.now();
        let back_at = candidates.iter().map(|exit| exit.unusable_until(now).unwrap_or(now)).min().unwrap_or(now);
        let spent = candidates.iter().filter(|exit| exit.condition(now) == Condition::BudgetSpent);
        match spent.filter_map(|exit| exit.accounts.spent(now)).min_by_key(|spent| spent.until) {
            Some(spent) => self.linger(back_at, self.patience.deadline, spent.refusal(now)).await,
            None => {
                let give_up = self.patience.deadline.min(self.detour().since + WAIT_FOR_AN_EXIT);
                self.linger(back_at, give_up, self.no_exit(candidates)).await
            }
        }
    }

    /// Waits a little for something outside the gate that should end at `until`.
    async fn linger(&mut self, until: Moment, give_up: Moment, refusal: Refusal) -> Result<(), Refusal> {
        let (now, services) = (self.now(), &self.proxy.services);
        if now >= give_up || self.patience.strict && until > self.patience.deadline {
            return Err(refusal);
        }
        if services.is_stopping() {
            return Err(Refusal::shutting_down());
        }
        services.clock.sleep_until(until.min(give_up).min(now + LOOK_AGAIN)).await;
        self.catch_up_with_reloads();
        Ok(())
    }

    fn catch_up_with_reloads(&mut self) {
        let current = self.proxy.setup.load();
        if !Arc::ptr_eq(&current, &self.setup) {
            self.setup = Arc::clone(&current);
            self.rule = self.setup.rule_of(&self.site.name).clone();
            self.accounts = self.proxy.ledger.accounts("origin", &self.site.name, self.rule.policy.budget);
            self.site.step(|state, now| state.follow(&self.rule, now));
        }
    }

    pub fn dialer<'a>(&'a self, exit: &'a Exit) -> Dialer<'a> {
        let deadline = Instant::now() + self.rule.policy.timeouts.connect;
        Dialer { setup: &self.setup, exit, target: &self.target, deadline }
    }

    /// The last step before a request is written. `false` if it has to wait for another turn after all.
    pub async fn depart(&mut self, turn: &mut Turn) -> bool {
        if !turn.permit.depart().await {
            return false;
        }
        if self.want.kind == Kind::Probe && !self.site.lock().origin.probing() {
            // Its staircase has ended, and its feed is about to notice and drop it.
            tokio::time::sleep(LOOK_AGAIN).await;
            return false;
        }
        let holders = [&self.setup.accounts, &self.accounts, &turn.exit.accounts];
        if holders.iter().any(|holder| holder.any()) {
            let keeper = &self.proxy.services.keeper;
            match budget::take_request(holders, self.now()) {
                Ok(lines) if lines.is_empty() => {}
                Ok(lines) => {
                    lines.iter().for_each(|line| keeper.save_account(&line.account));
                    self.proxy.settle_exit(&turn.exit);
                    // On disk before on the wire: that is what makes a budget exact across a crash.
                    keeper.flush().await;
                }
                Err(_) if self.is_observing() => {}
                Err(_) => return false,
            }
        }
        turn.exit.usage.count_request();
        self.departures += 1;
        true
    }

    /// The site answered, or failed to, through this exit.
    pub fn reached_site(&mut self, exit: &Arc<Exit>) {
        self.attempts += 1;
        self.exit = Some(exit.clone());
        self.proxy.exit_worked(exit);
        for other in self.detour.take().into_iter().flat_map(|detour| detour.fell_short) {
            self.proxy
                .exit_failed(&other, &format!("it did not reach {}, which {} did", self.target.origin(), exit.name));
        }
    }

    pub fn retry_on(&mut self, exit: Arc<Exit>) {
        self.stays_on = Some(exit);
        self.want.kind = Kind::Retry;
    }

    /// Blames the exit as far as the evidence goes. `Ok` if another turn is worth waiting for.
    pub fn exit_failed(&mut self, turn: &mut Turn, failure: Failure) -> Result<(), Refusal> {
        let (exit, now) = (&turn.exit, self.now());
        self.exit = Some(exit.clone());
        let (why, site_may_be_down) = match &failure {
            Failure::ExitRefused { why, site_may_be_down } => (why.clone(), Some(*site_may_be_down)),
            Failure::ExitDown(why) => (why.clone(), None),
            _ => return Err(failure.refusal(&self.target, &exit.name)),
        };
        let refusal = failure.refusal(&self.target, &exit.name);
        self.detour().last_error = Some(refusal.clone());
        let site = hash::quick(self.target.origin());
        let Some(site_may_be_down) =
            site_may_be_down.filter(|_| !exit.change_health(|health| health.did_not_reach(site)))
        else {
            self.proxy.exit_failed(exit, &why);
            let is_tied = self.stays_on.is_some() || self.directives.exit.is_some();
            let is_late = now >= self.patience.deadline.min(self.detour().since + WAIT_FOR_AN_EXIT);
            return if is_late && (is_tied || !self.has_a_working_exit()) { Err(refusal) } else { Ok(()) };
        };
        let may_move = self.stays_on.is_none() && self.directives.exit.is_none() && self.directives.session.is_none();
        let exits = self.rule.exits.clone();
        let tried = &mut self.detour().fell_short;
        tried.push(exit.clone());
        if may_move && tried.len() < EXITS_TO_ASK && exits.other_than(tried, now).is_some() {
            return Ok(());
        }
        if tried.len() < 2 || !site_may_be_down {
            return Err(refusal);
        }
        let sentence = format!(
            "None of {} exits reached {} ({why}); check that the site is up.",
            tried.len(),
            self.target.origin()
        );
        turn.permit.report(&Report { outcome: Outcome::Denial(pace::Signal::ConnectionRefused), ..Report::default() });
        Err(Refusal::new(Ending::UpstreamError, sentence))
    }

    fn detour(&mut self) -> &mut Detour {
        let since = self.now();
        self.detour.get_or_insert_with(|| Box::new(Detour { since, fell_short: Vec::new(), last_error: None }))
    }

    fn has_a_working_exit(&self) -> bool {
        let now = self.now();
        self.rule.exits.members.iter().any(|exit| exit.condition(now) == Condition::Up)
    }

    fn no_exit(&self, candidates: &[Arc<Exit>]) -> Refusal {
        if let Some(refusal) = self.detour.as_ref().and_then(|detour| detour.last_error.clone()) {
            return refusal;
        }
        let failed = candidates.iter().find_map(|exit| Some(format!("{}: {}", exit.name, exit.health().last_error?)));
        let (site, waited) = (&self.site.name, spoken(self.waited()));
        let why = failed.unwrap_or_else(|| "disabled".to_owned());
        let sentence =
            format!("No exit for {site} came up in {waited} ({why}); `curtsy exits` shows each exit's health.");
        Refusal::new(Ending::ExitError, sentence)
    }
}
