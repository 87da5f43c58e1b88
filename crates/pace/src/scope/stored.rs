//! The scopes to and from the three sections of a document.

use foldhash::HashMap;
use schema::commitments::{self, Commitments};
use schema::learned::{self, Learned, WhyShared};
use schema::working::Working;

use super::{Context, Scopes, Shared, Sharing};
use crate::assets::Assets;
use crate::bucket::StoredBucket;
use crate::exits::{ExitState, ExitTable, Exits};
use crate::knee::Knee;
use crate::limit::Quotas;
use crate::routes::Routes;
use crate::{ClockOffset, ExitId, Fingerprint};

/// Leaves the fields that belong to the rest of the origin at their defaults.
pub(crate) fn save_scopes(scopes: &Scopes, cx: &Context, clock: ClockOffset) -> (Commitments, Learned, Working) {
    let exits = &scopes.exits;
    let mut commitments = Commitments::default();
    let mut learned = Learned { pool_knee: exits.pool_knee().map(|knee| knee.save(clock)), ..Learned::default() };
    let mut working =
        Working { pool_offset: exits.table.offset(), pool: exits.save_pool_state(clock), ..Working::default() };
    let policy = scopes.exit_policy(cx);
    for state in exits.table.states() {
        let id = state.exit().0;
        let bucket = StoredBucket::of(&state.bucket, &policy, clock);
        let quotas = state.quotas.as_ref().map(|quotas| quotas.save(clock));
        let fingerprint = state.fingerprint.save();
        commitments.exits.push(commitments::Exit { id, fingerprint, bucket: bucket.committed, quotas });
        learned.exits.push((id, bucket.learned));
        working.exits.push((id, bucket.working));
    }
    if let Some(shared) = &scopes.shared {
        let bucket = StoredBucket::of(&shared.bucket, &scopes.shared_policy(cx), clock);
        let why = match shared.reason {
            Sharing::Configured => WhyShared::Configured,
            Sharing::Suspected => WhyShared::Suspected,
            Sharing::Found => WhyShared::Found,
            Sharing::Interrupted => WhyShared::Interrupted,
        };
        commitments.shared = Some(bucket.committed);
        learned.shared = Some(learned::Shared { why, bucket: bucket.learned });
        working.shared = Some(bucket.working);
    }
    if let Some(routes) = &scopes.routes {
        routes.save((&mut commitments, &mut learned, &mut working), &policy, clock);
    }
    learned.counted_assets = scopes.assets.as_ref().and_then(|assets| assets.save(cx.now, clock));
    (commitments, learned, working)
}

pub(crate) fn restore_scopes(
    commitments: &Commitments,
    learned: &Learned,
    working: &Working,
    clock: ClockOffset,
) -> Scopes {
    let table = ExitTable::new(working.pool_offset, restore_exits(commitments, learned, working, clock));
    let pool_knee = learned.pool_knee.map(|knee| Knee::restore(&knee, clock));
    Scopes {
        shared: restore_shared(commitments, learned, working, clock).map(Box::new),
        routes: Routes::restore(commitments, learned, working, clock).map(Box::new),
        assets: learned.counted_assets.map(|stored| Box::new(Assets::restore(stored, clock))),
        ..Scopes::new(Exits::restore(table, working.pool.as_ref(), pool_knee, clock))
    }
}

/// For scopes just restored from `commitments`. Where a search or a knee was lost, the rate that it set still binds.
pub(crate) fn keep_committed_rates(scopes: &mut Scopes, commitments: &Commitments, cx: &Context) {
    let (exit_policy, shared_policy) = (scopes.exit_policy(cx), scopes.shared_policy(cx));
    for (state, committed) in scopes.exits.table.states_mut().iter_mut().zip(&commitments.exits) {
        if let Some(rate) = committed.bucket.rate {
            state.bucket.slow_to(rate.into(), &exit_policy);
        }
    }
    if let Some(routes) = &mut scopes.routes {
        routes.keep_committed_rates(commitments, &exit_policy);
    }
    if let Some(shared) = &mut scopes.shared
        && let Some(rate) = commitments.shared.and_then(|committed| committed.rate)
    {
        shared.bucket.slow_to(rate.into(), &shared_policy);
    }
}

fn restore_exits(
    commitments: &Commitments,
    learned: &Learned,
    working: &Working,
    clock: ClockOffset,
) -> Vec<ExitState> {
    let learned: HashMap<_, _> = learned.exits.iter().copied().collect();
    let working: HashMap<_, _> = working.exits.iter().map(|(id, bucket)| (*id, bucket)).collect();
    let restore = |exit: &commitments::Exit| {
        let stored = StoredBucket {
            committed: exit.bucket,
            learned: learned.get(&exit.id).copied().unwrap_or_default(),
            working: working.get(&exit.id).map(|&bucket| bucket.clone()).unwrap_or_default(),
        };
        let quotas = exit.quotas.as_ref().map(|quotas| Quotas::restore(quotas, clock));
        ExitState::new(stored.restore(Some(ExitId(exit.id)), clock), Fingerprint::restore(exit.fingerprint), quotas)
    };
    commitments.exits.iter().map(restore).collect()
}

fn restore_shared(
    commitments: &Commitments,
    learned: &Learned,
    working: &Working,
    clock: ClockOffset,
) -> Option<Shared> {
    let committed = commitments.shared?;
    let reason = match learned.shared.map(|shared| shared.why) {
        Some(WhyShared::Configured) => Sharing::Configured,
        Some(WhyShared::Suspected) => Sharing::Suspected,
        Some(WhyShared::Found) => Sharing::Found,
        Some(WhyShared::Interrupted) => Sharing::Interrupted,
        // Only a shared limit has a rate or a cut of its own.
        None if committed.rate.is_some() || committed.cut_to.is_some() => Sharing::Found,
        None => Sharing::Interrupted,
    };
    let learned = learned.shared.map(|shared| shared.bucket).unwrap_or_default();
    let stored = StoredBucket { committed, learned, working: working.shared.clone().unwrap_or_default() };
    Some(Shared { bucket: stored.restore(None, clock), reason })
}
