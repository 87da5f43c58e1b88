//! The experiment that tells one shared limit from several equal ones.
//!
//! Hosts that take turns meet a knee either way. If the host that was refused there has a limit of its own, that limit
//! is its share of the knee. So it runs well over that share, while the others leave it room under the knee.

use std::sync::Arc;
use std::time::Duration;

use schema::records;

use crate::detect::SoloTrial;
use crate::tuning::TUNING;
use crate::{ClockOffset, Moment, Policy, Rate, Ticket};

/// What a solo trial of one host tries, or has shown.
#[derive(Clone, Debug, PartialEq)]
pub struct Experiment {
    pub host: Arc<str>,
    /// Its share of the knee that the hosts met together.
    pub refused_at_rate: Rate,
    pub rate: Rate,
    /// For all the other members together.
    pub others_rate: Rate,
    /// Whether the host's rate fits under the server's, which then spaces all requests. A limiter with no burst refuses
    /// two that leave together. Of two hosts, neither can go fast enough that way.
    pub takes_turns: bool,
    pub memory: Duration,
    pub started_at: Moment,
}

#[derive(Clone, Debug)]
pub(super) struct Trial {
    pub experiment: Experiment,
    solo: SoloTrial<()>,
    next_turn: Moment,
}

impl Experiment {
    /// `None` if the host cannot go distinctly faster: it had most of the traffic, or was near `max_rate`.
    pub(super) fn design(
        now: Moment,
        host: Arc<str>,
        share: f64,
        knee: Rate,
        memory: Duration,
        policy: &Policy,
    ) -> Option<Self> {
        let refused_at_rate = knee.times(share);
        let wanted = refused_at_rate.times(TUNING.server_trial_gain).min(policy.max_exit_rate());
        let cruising_share = policy.margin * TUNING.server_trial_max_queue_load;
        let in_turn = wanted.min(knee.times(cruising_share - TUNING.server_trial_min_others_share));
        let takes_turns = in_turn >= refused_at_rate.times(TUNING.server_trial_min_gain);
        let rate = if takes_turns { in_turn } else { wanted.min(knee.times(TUNING.server_trial_max_knee_share)) };
        if rate < refused_at_rate.times(TUNING.server_trial_min_gain) {
            return None;
        }
        let others_rate =
            knee.times((cruising_share - rate.get() / knee.get()).max(TUNING.server_trial_min_others_share));
        Some(Self { host, refused_at_rate, rate, others_rate, takes_turns, memory, started_at: now })
    }

    /// How long it takes if the host's demand fills its rate.
    pub fn span(&self) -> Duration {
        SoloTrial::<()>::span(self.rate, self.memory)
    }

    pub(super) fn save(&self, clock: ClockOffset) -> records::ServerTrial {
        records::ServerTrial {
            host: self.host.to_string(),
            refused_at_rate: self.refused_at_rate.get(),
            rate: self.rate.get(),
            others_rate: self.others_rate.get(),
            takes_turns: self.takes_turns,
            memory: self.memory,
            started_at: clock.time(self.started_at),
        }
    }

    pub(super) fn restore(stored: &records::ServerTrial, clock: ClockOffset) -> Self {
        Self {
            host: stored.host.as_str().into(),
            refused_at_rate: stored.refused_at_rate.into(),
            rate: stored.rate.into(),
            others_rate: stored.others_rate.into(),
            takes_turns: stored.takes_turns,
            memory: stored.memory,
            started_at: clock.moment(stored.started_at),
        }
    }
}

impl Trial {
    pub fn new(experiment: Experiment) -> Self {
        // Some of the others are in the server's queue already.
        let next_turn = experiment.started_at + experiment.others_rate.interval();
        Self { experiment, solo: SoloTrial::new(()), next_turn }
    }

    /// Counts a clean answer of the host's, and returns whether it has passed. An instance of a fleet sees only its
    /// part of the answers, so the time has to be up as well.
    pub fn on_clean(&mut self, now: Moment, ticket: &Ticket, instances: u32) -> bool {
        let Experiment { rate, memory, started_at, .. } = self.experiment;
        // An earlier cut may still keep the host under the trial's rate.
        if ticket.rate.is_none_or(|sent_at| sent_at < rate.times(TUNING.server_trial_min_rate_share)) {
            return false;
        }
        let has_enough = self.solo.on_clean(ticket.unused_slots, rate.times(1.0 / f64::from(instances.max(1))), memory);
        has_enough && now.since(started_at) >= self.experiment.span()
    }

    pub fn is_overdue(&self, now: Moment) -> bool {
        now.since(self.experiment.started_at) > self.experiment.span().saturating_mul(TUNING.server_trial_max_spans)
    }

    /// Reserves a turn for one of the other members, unless the next is after `latest`.
    pub fn take_turn(&mut self, now: Moment, latest: Moment, instances: u32) -> Result<Moment, Moment> {
        let turn = self.next_turn.max(now);
        if turn > latest.max(now) {
            return Err(turn);
        }
        self.next_turn = turn + self.experiment.others_rate.interval().saturating_mul(instances.max(1));
        Ok(turn)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, rate, secs};

    fn design(share: f64, knee: f64) -> Option<Experiment> {
        Experiment::design(at(0.0), "a".into(), share, rate(knee), secs(60.0), &Policy::default())
    }

    #[test]
    fn the_total_stays_under_the_knee_and_among_many_hosts_does_not_rise() {
        let total = |share| design(share, 8.0).map(|it| ((it.rate.get() + it.others_rate.get()) / 0.08).round());
        assert_eq!([0.05, 0.5].map(total), [Some(55.0), Some(84.0)]);
    }

    #[test]
    fn a_host_that_cannot_go_much_faster_is_not_tried() {
        assert_eq!([design(0.7, 8.0), design(0.5, 16.0)], [None, None]);
    }
}
