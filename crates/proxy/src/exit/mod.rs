//! The ways out: this machine's own addresses, and other proxies.

mod dial;
mod health;
mod meter;
mod records;
mod roster;
mod supervise;
mod via;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use http::HeaderValue;
use pace::{ExitId, Moment};
use parking_lot::Mutex;
use rustls::ClientConfig;

pub use dial::Dialer;
pub use health::{Condition, Health};
pub use meter::{Totals, Usage};
pub use records::ExitRecords;
pub use roster::{Roster, Sessions};
pub use via::refusal_by_status;

use crate::budget::Accounts;
use crate::hash;
use crate::settings::ExitSettings;

pub struct Exit {
    pub name: Arc<str>,
    pub name_field: HeaderValue,
    pub identity: Arc<str>,
    pub id: ExitId,
    /// Tells this exit's connections from those of one that had its name before a reload.
    pub serial: u64,
    pub settings: ExitSettings,
    pub usage: Arc<Usage>,
    pub accounts: Accounts,
    /// Spares a healthy exit's requests the lock on `health`.
    troubled: AtomicBool,
    health: Mutex<Health>,
    /// Whether a task is waiting to offer the exit again.
    is_watched: Mutex<bool>,
    /// By `verify_tls`.
    tls: [OnceLock<Arc<ClientConfig>>; 2],
}

impl Exit {
    pub fn new(settings: ExitSettings, usage: Arc<Usage>, accounts: Accounts, health: Health) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let name: Arc<str> = settings.name.as_str().into();
        let identity = settings.identity.as_deref().map_or_else(|| name.clone(), Into::into);
        Self {
            name_field: HeaderValue::from_str(&name).unwrap_or(HeaderValue::from_static("?")),
            id: ExitId(hash::stable(&[identity.as_bytes()])),
            serial: SERIAL.fetch_add(1, Relaxed),
            troubled: AtomicBool::new(health != Health::default()),
            health: Mutex::new(health),
            is_watched: Mutex::new(false),
            tls: Default::default(),
            name,
            identity,
            settings,
            usage,
            accounts,
        }
    }

    /// Changes when the exit leads somewhere else. It is stored, so it keeps too few bits to test a password against.
    pub fn address(&self) -> u64 {
        let via = self.settings.via.as_ref();
        let place = via.map(|via| format!("{}:{}", via.host, via.port)).unwrap_or_default();
        let bind = self.settings.bind.map(|address| address.to_string()).unwrap_or_default();
        let credentials = via.and_then(|via| via.credentials.as_ref());
        let (user, password) = credentials.map_or(("", ""), |given| (&given.user, &given.password));
        hash::stable(&[&place, &bind, user, password].map(str::as_bytes)) >> 48
    }

    /// Only a plain direct exit cannot fail by itself.
    pub fn can_fail(&self) -> bool {
        self.settings.via.is_some() || self.settings.bind.is_some()
    }

    pub fn is_troubled(&self) -> bool {
        self.troubled.load(Relaxed)
    }

    pub fn health(&self) -> Health {
        self.health.lock().clone()
    }

    pub fn change_health<T>(&self, change: impl FnOnce(&mut Health) -> T) -> T {
        let mut health = self.health.lock();
        let result = change(&mut health);
        self.troubled.store(*health != Health::default(), Relaxed);
        result
    }

    /// When the exit may be used next: `None` if it may now.
    pub fn unusable_until(&self, now: Moment) -> Option<Moment> {
        let by_health = if self.is_troubled() { self.health.lock().unusable_until(now) } else { None };
        by_health.max(self.accounts.spent(now).map(|spent| spent.until))
    }

    fn claim_watch(&self) -> bool {
        !std::mem::replace(&mut *self.is_watched.lock(), true)
    }

    /// Until when to keep watching. The watch ends under its lock, so a failure at that instant starts a new one.
    fn keep_watch(&self, now: Moment) -> Option<Moment> {
        let mut is_watched = self.is_watched.lock();
        let until = self.unusable_until(now).filter(|until| *until < Moment::NEVER);
        *is_watched = until.is_some();
        until
    }

    pub fn condition(&self, now: Moment) -> Condition {
        match self.health.lock().condition() {
            Condition::Up if self.accounts.spent(now).is_some() => Condition::BudgetSpent,
            condition => condition,
        }
    }

    pub fn cost(&self, bytes: u64) -> Option<f64> {
        self.settings.cost_per_gb.map(|price| price * bytes as f64 / 1e9)
    }
}
