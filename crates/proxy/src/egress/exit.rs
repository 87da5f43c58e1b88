//! One way out: an address of this machine's, or another proxy.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

use http::HeaderValue;
use pace::{ExitId, Fingerprint, Moment};
use parking_lot::Mutex;
use rustls::ClientConfig;

use super::health::{Condition, Health, Standing};
use super::meter::Usage;
use crate::base::hash;
use crate::base::target::Target;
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
    is_working: AtomicBool,
    health: Mutex<Health>,
    /// Some of the sites that it has reached, each in the slot that its id picks.
    reached: [AtomicU32; REMEMBERED_SITES],
    /// The last site that it did not reach, or 0.
    missed: AtomicU32,
    pub is_being_checked: AtomicBool,
    /// Whether a task is waiting to offer the exit again.
    is_watched: Mutex<bool>,
    /// By `verify_tls`, each with the generation of the roots that it trusts.
    tls: Mutex<[Option<TlsConfig>; 2]>,
}

type TlsConfig = (u64, Arc<ClientConfig>);

/// A hash of a site's host and port. It is never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SiteId(u32);

const REMEMBERED_SITES: usize = 16;

impl SiteId {
    pub fn of(target: &Target) -> Self {
        Self((hash::quick((target.origin(), target.port)) as u32).max(1))
    }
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
            is_working: AtomicBool::new(health.is_working()),
            health: Mutex::new(health),
            reached: Default::default(),
            missed: AtomicU32::new(0),
            is_being_checked: AtomicBool::new(false),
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

    /// Whether a request has got through it, and it has not failed since.
    pub fn is_working(&self) -> bool {
        self.is_working.load(Relaxed)
    }

    pub fn standing(&self, now: Moment) -> Standing {
        if self.accounts.exhausted(now).is_some() {
            return Standing::Off;
        }
        let standing = if self.is_working() { Standing::Worked } else { self.health.lock().standing(now) };
        // An address of this machine fails at once if at all, so a request is as cheap a test as a check.
        let needs_no_check = self.settings.via.is_none() && (Standing::Untried..Standing::Resting).contains(&standing);
        if needs_no_check { Standing::Checked } else { standing }
    }

    pub fn note_reached(&self, site: SiteId) {
        if self.slot(site).load(Relaxed) != site.0 {
            self.slot(site).store(site.0, Relaxed);
        }
        if self.has_missed(site) {
            self.missed.store(0, Relaxed);
        }
    }

    /// Whether it had reached the site. Forgetting that keeps a site that is down from counting against it twice.
    pub fn forget_reached(&self, site: SiteId) -> bool {
        self.slot(site).compare_exchange(site.0, 0, Relaxed, Relaxed).is_ok()
    }

    pub(super) fn note_missed(&self, site: SiteId) {
        self.missed.store(site.0, Relaxed);
    }

    pub fn has_missed(&self, site: SiteId) -> bool {
        self.missed.load(Relaxed) == site.0
    }

    fn slot(&self, site: SiteId) -> &AtomicU32 {
        &self.reached[site.0 as usize % REMEMBERED_SITES]
    }

    pub fn health(&self) -> Health {
        self.health.lock().clone()
    }

    pub fn change_health<T>(&self, change: impl FnOnce(&mut Health) -> T) -> T {
        let mut health = self.health.lock();
        let result = change(&mut health);
        self.is_working.store(health.is_working(), Relaxed);
        result
    }

    /// When the exit may be used next: `None` if it may now.
    pub fn unusable_until(&self, now: Moment) -> Option<Moment> {
        let by_health = if self.is_working() { None } else { self.health.lock().unusable_until(now) };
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
