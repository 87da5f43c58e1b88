//! Sites that change, break or mislead. Each has a token bucket of burst 20 behind it, unless it says otherwise.

use std::time::Duration;

use pace::Policy;

use crate::limiter::Limiter;
use crate::rule::Curtsy;
use crate::site::{self, RefusalStyle, Reply, Request};
use crate::steady::unbounded;
use crate::world::{Scraper, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hazard {
    /// To a quarter, after the knee is found.
    Collapse,
    /// To three times as much, with a probe scheduled before the end.
    Rise,
    /// Ten minutes of bare 503s, after the knee is found.
    Outage,
    /// The same, from the twentieth second.
    EarlyOutage,
    /// One good reply in 200 becomes a 429.
    RandomRefusals,
    RandomRefusalsWithRetryAfter,
    /// Two minutes of work and three of silence, in turn.
    StopAndGo,
    /// A fixed window of an hour, and four times its rate allowed in any one minute.
    HourlyLimit,
}

pub struct HazardRun {
    /// Of what the site would have allowed, over the last fifth of the run.
    pub share: f64,
    pub world: World<Curtsy>,
}

impl Hazard {
    pub const ALL: [Self; 8] = [
        Self::Collapse,
        Self::Rise,
        Self::Outage,
        Self::EarlyOutage,
        Self::RandomRefusals,
        Self::RandomRefusalsWithRetryAfter,
        Self::StopAndGo,
        Self::HourlyLimit,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Collapse => "The limit falls to a quarter",
            Self::Rise => "The limit triples",
            Self::Outage => "A 10 min outage while cruising",
            Self::EarlyOutage => "A 10 min outage during the climb",
            Self::RandomRefusals => "0.5% of 429s at random",
            Self::RandomRefusalsWithRetryAfter => "The same, with Retry-After: 1",
            Self::StopAndGo => "Demand for 2 min in every 5",
            Self::HourlyLimit => "An hourly limit behind a looser one per minute",
        }
    }

    /// Three hours (twelve for an hourly limit), or 12,000 requests' worth of the limit if that is longer.
    /// The change comes after a third.
    pub fn run(self, per_minute: f64, seed: u64) -> HazardRun {
        let rate = per_minute / 60.0 * (0.8 + 0.4 * fastrand::Rng::with_seed(seed).f64());
        let hours = if self == Self::HourlyLimit { 12.0 } else { 3.0 };
        let length = ((12_000.0 / rate).max(hours * 3600.0) / 1500.0).ceil() * 1500.0;
        let (change, later) = (length / 3.0, rate * self.factor());
        let down = match self {
            Self::Outage => change..change + 600.0,
            Self::EarlyOutage => 20.0..620.0,
            _ => 0.0..0.0,
        };
        let window = |rate: f64, seconds: f64| Limiter::fixed_window((rate * seconds) as u32, seconds, 0.0);
        let mut limiter = match self {
            Self::HourlyLimit => Limiter::Stacked(vec![window(4.0 * rate, 60.0), window(rate, 3600.0)]),
            _ => Limiter::token_bucket(rate, 20),
        };
        let site = |request: Request| {
            limiter.set_rate(if request.at < change { rate } else { later });
            if down.contains(&request.at) {
                Reply::status(503)
            } else {
                RefusalStyle::Bare(429).answer(&mut limiter, request)
            }
        };
        let (stray, share) = match self {
            Self::RandomRefusals => (Reply::status(429), 0.005),
            Self::RandomRefusalsWithRetryAfter => (Reply::status(429).retry_after(1.0), 0.005),
            _ => (Reply::status(503), 0.01),
        };
        let probe_every =
            if self == Self::Rise { Duration::from_secs_f64(length / 2.0) } else { unbounded().probe_every };
        // The bucket fills during each silence.
        let (shifts, duty, saved) =
            if self == Self::StopAndGo { (Some((120.0, 180.0)), 0.4, 20.0 / 300.0) } else { (None, 1.0, 0.0) };
        let scraper = Scraper { shifts, clients: if shifts.is_some() { 4 } else { 16 }, ..Scraper::BUSY };
        let mut world = World::new(Curtsy::new(Policy { probe_every, ..unbounded() }, 1, seed), scraper, seed);
        world.run(length, &mut site::with_strays(site, stray, share, !seed));
        HazardRun { share: world.log.rate(0.8 * length..length) / (later * duty + saved), world }
    }

    fn factor(self) -> f64 {
        match self {
            Self::Collapse => 0.25,
            Self::Rise => 3.0,
            _ => 1.0,
        }
    }
}

/// A year at the default schedule against a limit of 3/min, which doubles in the fourth month and falls to a third in
/// the ninth. Returns each month's share of the limit as well.
pub fn year(seed: u64) -> (Vec<f64>, World<Curtsy>) {
    const MONTH: f64 = 365.0 * 86_400.0 / 12.0;
    let limit = |at: f64| [3.0, 6.0, 2.0][usize::from(at >= 3.0 * MONTH) + usize::from(at >= 8.0 * MONTH)] / 60.0;
    let mut limiter = Limiter::token_bucket(limit(0.0), 20);
    let site = |request: Request| {
        limiter.set_rate(limit(request.at));
        RefusalStyle::RetryAfter.answer(&mut limiter, request)
    };
    let mut world = World::new(Curtsy::new(Policy::default(), 1, seed), Scraper::BUSY, seed);
    world.run(12.0 * MONTH, &mut site::with_strays(site, Reply::status(503), 0.01, !seed));
    let starts = (0..12).map(|month| f64::from(month) * MONTH);
    (starts.map(|start| world.log.rate(start..start + MONTH) / limit(start + 1.0)).collect(), world)
}
