//! Limiters as servers ship them, and sites of odd shapes, met with the default policy by eight clients.

use std::collections::VecDeque;
use std::ops::Range;

use fastrand::Rng;
use pace::{Policy, RequestInfo};

use crate::limiter::Limiter;
use crate::rule::Curtsy;
use crate::site::{self, RefusalStyle, Reply, Request};
use crate::world::{Scraper, World};

#[derive(Clone, Copy)]
pub struct Shape {
    pub name: &'static str,
    /// What the site can serve for good, in units of [`Reply::cost`] a second.
    pub limit: f64,
    site: fn(u64) -> Site,
    scraper: Scraper,
    request_for: fn(u64) -> RequestInfo,
}

pub struct ShapeRun {
    /// Of the limit, in the last third of the run.
    pub share: f64,
    pub world: World<Curtsy>,
}

type Site = Box<dyn FnMut(Request) -> Reply>;

impl Shape {
    /// Seconds in a run.
    pub const LENGTH: f64 = 1440.0;

    pub fn all() -> Vec<Self> {
        [refusing(), banning(), delaying(), capped(), caching()].concat()
    }

    /// The first whose name starts with `prefix`.
    pub fn named(prefix: &str) -> Option<Self> {
        Self::all().into_iter().find(|shape| shape.name.starts_with(prefix))
    }

    pub fn run(self, seed: u64) -> ShapeRun {
        self.run_with_stall(seed, 0.0..0.0)
    }

    /// The requests that arrive during the `stall` all reach the site at its end.
    pub fn run_with_stall(self, seed: u64, stall: Range<f64>) -> ShapeRun {
        let mut rule = Curtsy::new(Policy::default(), 1, seed);
        rule.request_for = self.request_for;
        let mut world = World::new(rule, self.scraper, seed);
        let (mut site, mut served) = ((self.site)(seed), 0.0);
        world.run(Self::LENGTH, &mut |request| {
            let at = if stall.contains(&request.at) { stall.end } else { request.at };
            let mut reply = site(Request { at, ..request });
            reply.delay += at - request.at;
            if reply.status == 200 && request.at >= Self::LENGTH * 2.0 / 3.0 {
                served += reply.cost;
            }
            reply
        });
        ShapeRun { share: served / (Self::LENGTH / 3.0) / self.limit, world }
    }

    fn new(name: &'static str, limit: f64, site: fn(u64) -> Site) -> Self {
        let scraper = Scraper { clients: 8, latency: 0.004, ..Scraper::BUSY };
        Self { name, limit, site, scraper, request_for: |url| RequestInfo { url, ..RequestInfo::default() } }
    }

    fn with_clients(self, clients: usize, think: f64) -> Self {
        Self { scraper: Scraper { clients, think, ..self.scraper }, ..self }
    }
}

fn refusing() -> Vec<Shape> {
    vec![
        Shape::new("Token bucket, 3/s, burst 20", 3.0, |seed| plain(Limiter::token_bucket(3.0, 20), seed)),
        Shape::new("Token bucket, 6/s, burst 1", 6.0, |seed| plain(Limiter::token_bucket(6.0, 1), seed)),
        Shape::new("Fixed window, 120/min", 2.0, |seed| plain(Limiter::fixed_window(120, 60.0, 0.0), seed)),
        Shape::new("Fixed window, 30/min", 0.5, |seed| plain(Limiter::fixed_window(30, 60.0, 0.0), seed)),
        Shape::new("Sliding log, 180/min", 3.0, |seed| plain(per_minute(180), seed)),
        Shape::new("One client, 180/min", 3.0, |seed| plain(per_minute(180), seed)).with_clients(1, 0.0),
        Shape::new("Demand just over 120/min", 2.0, |seed| plain(per_minute(120), seed)).with_clients(2, 0.3),
        Shape::new("Three back ends of 60/min, at random", 3.0, back_ends),
        Shape::new("A neighbour takes half of 240/min in spells", 3.0, neighbour),
        Shape::new("Shedding, from none at 3/s to all at 9/s", 3.0, shedding),
        Shape::new("Points: a fifth of pages cost ten", 10.0, priced),
        Shape::new("Tarpit: a 500 after 5 s, past 30 in 10 s", 3.0, |seed| {
            beyond(Limiter::sliding_counter(30, 10.0, true), refusal(500).delayed(5.0), seed)
        }),
        Shape::new("Dropped past 3/s, burst 20", 3.0, |seed| beyond(Limiter::token_bucket(3.0, 20), dropped(), seed)),
        Shape::new("Dropped past 180/min", 3.0, |seed| beyond(per_minute(180), dropped(), seed)),
    ]
}

