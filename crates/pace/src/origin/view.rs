//! How an origin describes itself.

use super::admit::total_limit;
use super::{Origin, lower};
use crate::bucket::{Bucket, describe_bucket, notes_on_bucket};
use crate::effective_policy::EffectivePolicy;
use crate::{Limit, Moment, Note, Rate, RateMode, Rules, Snapshot, Source, Summary, Trigger};

impl Origin {
    pub fn summary(&self, now: Moment, rules: &Rules) -> Summary {
        let terms = self.terms(now, rules);
        let sum = |a: Rate, b: Rate| Rate::per_second(a.get() + b.get());
        let working = || self.in_use(&terms, rules).filter(|bucket| bucket.exit().is_some_and(|e| rules.pool.is_up(e)));
        let quota_of = |bucket: &Bucket| self.exits.get(bucket.exit()?)?.quotas.as_ref()?.binding_rate(now);
        let own = working()
            .filter_map(|bucket| lower(bucket.rate(&terms), quota_of(bucket)))
            .reduce(sum)
            .or(terms.ceiling(None));
        let shared = self.shared().and_then(|bucket| bucket.rate(&self.shared_terms(now, rules)));
        let knee = match self.shared_limit() {
            Some(bucket) => bucket.knee().map(|knee| knee.rate),
            None => working().filter_map(|bucket| bucket.knee().or(terms.pool_knee)).map(|knee| knee.rate).reduce(sum),
        };
        let buckets = self.exits.seats().iter().map(|seat| &seat.bucket).chain(self.shared());
        let quota = self.quotas().and_then(|quotas| quotas.binding_rate(now));
        let outer = [quota, total_limit(rules), self.ramp_rate(&terms, rules)].into_iter().fold(self.robots(), lower);
        Summary {
            rate: lower(lower(own, shared), outer).filter(|_| !rules.policy.observe),
            knee,
            held_for: buckets.map(|bucket| bucket.hold().until().since(now)).max().unwrap_or_default(),
            paused: self.paused,
            buckets: self.in_use(&terms, rules).count() + usize::from(self.shared_limit().is_some()),
        }
    }

    pub fn snapshot(&self, now: Moment, rules: &Rules) -> Snapshot {
        let (terms, prober_terms) = (self.terms(now, rules), self.prober_terms(now, rules));
        let (prober, rate) = (self.prober_bucket(), self.summary(now, rules).rate);
        let limits = self.limits(&prober_terms, rules, rate);
        let is_outer = |limit: &&Limit| matches!(limit.source, Source::MaxTotalRate | Source::Robots | Source::Quota);
        let outer = limits.iter().filter(is_outer).find(|limit| limit.binding);
        let gate = self.shared_limit().map(|bucket| describe_bucket(bucket, &prober_terms, outer));
        let exits = self.in_use(&terms, rules).map(|bucket| {
            let view = describe_bucket(bucket, &terms, outer);
            match self.shared() {
                Some(shared) => view.under(&describe_bucket(shared, &prober_terms, outer)),
                None => view,
            }
        });
        let last = || self.extras.as_ref()?.last_staircase.as_deref().cloned();
        // A probe that found nothing stays on show until the one that follows it has something to show.
        let mut running = prober.and_then(|bucket| {
            Some(crate::StaircaseView { running: self.probing(), ..bucket.staircase()?.view(bucket.exit()) })
        });
        Snapshot {
            paused: self.paused,
            shared_limit: gate.is_some(),
            rate,
            buckets: gate.into_iter().chain(exits).collect(),
            staircase: running
                .take_if(|view| view.trigger != Trigger::First || view.stages.len() > 1)
                .or_else(last)
                .or(running),
            next_probe: self.next_probe(rules),
            window: prober_terms.memory(prober.and_then(Bucket::knee)),
            latency_baseline: prober.and_then(|bucket| bucket.detectors().latency.baseline()),
            notes: self.notes(&terms, rules),
            limits,
        }
    }

