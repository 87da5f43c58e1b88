//! What an instance has been told that Redis is not yet known to have.

use pace::Inherit;

use crate::order::Order;

#[derive(Debug, Default)]
pub(crate) struct Pending {
    /// At most one pause or resume, one forget, and the imports since. Each new leader is given them again.
    orders: Vec<(Sequence, Order)>,
    /// The latest report that may have led to a hold or a cut. It travels in the instance's copy of the state.
    adverse_report: Option<Sequence>,
    last: Sequence,
}

/// Numbers what becomes pending on one replica.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sequence(u64);

impl Pending {
    pub fn add_order(&mut self, order: &Order) {
        let replaces = match order {
            Order::Pause | Order::Resume => |old: &Order| matches!(old, Order::Pause | Order::Resume),
            Order::Forget { .. } => |old: &Order| matches!(old, Order::Forget { .. } | Order::Import(_)),
            Order::Import(_) => |_: &Order| false,
            Order::Feedback { .. } => return self.add_adverse_report(),
            // A probe's orders concern the staircase under way, and would be out of date for another leader.
            Order::StartProbe(_) | Order::StopProbe | Order::AbandonProbe => return,
        };
        self.orders.retain(|(_, old)| !replaces(old) && old != order);
        self.last.0 += 1;
        self.orders.push((self.last, order.clone()));
    }

    pub fn add_adverse_report(&mut self) {
        self.last.0 += 1;
        self.adverse_report = Some(self.last);
        // Given again, an earlier order must not end the hold that this has begun.
        for (_, order) in &mut self.orders {
            if let Order::Forget { also_holds } = order {
                *also_holds = false;
            }
        }
    }

    /// Redis has everything up to `sequence`. Returns whether that is news.
    pub fn confirm(&mut self, sequence: Sequence) -> bool {
        let was_pending = !self.is_confirmed(sequence);
        self.orders.retain(|(added, _)| *added > sequence);
        self.adverse_report.take_if(|added| *added <= sequence);
        was_pending
    }

    pub fn is_confirmed(&self, sequence: Sequence) -> bool {
        self.orders.iter().map(|(added, _)| added).chain(&self.adverse_report).all(|added| *added > sequence)
    }

    pub fn is_empty(&self) -> bool {
        self.is_confirmed(self.last)
    }

    pub fn last(&self) -> Sequence {
        self.last
    }

    pub fn orders(&self) -> impl Iterator<Item = &Order> {
        self.orders.iter().map(|(_, order)| order)
    }

    pub fn has_adverse_report(&self) -> bool {
        self.adverse_report.is_some()
    }

    /// How much of the instance's copy counts in a merge. Any other cut in it is the leader's own, and may be over.
    pub fn inherit(&self) -> Inherit {
        if self.has_adverse_report() { Inherit::WaitsAndCuts } else { Inherit::Waits }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_confirmation_covers_only_what_came_before_it() {
        let mut pending = Pending::default();
        pending.add_order(&Order::Pause);
        let saved = pending.last();
        pending.add_adverse_report();
        assert!(pending.confirm(saved));
        assert_eq!((pending.orders().count(), pending.inherit()), (0, Inherit::WaitsAndCuts));
        assert!(pending.confirm(pending.last()) && pending.is_empty());
    }

    #[test]
    fn later_orders_and_refusals_overrule_earlier_ones() {
        let mut pending = Pending::default();
        for order in [Order::Pause, Order::Forget { also_holds: true }, Order::Resume] {
            pending.add_order(&order);
        }
        pending.add_adverse_report();
        assert_eq!(Vec::from_iter(pending.orders()), [&Order::Forget { also_holds: false }, &Order::Resume]);
    }
}
