//! Format 1 of an origin's state, which keeps commitments, knees and work in progress in one tree.
//!
//! It is read from old state folders and from Redis. It is also written, for the instances of a fleet that know no other.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::commitments::{self, Commitments, Fingerprint, Hold, Quotas, Slot};
use crate::document::{Document, Pacing, Unreadable};
use crate::history::{self, Event};
use crate::learned::{self, Knee, Learned, RefusedUrl, Schedule, WhyShared};
use crate::lenient::{is_default, or_default, readable_items};
use crate::working::{self, Concurrency, Failures, Latency, Recovery, Working};

/// What is not a commitment is read leniently, so that it cannot take the commitments with it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    roster: Roster,
    #[serde(skip_serializing_if = "is_default")]
    gate: Slot,
    #[serde(skip_serializing_if = "Option::is_none")]
    shared: Option<Shared>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Option::is_none")]
    spread: Option<Spread>,
    extras: Option<Extras>,
    #[serde(deserialize_with = "or_default")]
    schedule: Schedule,
    paused: bool,
    retry_debt: f32,
    dice: u64,
}

/// The part of a history that a fleet shares.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Story {
    #[serde(deserialize_with = "readable_items")]
    pub events: Vec<Event>,
    #[serde(rename = "told")]
    pub event_count: u64,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Roster {
    seats: Vec<Seat>,
    offset: u32,
}

#[derive(Serialize, Deserialize)]
struct Seat {
    bucket: Bucket,
    address: u16,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    quotas: Option<Quotas>,
}

#[derive(Serialize, Deserialize)]
struct Shared {
    bucket: Bucket,
    why: WhyShared,
}

