//! The verdicts on an origin's kinds, as they are stored and as `explain` tells them.

use pace::{ClockOffset, Moment};
use schema::pages;

use super::kind::Kind;
use super::kinds::Kinds;
use super::record::{Record, Standing, Tally};
use super::words::{SAME, Words};
use crate::sample::kib;
use crate::{KindId, prose};

impl Kinds {
    pub fn save(&self) -> pages::Lookalikes {
        pages::Lookalikes { families: self.records.iter().filter_map(save).collect(), next_id: self.last_id }
    }

    pub fn restore(stored: pages::Lookalikes) -> Self {
        let mut kinds = Self::default();
        kinds.records = stored.families.into_iter().map(restore).collect();
        kinds.last_id = stored.next_id;
        kinds
    }

    pub fn refusals(&self) -> usize {
        self.records.iter().filter(|record| matches!(record.standing, Standing::Refusal { .. })).count()
    }

    pub fn notes(&self, now: Moment) -> impl Iterator<Item = String> {
        self.records.iter().filter_map(move |record| note(record, now))
    }
}

/// `None` for a kind on which there is no verdict.
fn save(record: &Record) -> Option<pages::Family> {
    let standing = match record.standing {
        Standing::Real { until } => pages::Standing::Real { until: WALL_CLOCK.time(until) },
        Standing::Refusal { .. } => pages::Standing::Block,
        Standing::Chance => pages::Standing::Unjudged,
        Standing::Unjudged | Standing::Usual | Standing::Undecided | Standing::Shut { .. } => return None,
    };
    let Tally { tests, controls_passed, controls_failed, stayed, changed } = record.tally;
    let experiment = pages::Experiment {
        status: record.kind.status,
        target: record.kind.target,
        has_words: record.kind.words.is_some(),
        is_small: record.is_small,
        displaces: record.displaces,
        is_chance: record.standing == Standing::Chance,
        is_unproved: record.standing == Standing::Refusal { proved: false },
        acquittals: record.acquittals,
        tests,
        controls_passed,
        controls_failed,
        stayed,
        changed,
    };
    Some(pages::Family {
        id: record.id.0,
        words: record.kind.words.clone().unwrap_or_default().save(),
        bar: record.bar,
        weight: record.weight,
        first_url: record.last_url,
        excerpt: record.kind.excerpt.clone(),
        seen: WALL_CLOCK.time(record.seen),
        standing,
        proofs: record.proofs,
        doubts: record.long_runs,
        experiment: Some(experiment),
    })
}

fn restore(stored: pages::Family) -> Record {
    // Releases that had no controls knew only small pages.
    let small_page = || pages::Experiment { status: 200, has_words: true, is_small: true, ..Default::default() };
    let experiment = stored.experiment.unwrap_or_else(small_page);
    let pages::Experiment { status, target, tests, controls_passed, controls_failed, stayed, changed, .. } = experiment;
    let words = experiment.has_words.then(|| Words::restore(stored.words));
    let mut record = Record::default();
    record.id = KindId(stored.id);
    record.kind = Kind { status, target, words, excerpt: stored.excerpt };
    record.bar = stored.bar.min(SAME);
    record.weight = stored.weight.min(u32::MAX.into());
    record.is_small = experiment.is_small;
    record.displaces = experiment.displaces;
    record.last_url = stored.first_url;
    record.seen = WALL_CLOCK.moment(stored.seen);
    record.proofs = stored.proofs;
    record.long_runs = stored.doubts;
    record.acquittals = experiment.acquittals;
    record.tally = Tally { tests, controls_passed, controls_failed, stayed, changed };
    match stored.standing {
        pages::Standing::Unjudged if experiment.is_chance => record.become_chance(),
        pages::Standing::Unjudged => {}
        pages::Standing::Real { until } => record.standing = Standing::Real { until: WALL_CLOCK.moment(until) },
        pages::Standing::Block => record.standing = Standing::Refusal { proved: !experiment.is_unproved },
    }
    record
}

fn note(record: &Record, now: Moment) -> Option<String> {
    let verdict = match record.standing {
        Standing::Unjudged | Standing::Usual => return None,
        Standing::Real { until } if now >= until => return None,
        Standing::Undecided if record.tally.tests == 0 => return None,
        Standing::Undecided => "a reply that is being tested",
        Standing::Chance => "a reply that comes by chance at any rate",
        Standing::Real { .. } if record.is_small => "a small page that is real",
        Standing::Real { .. } => "a reply that is real",
        Standing::Shut { session: Some(_), .. } => "a reply from a site that is shut or has ended the session",
        Standing::Shut { .. } => "a reply from a site that is shut",
        Standing::Refusal { proved: true } if record.kind.is_success() => "a confirmed block page",
        Standing::Refusal { proved: true } => "a confirmed refusal",
        Standing::Refusal { proved: false } => "a likely refusal",
    };
    let kind = &record.kind;
    let what = match kind.status {
        200 => kib(record.weight),
        status if kind.target != 0 => format!("a redirect with status {status}"),
        status => format!("status {status}"),
    };
    let excerpt = kind.excerpt.as_deref().map_or_else(|| "no text kept".to_owned(), prose::quoted);
    Some(format!("{verdict} ({what}): {excerpt}{}", experiment(record.tally)))
}

fn experiment(tally: Tally) -> String {
    let Tally { tests, controls_passed, controls_failed, stayed, changed } = tally;
    let mut parts = Vec::new();
    if controls_passed > 0 || controls_failed > 0 {
        let controls = u16::from(controls_passed) + u16::from(controls_failed);
        parts.push(format!("{controls_failed} of {controls} requests that had been answered well got it too"));
    }
    if stayed > 0 || changed > 0 {
        let repeats = u16::from(stayed) + u16::from(changed);
        parts.push(format!("{changed} of {repeats} that got it were answered well when sent again"));
    }
    if parts.is_empty() {
        return String::new();
    }
    let tests = if tests > 1 { format!("in {tests} tests") } else { "when tested".to_owned() };
    format!("; {tests}, {}", parts.join(", and "))
}

/// Replies are judged and stored by the same clock.
const WALL_CLOCK: ClockOffset = ClockOffset::NONE;
