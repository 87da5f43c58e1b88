//! A member of a server, as reports show it.

use crate::rate::lower;
use crate::{BucketView, Limit, Snapshot, Source, Summary};

impl Summary {
    /// A member's summary, given that of its server's controller.
    pub fn on_server(self, server: &Self) -> Self {
        let (rate, held_for) = (lower(self.rate, server.rate), self.held_for.max(server.held_for));
        Self { rate, knee: server.knee, held_for, ..self }
    }
}

impl Snapshot {
    /// A member's snapshot, given that of its server's controller. What the server measures stands for the host.
    pub fn on_server(self, server: Self) -> Self {
        let Some(all) = server.buckets.first() else { return self };
        let is_slower = self.rate.is_some_and(|own| server.rate.is_none_or(|all| own < all));
        let bucket = |own: BucketView| {
            let speaks_for_itself = if own.held_for == all.held_for { is_slower } else { own.held_for > all.held_for };
            let (reason, set_by) = if speaks_for_itself { (own.reason, own.set_by) } else { (all.reason, all.set_by) };
            let (rate, held_for) = (lower(self.rate, all.rate), own.held_for.max(all.held_for));
            BucketView { exit: own.exit, rate, held_for, reason, set_by, ..*all }
        };
        let knee = server.limits.iter().filter(|limit| limit.source == Source::Knee);
        let mut limits = Vec::from_iter(knee.map(|it| Limit { binding: it.binding && !is_slower, ..it.clone() }));
        limits.extend(self.limits.into_iter().map(|it| Limit { binding: it.binding && is_slower, ..it }));
        Self {
            paused: self.paused,
            rate: lower(self.rate, server.rate),
            buckets: self.buckets.into_iter().map(bucket).collect(),
            limits,
            notes: self.notes,
            ..server
        }
    }
}
