//! The state folder's database. Saving happens on a thread of its own, so that few requests wait for the disk.

mod database;
mod writer;

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use pace::ClockOffset;
use schema::Document;
use serde::Serialize;
use serde::de::DeserializeOwned;
use store::Kind;
use tokio::sync::oneshot;

pub use database::OpenError;
use database::SharedDatabase;
pub use writer::Persistent;
use writer::{CLOCK, Content, Job, Writer};

use crate::base::clock::Clock;

pub struct Store {
    jobs: mpsc::Sender<Job>,
    database: Arc<SharedDatabase>,
    clock: Clock,
    folder_clock: ClockOffset,
}

impl Store {
    /// For the folder's owner.
    pub fn open(folder: &Path) -> Result<Self, OpenError> {
        let (store, jobs) = Self::new(SharedDatabase::open(folder)?);
        let writer = Writer::new(store.database.clone(), store.clock, store.folder_clock);
        let thread = std::thread::Builder::new().name("store".into()).spawn(move || writer.run(&jobs));
        thread.map_err(|error| OpenError::new(folder, &error))?;
        Ok(store)
    }

    /// Reads what is stored and saves nothing.
    pub fn read_only(folder: &Path) -> Result<Self, OpenError> {
        Ok(Self::new(SharedDatabase::read_only(folder)?).0)
    }

    fn new(database: SharedDatabase) -> (Self, mpsc::Receiver<Job>) {
        let (jobs, receiver) = mpsc::channel();
        let mut store =
            Self { jobs, database: Arc::new(database), clock: Clock::start(), folder_clock: ClockOffset::NONE };
        store.folder_clock = store.clock.folder_offset(store.get(Kind::Clock, CLOCK).as_ref());
        (store, receiver)
    }

    pub(crate) fn clock(&self) -> Clock {
        self.clock
    }

    /// The clock that stored times are on.
    pub(crate) fn folder_clock(&self) -> ClockOffset {
        self.folder_clock
    }

    pub(crate) fn is_saving(&self) -> bool {
        self.database.is_saving()
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, kind: Kind, name: &str) -> Option<T> {
        self.parse(kind, name, &self.database.read(|database| database.get(kind, name))??)
    }

    pub(crate) fn all<T: DeserializeOwned>(&self, kind: Kind) -> Vec<(String, T)> {
        let rows = self.database.read(|database| database.latest(kind, u32::MAX)).unwrap_or_default();
        rows.into_iter()
            .filter_map(|(name, body)| self.parse(kind, &name, &body).map(|record| (name, record)))
            .collect()
    }

    pub(crate) fn has_any(&self, kind: Kind) -> bool {
        self.database.read(|database| database.latest(kind, 1)).is_some_and(|rows| !rows.is_empty())
    }

    pub(crate) fn origin(&self, name: &str) -> Result<Option<Document>, OpenError> {
        let body = self.database.try_read(|database| database.get(Kind::Origin, name))?.flatten();
        Ok(body.and_then(|body| self.parse_origin(name, &body)))
    }

    /// A start must fail on one, since what was not read may have been a hold or a spent budget.
    pub(crate) fn first_read_error(&self) -> Option<OpenError> {
        self.database.first_read_error()
    }

    /// The last saved first, with `None` for each that cannot be read.
    pub(crate) fn latest_origins(&self, limit: u32) -> Vec<(String, Option<Document>)> {
        let rows = self.database.read(|database| database.latest(Kind::Origin, limit)).unwrap_or_default();
        let parse = |(name, body): (String, String)| {
            let document = self.parse_origin(&name, &body);
            (name, document)
        };
        rows.into_iter().map(parse).collect()
    }

    pub(crate) fn origin_names(&self) -> Vec<String> {
        self.database.read(|database| database.names(Kind::Origin)).unwrap_or_default()
    }

    pub(crate) fn save(&self, kind: Kind, name: Arc<str>, record: &impl Serialize) {
        if let Ok(body) = serde_json::to_string(record) {
            self.send(Job::Save(kind, name, Content::Json(body)));
        }
    }

    /// `source` is read when it is written, so a burst of changes costs one write.
    pub(crate) fn save_soon(&self, kind: Kind, name: Arc<str>, source: Arc<dyn Persistent>) {
        self.send(Job::Save(kind, name, Content::Live(source)));
    }

    pub(crate) fn delete(&self, kind: Kind, name: Arc<str>) {
        self.send(Job::Save(kind, name, Content::Deleted));
    }

    pub(crate) fn prune(&self, kind: Kind, age: Duration, count: u32) {
        self.send(Job::Prune(kind, age, count));
    }

    /// Returns once all earlier changes would survive a crash, or have failed.
    pub(crate) async fn flush(&self) {
        self.wait_for(Job::Flush).await;
    }

    /// Like [`Self::flush`], for a request that should not wait out a stalled disk.
    pub(crate) async fn flush_briefly(&self) {
        let _ = tokio::time::timeout(BRIEF_FLUSH, self.flush()).await;
    }

    /// Like [`Self::flush`], and leaves the database's own file complete, so that a copy of it alone has everything.
    pub(crate) async fn checkpoint(&self) {
        self.wait_for(Job::Checkpoint).await;
    }

    /// All that is saved until the result is dropped goes into one transaction.
    pub(crate) async fn suspend_writes(&self) -> mpsc::Sender<()> {
        let ((begun, has_begun), (suspension, resumed)) = (oneshot::channel(), mpsc::channel());
        self.send(Job::Suspend(begun, resumed));
        let _ = has_begun.await;
        suspension
    }

    async fn wait_for(&self, job: fn(oneshot::Sender<()>) -> Job) {
        let (done, is_done) = oneshot::channel();
        self.send(job(done));
        let _ = is_done.await;
    }

    fn send(&self, job: Job) {
        // Only a read-only store has nobody listening.
        let _ = self.jobs.send(job);
    }

    fn parse<T: DeserializeOwned>(&self, kind: Kind, name: &str, body: &str) -> Option<T> {
        serde_json::from_str(body).inspect_err(|error| self.set_aside(kind, name, error)).ok()
    }

    fn parse_origin(&self, name: &str, body: &str) -> Option<Document> {
        let parsed = Document::from_json(body).inspect_err(|error| self.set_aside(Kind::Origin, name, error));
        let (document, lost) = parsed.ok()?;
        for schema::Unreadable { section, cause } in &lost {
            tracing::warn!(
                "The stored {section} of {name:?} cannot be read ({cause}). The rest is used, and a copy is kept."
            );
        }
        if !lost.is_empty() {
            self.database.quarantine(Kind::Origin, name);
        }
        Some(document)
    }

    fn set_aside(&self, kind: Kind, name: &str, error: &serde_json::Error) {
        tracing::warn!("What is stored about {name:?} cannot be read ({error}); it is kept, but not used.");
        if self.database.quarantine(kind, name) {
            self.delete(kind, name.into());
        }
    }
}

const BRIEF_FLUSH: Duration = Duration::from_secs(1);
