//! Prints the tables of docs/signals.md on refusals that are found by experiment. The argument is the number of seeds.

use curtsy_sim::disguise::Disguise;
use curtsy_sim::refusals::{Healthy, Limited, Setting, Trial};
use curtsy_sim::steady::percentile;

fn main() {
    let seeds = std::env::args().nth(1).and_then(|seeds| seeds.parse().ok()).unwrap_or(5);
    for uses_controls in [true, false] {
        println!(
            "\n| Site{} | Share | Refused | Passed on | Lost | Controls |",
            if uses_controls { "" } else { ", without controls" }
        );
        println!("|---|--:|--:|--:|--:|--:|");
        let mut settings = Vec::new();
        for disguise in Disguise::ALL {
            for (seed, clients) in (0..seeds).zip([8, 1, 16].into_iter().cycle()) {
                settings.push(Setting { disguise, clients, uses_controls, seed: seed + 100 * disguise as u64 });
            }
        }
        for site in Limited::ALL {
            print_row(&format!("{site:?}"), &settings, |setting| site.run(setting));
        }
        for site in Healthy::ALL {
            print_row(&format!("{site:?} (healthy)"), &settings, |setting| site.run(setting));
        }
    }
}

/// Each figure is the median, with the lowest and the highest.
fn print_row(name: &str, settings: &[Setting], run: impl Fn(Setting) -> Trial) {
    let figures = |&setting: &Setting| {
        let Trial { share, world } = run(setting);
        let counts = [world.log.refusals(), world.rule.passed_on, world.rule.refused, world.rule.controls_sent];
        [100.0 * share, counts[0] as f64, counts[1] as f64, counts[2] as f64, counts[3] as f64]
    };
    let runs: Vec<[f64; 5]> = settings.iter().map(figures).collect();
    let cells = (0..5).map(|column| {
        let [low, middle, high] = [0, 50, 100].map(|percent| percentile(runs.iter().map(|run| run[column]), percent));
        format!("{middle:.0}{} ({low:.0} to {high:.0})", if column == 0 { "%" } else { "" })
    });
    println!("| {name} | {} |", cells.collect::<Vec<_>>().join(" | "));
}
