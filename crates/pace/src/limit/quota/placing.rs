//! Which account a reading belongs to. Counts that run apart are two accounts, and counts that run together are one.

use super::Quotas;
use super::account::{Account, Difference};
use super::reading::{Reading, Trend};
use super::routes::{Draw, is_unnamed};
use crate::Report;

impl Quotas {
    /// The account that a reading belongs to, which may be a new one.
    pub(super) fn place(&mut self, reading: &Reading, report: &Report, draw: Draw) -> usize {
        let is_named = report.resource != 0;
        let resource = if is_named { Some(report.resource) } else { draw.resource.filter(|&own| is_unnamed(own)) };
        let Some(resource) = resource else { return self.place_route(reading, report, None) };
        let Some(own) = self.find(reading.credential, resource) else {
            return self.place_key(reading, report, resource);
        };
        let trend = self.accounts[own].trend(reading, report);
        if self.accounts[own].is_spent_by_others(trend) && !draw.is_free {
            return self.merge(own, reading, report);
        }
        if !matches!(self.trend(own, reading, report, draw), Trend::Apart | Trend::OtherLimit) {
            return own;
        }
        match self.accounts[own].difference(reading, trend) {
            // Counts in lockstep always seem to continue one another, so a key that leaves one joins no other.
            Difference::Key if self.accounts[own].has_key(reading.credential) => {
                self.remove_key(own, reading.credential);
                self.open(Account::new(reading.credential, resource, reading.sent))
            }
            Difference::Key => {
                self.remove_key(own, reading.credential);
                self.place_key(reading, report, resource)
            }
            Difference::Route if !is_named && trend != Trend::OtherLimit && draw.entry.is_some() => {
                self.open_unnamed(reading)
            }
            Difference::Route if !is_named => {
                if trend == Trend::OtherLimit && reading.is_refusal {
                    self.routes.set_nested(&reading.endpoint, resource);
                }
                let position = self.place_route(reading, report, Some(resource));
                if draw.nested == Some(self.accounts[position].resource) {
                    self.routes.set_nested(&reading.endpoint, resource);
                }
                position
            }
            Difference::Nothing => {
                self.accounts[own].note_gradual_refill();
                own
            }
            Difference::Route | Difference::Exit => own,
        }
    }

    /// As the account sees it, except that two keys or exits with equal counts have one each, if the request counts.
    pub(super) fn trend(&self, position: usize, reading: &Reading, report: &Report, draw: Draw) -> Trend {
        let account = &self.accounts[position];
        let trend = account.trend(reading, report);
        let counts = !draw.is_free && !reading.endpoint.form.is_often_free();
        if trend == Trend::Unchanged && counts && account.is_tied_by_another(reading) { Trend::Apart } else { trend }
    }

    /// For a key without an account: the one whose count it continues, or a new one.
    fn place_key(&mut self, reading: &Reading, report: &Report, resource: u64) -> usize {
        let continues = |account: &Account| {
            account.resource == resource && matches!(account.trend(reading, report), Trend::Fell(_) | Trend::StillSpent)
        };
        let found = self.accounts.iter().position(continues);
        found.unwrap_or_else(|| self.open(Account::new(reading.credential, resource, reading.sent)))
    }

    /// For a route without a quota, or one that has `left` its own: the one whose count it continues, or a new one.
    fn place_route(&mut self, reading: &Reading, report: &Report, left: Option<u64>) -> usize {
        let continues = |account: &Account| {
            if !is_unnamed(account.resource) || Some(account.resource) == left || !account.has_key(reading.credential) {
                return false;
            }
            match account.trend(reading, report) {
                Trend::Fell(_) | Trend::StillSpent => true,
                Trend::OtherLimit => false,
                _ => !self.routes.uses(account.resource),
            }
        };
        let found = self.accounts.iter().position(continues);
        found.unwrap_or_else(|| self.open_unnamed(reading))
    }

    fn open_unnamed(&mut self, reading: &Reading) -> usize {
        let is_taken = |resource| self.accounts.iter().any(|account| account.resource == resource);
        let resource = self.routes.new_resource(&reading.endpoint, is_taken);
        self.open(Account::new(reading.credential, resource, reading.sent))
    }

    /// Something else spends the count at `own`. If the reading continues another account, the two are one.
    fn merge(&mut self, own: usize, reading: &Reading, report: &Report) -> usize {
        let resource = self.accounts[own].resource;
        let continues = |(position, account): (usize, &Account)| {
            let is_other_route =
                report.resource == 0 && is_unnamed(account.resource) && account.has_key(reading.credential);
            position != own
                && (account.resource == resource || is_other_route)
                && matches!(account.trend(reading, report), Trend::Fell(_))
        };
        let Some(other) = self.accounts.iter().enumerate().position(continues) else { return own };
        if self.accounts[other].resource != resource {
            return other;
        }
        let count = self.accounts.len();
        self.remove_key(own, reading.credential);
        if self.accounts.len() < count && other > own { other - 1 } else { other }
    }

    fn remove_key(&mut self, position: usize, credential: u64) {
        if !self.accounts[position].remove_key(credential) {
            self.accounts.remove(position);
        }
    }
}
