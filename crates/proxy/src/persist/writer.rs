//! The thread that writes changes in batches.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use pace::ClockOffset;
use store::{Change, Database, Kind};
use tokio::sync::oneshot;

use super::database::SharedDatabase;
use crate::base::clock::Clock;

/// Something that changes often, and is turned into JSON only when it is written.
pub trait Persistent: Send + Sync {
    fn to_json(&self, folder_clock: ClockOffset) -> serde_json::Result<String>;
}

pub enum Job {
    Save(Kind, Arc<str>, Content),
    Prune(Kind, Duration, u32),
    /// Each sender is dropped when its job is done.
    Flush(oneshot::Sender<()>),
    Checkpoint(oneshot::Sender<()>),
    /// Drops the sender, and writes nothing until the receiver's other end is dropped.
    Suspend(oneshot::Sender<()>, mpsc::Receiver<()>),
}

pub enum Content {
    Live(Arc<dyn Persistent>),
    Json(String),
    Deleted,
}

pub struct Writer {
    database: Arc<SharedDatabase>,
    clock: Clock,
    folder_clock: ClockOffset,
    unwritten: HashMap<(Kind, Arc<str>), Content>,
    /// When the unwritten changes are to be written.
    due: Option<Instant>,
    batch_for: Duration,
}

impl Writer {
    pub fn new(database: Arc<SharedDatabase>, clock: Clock, folder_clock: ClockOffset) -> Self {
        Self { database, clock, folder_clock, unwritten: HashMap::default(), due: None, batch_for: BATCH_FOR }
    }

    pub fn run(mut self, jobs: &mpsc::Receiver<Job>) {
        loop {
            let first = match self.due {
                Some(due) => jobs.recv_timeout(due.saturating_duration_since(Instant::now())),
                None => jobs.recv().map_err(Into::into),
            };
            if matches!(first, Err(mpsc::RecvTimeoutError::Disconnected)) {
                return;
            }
            self.handle(first.into_iter().chain(jobs.try_iter()));
        }
    }

    fn handle(&mut self, jobs: impl Iterator<Item = Job>) {
        let (mut waiting, mut wants_checkpoint) = (Vec::new(), false);
        for job in jobs {
            match job {
                Job::Save(kind, name, content) => {
                    self.unwritten.insert((kind, name), content);
                    self.due.get_or_insert(Instant::now() + self.batch_for);
                }
                Job::Prune(kind, age, count) => self.database.maintain(|database| database.prune(kind, age, count)),
                Job::Suspend(begun, resumed) => {
                    drop(begun);
                    let _ = resumed.recv();
                }
                Job::Flush(done) => waiting.push(done),
                Job::Checkpoint(done) => {
                    waiting.push(done);
                    wants_checkpoint = true;
                }
            }
        }
        // Requests do not wait for a disk that is failing. A checkpoint may be the last chance, so it tries anyway.
        let is_awaited = wants_checkpoint || !waiting.is_empty() && self.database.is_saving();
        if is_awaited || self.due.is_some_and(|due| due <= Instant::now()) {
            self.write();
        }
        if wants_checkpoint {
            self.database.maintain(Database::checkpoint);
        }
    }

    fn write(&mut self) {
        if let Ok(reading) = serde_json::to_string(&self.clock.reading(self.folder_clock)) {
            self.unwritten.insert((Kind::Clock, CLOCK.into()), Content::Json(reading));
        }
        let start = Instant::now();
        let change = |((kind, name), content): (&(Kind, Arc<str>), &Content)| {
            let body = match content {
                Content::Live(source) => Some(source.to_json(self.folder_clock).ok()?),
                Content::Json(body) => Some(body.clone()),
                Content::Deleted => None,
            };
            Some(Change { kind: *kind, name: name.to_string(), body })
        };
        let changes: Vec<_> = self.unwritten.iter().filter_map(change).collect();
        if self.database.write(&changes) {
            self.unwritten.clear();
            self.due = None;
        } else {
            self.due = Some(Instant::now() + RETRY_AFTER);
        }
        // An origin with thousands of exits is slow to write, and must not take a core for it.
        self.batch_for = (start.elapsed() * 4).clamp(BATCH_FOR, RETRY_AFTER);
    }
}

pub const CLOCK: &str = "clock";
const BATCH_FOR: Duration = Duration::from_millis(20);
const RETRY_AFTER: Duration = Duration::from_secs(5);
