//! What happens to an origin, for logs and its history.

use std::fmt;
use std::time::Duration;

use crate::{ExitId, Moment, Phase, Rate, Signal, Trigger};

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub at: Moment,
    /// `None` if it concerns the whole origin.
    pub exit: Option<ExitId>,
    pub kind: EventKind,
    /// The origin's total rate afterwards.
    pub rate: Option<Rate>,
    /// The origin's total knee afterwards.
    pub knee: Option<Rate>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum EventKind {
    ProbeStarted {
        trigger: Trigger,
    },
    StageStarted {
        phase: Phase,
        rate: Rate,
    },
    KneeFound {
        knee: Rate,
        lower_bound: bool,
        rate: Rate,
    },
    NoKnee,
    /// Once for each refusal, and once for each run of lesser signs that adds up to one.
    Pushback {
        signal: Signal,
    },
    Cut {
        signal: Signal,
        from: Rate,
        to: Rate,
    },
    Held {
        span: Duration,
        asked: bool,
    },
    Recovered {
        rate: Rate,
    },
    OutageOver {
        lasted: Duration,
    },
    SlowAnyway {
        baseline: Duration,
    },
    ConcurrencyLowered {
        to: u32,
    },
    NoiseSuspected,
    UrlAlwaysRefused,
    QuotaSpent {
        resets_in: Duration,
    },
    PoolWidened {
        exits: u32,
    },
    LimitShared,
    LimitNotShared,
    /// The exit has taken over the hold or the cut of one that led the same way under another name or password.
    CarriedOver,
    Paused,
    Resumed,
    Forgotten,
}

impl EventKind {
    pub fn name(&self) -> &'static str {
        match self {
            Self::ProbeStarted { .. } => "probe-started",
            Self::StageStarted { .. } => "stage-started",
            Self::KneeFound { .. } => "knee-found",
            Self::NoKnee => "no-knee",
            Self::Pushback { .. } => "pushback",
            Self::Cut { .. } => "cut",
            Self::Held { .. } => "held",
            Self::Recovered { .. } => "recovered",
            Self::OutageOver { .. } => "outage-over",
            Self::SlowAnyway { .. } => "slow-anyway",
            Self::ConcurrencyLowered { .. } => "concurrency-lowered",
            Self::NoiseSuspected => "noise-suspected",
            Self::UrlAlwaysRefused => "url-always-refused",
            Self::QuotaSpent { .. } => "quota-spent",
            Self::PoolWidened { .. } => "pool-widened",
            Self::LimitShared => "limit-shared",
            Self::LimitNotShared => "limit-not-shared",
            Self::CarriedOver => "carried-over",
            Self::Paused => "paused",
            Self::Resumed => "resumed",
            Self::Forgotten => "forgotten",
        }
    }

    /// False for routine steps, which belong in a debug log.
    pub fn is_notable(&self) -> bool {
        !matches!(self, Self::StageStarted { .. } | Self::ProbeStarted { trigger: Trigger::First })
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kind.fmt(f)
    }
}

impl fmt::Display for EventKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::ProbeStarted { trigger } => f.write_str(match trigger {
                Trigger::First => "looking for the knee",
                Trigger::Schedule => "measuring the knee again, as scheduled",
                Trigger::Failures => "measuring the knee again: the site pushed back at a rate that used to be safe",
                Trigger::Manual => "measuring the knee, as asked",
            }),
            Self::StageStarted { phase, rate } => write!(f, "{} at {rate}", doing(phase)),
            Self::KneeFound { knee, lower_bound: false, rate } => write!(f, "knee found at {knee}; cruising at {rate}"),
            Self::KneeFound { knee, lower_bound: true, rate } => {
                write!(f, "no pushback up to {knee}, so the knee is at least that; cruising at {rate}")
            }
            Self::NoKnee => f.write_str("the probe ended without a clean stage, so it gives no knee"),
            Self::Pushback { signal } => write!(f, "the site pushed back with {}", signal.description()),
            Self::Cut { signal, from, to } => write!(f, "cut from {from} to {to} after {}", signal.description()),
            Self::Held { span, asked: true } => write!(f, "holding for {}, as the site asked", Span(span)),
            Self::Held { span, asked: false } => write!(f, "holding for {}; the site named no time", Span(span)),
            Self::Recovered { rate } => write!(f, "back at the full {rate}"),
            Self::OutageOver { lasted } => {
                write!(f, "the site is back after {}; that was an outage, not a limit", Span(lasted))
            }
            Self::SlowAnyway { baseline } => {
                write!(f, "answers take {} at a lower rate too, so the cut is taken back", Span(baseline))
            }
            Self::ConcurrencyLowered { to } => {
                write!(f, "the site refuses only overlapping requests; keeping to {to} at a time")
            }
            Self::NoiseSuspected => f.write_str("refusals seem to come at any rate; lone ones now hold but do not cut"),
            Self::UrlAlwaysRefused => f.write_str("one URL is refused while others pass; it no longer slows the rest"),
            Self::QuotaSpent { resets_in } => write!(f, "the site's quota is spent; it resets in {}", Span(resets_in)),
            Self::PoolWidened { exits } => write!(f, "now using up to {exits} exits"),
            Self::LimitShared => f.write_str("the site counts all exits together; pacing and holding them as one"),
            Self::LimitNotShared => f.write_str("no sign of one limit for all exits any more; pacing each by itself"),
            Self::CarriedOver => {
                f.write_str("the exit's name or password has changed; what the site asked of it still applies")
            }
            Self::Paused => f.write_str("paused"),
            Self::Resumed => f.write_str("resumed"),
            Self::Forgotten => f.write_str("forgot what was learned"),
        }
    }
}

pub(crate) fn doing(phase: Phase) -> &'static str {
    match phase {
        Phase::Climb => "climbing",
        Phase::Rest => "resting",
        Phase::Confirm => "confirming",
        Phase::Creep => "creeping up",
        Phase::Cruise => "cruising",
    }
}

/// A duration in no more detail than a reader wants.
pub(crate) struct Span(pub Duration);

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_secs() {
            0 => write!(f, "{}ms", self.0.as_millis()),
            1..10 => write!(f, "{:.1}s", self.0.as_secs_f64()),
            seconds @ 10..3600 => humantime::format_duration(Duration::from_secs(seconds)).fmt(f),
            seconds => humantime::format_duration(Duration::from_secs(seconds / 60 * 60)).fmt(f),
        }
    }
}
