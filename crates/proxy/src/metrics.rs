//! Prometheus counters, with a bounded set of origins as labels.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use pace::{Signal, Trigger};
use parking_lot::Mutex;
use prometheus::{Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts, Registry};
use strum::VariantArray;

use crate::base::outcome::RequestOutcome;

pub struct Metrics {
    registry: Registry,
    families: Arc<Families>,
    pub other: Arc<Series>,
    pub max_origins: AtomicUsize,
    /// The origins that have series of their own.
    labelled: Mutex<BTreeSet<Arc<str>>>,
}

struct Families {
    requests: IntCounterVec,
    pushbacks: IntCounterVec,
    probes: IntCounterVec,
    wait: HistogramVec,
    latency: HistogramVec,
    /// Kept apart from the series, which are dropped when their label goes to another origin.
    all_requests: [AtomicU64; RequestOutcome::COUNT],
    all_pushbacks: AtomicU64,
}

/// One origin's series, looked up once so that a request takes no lock to be counted.
pub struct Series {
    label: Arc<str>,
    families: Arc<Families>,
    requests: [OnceLock<IntCounter>; RequestOutcome::COUNT],
    wait: Histogram,
    latency: Histogram,
}

pub const OTHER: &str = "other";
const WAIT_BOUNDS: [f64; 11] = [0.005, 0.05, 0.25, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0];
const LATENCY_BOUNDS: [f64; 11] = [0.005, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0];

impl Metrics {
    pub fn new(max_origins: usize) -> prometheus::Result<Self> {
        let counter = |name, help, label| IntCounterVec::new(Opts::new(name, help), &["origin", label]);
        let histogram = |name, help, bounds: &[f64]| {
            HistogramVec::new(HistogramOpts::new(name, help).buckets(bounds.to_vec()), &["origin"])
        };
        let families = Arc::new(Families {
            requests: counter("curtsy_requests_total", "Clients' requests, by how they ended.", "outcome")?,
            pushbacks: counter("curtsy_pushbacks_total", "Times that a site said to slow down.", "signal")?,
            probes: counter("curtsy_probes_total", "Probes started.", "trigger")?,
            wait: histogram("curtsy_wait_seconds", "Time that a client's request spent queued.", &WAIT_BOUNDS)?,
            latency: histogram("curtsy_upstream_latency_seconds", "Time to a site's first byte.", &LATENCY_BOUNDS)?,
            all_requests: Default::default(),
            all_pushbacks: AtomicU64::new(0),
        });
        let registry = Registry::new();
        for counters in [&families.requests, &families.pushbacks, &families.probes] {
            registry.register(Box::new(counters.clone()))?;
        }
        for histograms in [&families.wait, &families.latency] {
            registry.register(Box::new(histograms.clone()))?;
        }
        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        let other = Series::new(OTHER.into(), &families);
        Ok(Self { registry, families, other, max_origins: max_origins.into(), labelled: Mutex::default() })
    }

    pub fn series_for(&self, origin: &Arc<str>) -> Arc<Series> {
        let mut labelled = self.labelled.lock();
        if &**origin != OTHER && labelled.len() < self.max_origins.load(Relaxed) {
            labelled.insert(origin.clone());
            Series::new(origin.clone(), &self.families)
        } else {
            self.other.clone()
        }
    }

    /// The origins that have series of their own.
    pub fn labelled(&self) -> BTreeSet<Arc<str>> {
        self.labelled.lock().clone()
    }

    pub fn gather(&self) -> Vec<prometheus::proto::MetricFamily> {
        self.registry.gather()
    }

    /// Clients' requests by outcome, and pushbacks in all.
    pub fn totals(&self) -> (BTreeMap<String, u64>, u64) {
        let counts = RequestOutcome::VARIANTS.iter().zip(&self.families.all_requests);
        let requests = counts.map(|(outcome, count)| (outcome.name().to_owned(), count.load(Relaxed)));
        (requests.filter(|(_, count)| *count > 0).collect(), self.families.all_pushbacks.load(Relaxed))
    }

    /// Drops an origin's own series, which frees its label.
    pub fn remove(&self, origin: &str) {
        if !self.labelled.lock().remove(origin) {
            return;
        }
        for (counters, label) in self.families.counters() {
            let _ = counters.remove_label_values(&[origin, label]);
        }
        for histograms in [&self.families.wait, &self.families.latency] {
            let _ = histograms.remove_label_values(&[origin]);
        }
    }
}

impl Families {
    /// Each counter that an origin has: its family, and the value of its second label.
    fn counters(&self) -> impl Iterator<Item = (&IntCounterVec, &'static str)> {
        let requests = RequestOutcome::VARIANTS.iter().map(|outcome| (&self.requests, outcome.name()));
        let pushbacks = Signal::VARIANTS.iter().map(|signal| (&self.pushbacks, signal.name()));
        requests.chain(pushbacks).chain(Trigger::VARIANTS.iter().map(|trigger| (&self.probes, trigger.name())))
    }
}

impl Series {
    fn new(label: Arc<str>, families: &Arc<Families>) -> Arc<Self> {
        let (wait, latency) =
            (families.wait.with_label_values(&[&label]), families.latency.with_label_values(&[&label]));
        // Prometheus sees no increase in a counter that is born at 1.
        for (counters, second) in families.counters() {
            counters.with_label_values(&[&*label, second]);
        }
        Arc::new(Self { label, families: families.clone(), requests: Default::default(), wait, latency })
    }

    pub fn is_own(&self) -> bool {
        &*self.label != OTHER
    }

    pub fn count_request(&self, outcome: RequestOutcome, waited: Duration) {
        let counter = || self.families.requests.with_label_values(&[&*self.label, outcome.name()]);
        self.requests[outcome as usize].get_or_init(counter).inc();
        self.families.all_requests[outcome as usize].fetch_add(1, Relaxed);
        self.wait.observe(waited.as_secs_f64());
    }

    pub fn count_latency(&self, latency: Duration) {
        self.latency.observe(latency.as_secs_f64());
    }

    pub fn count_pushback(&self, signal: Signal) {
        self.families.pushbacks.with_label_values(&[&*self.label, signal.name()]).inc();
        self.families.all_pushbacks.fetch_add(1, Relaxed);
    }

    pub fn count_probe(&self, trigger: Trigger) {
        self.families.probes.with_label_values(&[&*self.label, trigger.name()]).inc();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_counter_of_an_origin_starts_at_0_and_goes_with_its_label() {
        let metrics = Metrics::new(1).unwrap();
        let text = || prometheus::TextEncoder::new().encode_to_string(&metrics.gather()).unwrap();
        metrics.series_for(&"a.test".into());
        for series in [r#"outcome="budget-exhausted"} 0"#, r#"signal="challenge"} 0"#, r#"trigger="failures"} 0"#] {
            assert!(text().contains(&format!(r#"{{origin="a.test",{series}"#)), "{series}");
        }
        metrics.remove("a.test");
        assert!(!text().contains("a.test"));
    }

    #[test]
    fn totals_do_not_fall_when_an_origin_loses_its_label() {
        let metrics = Metrics::new(1).unwrap();
        for origin in ["a.test", "b.test"] {
            let series = metrics.series_for(&origin.into());
            series.count_request(RequestOutcome::Ok, Duration::ZERO);
            series.count_pushback(Signal::TooManyRequests);
        }
        metrics.remove("a.test");
        assert_eq!(metrics.totals(), ([("ok".to_owned(), 2)].into(), 2));
    }
}
