//! Prints the tables of docs/algorithm.md, and draws its picture into the file named, if any.

mod chart;

use std::process::ExitCode;

use curtsy_sim::hazards::{self, Hazard};
use curtsy_sim::pools::Counting;
use curtsy_sim::rule::Throttle;
use curtsy_sim::shapes::Shape;
use curtsy_sim::site::RefusalStyle;
use curtsy_sim::steady::{Case, Family, Score, percentile};

fn main() -> ExitCode {
    let grid = Case::grid(4);
    let curtsy = |margin| grid.iter().map(|case| case.curtsy(margin).0).collect();
    let rival = |throttle| Case::grid(1).iter().map(|case| case.rival(throttle)).collect();
    let rules: [(&str, Vec<Score>); 7] = [
        ("curtsy", curtsy(0.6)),
        ("curtsy, margin 0.9", curtsy(0.9)),
        ("A fixed 2/s", rival(Throttle::Fixed { rate: 2.0 })),
        ("Retry with backoff", rival(Throttle::Backoff)),
        ("AutoThrottle's rule", rival(Throttle::AUTO_THROTTLE)),
        ("Plain AIMD", rival(Throttle::AIMD)),
        ("Textbook staircase", rival(Throttle::TEXTBOOK)),
    ];
    print_rules(&rules);
    print_families(&rules[0].1);
    print_hazards();
    print_shapes();
    print_pools();
    if let Some(path) = std::env::args_os().nth(1)
        && let Err(error) = std::fs::write(&path, chart::draw(&rules))
    {
        eprintln!("cannot write {}: {error}", path.display());
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn print_rules(rules: &[(&str, Vec<Score>)]) {
    heading(&["Rule", "Share of the limit", "Refused: median", "95th percentile", "Sent inside a Retry-After"]);
    for (name, scores) in rules {
        let refused = |percent| 100.0 * percentile(scores.iter().map(|score| score.refused), percent);
        let early: usize = scores.iter().map(|score| score.inside_retry_after).sum();
        let share = spread(scores.iter().map(|score| score.share));
        println!("| {name} | {share} | {:.2}% | {:.2}% | {early} |", refused(50), refused(95));
    }
}

fn print_families(scores: &[Score]) {
    heading(&[
        "Limiter",
        "Share of the limit",
        "Refusals",
        "Without Retry-After",
        "Minutes to a knee",
        "Share until then",
    ]);
    let row = |name: &str, scores: Vec<&Score>| {
        let refusals = |told| {
            let alike = scores.iter().filter(|score| (score.case.refusal == RefusalStyle::RetryAfter) == told);
            percentile(alike.map(|score| score.refusals as f64), 50)
        };
        let searches = || scores.iter().filter(|s| s.limit >= 1.0).map(|s| s.search.unwrap_or((f64::INFINITY, 0.0)));
        let (minutes, meanwhile) =
            (percentile(searches().map(|s| s.0 / 60.0), 50), percentile(searches().map(|s| s.1), 50));
        let share = spread(scores.iter().map(|score| score.share));
        println!(
            "| {name} | {share} | {} | {} | {minutes:.1} | {:.0}% |",
            refusals(true),
            refusals(false),
            100.0 * meanwhile
        );
    };
    for family in Family::ALL {
        row(&family.to_string(), scores.iter().filter(|score| score.case.family == family).collect());
    }
    row("All", scores.iter().collect());
    println!("\nHighest share: {:.0}%", 100.0 * percentile(scores.iter().map(|score| score.share), 100));
}

fn print_hazards() {
    heading(&["What happens", "Share of the limit afterwards", "Refusals"]);
    for hazard in Hazard::ALL {
        let runs = [20.0, 120.0, 600.0].into_iter().flat_map(|rate| (0..8).map(move |seed| hazard.run(rate, seed)));
        let (shares, refusals): (Vec<_>, Vec<_>) = runs.map(|run| (run.share, run.world.log.refusals() as f64)).unzip();
        println!("| {} | {} | {} |", hazard.name(), spread(shares), percentile(refusals, 50));
    }
    let (months, world) = hazards::year(1);
    let months: Vec<String> = months.iter().map(|share| format!("{:.0}%", 100.0 * share)).collect();
    println!("\nA year: {}; {} refusals in {} requests", months.join(", "), world.log.refusals(), world.log.hits.len());
}

fn print_shapes() {
    heading(&["The site", "Share of the limit", "Refusals", "Minutes to a knee"]);
    for shape in Shape::all() {
        let runs: Vec<_> = (0..20).map(|seed| shape.run(seed)).collect();
        let refusals = percentile(runs.iter().map(|run| run.world.log.refusals() as f64), 50);
        let seconds = percentile(runs.iter().map(|run| run.world.rule.first_knee().unwrap_or(f64::INFINITY)), 50);
        let share = spread(runs.iter().map(|run| run.share));
        println!("| {} | {share} | {refusals} | {:.1} |", shape.name, seconds / 60.0);
    }
}

fn print_pools() {
    heading(&["Exits", "The site has", "Share of the limit", "Refusals", "Paced as one"]);
    for (exits, counting) in [
        (1, Counting::PerAddress),
        (500, Counting::PerAddress),
        (500, Counting::Together),
        (2, Counting::Together),
        (100, Counting::Both),
        (100, Counting::TenthWeak),
        (100, Counting::TenthWeakens),
        (100, Counting::TenthDies),
    ] {
        let score = |seed| {
            let run = counting.run(exits, seed);
            (run.share, run.world.log.refusals() as f64, run.found_shared)
        };
        let runs: Vec<_> = (0..20).map(score).collect();
        let (share, refusals) = (spread(runs.iter().map(|run| run.0)), percentile(runs.iter().map(|run| run.1), 50));
        let shared = runs.iter().filter(|run| run.2).count();
        println!("| {exits} | {} | {share} | {refusals} | {shared} of {} |", counting.name(), runs.len());
    }
}

fn heading(columns: &[&str]) {
    println!("\n| {} |\n|---|{}", columns.join(" | "), "--:|".repeat(columns.len() - 1));
}

/// The median, and the 5th to 95th percentile.
fn spread(shares: impl IntoIterator<Item = f64> + Clone) -> String {
    let [low, middle, high] = [5, 50, 95].map(|percent| 100.0 * percentile(shares.clone(), percent));
    format!("{middle:.0}% ({low:.0} to {high:.0})")
}