#[derive(Serialize, Deserialize)]
struct Spread {
    knee: Option<Knee>,
    #[serde(flatten)]
    pool: working::Pool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Extras {
    robots: Option<f64>,
    quotas: Option<Quotas>,
    paths: Vec<Slot>,
    #[serde(deserialize_with = "readable_items")]
    grudges: Vec<RefusedUrl>,
    #[serde(deserialize_with = "or_default")]
    last_staircase: Option<history::Staircase>,
    hint: Option<f64>,
    never_answered: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Bucket {
    exit: Option<u64>,
    pacer: Slot,
    #[serde(skip_serializing_if = "Option::is_none")]
    hold: Option<Hold>,
    #[serde(skip_serializing_if = "Option::is_none")]
    aimd: Option<Aimd>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Option::is_none")]
    knee: Option<Knee>,
    /// Left as JSON, so that its rate can be had even if the rest cannot be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    staircase: Option<Value>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Option::is_none")]
    trouble: Option<Box<Recovery>>,
    #[serde(skip_serializing_if = "is_default")]
    strain: Failures,
    #[serde(deserialize_with = "or_default")]
    latency: Latency,
    overlap: Concurrency,
    clean_run: u32,
    answered: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Aimd {
    share: f32,
    stretch: u32,
}

/// A row of the state folder's database.
pub(crate) fn read_document(json: &str, lost: &mut Vec<Unreadable>) -> serde_json::Result<Document> {
    #[derive(Deserialize)]
    struct Row<'a> {
        #[serde(borrow)]
        pace: &'a RawValue,
        pages: Option<&'a RawValue>,
        history: Option<&'a RawValue>,
        url: Option<String>,
    }
    #[derive(Deserialize)]
    struct Memory {
        pages: Option<crate::pages::Pages>,
    }
    let row: Row = serde_json::from_str(json)?;
    let origin: Option<Origin> = Unreadable::catch("commitments", row.pace.get(), lost);
    let memory: Option<Memory> = row.pages.and_then(|raw| Unreadable::catch("pages", raw.get(), lost));
    Ok(Document {
        pacing: origin.map(Pacing::from).unwrap_or_default(),
        pages: memory.and_then(|memory| memory.pages),
        history: row.history.and_then(|raw| Unreadable::catch("history", raw.get(), lost)).unwrap_or_default(),
        url: row.url,
        ..Document::default()
    })
}

impl From<Origin> for Pacing {
    fn from(origin: Origin) -> Self {
        let extras = origin.extras.unwrap_or_default();
        let mut commitments = Commitments {
            paused: origin.paused,
            robots: extras.robots,
            slot: origin.gate,
            path_slots: extras.paths,
            quotas: extras.quotas,
            ..Commitments::default()
        };
        let mut learned = Learned {
            pool_knee: origin.spread.as_ref().and_then(|spread| spread.knee),
            hint: extras.hint,
            schedule: origin.schedule,
            refused_urls: extras.grudges,
            never_answered: extras.never_answered,
            ..Learned::default()
        };
        let mut working = Working {
            seed: origin.dice,
            pool_offset: origin.roster.offset,
            retry_debt: origin.retry_debt,
            pool: origin.spread.map(|spread| spread.pool),
            ..Working::default()
        };
        let mut has_lost_a_search = false;
        for Seat { bucket, address, quotas } in origin.roster.seats {
            let id = bucket.exit.unwrap_or_default();
            let (bucket, measured, in_progress) = bucket.split(&mut has_lost_a_search);
            let fingerprint = Fingerprint { account: 0, login: address };
            commitments.exits.push(commitments::Exit { id, fingerprint, bucket, quotas });
            learned.exits.push((id, measured));
            working.exits.push((id, in_progress));
        }
        if let Some(Shared { bucket, why }) = origin.shared {
            let (committed, bucket, in_progress) = bucket.split(&mut has_lost_a_search);
            commitments.shared = Some(committed);
            learned.shared = Some(learned::Shared { why, bucket });
            working.shared = Some(in_progress);
        }
        let working = (!has_lost_a_search).then_some(working);
        Self { commitments, learned: Some(learned), working, last_staircase: extras.last_staircase }
    }
}

impl From<Pacing> for Origin {
    fn from(pacing: Pacing) -> Self {
        let commitments = pacing.commitments;
        let learned = pacing.learned.unwrap_or_default();
        let working = pacing.working.unwrap_or_default();
        let measured = std::collections::HashMap::<_, _>::from_iter(learned.exits);
        let mut in_progress = std::collections::HashMap::<_, _>::from_iter(working.exits);

        let mut seats = Vec::new();
        for commitments::Exit { id, fingerprint, bucket, quotas } in commitments.exits {
            let measured = measured.get(&id).copied().unwrap_or_default();
            let bucket = Bucket::join(Some(id), bucket, measured, in_progress.remove(&id).unwrap_or_default());
            seats.push(Seat { bucket, address: fingerprint.login, quotas });
        }
        let shared = commitments.shared.map(|committed| {
            let measured = learned.shared.map(|shared| shared.bucket).unwrap_or_default();
            Shared {
                bucket: Bucket::join(None, committed, measured, working.shared.unwrap_or_default()),
                why: learned.shared.map_or(WhyShared::Interrupted, |shared| shared.why),
            }
        });
        Self {
            roster: Roster { seats, offset: working.pool_offset },
            gate: commitments.slot,
            shared,
            spread: working.pool.map(|pool| Spread { knee: learned.pool_knee, pool }),
            extras: Some(Extras {
                robots: commitments.robots,
                quotas: commitments.quotas,
                paths: commitments.path_slots,
                grudges: learned.refused_urls,
                last_staircase: pacing.last_staircase,
                hint: learned.hint,
                never_answered: learned.never_answered,
            }),
            schedule: learned.schedule,
            paused: commitments.paused,
            retry_debt: working.retry_debt,
            dice: working.seed,
        }
    }
}

impl Bucket {
    fn split(self, has_lost_a_search: &mut bool) -> (commitments::Bucket, learned::Bucket, working::Bucket) {
        let stage_rate = self.staircase.as_ref().and_then(|json| json.pointer("/stage/step/rate")?.as_f64());
        let staircase = self.staircase.map(serde_json::from_value).transpose();
        *has_lost_a_search |= staircase.is_err();
        let committed = commitments::Bucket {
            slot: self.pacer,
            hold: self.hold,
            cut_to: self.aimd.map(|aimd| aimd.share).filter(|&share| share < 1.0),
            rate: stage_rate,
            max_in_flight: self.overlap.limited.then_some(self.overlap.accepted),
        };
        let in_progress = working::Bucket {
            staircase: staircase.unwrap_or_default(),
            recovery: self.trouble,
            increase_progress: self.aimd.map_or(0, |aimd| aimd.stretch),
            failures: self.strain,
            latency: self.latency,
            concurrency: self.overlap,
            clean_run: self.clean_run,
        };
        (committed, learned::Bucket { knee: self.knee, answered: self.answered }, in_progress)
    }

    fn join(
        exit: Option<u64>,
        committed: commitments::Bucket,
        measured: learned::Bucket,
        in_progress: working::Bucket,
    ) -> Self {
        Self {
            exit,
            pacer: committed.slot,
            hold: committed.hold,
            aimd: committed.cut_to.map(|share| Aimd { share, stretch: in_progress.increase_progress }),
            knee: measured.knee,
            staircase: in_progress.staircase.and_then(|staircase| serde_json::to_value(staircase).ok()),
            trouble: in_progress.recovery,
            strain: in_progress.failures,
            latency: in_progress.latency,
            overlap: in_progress.concurrency,
            clean_run: in_progress.clean_run,
            answered: measured.answered,
        }
    }
}
