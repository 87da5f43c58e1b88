//! The two threads that write. One saves everything, in batches. The other commits at once the few small documents
//! that a request is waiting for, so that no request waits while a batch is serialised or the log is synced.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use pace::ClockOffset;
use parking_lot::Mutex;
use store::{Change, Kind};
use tokio::sync::oneshot;

use super::clocks::{CLOCK, Clocks};
use super::database::SharedDatabase;

/// Something that changes often, and is turned into JSON only when it is written.
pub trait Persistent: Send + Sync {
    fn to_json(&self, folder_clock: ClockOffset) -> serde_json::Result<String>;
}

pub type Key = (Kind, Arc<str>);

pub enum Job {
    Save(Key, Content),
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

pub struct UrgentJob {
    pub documents: Vec<(Key, Arc<dyn Persistent>)>,
    /// Dropped when the job is done.
    pub done: oneshot::Sender<()>,
}

/// What the two threads share.
pub struct Committer {
    database: Arc<SharedDatabase>,
    clocks: Clocks,
    /// What was committed urgently since the last batch, whose copy of it may be older. Locked for each commit.
    overtaken: Mutex<HashSet<Key>>,
}

pub struct BatchWriter {
    committer: Arc<Committer>,
    unwritten: HashMap<Key, Content>,
    /// When the unwritten changes are to be written.
    due: Option<Instant>,
    batch_for: Duration,
}

impl Committer {
    pub fn new(database: Arc<SharedDatabase>, clocks: Clocks) -> Self {
        Self { database, clocks, overtaken: Mutex::default() }
    }

    /// Jobs that came during one commit share the next. What fails is left to the batches, which try again.
    pub fn run_urgent(&self, jobs: &mpsc::Receiver<UrgentJob>, batches: &mpsc::Sender<Job>) {
        while let Ok(first) = jobs.recv() {
            let mut overtaken = self.overtaken.lock();
            let (mut documents, mut waiting) = (HashMap::default(), Vec::new());
            for job in std::iter::once(first).chain(jobs.try_iter()) {
                documents.extend(job.documents.into_iter().map(|(key, source)| (key, Content::Live(source))));
                waiting.push(job.done);
            }
            if self.database.is_saving() && self.commit(self.serialise(&documents)) {
                overtaken.extend(documents.into_keys());
                continue;
            }
            for (key, content) in documents {
                let _ = batches.send(Job::Save(key, content));
            }
        }
    }

    /// Returns whether it worked.
    fn commit_batch(&self, documents: &mut HashMap<Key, Content>) -> bool {
        let mut bodies = self.serialise(documents);
        let mut overtaken = self.overtaken.lock();
        for key in overtaken.drain() {
            bodies.remove(&key);
            match documents.get(&key) {
                Some(content @ Content::Live(_)) => bodies.extend(self.body(content).map(|body| (key, body))),
                _ => drop(documents.remove(&key)),
            }
        }
        self.commit(bodies)
    }

    fn serialise(&self, documents: &HashMap<Key, Content>) -> HashMap<Key, Option<String>> {
        documents.iter().filter_map(|(key, content)| Some((key.clone(), self.body(content)?))).collect()
    }

    /// The inner `None` deletes.
    fn body(&self, content: &Content) -> Option<Option<String>> {
        match content {
            Content::Live(source) => source.to_json(self.clocks.folder).ok().map(Some),
            Content::Json(body) => Some(Some(body.clone())),
            Content::Deleted => Some(None),
        }
    }

    fn commit(&self, mut bodies: HashMap<Key, Option<String>>) -> bool {
        if let Ok(reading) = serde_json::to_string(&self.clocks.reading()) {
            bodies.insert((Kind::Clock, CLOCK.into()), Some(reading));
        }
        let change = |((kind, name), body): (Key, _)| Change { kind, name: name.to_string(), body };
        self.database.write(&Vec::from_iter(bodies.into_iter().map(change)), self.clocks.stamp())
    }
}

impl BatchWriter {
    pub fn new(committer: Arc<Committer>) -> Self {
        Self { committer, unwritten: HashMap::default(), due: None, batch_for: BATCH_FOR }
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
                Job::Save(key, content) => {
                    self.unwritten.insert(key, content);
                    self.due.get_or_insert(Instant::now() + self.batch_for);
                }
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
        // Nobody waits for a disk that is failing. A checkpoint may be the last chance, so it tries anyway.
        let is_awaited = wants_checkpoint || !waiting.is_empty() && self.committer.database.is_saving();
        if !is_awaited && self.due.is_none_or(|due| due > Instant::now()) {
            return;
        }
        self.write();
        if wants_checkpoint {
            self.committer.database.empty_log();
        } else {
            drop(waiting);
            self.committer.database.checkpoint_if_due();
        }
    }

    fn write(&mut self) {
        let start = Instant::now();
        if self.committer.commit_batch(&mut self.unwritten) {
            self.unwritten.clear();
            self.due = None;
        } else {
            self.due = Some(Instant::now() + RETRY_AFTER);
        }
        // An origin with thousands of exits is slow to write, and must not take a core for it.
        self.batch_for = (start.elapsed() * 4).clamp(BATCH_FOR, RETRY_AFTER);
    }
}

const BATCH_FOR: Duration = Duration::from_millis(20);
const RETRY_AFTER: Duration = Duration::from_secs(5);
