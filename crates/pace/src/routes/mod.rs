//! The routes of an origin that have limits of their own.
//!
//! A request on such a route waits for its bucket and for the origin's. Its refusal goes only to the route's, and a good
//! answer to both. So the origin's rate stays that of all requests, and a route can be dropped at any time.

mod finding;
mod scope;
mod suspect;
mod transfer;
mod watch;

use schema::commitments::{self, Commitments};
use schema::learned::{self, Learned};
use schema::working::Working;

use crate::bucket::{Bucket, Inherit, StoredBucket};
use crate::effective_policy::EffectivePolicy;
use crate::search::Staircase;
use crate::wait::{Blocked, Obstacle};
use crate::{Cause, ClockOffset, Limit, Moment, RequestInfo, RequestKind, Route, Ticket, Trigger};
use scope::RouteScope;
use watch::Watch;

pub(crate) use finding::Heard;

/// Made at an origin's first refusal. Each `policy` here is that of the origin's bucket.
#[derive(Clone, Debug, Default)]
pub(crate) struct Routes {
    scopes: Vec<RouteScope>,
    watch: Watch,
}

impl Routes {
    pub fn buckets(&self) -> impl Iterator<Item = &Bucket> {
        self.scopes.iter().map(|scope| &scope.bucket)
    }

    pub fn buckets_mut(&mut self) -> impl Iterator<Item = &mut Bucket> {
        self.scopes.iter_mut().map(|scope| &mut scope.bucket)
    }

    /// The bucket that a request waits for besides the origin's, and the obstacle that it is.
    pub fn bucket_for(&self, request: &RequestInfo, policy: &EffectivePolicy) -> Option<(&Bucket, Obstacle)> {
        let position = self.position(request, policy)?;
        Some((&self.scopes.get(position)?.bucket, Obstacle::Route(position)))
    }

    pub fn check(&self, request: &RequestInfo, policy: &EffectivePolicy) -> Result<(), Blocked> {
        let Some((bucket, obstacle)) = self.bucket_for(request, policy) else { return Ok(()) };
        let own = bucket.check(&policy.for_route());
        let held = Blocked::until(self.held_until(request, policy), Cause::Hold, policy.now);
        Blocked::longer(own, held).map_err(|blocked| blocked.at(obstacle))
    }

    /// A wider route's hold covers the narrower ones too.
    pub fn held_until(&self, request: &RequestInfo, policy: &EffectivePolicy) -> Moment {
        let covers = |scope: &&RouteScope| scope.route.covers(&request.template) && is_subject(request, policy);
        self.scopes.iter().filter(covers).map(|scope| scope.bucket.hold().until()).max().unwrap_or_default()
    }

    pub fn take(&mut self, ticket: &mut Ticket, policy: &EffectivePolicy) {
        let Some(scope) = self.scope_mut(&ticket.request, policy) else { return };
        ticket.route = Some(scope.bucket.take(ticket, &policy.for_route()));
    }

    pub fn stop_waiting_for(&mut self, ticket: &Ticket) {
        if ticket.route.is_some_and(|slot| slot.half_open) {
            for scope in self.scopes.iter_mut().filter(|scope| scope.route.covers(&ticket.request.template)) {
                scope.bucket.hold_mut().cancel_half_open(ticket.sent);
            }
        }
    }

    pub fn is_rested(&self, policy: &EffectivePolicy) -> bool {
        self.buckets().all(|bucket| bucket.rested_at(&policy.for_route()) <= policy.now)
    }

