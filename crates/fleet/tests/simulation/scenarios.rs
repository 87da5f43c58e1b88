//! One fault each, at the worst moment.

use std::time::Duration;

use curtsy_fleet::Order;

use crate::world::{RATE, World, millis};

const LEADER: usize = 0;
const FOLLOWER: usize = 1;
const FOR_GOOD: Duration = Duration::from_secs(3600);

fn worlds() -> impl Iterator<Item = World> {
    (0..8).map(|seed| World::start(3, seed))
}

/// Runs until that instance has read a 429.
fn refuse(world: &mut World, position: usize, retry_after: Option<Duration>) {
    world.site.refusal = Some((position, retry_after));
    let before = world.instance(position).replica.last_pending();
    world.run_until(|world| world.machines[position].instance.replica.last_pending() > before);
}

fn requests_in_next(world: &mut World, span: Duration) -> usize {
    let start = world.now;
    world.run_for(span);
    world.site.during(start + millis(1)..Duration::MAX).count()
}

#[test]
fn a_healthy_fleet_uses_the_whole_rate_and_serves_every_instance() {
    for mut world in worlds() {
        let start = world.now;
        assert!(requests_in_next(&mut world, millis(6000)).abs_diff(6 * RATE) <= 1);
        for position in 0..3 {
            assert!(world.site.during(start..world.now).filter(|arrival| arrival.instance == position).count() >= 15);
        }
    }
}

#[test]
fn a_pause_given_to_a_follower_whose_leader_has_just_died_stands() {
    for mut world in worlds() {
        world.crash(LEADER, millis(6000));
        let pause = world.instance(FOLLOWER).order(&Order::Pause);
        world.run_until(|world| world.machines[FOLLOWER].instance.replica.is_confirmed(pause));
        world.run_for(millis(20));
        world.crash(FOLLOWER, FOR_GOOD);
        assert_eq!(requests_in_next(&mut world, millis(12_000)), 0);
    }
}

#[test]
fn a_resume_is_not_undone_by_an_instance_that_missed_it() {
    for mut world in worlds() {
        world.instance(LEADER).order(&Order::Pause);
        world.run_for(millis(1000));
        world.partition(FOLLOWER, millis(5000));
        world.instance(LEADER).order(&Order::Resume);
        world.run_for(millis(10_000));
        assert!(world.machines.iter().all(|machine| !machine.instance.summary().paused));
    }
}

#[test]
fn an_instance_that_wakes_sends_nothing_inside_a_hold_that_redis_has() {
    for (frozen, frozen_for) in [(LEADER, 6000), (FOLLOWER, 6000), (FOLLOWER, 1200)] {
        for mut world in worlds() {
            world.freeze(frozen, millis(frozen_for));
            refuse(&mut world, 2, Some(millis(20_000)));
            world.run_for(millis(20));
            assert_eq!(requests_in_next(&mut world, millis(19_900)), 0);
            // Holds have jitter, and one that waited out the freeze in a message ends that much later.
            assert!(requests_in_next(&mut world, millis(2100 + frozen_for)) > 0);
        }
    }
}

#[test]
fn a_distant_redis_never_lets_the_fleet_pass_its_rate() {
    for round_trip in [400, 700, 1000, 1400, 2400] {
        for distant in [0..3, 0..1, 1..2] {
            for mut world in worlds().take(3) {
                for machine in &mut world.machines[distant.clone()] {
                    machine.delay = millis(round_trip / 2);
                }
                assert!(requests_in_next(&mut world, millis(20_000)) > 2 * RATE);
                let (most, from) = world.site.most_within(millis(5000), |_| true);
                assert!(most <= 5 * RATE + 5, "{most} from {from:?}, with {distant:?} {round_trip} ms away");
            }
        }
    }
}

#[test]
fn followers_get_no_more_retries_than_a_leader_would() {
    let retries_of = |busy: usize| {
        let mut world = World::start(2, 0);
        world.instance(1 - busy).scrapers = 0;
        world.site.fails_one_in = Some(2);
        world.run_for(millis(120_000));
        let failures = world.site.log.len() / 2;
        (world.instance(busy).retries, failures)
    };
    let ((leaders, failures), (followers, _)) = (retries_of(LEADER), retries_of(FOLLOWER));
    assert!(leaders + 10 < failures, "the budget must bind: {leaders} retries of {failures} failures");
    assert!(followers <= leaders + 2, "{followers} against {leaders}");
}

#[test]
fn a_leaders_news_does_not_end_a_hold_that_began_apart() {
    for mut world in worlds() {
        world.reset_connection(FOLLOWER);
        world.run_for(millis(700));
        refuse(&mut world, FOLLOWER, Some(millis(30_000)));
        let start = world.now;
        world.instance(LEADER).order(&Order::Pause);
        world.instance(LEADER).order(&Order::Resume);
        world.run_for(millis(29_900));
        assert_eq!(world.site.during(start + millis(1)..world.now).filter(|sent| sent.instance == FOLLOWER).count(), 0);
        assert_eq!(world.site.during(start + millis(2500)..world.now).count(), 0, "it is shared once all share again");
    }
}

#[test]
fn a_cut_outlives_a_leader_that_ends_just_after_the_refusal() {
    // A leader needs one step to write its own refusal to Redis.
    for (refused, lives_on_for) in [(FOLLOWER, 0), (LEADER, 2)] {
        for mut world in worlds() {
            refuse(&mut world, refused, None);
            world.run_for(millis(lives_on_for));
            world.crash(LEADER, FOR_GOOD);
            world.run_for(millis(4000));
            let rate = world.instance(2).summary().rate.unwrap().get();
            assert!(rate < 0.8 * RATE as f64, "{rate}/s");
        }
    }
}

#[test]
fn a_quota_that_a_follower_spends_outlives_a_leader_that_never_hears_of_it() {
    for mut world in worlds() {
        world.site.last_of_quota = Some((FOLLOWER, millis(30_000)));
        world.run_until(|world| world.site.last_of_quota.is_none());
        world.crash(LEADER, FOR_GOOD);
        world.run_for(millis(500));
        assert_eq!(requests_in_next(&mut world, millis(29_000)), 0);
    }
}

#[test]
fn holds_and_pauses_return_to_a_redis_that_comes_back_empty() {
    for mut world in worlds() {
        refuse(&mut world, FOLLOWER, Some(millis(60_000)));
        world.instance(FOLLOWER).order(&Order::Pause);
        world.run_for(millis(500));
        world.restart_redis(millis(1000));
        world.run_for(millis(5000));
        for position in 0..3 {
            world.crash(position, millis(100));
        }
        world.run_for(millis(5000));
        let summary = world.instance(0).summary();
        assert!(summary.paused && summary.held_for >= millis(49_000), "{summary:?}");
    }
}
