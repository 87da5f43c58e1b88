//! The published figures, on one seed of each case.

use curtsy_sim::rule::Throttle;
use curtsy_sim::steady::{Case, Score, percentile};

#[track_caller]
fn check(what: &str, value: f64, wanted: std::ops::RangeInclusive<f64>) {
    assert!(wanted.contains(&value), "{what}: {value:.4}, wanted {wanted:?}");
}

#[test]
fn steady_limiters_are_measured_closely_quickly_and_with_few_refusals() {
    let scores: Vec<Score> = Case::grid(1).into_iter().map(|case| case.curtsy(0.6).0).collect();
    let share = |percent| percentile(scores.iter().map(|score| score.share), percent);
    let refused = |percent| percentile(scores.iter().map(|score| score.refused), percent);
    check("median share", share(50), 0.54..=0.62);
    check("5th percentile of share", share(5), 0.45..=0.7);
    check("95th percentile of share", share(95), 0.45..=0.7);
    check("highest share", share(100), 0.0..=1.0);
    check("median refused", refused(50), 0.0..=0.0015);
    check("95th percentile of refused", refused(95), 0.0..=0.01);
    assert_eq!(scores.iter().map(|score| score.inside_retry_after).sum::<usize>(), 0);

    let searches = || scores.iter().filter(|s| s.limit >= 1.0).map(|s| s.search.unwrap_or((f64::INFINITY, 0.0)));
    check("median seconds to a knee", percentile(searches().map(|search| search.0), 50), 0.0..=480.0);
    check("median share meanwhile", percentile(searches().map(|search| search.1), 50), 0.45..=1.0);

    let aimd = Case::grid(1).into_iter().step_by(3).map(|case| case.rival(Throttle::AIMD).refused);
    check("refused, against plain AIMD", refused(50) / percentile(aimd, 50), 0.0..=0.1);
}

#[test]
fn a_thin_margin_delivers_over_four_fifths() {
    let shares = Case::grid(1).into_iter().step_by(3).map(|case| case.curtsy(0.9).0.share);
    check("median share", percentile(shares, 50), 0.82..=0.95);
}
