//! Why a request cannot leave, and which other requests that concerns.

use crate::{ExitId, Moment, Source};

/// Why a request cannot leave now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait {
    /// The earliest that it could leave. `None` if that depends on an event: an answer, a resume, an exit's return.
    pub until: Option<Moment>,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Pace,
    Hold,
    Quota,
    Concurrency,
    Paused,
    NoExit,
}

/// A wait, with what a report needs to know about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Constraint {
    pub wait: Wait,
    /// Set if it is a path's or a route's, and lets other requests pass.
    pub source: Option<Source>,
}

/// A wait, with what the queue needs to know about it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Blocked {
    pub wait: Wait,
    /// `None` if it blocks every request alike.
    pub obstacle: Option<Obstacle>,
    /// When to look again even if nothing happens.
    pub alarm: Option<Moment>,
}

/// Something that blocks some requests and lets those behind them pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Obstacle {
    Exit(ExitId),
    /// Every exit that a request may take without naming one.
    FreeExits,
    Path(usize),
    Route(usize),
    Quota {
        credential: u64,
        resource: u64,
        /// Each route and each named exit waits apart, since it may turn out to have a quota of its own.
        route: Option<usize>,
        exit: Option<ExitId>,
    },
}

/// Which obstacles may have gone since the queue last looked, other than by the passing of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Unblocked {
    Nothing,
    /// That exit's, and any that belongs to no one exit.
    Exit(ExitId),
    #[default]
    All,
}

impl Blocked {
    /// Blocks until `moment`, or passes if that has come.
    pub fn until(moment: Moment, cause: Cause, now: Moment) -> Result<(), Self> {
        let until = Some(moment);
        if moment <= now { Ok(()) } else { Err(Self { wait: Wait { until, cause }, obstacle: None, alarm: until }) }
    }

    /// Blocks until an event.
    pub fn pending(cause: Cause) -> Self {
        Self { wait: Wait { until: None, cause }, obstacle: None, alarm: None }
    }

    /// Passes if both do. Otherwise gives the block that lasts longer, so that nobody is woken in vain.
    pub fn longer(a: Result<(), Self>, b: Result<(), Self>) -> Result<(), Self> {
        match (a, b) {
            (Err(a), Err(b)) => Err(if b.wait.until > a.wait.until { b } else { a }),
            _ => a.and(b),
        }
    }

    pub fn at(self, obstacle: Obstacle) -> Self {
        Self { obstacle: Some(obstacle), ..self }
    }
}

impl From<Blocked> for Constraint {
    fn from(blocked: Blocked) -> Self {
        let source = match blocked.obstacle {
            Some(Obstacle::Path(path)) => Some(Source::Path(path)),
            Some(Obstacle::Route(_)) => Some(Source::Route),
            _ => None,
        };
        Self { wait: blocked.wait, source }
    }
}

impl Unblocked {
    pub fn add(&mut self, exit: ExitId) {
        *self = match *self {
            Self::Nothing => Self::Exit(exit),
            Self::Exit(known) if known == exit => Self::Exit(exit),
            Self::Exit(_) | Self::All => Self::All,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::at;

    #[test]
    fn of_two_blocks_the_longer_is_reported() {
        let [past, pace, hold] = [(0.0, Cause::Quota), (2.0, Cause::Pace), (9.0, Cause::Hold)]
            .map(|(until, cause)| Blocked::until(at(until), cause, at(1.0)));
        assert_eq!(Blocked::longer(pace, hold).unwrap_err().wait.cause, Cause::Hold);
        assert_eq!(Blocked::longer(past, pace).unwrap_err().wait.cause, Cause::Pace);
        assert!(Blocked::longer(past, past).is_ok());
    }

    #[test]
    fn news_of_two_exits_wakes_everyone() {
        let mut unblocked = Unblocked::Nothing;
        unblocked.add(ExitId(1));
        unblocked.add(ExitId(1));
        assert_eq!(unblocked, Unblocked::Exit(ExitId(1)));
        unblocked.add(ExitId(2));
        assert_eq!(unblocked, Unblocked::All);
    }
}
