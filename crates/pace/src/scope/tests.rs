use super::*;
use crate::answer::Answer;
use crate::fixtures::{at, clean_at, rate, refused_at, rules};
use crate::{Cause, Policy, RequestInfo, Scope};

/// Three exits at a fixed 1/s each, all of which have been answered.
struct Bench {
    scopes: Scopes,
    rules: Rules,
    limits: OriginLimits,
    journal: Journal,
}

impl Bench {
    fn new(scope: Scope) -> Self {
        let rules = rules(Policy { rate: RateMode::Fixed(rate(1.0)), scope, ..Policy::default() }, 3);
        let (mut scopes, limits, mut journal) = (Scopes::default(), OriginLimits::default(), Journal::default());
        let cx = Context { now: at(0.0), rules: &rules, limits: &limits };
        for exit in (0..3).filter_map(|id| rules.pool.get(ExitId(id))) {
            let position = scopes.exits.table.position_or_add(exit, &rules.pool, &scopes.exit_policy(&cx));
            scopes.on_answer(position, &clean_at(0.0), &cx, &mut journal);
        }
        scopes.on_rules_changed(&cx, &mut journal);
        Self { scopes, rules, limits, journal }
    }

    fn cx(&self, seconds: f64) -> Context<'_, '_> {
        Context { now: at(seconds), rules: &self.rules, limits: &self.limits }
    }

    fn hear(&mut self, position: usize, answer: Answer) -> Option<Change> {
        let cx = Context { now: answer.sent, rules: &self.rules, limits: &self.limits };
        self.scopes.on_answer(position, &answer, &cx, &mut self.journal).change
    }

    fn held_exits(&self, seconds: f64) -> Vec<u64> {
        let cx = self.cx(seconds);
        let is_held = |&id: &u64| {
            let request = RequestInfo { exit: Some(ExitId(id)), ..RequestInfo::default() };
            let routed = self.scopes.route(&request, &self.scopes.exit_policy(&cx), &cx);
            routed.is_err_and(|blocked| blocked.wait.cause == Cause::Hold)
        };
        (0..3).filter(is_held).collect()
    }
}

#[test]
fn a_refusal_holds_and_cuts_the_scope_that_the_site_counts_by() {
    for (scope, held, total) in [(Scope::Exit, vec![1], 2.5), (Scope::Origin, vec![0, 1, 2], 1.5)] {
        let mut bench = Bench::new(scope);
        bench.hear(1, refused_at(1.0));
        assert_eq!(bench.held_exits(1.5), held);
        assert_eq!(total_rate(&bench.scopes, &bench.cx(1.5)), Some(rate(total)));
    }
}

#[test]
fn refusals_on_most_exits_hold_them_all_and_take_back_their_own_cuts() {
    let mut bench = Bench::new(Scope::Auto);
    assert_eq!(bench.hear(0, refused_at(1.0)), None);
    assert_eq!(bench.hear(1, refused_at(1.1)), Some(Change::SharingStarted));
    assert_eq!(bench.held_exits(1.5), [0, 1, 2]);
    assert!(bench.scopes.shared_limit().is_some() && !bench.scopes.exits.buckets().any(Bucket::is_cut));
}

#[test]
fn a_block_on_no_named_exit_holds_all_until_the_site_answers() {
    let mut bench = Bench::new(Scope::Exit);
    let cx = Context { now: at(1.0), rules: &bench.rules, limits: &bench.limits };
    let position = bench.scopes.prepare_feedback(None, &cx, &mut bench.journal).unwrap();
    bench.hear(position, Answer::from_scraper(at(1.0), None));
    assert_eq!(bench.held_exits(1.5), [0, 1, 2]);
    assert_eq!(bench.scopes.shared_policy(&bench.cx(1.5)).regime, Regime::HoldOnly);
    assert_eq!(bench.hear(2, clean_at(3.0)), Some(Change::InterruptionOver));
}

#[test]
fn an_exit_that_is_down_adds_nothing_to_the_total_but_is_still_reported() {
    let bench = Bench::new(Scope::Exit);
    bench.rules.pool.set_up(ExitId(1), false);
    assert_eq!(total_rate(&bench.scopes, &bench.cx(1.0)), Some(rate(2.0)));
    assert_eq!(reported_buckets(&bench.scopes, &bench.cx(1.0)).count(), 3);
}

#[test]
fn a_shared_cut_is_restored_from_the_commitments_alone() {
    let mut bench = Bench::new(Scope::Origin);
    bench.hear(1, refused_at(1.0));
    let clock = crate::ClockOffset::NONE;
    let (commitments, ..) = save_scopes(&bench.scopes, &bench.cx(1.5), clock);
    bench.scopes = restore_scopes(&commitments, &Default::default(), &Default::default(), clock);
    assert_eq!(bench.held_exits(1.5), [0, 1, 2]);
    assert_eq!(total_rate(&bench.scopes, &bench.cx(1.5)), Some(rate(1.5)));
}
