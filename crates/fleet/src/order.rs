//! Changes to an origin that come from outside its traffic.

use std::time::Duration;

use pace::{ClockOffset, ExitId, Forget, Measurements, Moment, Origin, Plan, ProbeRefused, Rate, Route, Rules};
use schema::message;

#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    Pause,
    Resume,
    Forget { also_holds: bool },
    Feedback { exit: Option<ExitId>, retry_after: Option<Duration> },
    StartProbe(Plan),
    StopProbe,
    AbandonProbe,
    Import(Box<Measurements>),
}

impl Order {
    /// Only the start of a probe can be refused.
    pub(crate) fn apply(&self, origin: &mut Origin, now: Moment, rules: &Rules) -> Result<(), ProbeRefused> {
        match *self {
            Self::Pause => origin.pause(now),
            Self::Resume => origin.resume(now),
            Self::Forget { also_holds: true } => origin.forget(now, rules, Forget::LearnedAndHolds),
            Self::Forget { also_holds: false } => origin.forget(now, rules, Forget::Learned),
            Self::Feedback { exit, retry_after } => origin.feedback(now, rules, exit, retry_after),
            Self::StartProbe(ref plan) => origin.start_probe(now, rules, plan.clone())?,
            Self::StopProbe => origin.stop_probe(now, rules),
            Self::AbandonProbe => origin.abandon_probe(now, rules),
            Self::Import(ref measurements) => drop(origin.import(now, rules, measurements)),
        }
        Ok(())
    }

    pub(crate) fn to_message(&self) -> message::Order {
        match *self {
            Self::Pause => message::Order::Pause,
            Self::Resume => message::Order::Resume,
            Self::Forget { also_holds } => message::Order::Forget { also_holds },
            Self::Feedback { exit, retry_after } => {
                message::Order::Feedback { exit: exit.map(|exit| exit.0), retry_after }
            }
            Self::StartProbe(ref plan) => message::Order::StartProbe {
                exit: plan.exit.map(|exit| exit.0),
                template: plan.template.save_unless_root(),
                stages: plan.stages.iter().map(|rate| rate.get()).collect(),
                requests_per_stage: plan.requests_per_stage,
            },
            Self::StopProbe => message::Order::StopProbe,
            Self::AbandonProbe => message::Order::AbandonProbe,
            Self::Import(ref measurements) => {
                let id = |exit: Option<ExitId>| Some(exit.map(|exit| exit.0.to_string()).unwrap_or_default());
                message::Order::Import(Box::new(measurements.save(ClockOffset::NONE, id)))
            }
        }
    }

    pub(crate) fn from_message(order: message::Order, clock: ClockOffset) -> Self {
        match order {
            message::Order::Pause => Self::Pause,
            message::Order::Resume => Self::Resume,
            message::Order::Forget { also_holds } => Self::Forget { also_holds },
            message::Order::Feedback { exit, retry_after } => Self::Feedback { exit: exit.map(ExitId), retry_after },
            message::Order::StartProbe { exit, template, stages, requests_per_stage } => Self::StartProbe(Plan {
                exit: exit.map(ExitId),
                template: template.as_deref().map(Route::restore).unwrap_or_default(),
                stages: stages.into_iter().map(Rate::from).collect(),
                requests_per_stage,
            }),
            message::Order::StopProbe => Self::StopProbe,
            message::Order::AbandonProbe => Self::AbandonProbe,
            message::Order::Import(origin) => {
                let measurements = Measurements::restore(&origin, clock, |id| id.parse().ok().map(ExitId));
                Self::Import(Box::new(measurements.unwrap_or_default()))
            }
        }
    }
}
