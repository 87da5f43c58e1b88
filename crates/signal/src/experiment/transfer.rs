//! Verdicts to and from an export, which has no excerpt, URL or redirect target, and no hash of a URL.

use pace::{ClockOffset, Moment, NotTaken};
use schema::export::{self, Finding, Sketch};
use schema::pages;

use super::kind::Kind;
use super::kinds::{Kinds, MAX_KINDS};
use super::record::{REAL_FOR_AT_MOST, Record, Standing};
use super::words::{ALIKE, SAME, SAMPLE, Words};
use crate::KindId;

/// A verdict that was reached elsewhere.
#[derive(Clone, Debug)]
pub struct ImportedVerdict(Record);

impl Kinds {
    pub fn export(&self) -> Vec<export::Verdict> {
        self.records.iter().filter_map(export).collect()
    }

    /// A kind that has been judged here, or is being tested, stays as it is.
    pub fn import(&mut self, ImportedVerdict(offer): &ImportedVerdict, now: Moment) -> Result<(), NotTaken> {
        let is_same = |record: &Record| is_same_kind(record, offer);
        for known in self.records.iter().filter(|record| is_same(record)) {
            match known.standing {
                Standing::Unjudged => {}
                Standing::Undecided | Standing::Shut { .. } => return Err(NotTaken::BeingMeasured),
                _ => return Err(NotTaken::JudgedHere),
            }
        }
        self.records.retain(|record| !is_same(record));
        if self.records.len() >= MAX_KINDS {
            let unjudged = self.records.iter().position(|record| record.standing == Standing::Unjudged);
            self.records.remove(unjudged.ok_or(NotTaken::NoRoom)?);
        }
        let mut record = offer.clone();
        self.last_id = self.last_id.wrapping_add(1);
        record.id = KindId(self.last_id);
        record.seen = record.seen.min(now);
        if let Standing::Real { until } = &mut record.standing {
            *until = (now + REAL_FOR_AT_MOST).min(*until);
        }
        self.records.push(record);
        self.dirty = true;
        Ok(())
    }
}

impl ImportedVerdict {
    /// The error names the value that is wrong.
    pub fn new(verdict: &export::Verdict) -> Result<Self, String> {
        let status = verdict.status;
        if !(200..1000).contains(&status) {
            return Err(format!("{status} is not the status of a reply"));
        }
        // Without words, it would match every good page.
        if status < 300 && verdict.body.is_none() {
            return Err(format!("a verdict on status {status} needs a body"));
        }
        let words = verdict.body.as_ref().map(words_of).transpose()?;
        let mut record = Record::default();
        record.kind = Kind { status, target: 0, words, excerpt: None };
        record.bar = verdict.body.as_ref().map_or(SAME, |body| body.similarity);
        record.weight = verdict.bytes.into();
        record.is_small = verdict.small;
        // The cautious case: a long run of it is then put to the test.
        record.displaces = true;
        record.seen = pace::moment(verdict.seen_at, WALL_CLOCK);
        match verdict.verdict {
            Finding::Refusal => record.standing = Standing::Refusal { proved: true },
            Finding::LikelyRefusal => record.standing = Standing::Refusal { proved: false },
            Finding::Chance => record.become_chance(),
            Finding::Real => {
                let until = pace::moment(verdict.retest_at.unwrap_or(verdict.seen_at), WALL_CLOCK);
                record.standing = Standing::Real { until };
            }
        }
        Ok(Self(record))
    }
}

/// `None` without a verdict, and for a redirect, which is known only by the page that it leads to.
fn export(record: &Record) -> Option<export::Verdict> {
    let (verdict, retest_at) = match record.standing {
        _ if record.kind.target != 0 => return None,
        Standing::Refusal { proved: true } => (Finding::Refusal, None),
        Standing::Refusal { proved: false } => (Finding::LikelyRefusal, None),
        Standing::Chance => (Finding::Chance, None),
        Standing::Real { until } => (Finding::Real, Some(pace::date(until, WALL_CLOCK))),
        Standing::Unjudged | Standing::Usual | Standing::Undecided | Standing::Shut { .. } => return None,
    };
    let sketch = |words: pages::Words| Sketch {
        similarity: record.bar.clamp(ALIKE, SAME),
        sample: words.lowest.iter().map(|hash| format!("{hash:04x}")).collect(),
        digest: format!("{:016x}", words.digest),
        numbers: words.numbers.map(|[high, low]| format!("{high:016x}{low:016x}")),
    };
    Some(export::Verdict {
        verdict,
        status: record.kind.status,
        bytes: record.weight.try_into().unwrap_or(u32::MAX),
        small: record.is_small,
        seen_at: pace::date(record.seen, WALL_CLOCK),
        retest_at,
        body: record.kind.words.as_ref().map(Words::save).map(sketch),
    })
}

/// As replies are matched: a success of ordinary size must also have about the same weight.
fn is_same_kind(known: &Record, offer: &Record) -> bool {
    let weighs_alike = known.is_small || !known.kind.is_success() || super::recent::is_near(known.weight, offer.weight);
    weighs_alike && known.kind.likeness(&offer.kind, known.bar.min(offer.bar)).is_some()
}

fn words_of(sketch: &Sketch) -> Result<Words, String> {
    if !(ALIKE..=SAME).contains(&sketch.similarity) {
        return Err(format!("the similarity {} is not between {ALIKE} and {SAME}", sketch.similarity));
    }
    let damaged = |key| format!("the {key} of a verdict's body is not as curtsy writes it");
    let lowest: Option<Vec<u16>> =
        hex_groups(&sketch.sample, 4).map(|groups| groups.into_iter().map(|hash| hash as u16).collect());
    let lowest =
        lowest.filter(|hashes| hashes.len() <= SAMPLE && hashes.is_sorted()).ok_or_else(|| damaged("sample"))?;
    let Some(&[digest]) = hex_groups(&sketch.digest, 16).as_deref() else { return Err(damaged("digest")) };
    let numbers = match &sketch.numbers {
        Some(text) => Some(hex_groups(text, 16).and_then(|all| all.try_into().ok()).ok_or_else(|| damaged("numbers"))?),
        None => None,
    };
    Ok(Words::restore(pages::Words { lowest, digest, numbers }))
}

fn hex_groups(text: &str, digits: usize) -> Option<Vec<u64>> {
    (0..text.len()).step_by(digits).map(|at| u64::from_str_radix(text.get(at..at + digits)?, 16).ok()).collect()
}

/// Replies are judged by the wall clock.
const WALL_CLOCK: ClockOffset = ClockOffset::NONE;
