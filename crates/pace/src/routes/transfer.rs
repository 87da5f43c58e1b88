//! Routes to and from an export.

use super::scope::RouteScope;
use super::suspect::Evidence;
use super::{MAX_ROUTES, Routes};
use crate::bucket::{Bucket, Condition};
use crate::effective_policy::EffectivePolicy;
use crate::journal::Journal;
use crate::measurements::{NotTaken, RouteKnee};

impl Routes {
    /// Those whose limit is proved and measured.
    pub fn export(&self) -> Vec<RouteKnee> {
        let export = |scope: &RouteScope| {
            let knee = scope.bucket.knee().filter(|knee| scope.trial.is_none() && !knee.is_lower_bound())?;
            Some(RouteKnee { route: scope.route, knee, refusals: scope.evidence.refusals })
        };
        self.scopes.iter().filter_map(export).collect()
    }

    pub fn import(
        &mut self,
        &RouteKnee { route, knee, refusals }: &RouteKnee,
        origin: Condition,
        policy: &EffectivePolicy,
        journal: &mut Journal,
    ) -> Result<(), NotTaken> {
        let policy = policy.for_route();
        if let Some(scope) = self.scopes.iter_mut().find(|scope| scope.route == route) {
            if scope.trial.is_some() {
                return Err(NotTaken::BeingMeasured);
            }
            scope.bucket.check_import(knee, origin, &policy)?;
            scope.bucket.import(knee, &policy, journal);
            return Ok(());
        }
        // A request waits only for its narrowest route, so a new one would take it out of a wider one's cut.
        if self.scopes.iter().any(|scope| scope.route.covers(&route) && scope.bucket.is_slowed()) {
            return Err(NotTaken::Cut);
        }
        if self.scopes.len() >= MAX_ROUTES {
            return Err(NotTaken::NoRoom);
        }
        let mut bucket = Bucket::default();
        bucket.set_knee(Some(knee));
        let evidence = Evidence { refusals, chance: 0.0 };
        self.scopes.push(RouteScope { route, bucket, evidence, trial: None, gain: None });
        Ok(())
    }
}
