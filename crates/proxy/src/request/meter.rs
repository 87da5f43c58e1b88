//! Charging an attempt's bytes to its budgets and its exit.

use std::sync::Arc;
use std::time::Duration;

use super::context::RequestContext;
use super::forwarder::Forwarder;
use crate::base::run::Run;
use crate::budget::BudgetLine;
use crate::egress::Exit;
use crate::origin::OriginHandle;

/// Lives as long as the attempt's bytes flow, and settles when it is dropped.
pub struct ByteMeter {
    pub forwarder: Arc<Forwarder>,
    pub origin: Arc<OriginHandle>,
    /// How long the flow may be silent.
    pub idle: Duration,
    /// The bytes bought a refusal or a block page.
    pub is_waste: bool,
    /// The client has the reply's head, and the body has not ended.
    pub is_incomplete: bool,
    pub run: Option<Arc<Run>>,
    exit: Arc<Exit>,
    budgets: [Option<BudgetLine>; 2],
    bytes: u64,
    charged: u64,
}

/// A long download or tunnel is charged as it goes, so that a crash loses no more than this.
const CHARGE_EVERY: u64 = 1 << 20;

impl ByteMeter {
    pub fn new(context: &RequestContext, exit: Arc<Exit>, bytes: u64) -> Self {
        let meter = Self {
            forwarder: context.forwarder.clone(),
            origin: context.origin.clone(),
            idle: context.rule.policy.timeouts.idle,
            is_waste: false,
            is_incomplete: false,
            run: context.directives.run.clone(),
            exit,
            budgets: [context.setup.accounts.bytes.clone(), context.accounts.bytes.clone()],
            bytes,
            charged: 0,
        };
        meter.count_for_run(bytes);
        meter
    }

    pub fn add(&mut self, bytes: u64) {
        self.bytes += bytes;
        self.count_for_run(bytes);
        if self.bytes - self.charged >= CHARGE_EVERY {
            self.settle();
        }
    }

    pub fn settle(&mut self) {
        let due = self.bytes - std::mem::replace(&mut self.charged, self.bytes);
        if due > 0 {
            for line in self.budgets.iter().flatten() {
                line.spend(self.forwarder.services.clock.now(), due);
            }
        }
        self.forwarder.supervisor.charge_traffic(&self.exit);
    }

    /// At once, since a run may ask for its report before the proxy has noticed that a tunnel has closed.
    fn count_for_run(&self, bytes: u64) {
        if let Some(run) = &self.run {
            run.count(&self.origin.name, |counts| counts.count_bytes(bytes, self.exit.cost(bytes)));
        }
    }
}

impl Drop for ByteMeter {
    fn drop(&mut self) {
        self.settle();
        if self.is_waste {
            self.exit.usage.count_waste(self.bytes);
        }
        if let Some(run) = &self.run
            && (self.is_waste || self.is_incomplete)
        {
            run.count(&self.origin.name, |counts| {
                counts.wasted_bytes += if self.is_waste { self.bytes } else { 0 };
                counts.incomplete += u64::from(self.is_incomplete);
            });
        }
    }
}
