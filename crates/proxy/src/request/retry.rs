//! Whether a request gets another attempt, and of what kind.

use std::time::Duration;

use pace::Moment;
use signal::RetryAdvice;

/// What went wrong with an attempt.
#[derive(Clone, Copy, Debug)]
pub enum RetryCause {
    /// The site answered or failed to, and this is the classifier's advice.
    Site(RetryAdvice),
    /// The exit cannot be used for any site. `can_wait` is set while it, or another, is still worth waiting for.
    ExitDown { can_wait: bool },
    /// The exit answered, but did not reach this site.
    ExitRefused { may_pass: bool, has_other_exit: bool, is_only_exit_tried: bool, tries: u32 },
    /// The connection broke before it could have carried the request, or as a kept one does when it has gone stale.
    ConnectionLost,
}

/// Whether the request can be sent again at all.
#[derive(Clone, Copy, Debug)]
pub struct Replay {
    /// Its body can be sent from the start.
    pub is_available: bool,
    pub may_have_arrived: bool,
    /// It does no harm if the site gets it twice.
    pub is_safe: bool,
}

impl Replay {
    pub fn may_resend(self) -> bool {
        self.is_available && (!self.may_have_arrived || self.is_safe)
    }
}

/// What a request has used up so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Used {
    /// Attempts after the first that the site may have seen, bar the first repeat of an experiment.
    pub retries: u32,
    has_repeated: bool,
    /// On the current permit.
    pub redial: bool,
}

impl Used {
    pub fn has_retry(&self, limits: Limits) -> bool {
        limits.retries.is_some_and(|retries| self.retries < retries)
    }

    /// Whether an experiment may send the request again. Its first repeat is free, and any other costs a retry.
    pub fn has_repeat(&self, retries: u32) -> bool {
        !self.has_repeated || self.retries < retries
    }

    pub fn count_repeat(&mut self) {
        self.retries += u32::from(self.has_repeated);
        self.has_repeated = true;
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// `None` where nothing is retried: curtsy's own requests, and an origin that is only observed.
    pub retries: Option<u32>,
    pub now: Moment,
    pub deadline: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    GiveUp,
    /// On a new connection, with the same permit.
    Redial,
    /// With a new permit, on whichever exit is best now.
    Failover,
    /// With a new permit, on the same exit.
    Retry {
        delay: Duration,
    },
}

/// `earliest_retry` spends from the origin's retry budget, so it is asked last, and only for a retry.
pub fn decide(
    cause: RetryCause,
    replay: Replay,
    limits: Limits,
    used: &mut Used,
    earliest_retry: impl FnOnce() -> Option<Moment>,
) -> Next {
    let may_resend = replay.may_resend();
    let has_retry = used.has_retry(limits);
    match cause {
        RetryCause::ConnectionLost if replay.is_available && !used.redial => {
            used.redial = true;
            Next::Redial
        }
        _ if !may_resend => Next::GiveUp,
        RetryCause::ExitDown { can_wait: true } => Next::Failover,
        RetryCause::ExitRefused { has_other_exit: true, .. } => Next::Failover,
        RetryCause::ExitRefused { tries: MAX_EXIT_TRIES.., .. } => Next::GiveUp,
        // A gateway has a new address behind it each time. The site may have seen the request, so this is a retry.
        RetryCause::ExitRefused { may_pass: true, is_only_exit_tried: true, .. }
            if has_retry && limits.now < limits.deadline =>
        {
            used.retries += 1;
            Next::Failover
        }
        RetryCause::Site(advice @ (RetryAdvice::Yes | RetryAdvice::After(_))) if has_retry => {
            let delay = if let RetryAdvice::After(delay) = advice { delay } else { Duration::ZERO };
            if earliest_retry().is_none_or(|at| at.max(limits.now + delay) > limits.deadline) {
                return Next::GiveUp;
            }
            used.retries += 1;
            Next::Retry { delay }
        }
        _ => Next::GiveUp,
    }
}

/// When so many tries through working exits cannot reach a site, it is the site that is down.
pub const MAX_EXIT_TRIES: u32 = 3;

#[cfg(test)]
mod tests {
    use super::*;

    const GET: Replay = Replay { is_available: true, may_have_arrived: true, is_safe: true };
    const POST: Replay = Replay { is_safe: false, ..GET };
    const GATEWAY: RetryCause =
        RetryCause::ExitRefused { may_pass: true, has_other_exit: false, is_only_exit_tried: true, tries: 1 };
    const RETRY: Next = Next::Retry { delay: Duration::ZERO };

    fn decisions<const N: usize>(replay: Replay, retries: Option<u32>, setbacks: [RetryCause; N]) -> [Next; N] {
        let (limits, mut used) = (Limits { retries, now: Moment::EPOCH, deadline: Moment::NEVER }, Used::default());
        setbacks.map(|cause| decide(cause, replay, limits, &mut used, || Some(Moment::EPOCH)))
    }

    #[test]
    fn asking_an_exit_again_counts_among_the_retries() {
        let setbacks = [RetryCause::Site(RetryAdvice::Yes), GATEWAY, RetryCause::Site(RetryAdvice::Yes)];
        assert_eq!(decisions(GET, Some(2), setbacks), [RETRY, Next::Failover, Next::GiveUp]);
    }

    #[test]
    fn only_the_first_repeat_of_an_experiment_is_free() {
        let mut used = Used::default();
        let allowed = [(); 3].map(|()| {
            let has_repeat = used.has_repeat(1);
            used.count_repeat();
            has_repeat
        });
        assert_eq!(allowed, [true, true, false]);
    }

    #[test]
    fn an_unsafe_request_goes_again_only_if_it_cannot_have_arrived() {
        let setbacks = [RetryCause::ExitDown { can_wait: true }, RetryCause::Site(RetryAdvice::Yes)];
        assert_eq!(decisions(POST, Some(2), setbacks), [Next::GiveUp; 2]);
        assert_eq!(decisions(Replay { may_have_arrived: false, ..POST }, Some(2), setbacks), [Next::Failover, RETRY]);
    }

    #[test]
    fn our_own_requests_change_exits_and_connections_but_are_not_retried() {
        let setbacks =
            [RetryCause::ConnectionLost, RetryCause::ConnectionLost, RetryCause::ExitDown { can_wait: true }, GATEWAY];
        assert_eq!(decisions(GET, None, setbacks), [Next::Redial, Next::GiveUp, Next::Failover, Next::GiveUp]);
    }

    #[test]
    fn a_retry_that_could_not_leave_in_time_is_not_made() {
        let limits = Limits { retries: Some(2), now: Moment::EPOCH, deadline: Moment::EPOCH + Duration::from_secs(5) };
        let late = Some(Moment::EPOCH + Duration::from_secs(6));
        for (advice, earliest) in [
            (RetryAdvice::Yes, late),
            (RetryAdvice::Yes, None),
            (RetryAdvice::After(Duration::from_secs(6)), Some(Moment::EPOCH)),
        ] {
            assert_eq!(decide(RetryCause::Site(advice), GET, limits, &mut Used::default(), || earliest), Next::GiveUp);
        }
    }
}