    /// Leaves out exits that have left the pool, and any that was passed over before it was ever answered.
    fn in_use(&self, terms: &EffectivePolicy, rules: &Rules) -> impl Iterator<Item = &Bucket> {
        let shown = move |bucket: &&Bucket| {
            let listed = |exit| rules.pool.is_up(exit) || bucket.has_answered() && rules.pool.get(exit).is_some();
            bucket.exit().is_some_and(listed)
                || rules.pool.len() == 1 && self.exits.seats().len() == 1
                || bucket.hold().until() > terms.now
        };
        self.exits.seats().iter().map(|seat| &seat.bucket).filter(shown)
    }

    /// Every limit that applies, given the `total` rate in force.
    fn limits(&self, terms: &EffectivePolicy, rules: &Rules, total: Option<Rate>) -> Vec<Limit> {
        let policy = terms.configured;
        let limit = |source, rate, binding, detail: &str| Limit { source, rate, binding, detail: detail.to_owned() };
        let caps = |source, rate, detail| limit(source, rate, total.is_none_or(|total| rate <= total), detail);
        let lead_quotas = self.exits.lead().and_then(|lead| lead.quotas.as_deref());
        let quotas = self.quotas().or(lead_quotas).into_iter().flat_map(|quotas| quotas.describe(terms.now));
        let mut outer: Vec<Limit> =
            quotas.map(|(rate, binds, detail)| limit(Source::Quota, rate, binds, &detail)).collect();
        outer.extend(self.robots().map(|rate| caps(Source::Robots, rate, "the limit in robots.txt")));
        outer.extend(total_limit(rules).map(|rate| caps(Source::MaxTotalRate, rate, "max_total_rate")));

        let free = !outer.iter().any(|limit| limit.binding);
        let prober = self.prober_bucket();
        let mut limits = Vec::new();
        match policy.rate {
            RateMode::Unlimited => {}
            RateMode::Fixed(rate) => limits.push(limit(Source::FixedRate, rate, free, "the configured rate, per exit")),
            RateMode::Auto => {
                let knee = prober.and_then(Bucket::knee).or(terms.pool_knee);
                let safe = knee.map(|knee| knee.rate.times(policy.margin));
                if let Some((knee, safe)) = knee.zip(safe) {
                    let at_least = if knee.is_lower_bound() { "at least " } else { "" };
                    let detail = format!("{:.0}% of a knee of {at_least}{}", policy.margin * 100.0, knee.rate);
                    limits.push(limit(Source::Knee, safe, free && safe <= terms.max_rate && !self.probing(), &detail));
                }
                let at_top = prober.and_then(|bucket| bucket.rate(terms)).is_some_and(|rate| rate >= terms.max_rate);
                limits.push(limit(Source::MaxRate, policy.max_rate, free && at_top, "max_rate, per exit"));
            }
        }
        limits.append(&mut outer);
        let paths = policy.path_rates.iter().enumerate().filter_map(|(path, &rate)| Some((path, rate?)));
        limits.extend(paths.map(|(path, rate)| limit(Source::Path(path), rate, false, "for matching paths only")));
        limits
    }

    fn notes(&self, terms: &EffectivePolicy, rules: &Rules) -> Vec<Note> {
        let mut notes: Vec<Note> = self.prober_bucket().into_iter().flat_map(notes_on_bucket).collect();
        if let Some(extras) = &self.extras {
            let count = extras.grudges.blamed_urls();
            notes.extend(extras.never_answered.then_some(Note::NeverAnswered));
            notes.extend((count > 0).then_some(Note::UrlsAlwaysRefused { count }));
            notes.extend(extras.hint.map(|knee| Note::KneeIsAHint { knee }));
        }
        let exits = self.width(rules);
        notes.extend((exits < rules.pool.len() && !self.keeps_to_lead(terms)).then_some(Note::PoolWidening { exits }));
        notes
    }
}
