//! Seeded runs of overlapping faults, and what must hold in all of them.

use std::time::Duration;

use curtsy_fleet::{Order, Sequence};

use crate::world::{RATE, World, millis};

/// `FLEET_SEEDS` asks for a longer search.
#[test]
fn no_fault_breaks_a_commitment_or_the_rate() {
    let seeds = std::env::var("FLEET_SEEDS").map_or(60, |count| count.parse().unwrap());
    let failed =
        Vec::from_iter((0..seeds).filter(|&seed| std::panic::catch_unwind(|| Run::new(seed).check()).is_err()));
    assert_eq!(failed, [0_u64; 0]);
}

struct Run {
    seed: u64,
    world: World,
    random: fastrand::Rng,
    /// The instance that took a pause which Redis does not have yet.
    pending_pause: Option<(usize, Sequence)>,
    /// From when and until when nobody who shares may send. Redis has each of these.
    stops: Vec<(Duration, Duration)>,
    faults: Vec<String>,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let world = World::start(random.usize(2..=4), seed);
        Self { seed, world, random, pending_pause: None, stops: Vec::new(), faults: Vec::new() }
    }

    fn check(mut self) {
        for _ in 0..12 {
            self.add_fault();
            let span = millis(self.random.u64(..3000));
            self.run_for(span);
        }
        for machine in &mut self.world.machines {
            machine.delay = millis(1);
            // After many cuts a longer queue would not come round in time.
            machine.instance.scrapers = 1;
        }
        self.run_for(millis(30_000));

        let (World { site, machines, now, .. }, context) =
            (&self.world, format!("seed {}: {:#?}", self.seed, self.faults));
        for &(from, until) in &self.stops {
            let sent = site.during(from..until).find(|arrival| !arrival.is_apart);
            assert!(sent.is_none(), "{sent:?} inside {from:?}..{until:?}; {context}");
        }
        let (most, from) = site.most_within(millis(5000), |arrival| !(arrival.is_apart && arrival.is_cut_off));
        let arrivals = Vec::from_iter(site.during(from..from + millis(5000)).map(|sent| (sent.at, sent.instance)));
        assert!(most <= 5 * RATE + 2 * machines.len(), "{most} requests in 5 s: {arrivals:?}; {context}");
        assert!(self.pending_pause.is_none(), "a pause never reached Redis; {context}");
        for (position, machine) in machines.iter().enumerate() {
            let is_served = site.during(*now - millis(10_000)..*now).any(|arrival| arrival.instance == position);
            assert!(machine.instance.is_shared(), "{position} is still apart; {context}");
            assert!(
                is_served || machine.instance.summary().paused,
                "{position} is not served at {:?}; {context}",
                machine.instance.summary()
            );
        }
    }

    fn add_fault(&mut self) {
        let (now, world) = (self.world.now, &mut self.world);
        let (position, span) = (self.random.usize(..world.machines.len()), millis(self.random.u64(100..6000)));
        let machine = &world.machines[position];
        let is_running = now >= machine.down_until.max(machine.frozen_until);
        let name = match self.random.u8(..20) {
            0..3 => {
                world.freeze(position, span);
                "freeze"
            }
            3..6 => {
                world.partition(position, span);
                "partition"
            }
            6..8 => {
                world.reset_connection(position);
                "reset"
            }
            8..11 => {
                world.crash(position, span);
                self.pending_pause.take_if(|(taker, _)| *taker == position);
                "crash"
            }
            11..14 => {
                world.machines[position].delay = span / 12;
                "delay of a twelfth of"
            }
            14 => {
                world.restart_redis(span);
                // Until an instance that knows them is back, Redis has no holds.
                for (_, until) in &mut self.stops {
                    *until = now.min(*until);
                }
                "Redis restarts"
            }
            15 if is_running && self.pending_pause.is_none() => {
                self.pending_pause = Some((position, world.instance(position).order(&Order::Pause)));
                "pause"
            }
            _ => {
                world.site.refusal = Some((position, Some(span * 2)));
                "429 for twice"
            }
        };
        self.faults.push(format!("{now:?} instance {position}: {name} {span:?}"));
    }

    /// Notes each hold and pause when its instance learns that Redis has it.
    fn run_for(&mut self, span: Duration) {
        let end = self.world.now + span;
        while self.world.now < end {
            self.world.step();
            let known_by = self.world.now + NEWS_ARRIVES_WITHIN;
            for (position, machine) in self.world.machines.iter_mut().enumerate() {
                let (replica, holds) = (&machine.instance.replica, &mut machine.instance.holds);
                let confirmed = holds.extract_if(.., |(_, sequence)| replica.is_confirmed(*sequence));
                self.stops.extend(confirmed.map(|(until, _)| (known_by, until)));
                if self
                    .pending_pause
                    .take_if(|(taker, pause)| *taker == position && replica.is_confirmed(*pause))
                    .is_some()
                {
                    self.stops.push((known_by, Duration::MAX));
                }
            }
        }
    }
}

/// The longest delay, and the longest freeze that goes unnoticed.
const NEWS_ARRIVES_WITHIN: Duration = Duration::from_millis(500 + 300);