fn banning() -> Vec<Shape> {
    vec![
        Shape::new("Blocked for 60 s past 5 in a second", 5.0, |seed| {
            plain(Limiter::fixed_window(5, 1.0, Rng::with_seed(seed).f64()).with_ban(60.0), seed)
        }),
        Shape::new("403 until 10 s of silence, past 5 in a second", 5.0, until_silence),
        Shape::new("Bans of 1, 5 and 30 min, past 120/min", 2.0, escalating),
        Shape::new("A ban of 5 min, past 120/min", 2.0, |seed| plain(per_minute(120).with_ban(300.0), seed)),
    ]
}

fn delaying() -> Vec<Shape> {
    // Half of the pages go at `max_rate`, and half at the 4/s that eight clients can do.
    let possible = 2.0 / (1.0 / 10.0 + 1.0 / 4.0);
    vec![
        Shape::new("Queued past 3/s", 3.0, |seed| pages(queue(1, |_| 1.0 / 3.0, seed), seed)),
        Shape::new("Two workers of 0.4 s", 5.0, |seed| queue(2, |rng| 0.32 + 0.16 * rng.f64(), seed)),
        Shape::new("Delayed 1 s more for each past 120/min", 2.0, growing_delay),
        Shape::new("Delayed 1 s past 120/min, fixed window", 2.0, |seed| {
            beyond(Limiter::fixed_window(120, 60.0, 0.0), Reply::ok().delayed(1.0), seed)
        }),
        Shape::new("Delayed 2 s past 180/min, sliding log", 3.0, |seed| {
            beyond(per_minute(180), Reply::ok().delayed(2.0), seed)
        }),
        Shape::new("Delayed 1 s past 5/s, burst 10", 5.0, |seed| {
            beyond(Limiter::token_bucket(5.0, 10), Reply::ok().delayed(1.0), seed)
        }),
        Shape {
            request_for: |url| RequestInfo { url, route: is_in_slow_run(url, 0).into(), ..RequestInfo::default() },
            ..Shape::new("No limit; runs of 2 s pages on their own route", possible, |_| slow_runs(0))
        },
        Shape::new("No limit; runs of 2 s pages on the same route", possible, slow_runs),
        Shape::new("No limit; a tenth of pages take 1 s", 10.0, |seed| {
            let mut rng = Rng::with_seed(seed);
            pages(move |_| Reply::ok().delayed(if rng.f64() < 0.1 { 1.0 } else { 0.0 }), !seed)
        }),
    ]
}

fn capped() -> Vec<Shape> {
    vec![
        Shape::new("Two at once, 429", 4.0, |seed| two_at_once(429, seed)),
        Shape::new("Two at once, 503", 4.0, |seed| two_at_once(503, seed)),
        Shape::new("No limit; every page takes 3 s", 8.0 / 3.0, |_| Box::new(|_| Reply::ok().delayed(3.0))),
    ]
}

fn caching() -> Vec<Shape> {
    vec![
        Shape::new("120 misses/min; half are hits until half time", 2.0, |seed| cache(0.5, Shape::LENGTH / 2.0, seed)),
        Shape::new("120 misses/min; two thirds are hits", 2.0, |seed| cache(2.0 / 3.0, Shape::LENGTH, seed)),
    ]
}

/// Makes each reply take 0.1 to 0.2 s more.
fn pages(mut site: impl FnMut(Request) -> Reply + 'static, seed: u64) -> Site {
    let mut rng = Rng::with_seed(!seed);
    Box::new(move |request| {
        let reply = site(request);
        Reply { delay: reply.delay + 0.1 + 0.1 * rng.f64(), ..reply }
    })
}

fn plain(limiter: Limiter, seed: u64) -> Site {
    pages(site::limited(limiter, RefusalStyle::Bare(429)), seed)
}

/// Gives `excess` to each request that the limiter does not admit.
fn beyond(mut limiter: Limiter, excess: Reply, seed: u64) -> Site {
    pages(move |request| if limiter.admit(request.at).is_ok() { Reply::ok() } else { excess.clone() }, seed)
}

fn per_minute(limit: u32) -> Limiter {
    Limiter::sliding_log(limit, 60.0)
}

fn refusal(status: u16) -> Reply {
    Reply { limited: true, ..Reply::status(status) }
}

fn dropped() -> Reply {
    Reply { limited: true, ..Reply::timeout(30.0) }
}

fn back_ends(seed: u64) -> Site {
    let mut rng = Rng::with_seed(seed);
    let mut windows = [0.0, 59.0, 57.5].map(|offset| Limiter::fixed_window(60, 60.0, offset));
    pages(move |request| RefusalStyle::Bare(429).answer(&mut windows[rng.usize(..3)], request), seed)
}

