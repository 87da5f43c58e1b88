//! Charging an attempt's bytes to its budgets and its exit.

use std::sync::Arc;
use std::time::Duration;

use crate::budget::Line;
use crate::exit::Exit;
use crate::journey::Journey;
use crate::proxy::Proxy;
use crate::site::Site;

/// Lives as long as the attempt's bytes flow, and settles when it is dropped.
pub struct Receipt {
    pub proxy: Arc<Proxy>,
    pub site: Arc<Site>,
    /// How long the flow may be silent.
    pub idle: Duration,
    /// The bytes bought a refusal or a block page.
    pub is_waste: bool,
    exit: Arc<Exit>,
    budgets: [Option<Line>; 2],
    bytes: u64,
    charged: u64,
}

/// A long download or tunnel is charged as it goes, so that a crash loses no more than this.
const CHARGE_EVERY: u64 = 1 << 20;

impl Receipt {
    pub fn new(journey: &Journey, exit: Arc<Exit>, bytes: u64) -> Self {
        Self {
            proxy: journey.proxy.clone(),
            site: journey.site.clone(),
            idle: journey.rule.policy.timeouts.idle,
            is_waste: false,
            exit,
            budgets: [journey.setup.accounts.bytes.clone(), journey.accounts.bytes.clone()],
            bytes,
            charged: 0,
        }
    }

    pub fn add(&mut self, bytes: u64) {
        self.bytes += bytes;
        if self.bytes - self.charged >= CHARGE_EVERY {
            self.settle();
        }
    }

    pub fn settle(&mut self) {
        let due = self.bytes - std::mem::replace(&mut self.charged, self.bytes);
        for line in self.budgets.iter().flatten().filter(|_| due > 0) {
            line.spend(self.proxy.services.clock.now(), due);
            self.proxy.services.keeper.save_account(&line.account);
        }
        self.proxy.settle_exit(&self.exit);
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        self.settle();
        if self.is_waste {
            self.exit.usage.count_waste(self.bytes);
        }
    }
}
