//! The right to send one attempt.

use std::sync::Arc;

use fleet::Admission;
use pace::{Departure, ExitId, Moment, Report};

use super::handle::{FleetContext, FleetReplica, OriginHandle};

/// Dropping it frees its place among the requests in flight, reported or not.
pub struct Permit {
    origin: Arc<OriginHandle>,
    exit: ExitId,
    /// `None` only while it is being dropped.
    admission: Option<Admission>,
}

impl Permit {
    pub(super) fn new(origin: Arc<OriginHandle>, admission: Admission) -> Self {
        Self { origin, exit: admission.ticket.exit(), admission: Some(admission) }
    }

    pub fn exit(&self) -> ExitId {
        self.exit
    }

    /// Whether a leader elsewhere in the fleet gave it.
    pub fn is_lent(&self) -> bool {
        self.admission.as_ref().is_some_and(Admission::is_lent)
    }

    /// The last step before the request is written. `false` if a hold, a pause or a new role in the fleet came first.
    pub async fn depart(&mut self) -> bool {
        if self.admission.as_ref().is_some_and(|admission| admission.ticket.starts_long_interval()) {
            self.origin.save();
            Box::pin(self.origin.services.store.flush_briefly()).await;
        }
        loop {
            match self.step(|replica, admission, cx| replica.depart(admission, cx)) {
                Some(Departure::Now) => return true,
                Some(Departure::At(moment)) => Box::pin(self.origin.services.clock.sleep_until(moment)).await,
                Some(Departure::Requeue) | None => return false,
            }
        }
    }

    /// `true` if the origin took it as pushback, which for a failure or a denial depends on what came before.
    pub fn report(&mut self, report: &Report) -> bool {
        self.step(|replica, admission, cx| replica.report(admission, report, cx)).unwrap_or(false)
    }

    /// Spends from the origin's retry budget, and says when the retry could leave. `None` if there is to be none.
    pub fn claim_retry(&mut self) -> Option<Moment> {
        self.step(|replica, admission, cx| replica.claim_retry(admission, cx))?
    }

    fn step<T>(&mut self, change: impl FnOnce(&mut FleetReplica, &mut Admission, &mut FleetContext) -> T) -> Option<T> {
        let admission = self.admission.as_mut()?;
        Some(self.origin.step(|replica, _, cx| change(replica, admission, cx)))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some(admission) = self.admission.take() {
            self.origin.step(|replica, _, cx| replica.release(admission, cx));
        }
    }
}
