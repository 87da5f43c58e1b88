//! The right to send one attempt.

use std::net::SocketAddr;
use std::sync::Arc;

use fleet::Admission;
use pace::{Departure, ExitId, HostAnswer, Moment, Report};

use super::handle::{FleetContext, FleetReplica, OriginHandle};
use super::servers::Servers;

/// Dropping it frees its place among the requests in flight, reported or not.
pub struct Permit {
    origin: Arc<OriginHandle>,
    exit: ExitId,
    /// `None` once it is released. In a box, since a permit is moved many times.
    admission: Option<Box<Admission>>,
    servers: Arc<Servers>,
    /// The permit of the server's controller, for a host that takes turns.
    turn: Option<Box<Permit>>,
    /// Where the site was dialled.
    address: Option<SocketAddr>,
    /// The host has joined a server since it was admitted.
    lacks_turn: bool,
}

impl Permit {
    pub(super) fn new(origin: Arc<OriginHandle>, servers: Arc<Servers>, admission: Admission) -> Self {
        let exit = admission.ticket.exit();
        Self {
            origin,
            exit,
            admission: Some(Box::new(admission)),
            servers,
            turn: None,
            address: None,
            lacks_turn: false,
        }
    }

    pub(super) fn add_turn(&mut self, controller: Arc<OriginHandle>, admission: Admission) {
        self.turn = Some(Box::new(Self::new(controller, self.servers.clone(), admission)));
    }

    pub fn has_turn(&self) -> bool {
        self.turn.is_some()
    }

    /// Call before [`Self::depart`]. A new host's address shows only now, and may be that of a server.
    pub fn note_address(&mut self, address: Option<SocketAddr>) {
        self.address = address;
        if let (Some(address), None) = (address, &self.turn) {
            self.lacks_turn = self.servers.welcome_at(&self.origin, address);
        }
    }

    pub fn exit(&self) -> ExitId {
        self.exit
    }

    /// Whether a leader elsewhere in the fleet gave it.
    pub fn is_lent(&self) -> bool {
        self.admission.as_deref().is_some_and(Admission::is_lent)
    }

    /// The last step before the request is written. `false` if a hold, a pause or a new role in the fleet came first.
    pub async fn depart(&mut self) -> bool {
        if self.lacks_turn || !self.depart_from_origin().await {
            return false;
        }
        match &mut self.turn {
            Some(turn) => Box::pin(turn.depart_from_origin()).await,
            None => true,
        }
    }

    async fn depart_from_origin(&mut self) -> bool {
        if self.admission.as_ref().is_some_and(|admission| admission.ticket.starts_long_interval()) {
            Box::pin(self.origin.save_and_wait()).await;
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
        let was_pushback = self.report_to_origin(report);
        let is_of_interest = was_pushback || self.servers.is_watching();
        let (true, Some(Admission { ticket, .. })) = (is_of_interest, self.admission.as_deref()) else {
            return was_pushback;
        };
        let has_answered = self.origin.view(|view| view.history.has_answered);
        let answer = HostAnswer { host: &self.origin.name, ticket, report, was_pushback, has_answered };
        match &mut self.turn {
            Some(turn) => self.servers.on_member_answer(&self.origin, &answer, |heard| turn.report_to_origin(heard)),
            None => self.servers.on_lone_answer(&self.origin, &answer, self.address),
        }
        was_pushback
    }

    fn report_to_origin(&mut self, report: &Report) -> bool {
        self.step(|replica, admission, cx| replica.report(admission, report, cx)).unwrap_or(false)
    }

    /// Spends from the origin's retry budget, and says when the retry could leave. `None` if there is to be none.
    pub fn claim_retry(&mut self) -> Option<Moment> {
        self.step(|replica, admission, cx| replica.claim_retry(admission, cx))?
    }

    /// Frees its place among the requests in flight. Nothing can be reported or retried under it afterwards.
    pub fn release(&mut self) {
        if let Some(admission) = self.admission.take() {
            self.origin.step(|replica, _, cx| replica.release(*admission, cx));
        }
        self.turn = None;
    }

    fn step<T>(&mut self, change: impl FnOnce(&mut FleetReplica, &mut Admission, &mut FleetContext) -> T) -> Option<T> {
        let admission = self.admission.as_mut()?;
        Some(self.origin.step(|replica, _, cx| change(replica, admission, cx)))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.release();
    }
}
