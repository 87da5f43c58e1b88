//! Limiters whose refusals are disguised, and healthy sites that give the same replies.

use fastrand::Rng;
use foldhash::HashMap;
use pace::Policy;

use crate::disguise::Disguise;
use crate::limiter::Limiter;
use crate::rule::{Curtsy, Inspecting};
use crate::site::{self, RefusalStyle, Reply, Request};
use crate::world::{Scraper, World};

/// The limiters allow about 3 requests a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limited {
    TokenBucket,
    PerSecond,
    SlidingMinute,
    FixedMinute,
    /// Over ten seconds, counting its refusals, each of which takes five seconds.
    Tarpit,
}

/// Sites with no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Healthy {
    /// A tenth of the URLs have the odd reply, as dead links and empty results do.
    Scattered,
    /// Runs of 25 in every 200 have it, as a private section does.
    Section,
    /// Each URL has it for its first half second, as a job does until it has finished.
    Jobs,
    /// One request in thirty gets it at random.
    Flaky,
}

pub struct Trial {
    /// Of the limit, or of `max_rate` for a healthy site, in the last third of the run.
    pub share: f64,
    pub world: World<Inspecting>,
}

/// The setting of one run.
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    pub disguise: Disguise,
    pub clients: usize,
    pub uses_controls: bool,
    pub seed: u64,
}

impl Limited {
    pub const ALL: [Self; 5] =
        [Self::TokenBucket, Self::PerSecond, Self::SlidingMinute, Self::FixedMinute, Self::Tarpit];

    pub fn run(self, setting: Setting) -> Trial {
        let mut rng = Rng::with_seed(setting.seed);
        let rate = 2.5 + rng.f64();
        let per = |seconds: f64| (rate * seconds).round() as u32;
        let limiter = match self {
            Self::TokenBucket => Limiter::token_bucket(rate, 20),
            Self::PerSecond => Limiter::fixed_window(per(1.0), 1.0, rng.f64()),
            Self::SlidingMinute => Limiter::sliding_log(per(60.0), 60.0),
            Self::FixedMinute => Limiter::fixed_window(per(60.0), 60.0, 60.0 * rng.f64()),
            Self::Tarpit => Limiter::sliding_counter(per(10.0), 10.0, true),
        };
        let (limit, mut limited) = (limiter.limit(), site::limited(limiter, RefusalStyle::Bare(429)));
        setting.run(limit, &mut |request| match limited(request) {
            reply if reply.limited && self == Self::Tarpit => reply.delayed(5.0),
            reply => reply,
        })
    }
}

impl Healthy {
    pub const ALL: [Self; 4] = [Self::Scattered, Self::Section, Self::Jobs, Self::Flaky];

    pub fn run(self, setting: Setting) -> Trial {
        let (mut rng, mut first_asked) = (Rng::with_seed(setting.seed), HashMap::default());
        setting.run(Policy::default().max_rate.get(), &mut |request| {
            let is_odd = match self {
                Self::Scattered => Rng::with_seed(request.url ^ setting.seed << 32).f64() < 0.1,
                Self::Section => request.url % 200 >= 175,
                Self::Jobs => {
                    request.at < *first_asked.entry(request.url).or_insert(request.at) + 0.5 && request.url % 3 == 0
                }
                Self::Flaky => rng.f64() < 1.0 / 30.0,
            };
            Reply::status(if is_odd { 429 } else { 200 })
        })
    }
}

impl Setting {
    /// Twenty minutes under the default policy.
    fn run(self, limit: f64, site: &mut impl FnMut(Request) -> Reply) -> Trial {
        const LENGTH: f64 = 1200.0;
        let mut rule = Inspecting::new(Curtsy::new(Policy::default(), 1, self.seed), self.disguise);
        rule.uses_controls = self.uses_controls;
        let latency = if self.clients == 1 { 0.05 } else { 0.15 };
        let mut world = World::new(rule, Scraper { clients: self.clients, latency, ..Scraper::BUSY }, self.seed);
        world.run(LENGTH, site);
        Trial { share: world.log.rate(LENGTH * 2.0 / 3.0..LENGTH) / limit, world }
    }
}
