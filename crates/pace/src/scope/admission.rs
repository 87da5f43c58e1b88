//! The exit that a request takes, and the buckets that it waits for.

use super::{Context, Scopes};
use crate::effective_policy::EffectivePolicy;
use crate::limit::Pace;
use crate::tuning::TUNING;
use crate::wait::{Blocked, Obstacle};
use crate::{Cause, ExitId, Moment, Rate, RequestInfo, RequestKind, Rules, Ticket};

impl Scopes {
    /// The exit that a request would take now, or the longest of all that block it. `policy` is the exits'.
    pub fn route(&self, request: &RequestInfo, policy: &EffectivePolicy, cx: &Context) -> Result<ExitId, Blocked> {
        let exit = self.choose_exit(request, policy, cx.rules)?;
        if cx.rules.policy.observe {
            return Ok(exit);
        }
        let is_quick = self.is_quick(request, policy);
        let own = self.check_exit(exit, request, is_quick, policy, cx.rules);
        let origin_wide = cx.limits.check(request, exit, self.total_pace(policy, cx), policy);
        let on_route = self.routes.as_ref().map_or(Ok(()), |routes| routes.check(request, policy));
        [origin_wide, self.check_shared(is_quick, cx), on_route].into_iter().fold(own, Blocked::longer)?;
        Ok(exit)
    }

    /// Admits a request on the exit at `position`: takes its slots in the buckets, and in that exit's own quota.
    pub fn take(&mut self, position: usize, request: &RequestInfo, policy: &EffectivePolicy, cx: &Context) -> Ticket {
        let is_quick = self.is_quick(request, policy);
        let state = &mut self.exits.table.states_mut()[position];
        let mut ticket = Ticket { is_quick, ..Ticket::new(cx.now, state.exit(), *request) };
        ticket.fingerprint = Some(state.fingerprint);
        state.in_flight += 1;
        self.in_flight += 1;
        if !cx.rules.policy.observe {
            ticket.in_flight = state.in_flight;
            if let Some(assets) = &mut self.assets {
                assets.take(&state.bucket, policy);
            }
            let slot = state.bucket.take(&mut ticket, policy);
            ticket.note_slot(slot);
            if let Some(quotas) = &mut state.quotas
                && request.kind != RequestKind::Robots
            {
                quotas.charge(&mut ticket, policy);
            }
            if let Some((bucket, policy)) = self.shared_with_policy(cx) {
                let slot = bucket.take(&mut ticket, &policy);
                ticket.note_slot(slot);
                ticket.in_flight = self.in_flight;
            }
            if let Some(routes) = &mut self.routes {
                routes.take(&mut ticket, policy);
            }
        }
        self.exits.table.reorder(position, request, policy);
        ticket
    }

    /// Whether it is an asset that need not wait for the measured pace. One on a route with a limit keeps to that.
    pub fn is_quick(&self, request: &RequestInfo, policy: &EffectivePolicy) -> bool {
        request.is_asset
            && self.assets.as_ref().is_none_or(|assets| assets.are_quick(policy))
            && policy.configured.measures()
            && self.routes.as_ref().is_none_or(|routes| routes.bucket_for(request, policy).is_none())
    }

    /// Whether a hold has begun since the request on the exit at `position` was admitted.
    pub fn is_held(&self, position: usize, ticket: &Ticket, policy: &EffectivePolicy) -> bool {
        self.exits.table.states()[position].bucket.hold().began_after(ticket.sent)
            || self.shared_bucket().is_some_and(|bucket| bucket.hold().began_after(ticket.sent))
            || self.routes.as_ref().is_some_and(|routes| ticket.sent < routes.held_until(&ticket.request, policy))
    }

    pub fn writable_at(&self, position: usize, ticket: &Ticket, policy: &EffectivePolicy, cx: &Context) -> Moment {
        let own = self.exits.table.states()[position].bucket.writable_at(ticket, policy);
        let own = self.assets.as_ref().map_or(own, |assets| own.max(assets.writable_at(ticket.exit, policy)));
        match self.shared_bucket() {
            Some(shared) => own.max(shared.writable_at(ticket, &self.shared_policy(cx))),
            None => own,
        }
    }

    pub fn write(&mut self, position: usize, ticket: &Ticket, policy: &EffectivePolicy, cx: &Context) {
        self.exits.table.states_mut()[position].bucket.write(ticket, policy);
        if let Some(assets) = &mut self.assets {
            assets.write(ticket.exit, policy);
        }
        if let Some((bucket, policy)) = self.shared_with_policy(cx) {
            bucket.write(ticket, &policy);
        }
    }

