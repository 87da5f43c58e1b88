//! Sites that change or mislead, with the default window.

use curtsy_sim::hazards::{self, Hazard};
use pace::{EventKind, Trigger};

use super::*;

#[test]
fn no_hazard_leaves_the_rate_far_from_its_margin() {
    for (hazard, seed) in Hazard::ALL.into_iter().flat_map(|hazard| seeds(2).map(move |seed| (hazard, seed))) {
        let ordeal = hazard.run(120.0, seed);
        check(&ordeal.world, hazard.name(), ordeal.share, 0.45..=0.7);
    }
}

#[test]
fn random_refusals_are_seen_through_at_any_rate() {
    for (per_minute, seed) in [6.0, 600.0].into_iter().flat_map(|rate| seeds(2).map(move |seed| (rate, seed))) {
        let ordeal = Hazard::RandomRefusals.run(per_minute, seed);
        check(&ordeal.world, "share", ordeal.share, 0.4..=0.72);
    }
}

#[test]
fn a_year_of_monthly_probes_follows_the_limit() {
    let (months, run) = hazards::year(1);
    let scheduled = run.rule.count(|kind| *kind == EventKind::ProbeStarted { trigger: Trigger::Schedule });
    check(&run, "scheduled probes", scheduled as f64, 11.0..=13.0);
    check(&run, "refusals", run.log.refusals() as f64, 12.0..=80.0);
    // A limit that has doubled goes unnoticed until the next probe.
    for (month, share) in months.into_iter().enumerate().filter(|&(month, _)| month != 3) {
        check(&run, &format!("share in month {month}"), share, 0.45..=0.7);
    }
}
