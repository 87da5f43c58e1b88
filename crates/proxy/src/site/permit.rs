//! The right to send one attempt.

use std::sync::Arc;

use pace::{Departure, ExitId, Moment, Report, Ticket};

use super::role::Role;
use super::{Site, State};
use crate::fleet::{Message, is_news};

/// Dropping it frees its slot, reported or not.
pub struct Permit {
    site: Arc<Site>,
    exit: ExitId,
    ticket: Option<Ticket>,
    /// Set if a leader elsewhere lent the ticket.
    loan: Option<u64>,
}

impl Permit {
    pub(super) fn new(site: Arc<Site>, exit: ExitId, ticket: Ticket, loan: Option<u64>) -> Self {
        Self { site, exit, ticket: Some(ticket), loan }
    }

    pub fn exit(&self) -> ExitId {
        self.exit
    }

    /// Spacing counts where a request is written. `false` if a hold or a pause began while it was connecting.
    pub async fn depart(&mut self) -> bool {
        loop {
            match self.step(|state, now, ticket| state.origin.depart(now, &state.rule.pace, ticket)) {
                Some(Departure::Now) => return true,
                Some(Departure::At(moment)) => Box::pin(self.site.services.clock.sleep_until(moment)).await,
                Some(Departure::Requeue) | None => return false,
            }
        }
    }

    /// `true` if the origin took it as pushback, which for a 403 depends on what came before.
    pub fn report(&mut self, report: &Report) -> bool {
        let (site, Some(ticket)) = (&self.site, &mut self.ticket) else { return false };
        site.step(|state, now| {
            if let Some((fleet, Role::Following(follow))) = site.services.fleet.as_ref().zip(state.role_mut()) {
                let (id, ticket, boxed) = (self.loan, ticket.clone(), Box::new(report.clone()));
                follow.say(fleet, &site.name, Message::Report { id, ticket, report: boxed });
                // The copy takes bad news at once, in case the leader never hears it.
                if !is_news(report) {
                    return false;
                }
            }
            state.origin.report(now, &state.rule.pace, ticket, report);
            site.announce_events(state)
        })
    }

    /// When a retry could leave. `None` if the origin can afford none.
    pub fn retry_at(&mut self) -> Option<Moment> {
        self.step(|state, now, ticket| state.origin.retry_at(now, &state.rule.pace, ticket))?
    }

    fn step<T>(&mut self, change: impl FnOnce(&mut State, Moment, &mut Ticket) -> T) -> Option<T> {
        let ticket = self.ticket.as_mut()?;
        Some(self.site.step(|state, now| change(state, now, ticket)))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let ticket = self.ticket.take();
        self.site.step(|state, now| self.site.give_back(state, now, ticket, self.loan));
    }
}

impl Site {
    /// Returns a ticket to whoever issued it, or withdraws the wish for a loan.
    pub(super) fn give_back(&self, state: &mut State, now: Moment, ticket: Option<Ticket>, loan: Option<u64>) {
        let Some(id) = loan else {
            return ticket.into_iter().for_each(|ticket| state.origin.release(now, &state.rule.pace, ticket));
        };
        if let Some((fleet, Role::Following(follow))) = self.services.fleet.as_ref().zip(state.role_mut()) {
            follow.asks.remove(&id);
            follow.say(fleet, &self.name, Message::Done { id });
        }
    }
}