    pub fn release(&mut self, ticket: &Ticket, cx: &Context) {
        if self.is_shared_concurrency_used_up(cx)
            && let Some((bucket, policy)) = self.shared_with_policy(cx)
        {
            bucket.on_concurrency_freed(&policy);
        }
        self.in_flight = self.in_flight.saturating_sub(1);
        let policy = self.exit_policy(cx);
        if let Some(state) = self.exits.table.get_mut(ticket.exit) {
            if state.is_full(&policy) && !cx.rules.policy.observe {
                state.bucket.on_concurrency_freed(&policy);
            }
            state.in_flight = state.in_flight.saturating_sub(1);
        }
        self.stop_waiting_for(ticket, cx);
    }

    /// The request has been answered or dropped, so no hold waits for it and its exit may be ready sooner.
    pub fn stop_waiting_for(&mut self, ticket: &Ticket, cx: &Context) {
        if let Some(routes) = &mut self.routes {
            routes.stop_waiting_for(ticket);
        }
        if ticket.half_open {
            if let Some(state) = self.exits.table.get_mut(ticket.exit) {
                state.bucket.hold_mut().cancel_half_open(ticket.sent);
            }
            if let Some(shared) = &mut self.shared {
                shared.bucket.hold_mut().cancel_half_open(ticket.sent);
            }
        }
        if self.exits.table.states().len() > 1
            && let Some(position) = self.exits.table.position(ticket.exit)
        {
            self.exits.table.reorder(position, &ticket.request, &self.exit_policy(cx));
        }
    }

    /// The pace for all exits together.
    pub fn total_pace(&self, policy: &EffectivePolicy, cx: &Context) -> Option<Pace> {
        cx.limits.total_pace(self.ramp_rate(policy, cx.rules), cx.rules, policy)
    }

    /// How many exits may be in use.
    pub fn width(&self, rules: &Rules) -> usize {
        if !rules.policy.measures() || self.shared_limit().is_some() {
            return usize::MAX;
        }
        self.exits.ramp_width().unwrap_or(1)
    }

    /// The total while a pool widens. It keeps requests that name their exits to the same total as those that do not.
    pub(super) fn ramp_rate(&self, policy: &EffectivePolicy, rules: &Rules) -> Option<Rate> {
        let width = self.width(rules);
        if self.exits.ramp_width().is_none() || width >= rules.pool.len() {
            return None;
        }
        let each = policy.ceiling(None)?;
        let probed = self.probed_bucket().and_then(|bucket| bucket.rate(policy)).map_or(each, |rate| rate.max(each));
        Some(Rate::per_second(each.get() * (width as f64 - 1.0) + probed.get()).times(TUNING.ramp_slack))
    }

    /// The request's own exit, the one that all must take, a new one, or the one that comes free first.
    fn choose_exit(&self, request: &RequestInfo, policy: &EffectivePolicy, rules: &Rules) -> Result<ExitId, Blocked> {
        let no_exit = Blocked::pending(Cause::NoExit);
        if let Some(exit) = request.exit {
            return if rules.pool.is_usable(exit) { Ok(exit) } else { Err(no_exit.at(Obstacle::Exit(exit))) };
        }
        let required = if request.kind == RequestKind::Probe && self.shared.is_none() {
            self.probed_exit()
        } else {
            self.exits.sole_exit(policy)
        };
        if let Some(exit) = required
            && rules.pool.is_up(exit)
        {
            return Ok(exit);
        }
        self.exits.next_free(self.width(rules), &rules.pool).ok_or(no_exit)
    }

    fn check_exit(
        &self,
        exit: ExitId,
        request: &RequestInfo,
        is_quick: bool,
        policy: &EffectivePolicy,
        rules: &Rules,
    ) -> Result<(), Blocked> {
        let Some(state) = self.exits.table.get(exit) else { return Ok(()) };
        let mut result = state.check(request, is_quick, policy);
        if let Some(assets) = &self.assets {
            let spaced = Blocked::until(assets.ready_at(&state.bucket, policy), Cause::Pace, policy.now);
            result = result.and(spaced);
        }
        if rules.pool.len() == 1 {
            return result;
        }
        let obstacle = if request.exit.is_some() { Obstacle::Exit(exit) } else { Obstacle::FreeExits };
        result.map_err(|blocked| if blocked.wait.cause == Cause::Quota { blocked } else { blocked.at(obstacle) })
    }

    fn is_shared_concurrency_used_up(&self, cx: &Context) -> bool {
        let Some(bucket) = self.shared_bucket() else { return false };
        let on_all_exits = cx.rules.policy.concurrency.saturating_mul(self.exits.table.in_use() as u32);
        self.in_flight >= bucket.detectors().concurrency.limit().unwrap_or(u32::MAX).min(on_all_exits)
    }

    fn check_shared(&self, is_quick: bool, cx: &Context) -> Result<(), Blocked> {
        let Some(bucket) = self.shared_bucket() else { return Ok(()) };
        if is_quick { bucket.hold().check(cx.now) } else { bucket.check(&self.shared_policy(cx)) }?;
        if bucket.detectors().concurrency.limit().is_some_and(|limit| self.in_flight >= limit) {
            return Err(Blocked::pending(Cause::Concurrency));
        }
        Ok(())
    }
}
