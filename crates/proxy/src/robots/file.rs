//! What is known of one site's robots.txt, and for how long that holds.

use std::sync::Arc;
use std::time::Duration;

use pace::Moment;
use signal::Robots;

use crate::base::local_reply::LocalReply;
use crate::base::outcome::RequestOutcome;

#[derive(Clone)]
pub struct File {
    /// `Err` while the site has never let us read it.
    pub rules: Result<Arc<Robots>, LocalReply>,
    /// Of the rules in memory.
    pub size: usize,
    pub expires: Moment,
    /// Fetches in a row that the site let fail.
    failures: u32,
}

impl File {
    pub fn read(text: &[u8], expires: Moment) -> Self {
        let rules = Robots::parse(text);
        Self { size: rules.heap_size(), rules: Ok(Arc::new(rules)), expires, failures: 0 }
    }

    /// After a fetch that failed. An `old` file that was read stays in force.
    pub fn unread(reply: LocalReply, old: Option<Self>, now: Moment) -> Self {
        let failures = match old {
            Some(old @ Self { rules: Ok(_), .. }) => return Self { expires: now + MAX_RETRY, ..old },
            Some(old) => old.failures,
            None => 0,
        };
        let reply = match reply.outcome {
            RequestOutcome::Throttled if failures >= MAX_429S_WAITED_OUT => {
                LocalReply::new(RequestOutcome::Disallowed, reply.to_string())
            }
            RequestOutcome::Disallowed | RequestOutcome::UpstreamError | RequestOutcome::Throttled => reply,
            // A failure on our side or the client's says nothing of the site, so the next request asks again.
            _ => return Self { rules: Err(reply), size: 0, expires: now, failures },
        };
        let expires = now + FIRST_RETRY.saturating_mul(4u32.saturating_pow(failures)).min(MAX_RETRY);
        Self { rules: Err(reply), size: 0, expires, failures: failures.saturating_add(1) }
    }
}

/// With `obey_disallow`, requests are refused until the next try, so a stray failure must not last.
const FIRST_RETRY: Duration = Duration::from_secs(5);
const MAX_RETRY: Duration = Duration::from_secs(300);
const MAX_429S_WAITED_OUT: u32 = 3;
