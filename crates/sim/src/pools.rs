//! Many exits against a site that counts per address, or all together. Limiters are token buckets of burst 20.

use pace::ExitId;

use crate::limiter::Limiter;
use crate::rule::Curtsy;
use crate::site::{self, RefusalStyle, Reply, Request};
use crate::steady::unbounded;
use crate::world::{Scraper, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counting {
    /// 20/min for each.
    PerAddress,
    /// 120/min for all.
    Together,
    /// 20/min for each, and a fifth of their sum for all.
    Both,
    /// Per address, and the first tenth of the list gets a quarter of that.
    TenthWeak,
    /// The same, but only from halfway through the run.
    TenthWeakens,
    /// Per address, and the first tenth of the list goes down halfway.
    TenthDies,
}

pub struct PoolRun {
    /// Of what the exits that were left alone could have had, over the last fifth of the run.
    pub share: f64,
    pub found_shared: bool,
    pub world: World<Curtsy>,
}

impl Counting {
    pub fn name(self) -> &'static str {
        match self {
            Self::PerAddress => "a limit per address",
            Self::Together => "one limit for all",
            Self::Both => "a limit per address, and a fifth of their sum for all",
            Self::TenthWeak => "a tenth get a quarter of the limit",
            Self::TenthWeakens => "a tenth fall to a quarter halfway",
            Self::TenthDies => "a tenth go down halfway",
        }
    }

    /// Two hours.
    pub fn run(self, exits: usize, seed: u64) -> PoolRun {
        const LENGTH: f64 = 7200.0;
        let each = (0.8 + 0.4 * fastrand::Rng::with_seed(seed).f64()) / 3.0;
        let (own, total) = match self {
            Self::Together => (1e6, 6.0 * each),
            Self::Both => (each, each * exits as f64 / 5.0),
            _ => (each, 1e6),
        };
        let (unlucky, weak_from) = match self {
            Self::TenthWeak => (exits / 10, 0.0),
            Self::TenthWeakens | Self::TenthDies => (exits / 10, LENGTH / 2.0),
            _ => (0, 0.0),
        };
        let (mut limiters, mut all) = (vec![Limiter::token_bucket(own, 20); exits], Limiter::token_bucket(total, 20));
        let site = |request: Request| {
            let limiter = &mut limiters[request.exit];
            limiter.set_rate(if request.exit < unlucky && request.at >= weak_from { own / 4.0 } else { own });
            let reply = RefusalStyle::Bare(429).answer(limiter, request);
            if reply.limited { reply } else { RefusalStyle::Bare(429).answer(&mut all, request) }
        };
        let mut site = site::with_strays(site, Reply::status(503), 0.01, !seed);
        let scraper = Scraper { clients: 16 + exits / 2, ..Scraper::BUSY };
        let mut world = World::new(Curtsy::new(unbounded(), exits, seed), scraper, seed);
        world.run(LENGTH / 2.0, &mut site);
        if self == Self::TenthDies {
            for exit in 0..unlucky {
                world.rule.rules.pool.set_up(ExitId(exit as u64), false);
            }
        }
        world.run(LENGTH / 2.0, &mut site);
        let late = world.log.during(0.8 * LENGTH..LENGTH);
        let rate =
            late.iter().filter(|hit| !hit.limited && hit.exit as usize >= unlucky).count() as f64 / (0.2 * LENGTH);
        let share = rate / total.min(own * (exits - unlucky) as f64);
        PoolRun { share, found_shared: world.rule.snapshot(LENGTH).shared_limit, world }
    }
}
