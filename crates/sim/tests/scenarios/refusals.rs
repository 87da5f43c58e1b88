//! Refusals that do not say what they are, with the real inspection between the site and the controller.

use curtsy_sim::disguise::Disguise;
use curtsy_sim::refusals::{Healthy, Limited, Setting, Trial};

use super::*;

/// The disguises take turns over the sites and the seeds.
fn settings(site: usize) -> impl Iterator<Item = Setting> {
    seeds(1).map(move |seed| Setting {
        disguise: Disguise::ALL[(2 * site + seed as usize) % Disguise::ALL.len()],
        clients: if seed % 2 == 0 { 8 } else { 16 },
        uses_controls: true,
        seed,
    })
}

#[test]
fn a_disguised_limit_is_found_and_few_of_its_refusals_are_passed_on() {
    for (index, site) in Limited::ALL.into_iter().enumerate() {
        for setting in settings(index) {
            let Trial { share, world } = site.run(setting);
            let (passed_on, lost) = (world.rule.passed_on, world.rule.refused);
            assert!((0.45..=0.85).contains(&share), "{site:?} {setting:?} ran at {share}");
            assert!(passed_on <= 8 && lost == 0, "{site:?} {setting:?}: {passed_on} passed on, {lost} lost");
        }
    }
}

#[test]
fn the_same_replies_cost_a_healthy_site_no_rate_and_no_url() {
    for (index, site) in Healthy::ALL.into_iter().enumerate() {
        for setting in settings(index) {
            let Trial { share, world } = site.run(setting);
            assert!(share > 0.57 && world.rule.refused == 0, "{site:?} {setting:?} ran at {share}");
        }
    }
}