/// The neighbour sends 2/s in every other spell of four minutes, which leaves 3/s on average.
fn neighbour(seed: u64) -> Site {
    let (mut limiter, mut next) = (per_minute(240), 0.0);
    let site = move |request: Request| {
        while next < request.at {
            if next % 480.0 >= 240.0 {
                _ = limiter.admit(next);
            }
            next += 0.5;
        }
        RefusalStyle::Bare(429).answer(&mut limiter, request)
    };
    pages(site, seed)
}

fn shedding(seed: u64) -> Site {
    let (mut rng, mut seen) = (Rng::with_seed(seed), VecDeque::new());
    let site = move |request: Request| {
        while seen.pop_front_if(|at| *at + 10.0 <= request.at).is_some() {}
        seen.push_back(request.at);
        if rng.f64() < (seen.len() as f64 / 10.0 - 3.0) / 6.0 { refusal(429) } else { Reply::ok() }
    };
    pages(site, seed)
}

/// Ten points a second, and a burst of 100.
fn priced(seed: u64) -> Site {
    let (mut points, mut last) = (100.0f64, 0.0);
    let site = move |request: Request| {
        points = (points + (request.at - last) * 10.0).min(100.0);
        last = request.at;
        let cost = if chance(request.url, seed) < 0.2 { 10.0 } else { 1.0 };
        if points < cost {
            return refusal(429);
        }
        points -= cost;
        Reply { cost, ..Reply::ok() }
    };
    pages(site, seed)
}

fn until_silence(seed: u64) -> Site {
    let (mut limiter, mut until) = (Limiter::fixed_window(5, 1.0, Rng::with_seed(seed).f64()), 0.0);
    let site = move |request: Request| {
        if request.at >= until && limiter.admit(request.at).is_ok() {
            return Reply::ok();
        }
        until = request.at + 10.0;
        refusal(403)
    };
    pages(site, seed)
}

fn escalating(seed: u64) -> Site {
    let (mut limiter, mut terms, mut until) = (per_minute(120), [60.0, 300.0].into_iter(), 0.0);
    let site = move |request: Request| {
        if request.at >= until && limiter.admit(request.at).is_err() {
            until = request.at + terms.next().unwrap_or(1800.0);
        }
        if request.at < until { refusal(429) } else { Reply::ok() }
    };
    pages(site, seed)
}

/// Each request waits for the first worker that is free.
fn queue(workers: usize, work: fn(&mut Rng) -> f64, seed: u64) -> Site {
    let (mut rng, mut free_at) = (Rng::with_seed(seed), vec![0.0f64; workers]);
    Box::new(move |request| {
        free_at.sort_by(f64::total_cmp);
        let starts = free_at[0].max(request.at);
        free_at[0] = starts + work(&mut rng);
        // One worker stands for a leaky bucket, which passes a request on as its turn begins.
        Reply::ok().delayed(if workers == 1 { starts } else { free_at[0] } - request.at)
    })
}

fn growing_delay(seed: u64) -> Site {
    let (mut used, mut ends) = (0.0f64, 0.0);
    let site = move |request: Request| {
        if request.at >= ends {
            used = 0.0;
            ends = request.at + 60.0;
        }
        used += 1.0;
        Reply::ok().delayed((used - 120.0).max(0.0))
    };
    pages(site, seed)
}

fn slow_runs(seed: u64) -> Site {
    Box::new(move |request| Reply::ok().delayed(if is_in_slow_run(request.url, seed) { 2.0 } else { 0.05 }))
}

/// Of every hundred pages, the last 20 to 80 are slow.
fn is_in_slow_run(url: u64, seed: u64) -> bool {
    (url % 100) as f64 >= 20.0 + 60.0 * chance(url / 100, seed)
}

fn two_at_once(status: u16, seed: u64) -> Site {
    let (mut rng, mut busy_until) = (Rng::with_seed(seed), [0.0; 2]);
    Box::new(move |request| {
        let Some(slot) = busy_until.iter_mut().find(|until| **until <= request.at) else {
            return refusal(status).delayed(if status == 429 { 0.15 } else { 0.0 });
        };
        let work = 0.3 + 0.4 * rng.f64();
        *slot = request.at + work;
        Reply::ok().delayed(work)
    })
}

fn cache(hit_share: f64, until: f64, seed: u64) -> Site {
    let mut misses = per_minute(120);
    let site = move |request: Request| {
        if request.at < until && chance(request.url, seed) < hit_share {
            return Reply::hit();
        }
        RefusalStyle::Bare(429).answer(&mut misses, request)
    };
    pages(site, seed)
}

/// From 0 to 1, and the same each time for one `key`.
fn chance(key: u64, seed: u64) -> f64 {
    Rng::with_seed(key ^ seed << 32).f64()
}
