//! Keeping a fleet's count of a budget in Redis.

use std::time::Duration;

use store::{Step, StepReply};

use super::account::BudgetLine;
use crate::base::clock::Clock;
use crate::fleet_link::FleetLink;

/// Adds what was spent here to the fleet's count, and takes in the others'. `false` if that leaves no room.
pub fn share<'a>(line: &'a BudgetLine, fleet: &FleetLink, clock: Clock) -> impl Future<Output = bool> + use<'a> {
    let (now, wall) = (clock.now(), clock.wall_offset());
    let (amount, known) = {
        let mut balance = line.account.balance.lock();
        let used = line.used_of(&balance, now);
        let unshared = std::mem::take(&mut balance.unshared).min(used);
        (unshared, used - unshared)
    };
    let ends = line.allowance.period.end(now, wall);
    let account = format!("{}:{}", line.account.key, Duration::from_nanos(wall.time(ends).0).as_secs());
    let reply = fleet.ask(Step::Spend { account, amount, known, keep_for: ends.since(now) + KEPT_BEYOND_PERIOD });
    async move {
        let reply = reply.await;
        let mut balance = line.account.balance.lock();
        let Some(StepReply::Total(total)) = reply else {
            balance.unshared = balance.unshared.saturating_add(amount);
            return true;
        };
        let unshared = balance.unshared;
        let by_others =
            total.saturating_add(unshared).min(line.allowance.amount).saturating_sub(line.used_of(&balance, now));
        line.spend_from(&mut balance, now, by_others);
        balance.unshared = unshared;
        line.account.save();
        // A request is already in its total, and its bytes are not.
        total < line.allowance.amount || total == line.allowance.amount && line.names()[1] == "requests"
    }
}

/// More than any two clocks differ by.
const KEPT_BEYOND_PERIOD: Duration = Duration::from_secs(86_400);
