//! Following exits through a reload that changes their names or passwords.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::{ExitState, Exits};
use crate::bucket::Inherit;
use crate::effective_policy::EffectivePolicy;
use crate::journal::Journal;
use crate::knee::Knee;
use crate::pool::Successor;
use crate::{EventKind, ExitId, ExitPool, PoolMember, Scope};

/// What [`Exits::reassign`] leaves for its caller to do.
#[derive(Debug, Default)]
pub(crate) struct Reassigned<'p> {
    /// Each exit's old id and its new one.
    pub renamed: Vec<(ExitId, ExitId)>,
    /// The lead's knee, if the lead is gone or leads elsewhere now.
    pub lost_knee: Option<Knee>,
    /// States that have left the table, each with the exits that its holds and cuts still bind.
    pub to_merge: Vec<(ExitState, Vec<&'p PoolMember>)>,
}

impl Exits {
    /// Gives each state to the exit that now leads where its own did.
    pub fn reassign<'p>(
        &mut self,
        pool: &'p ExitPool,
        policy: &EffectivePolicy,
        journal: &mut Journal,
    ) -> Reassigned<'p> {
        let is_unchanged =
            |state: &ExitState| pool.get(state.exit()).is_some_and(|exit| exit.fingerprint == state.fingerprint);
        let mut result = Reassigned::default();
        if self.table.states().iter().all(is_unchanged) {
            return result;
        }
        let mut taken: HashSet<ExitId> =
            self.table.states().iter().filter(|state| is_unchanged(state)).map(ExitState::exit).collect();
        let mut kept = Vec::new();
        // Combined for each account first, since a large pool can change all of its passwords at once.
        let mut by_account = BTreeMap::<u32, ExitState>::new();
        for (position, mut state) in self.table.take_states().into_iter().enumerate() {
            if is_unchanged(&state) {
                kept.push(state);
                continue;
            }
            let successor = pool.successor(state.exit(), state.fingerprint);
            if !matches!(successor, Successor::One(exit) if exit.fingerprint.may_be(state.fingerprint)) {
                if position == 0 {
                    result.lost_knee = state.bucket.knee();
                }
                state.bucket.on_address_change(policy, journal);
            }
            match successor {
                Successor::One(exit) if taken.contains(&exit.id) => result.to_merge.push((state, vec![exit])),
                Successor::One(exit) => {
                    taken.insert(exit.id);
                    if exit.id != state.exit() {
                        result.renamed.push((state.exit(), exit.id));
                        if state.is_restricted(policy.now) {
                            journal.record(policy.now, Some(exit.id), EventKind::CarriedOver);
                        }
                        state.bucket.rename(exit.id);
                    }
                    state.fingerprint = exit.fingerprint;
                    kept.push(state);
                }
                Successor::AnyOnAccount => match by_account.get_mut(&state.fingerprint.account) {
                    Some(combined) => combined.keep_commitments_of(&state, Inherit::WaitsAndCuts, policy),
                    None => _ = by_account.insert(state.fingerprint.account, state),
                },
                // The site counts all exits together, so what it asked of this one binds the others.
                Successor::None if policy.configured.scope == Scope::Origin && pool.len() == 1 => {
                    result.to_merge.push((state, Vec::from_iter(pool.first())));
                }
                // The exit may come back before its hold is over.
                Successor::None if state.in_flight > 0 || state.bucket.hold().until() > policy.now => kept.push(state),
                Successor::None => {}
            }
        }
        self.table.replace_states(kept, pool, policy);
        for (account, state) in by_account {
            let without_state = pool.on_account(account).filter(|(_, id)| !taken.contains(id));
            result.to_merge.push((state, without_state.filter_map(|(_, id)| pool.get(id)).collect()));
        }
        if let Some(pool_state) = &mut self.pool_state
            && pool_state.solo_trial.is_some_and(|trial| pool.get(trial.member).is_none())
        {
            pool_state.solo_trial = None;
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::measured;
    use super::*;
    use crate::Fingerprint;
    use crate::fixtures::{knee, policy_at};

    #[test]
    fn a_knee_survives_a_new_name_but_not_a_new_password() {
        for (login, lost_knee) in [(0, None), (1, Some(knee(10.0)))] {
            let (mut exits, _) = measured(1, 1);
            exits.table.states_mut()[0].bucket.set_knee(Some(knee(10.0)));
            let fingerprint = Fingerprint { account: 1, login };
            let pool = ExitPool::new(vec![PoolMember { id: ExitId(7), name: "new".into(), fingerprint }]);
            let result = exits.reassign(&pool, &policy_at(1.0), &mut Journal::default());
            assert_eq!((result.renamed, result.lost_knee), (vec![(ExitId(0), ExitId(7))], lost_knee));
            assert_eq!(exits.lead_knee().is_none(), lost_knee.is_some());
        }
    }
}
