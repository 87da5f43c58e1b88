//! A replica's inputs from Redis and from the other instances.

use pace::ClockOffset;
use schema::format1::Story;
use schema::message::Message;

use super::Replica;
use crate::effect::{Context, Effect, InstanceId, Urgency};
use crate::leader::{Publication, SaveReceipt};
use crate::member::{Role, disown};
use crate::wire::Stored;

impl<W> Replica<W> {
    /// Seeks a role although no request waits.
    pub fn want_role(&mut self) {
        if let Some(member) = &mut self.member {
            member.wants_role = !matches!(member.role, Role::Leading(_) | Role::Following(_) | Role::Apart);
        }
    }

    /// Gives up a role that nobody else depends on, so that the lead moves to where the traffic is.
    pub fn retire_if_unused(&mut self, cx: &mut Context<W>) {
        let has_followers = matches!(self.role(), Some(Role::Leading(leader)) if leader.has_followers());
        if !has_followers && self.waiting_here() == 0 {
            self.retire(cx);
        }
    }

    /// Gives up the role. A leader does so once its state has been saved.
    pub fn retire(&mut self, cx: &mut Context<W>) {
        let Some(member) = &mut self.member else { return };
        match &mut member.role {
            Role::Leading(leader) => {
                member.is_retiring = true;
                leader.request_publication(Urgency::AtOnce, cx);
            }
            Role::Following(_) if member.pending.is_empty() => member.drop_role(&mut self.gate, cx),
            Role::Apart => member.drop_role(&mut self.gate, cx),
            Role::Idle | Role::Claiming | Role::Following(_) => {}
        }
    }

    /// The answer to an [`Effect::Claim`]. `leader` is `None` if this instance leads.
    pub fn on_claim(&mut self, term: u64, leader: Option<InstanceId>, stored: &Stored, cx: &mut Context<W>) {
        if let Some(member) = &mut self.member
            && member.term == term
            && matches!(member.role, Role::Claiming)
        {
            member.on_claim(leader, stored, &mut self.gate, cx);
        }
    }

    /// `None` unless this instance leads.
    pub fn publication(
        &mut self,
        me: InstanceId,
        story: impl FnOnce() -> Story,
        cx: &mut Context<W>,
    ) -> Option<Publication> {
        let member = self.member.as_mut()?;
        let Role::Leading(leader) = &mut member.role else { return None };
        let mut publication = leader.publication((me, cx.now), &self.gate, member.policies_differ, story)?;
        publication.receipt.term = member.term;
        publication.receipt.pending = member.pending.last();
        if member.is_retiring {
            member.drop_role(&mut self.gate, cx);
            // No role is sought for what this save carries, unless it turns out to have failed.
            member.is_retiring = true;
        }
        Some(publication)
    }

    /// Redis refuses a save if the origin has another leader.
    pub fn on_saved(&mut self, receipt: &SaveReceipt, was_accepted: bool, cx: &mut Context<W>) {
        let Some(member) = &mut self.member else { return };
        if was_accepted && member.pending.confirm(receipt.pending) {
            cx.effects.push(Effect::Progress);
        }
        match &mut member.role {
            Role::Leading(leader) if member.term == receipt.term && was_accepted => leader.on_saved(receipt, cx),
            Role::Leading(_) if member.term == receipt.term => member.drop_role(&mut self.gate, cx),
            Role::Idle => member.is_retiring = false,
            _ => {}
        }
    }

    pub fn on_message(&mut self, from: InstanceId, message: Message, clock: ClockOffset, cx: &mut Context<W>) {
        match &mut self.member {
            Some(member) => member.receive((from, message), clock, &mut self.gate, cx),
            None => disown(from, &message, &mut cx.effects),
        }
        self.note_activity(false, cx);
    }

    /// An instance has left the fleet.
    pub fn on_gone(&mut self, instance: InstanceId, cx: &mut Context<W>) {
        if let Some(member) = &mut self.member {
            member.on_gone(instance, &mut self.gate, cx);
        }
    }

    /// Takes in what Redis has, for the reports of an instance that has no role.
    pub fn on_loaded(&mut self, stored: &Stored, cx: &mut Context<W>) {
        if let Some(member) = &mut self.member
            && matches!(member.role, Role::Idle)
        {
            member.adopt_stored(stored, &mut self.gate, cx);
            // A report reads many origins again and again, and none of that is news to save.
            self.gate.state.pacing.take_dirty();
        }
    }
}