    /// Sends no sooner than `other` would, except on the routes that there is no room for. Returns their buckets.
    pub fn keep_commitments_of<'o>(
        &mut self,
        other: &'o Self,
        inherit: Inherit,
        policy: &EffectivePolicy,
    ) -> Vec<&'o Bucket> {
        let mut left_over = Vec::new();
        for theirs in &other.scopes {
            let binds = inherit == Inherit::WaitsAndCuts || theirs.bucket.hold().until() > policy.now;
            let has_room = self.scopes.len() < MAX_ROUTES;
            match self.scopes.iter_mut().find(|ours| ours.route == theirs.route) {
                Some(ours) => ours.bucket.keep_commitments_of(&theirs.bucket, inherit, &policy.for_route()),
                None if binds && has_room => self.scopes.push(RouteScope { trial: None, ..theirs.clone() }),
                None => left_over.push(&theirs.bucket),
            }
        }
        left_over
    }

    /// The bucket of the narrowest route that covers this one.
    pub fn covering(&mut self, template: Route, policy: &EffectivePolicy) -> Option<(Route, &mut Bucket)> {
        let scope = self.scope_mut(&RequestInfo { template, ..RequestInfo::default() }, policy)?;
        Some((scope.route, &mut scope.bucket))
    }

    /// The route that someone has asked to probe, until that has ended.
    pub fn probed(&self) -> Option<(Route, &Staircase)> {
        let mut searches = self.scopes.iter().filter_map(|scope| Some((scope.route, scope.bucket.staircase()?)));
        searches.find(|(_, staircase)| staircase.trigger() == Trigger::Manual)
    }

    pub fn limits(&self, policy: &EffectivePolicy) -> impl Iterator<Item = Limit> {
        self.scopes.iter().filter_map(|scope| scope.view(&policy.for_route()))
    }

    /// Writes its own fields of the three sections.
    pub fn save(
        &self,
        sections: (&mut Commitments, &mut Learned, &mut Working),
        policy: &EffectivePolicy,
        clock: ClockOffset,
    ) {
        let (commitments, learned, working) = sections;
        for scope in &self.scopes {
            let (route, bucket) = (scope.route.save(), StoredBucket::of(&scope.bucket, &policy.for_route(), clock));
            commitments.routes.push(commitments::Route { route: route.clone(), bucket: bucket.committed });
            learned.routes.push(scope.save_findings(bucket.learned, clock));
            working.routes.push((route, bucket.working));
        }
        learned.route_watch = self.watch.save(clock);
    }

    /// `None` if nothing of the kind was stored.
    pub fn restore(
        commitments: &Commitments,
        learned: &Learned,
        working: &Working,
        clock: ClockOffset,
    ) -> Option<Self> {
        let nothing = learned::Route::default();
        let restore = |committed: &commitments::Route| {
            let findings = learned.routes.iter().find(|found| found.route == committed.route).unwrap_or(&nothing);
            let work = working.routes.iter().find(|(route, _)| *route == committed.route);
            RouteScope::restore(committed, findings, work.map(|(_, bucket)| bucket.clone()).unwrap_or_default(), clock)
        };
        let scopes: Vec<_> = commitments.routes.iter().take(MAX_ROUTES).map(restore).collect();
        let is_needed = !scopes.is_empty() || learned.route_watch != learned::RouteWatch::default();
        is_needed.then(|| Self { scopes, watch: Watch::restore(&learned.route_watch, clock) })
    }

    /// For routes just restored from `commitments`. Where a search or a knee was lost, the rate that it set still binds.
    pub fn keep_committed_rates(&mut self, commitments: &Commitments, policy: &EffectivePolicy) {
        for (bucket, committed) in self.buckets_mut().zip(&commitments.routes) {
            if let Some(rate) = committed.bucket.rate {
                bucket.slow_to(rate.into(), &policy.for_route());
            }
        }
    }

    /// Of the narrowest route that covers the request.
    fn position(&self, request: &RequestInfo, policy: &EffectivePolicy) -> Option<usize> {
        if self.scopes.is_empty() || !is_subject(request, policy) {
            return None;
        }
        let covering = self.scopes.iter().enumerate().filter(|(_, scope)| scope.route.covers(&request.template));
        covering.max_by_key(|(_, scope)| scope.route.depth()).map(|(position, _)| position)
    }

    fn scope_mut(&mut self, request: &RequestInfo, policy: &EffectivePolicy) -> Option<&mut RouteScope> {
        let position = self.position(request, policy)?;
        self.scopes.get_mut(position)
    }
}

/// A path to which the user has given a rate keeps to that.
fn is_subject(request: &RequestInfo, policy: &EffectivePolicy) -> bool {
    request.kind != RequestKind::Robots && request.path.and_then(|path| policy.configured.path_rate(path)).is_none()
}

const MAX_ROUTES: usize = 8;

#[cfg(test)]
mod tests {
    use super::suspect::Suspect;
    use super::*;
    use crate::fixtures::{at, policy_at, secs};
    use crate::limit::HoldSource;

    fn scope(path: &str) -> RouteScope {
        RouteScope::new(&Suspect::new(Route::of(false, path), at(0.0)), &Bucket::default())
    }

    #[test]
    fn a_merge_hands_back_the_route_that_it_has_no_room_for() {
        let mut ours = Routes { scopes: vec![scope("/api"); MAX_ROUTES], ..Routes::default() };
        let mut theirs = Routes { scopes: vec![scope("/api"), scope("/export")], ..Routes::default() };
        theirs.scopes[1].bucket.hold_mut().extend(at(0.0), secs(30.0), HoldSource::RetryAfter);
        let left_over = ours.keep_commitments_of(&theirs, Inherit::Waits, &policy_at(1.0));
        assert_eq!(Vec::from_iter(left_over.iter().map(|bucket| bucket.hold().until())), [at(30.0)]);
    }

    #[test]
    fn a_wider_routes_hold_stops_a_narrower_route() {
        let mut routes = Routes { scopes: vec![scope("/api"), scope("/api/export")], ..Routes::default() };
        routes.scopes[0].bucket.hold_mut().extend(at(0.0), secs(30.0), HoldSource::RetryAfter);
        let until = |path| {
            let request = RequestInfo { template: Route::of(false, path), ..RequestInfo::default() };
            routes.check(&request, &policy_at(1.0)).err().and_then(|blocked| blocked.wait.until)
        };
        assert_eq!(["/api/export/7", "/blog"].map(until), [Some(at(30.0)), None]);
    }
}
