//! One way out: an address of this machine's, or another proxy.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use http::HeaderValue;
use pace::{ExitId, Fingerprint, Moment};
use parking_lot::Mutex;
use rustls::ClientConfig;

use super::health::{Condition, Health};
use super::meter::Usage;
use crate::base::hash;
use crate::base::tls::Trust;
use crate::budget::Accounts;
use configuration::ExitSettings;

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
    has_failed: AtomicBool,
    health: Mutex<Health>,
    /// Whether a task is waiting to offer the exit again.
    is_watched: Mutex<bool>,
    /// By `verify_tls`, each with the generation of the roots that it trusts.
    tls: Mutex<[Option<TlsConfig>; 2]>,
}

type TlsConfig = (u64, Arc<ClientConfig>);

impl Exit {
    pub fn new(settings: ExitSettings, usage: Arc<Usage>, accounts: Accounts, health: Health) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let name: Arc<str> = settings.name.as_str().into();
        let identity = settings.identity.as_deref().map_or_else(|| name.clone(), Into::into);
        Self {
            name_field: HeaderValue::from_str(&name).unwrap_or(HeaderValue::from_static("?")),
            id: ExitId(hash::stable(&[identity.as_bytes()])),
            serial: SERIAL.fetch_add(1, Relaxed),
            has_failed: AtomicBool::new(health != Health::default()),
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

    /// Each exit has its own, so that no two can be linked by a resumed session.
    pub fn tls_config(&self, trust: &Trust, verify: bool) -> Result<Arc<ClientConfig>, rustls::Error> {
        let cached = &mut self.tls.lock()[usize::from(verify)];
        match cached {
            Some((generation, config)) if *generation == trust.generation => Ok(config.clone()),
            _ => Ok(cached.insert((trust.generation, trust.client(verify)?)).1.clone()),
        }
    }

    /// Only a plain direct exit cannot fail by itself.
    pub fn can_fail(&self) -> bool {
        self.settings.via.is_some() || self.settings.bind.is_some()
    }

    pub fn is_healthy(&self) -> bool {
        !self.has_failed.load(Relaxed)
    }

    pub fn health(&self) -> Health {
        self.health.lock().clone()
    }

    pub fn change_health<T>(&self, change: impl FnOnce(&mut Health) -> T) -> T {
        let mut health = self.health.lock();
        let result = change(&mut health);
        self.has_failed.store(*health != Health::default(), Relaxed);
        result
    }

    /// When the exit may be used next: `None` if it may now.
    pub fn unusable_until(&self, now: Moment) -> Option<Moment> {
        let by_health = if self.is_healthy() { None } else { self.health.lock().unusable_until(now) };
        by_health.max(self.accounts.exhausted(now).map(|budget| budget.until))
    }

    /// `false` if a task is already waiting to offer the exit again.
    pub(super) fn claim_watch(&self) -> bool {
        !std::mem::replace(&mut *self.is_watched.lock(), true)
    }

    /// Until when to keep watching. The watch ends under its lock, so a failure at that instant starts a new one.
    pub(super) fn keep_watch(&self, now: Moment) -> Option<Moment> {
        let mut is_watched = self.is_watched.lock();
        let until = self.unusable_until(now).filter(|until| *until < Moment::NEVER);
        *is_watched = until.is_some();
        until
    }

    pub fn condition(&self, now: Moment) -> Condition {
        match self.health.lock().condition() {
            Condition::Up if self.accounts.exhausted(now).is_some() => Condition::BudgetSpent,
            condition => condition,
        }
    }

    pub fn cost(&self, bytes: u64) -> Option<f64> {
        self.settings.cost_per_gb.map(|price| price * bytes as f64 / 1e9)
    }
}

/// Where an exit leads. It is stored, so the part that covers the password keeps too few bits to test a guess against.
pub fn fingerprint(settings: &ExitSettings) -> Fingerprint {
    let via = settings.via.as_ref();
    let place = via.map(|via| format!("{}:{}", via.host, via.port)).unwrap_or_default();
    let bind = settings.bind.map(|address| address.to_string()).unwrap_or_default();
    let credentials = via.and_then(|via| via.credentials.as_ref());
    let (user, password) = credentials.map_or(("", ""), |given| (&given.user, &given.password));
    let account = (hash::stable(&[&place, &bind, user].map(str::as_bytes)) >> 32) as u32;
    let login = (hash::stable(&[&place, &bind, user, password].map(str::as_bytes)) >> 48) as u16;
    Fingerprint { account: account.max(Fingerprint::UNKNOWN_ACCOUNT + 1), login }
}
