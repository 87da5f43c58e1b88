//! The state folder's database. It is read and written on threads of its own, and few requests wait for the disk.

mod clocks;
mod database;
mod lookups;
mod sweep;
mod writer;

use std::io;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use pace::ClockOffset;
use schema::Document;
use serde::Serialize;
use serde::de::DeserializeOwned;
use store::Kind;
use tokio::sync::oneshot;

use clocks::{CLOCK, Clocks};
use database::SharedDatabase;
pub use database::{OpenError, Reader};
use lookups::Lookups;
use writer::{BatchWriter, Committer, Content, Job, UrgentJob};
pub use writer::{Key, Persistent};

use crate::base::clock::Clock;
use crate::base::watchdog::Watchdog;

pub struct Store {
    jobs: mpsc::Sender<Job>,
    urgent_jobs: mpsc::Sender<UrgentJob>,
    lookups: Lookups,
    database: Arc<SharedDatabase>,
    clocks: Clocks,
    watchdog: Watchdog,
}

type Queues = (mpsc::Receiver<Job>, mpsc::Receiver<UrgentJob>);

impl Store {
    /// For the folder's owner.
    pub fn open(folder: &Path) -> Result<Self, OpenError> {
        let no_thread = |error| OpenError::new(folder, &error);
        let (store, queues) = Self::new(SharedDatabase::open(folder)?).map_err(no_thread)?;
        store.start_writers(queues).map_err(no_thread)?;
        Ok(store)
    }

    /// Reads what is stored and saves nothing.
    pub fn read_only(folder: &Path) -> Result<Self, OpenError> {
        Ok(Self::new(SharedDatabase::read_only(folder)?).map_err(|error| OpenError::new(folder, &error))?.0)
    }

    fn new(database: SharedDatabase) -> io::Result<(Self, Queues)> {
        let ((jobs, queue), (urgent_jobs, urgent_queue)) = (mpsc::channel(), mpsc::channel());
        let (database, watchdog, clocks) = (Arc::new(database), Watchdog::default(), Clocks::resume(None, None));
        let mut store = Self { jobs, urgent_jobs, lookups: Lookups::start(&watchdog)?, database, clocks, watchdog };
        let saved_at = store.database.read(Reader::Scan, |database| database.nth_stamp(Kind::Clock, 0)).flatten();
        store.clocks = Clocks::resume(store.get(Kind::Clock, CLOCK).as_ref(), saved_at);
        Ok((store, (queue, urgent_queue)))
    }

    fn start_writers(&self, (queue, urgent_queue): Queues) -> io::Result<()> {
        let committer = Arc::new(Committer::new(self.database.clone(), self.clocks));
        let (batches, jobs) = (BatchWriter::new(committer.clone()), self.jobs.clone());
        self.watchdog.spawn_thread("store", SAVES, move || batches.run(&queue))?;
        self.watchdog.spawn_thread("store-urgent", SAVES, move || committer.run_urgent(&urgent_queue, &jobs))
    }

    pub(crate) fn clock(&self) -> Clock {
        self.clocks.process
    }

    /// The clock that stored times are on.
    pub(crate) fn folder_clock(&self) -> ClockOffset {
        self.clocks.folder
    }

    pub(crate) fn watchdog(&self) -> Watchdog {
        self.watchdog.clone()
    }

    /// Runs `read`, which reads a document or two, for a request.
    pub(crate) async fn look_up<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, OpenError> {
        self.lookups.run(read).await.ok_or_else(|| self.database.unreadable())
    }

    pub(crate) fn is_saving(&self) -> bool {
        self.database.is_saving()
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, kind: Kind, name: &str) -> Option<T> {
        self.parse(kind, name, &self.database.read(Reader::Lookup, |database| database.get(kind, name))??)
    }

    pub(crate) fn all<T: DeserializeOwned>(&self, kind: Kind) -> Vec<(String, T)> {
        let rows = self.database.read(Reader::Scan, |database| database.latest(kind, u32::MAX)).unwrap_or_default();
        rows.into_iter()
            .filter_map(|(name, body)| self.parse(kind, &name, &body).map(|record| (name, record)))
            .collect()
    }

    pub(crate) fn has_any(&self, kind: Kind) -> bool {
        self.database.read(Reader::Scan, |database| database.latest(kind, 1)).is_some_and(|rows| !rows.is_empty())
    }

    pub(crate) fn origin(&self, name: &str, reader: Reader) -> Result<Option<Document>, OpenError> {
        let body = self.database.try_read(reader, |database| database.get(Kind::Origin, name))?.flatten();
        Ok(body.and_then(|body| self.parse_origin(name, &body)))
    }

    /// `None` unless all of it can be read. It logs nothing, and sets nothing aside.
    pub(crate) fn origin_if_sound(&self, name: &str) -> Option<Document> {
        let body = self.database.read(Reader::Scan, |database| database.get(Kind::Origin, name))??;
        let (document, lost) = Document::from_json(&body).ok()?;
        lost.is_empty().then_some(document)
    }

    /// A start must fail on one, since what was not read may have been a hold or a spent budget.
    pub(crate) fn first_read_error(&self) -> Option<OpenError> {
        self.database.first_read_error()
    }

    /// The last saved first, with `None` for each that cannot be read.
    pub(crate) fn latest_origins(&self, limit: u32) -> Vec<(String, Option<Document>)> {
        let rows =
            self.database.read(Reader::Scan, |database| database.latest(Kind::Origin, limit)).unwrap_or_default();
        let parse = |(name, body): (String, String)| {
            let document = self.parse_origin(&name, &body);
            (name, document)
        };
        rows.into_iter().map(parse).collect()
    }

    /// Reads them in pages, since the log cannot start over during a read.
    pub(crate) fn origin_names(&self) -> Vec<String> {
        let mut names = Vec::<String>::new();
        loop {
            let after = names.last().map_or("", String::as_str);
            let page = self.database.read(Reader::Scan, |database| database.names_after(Kind::Origin, after, PAGE));
            // A name that is not UTF-8 can sort before the page that it ends.
            match page.filter(|page| page.last().is_some_and(|last| last.as_str() > after)) {
                Some(page) => names.extend(page),
                None => return names,
            }
        }
    }

    pub(crate) fn save(&self, kind: Kind, name: Arc<str>, record: &impl Serialize) {
        if let Ok(body) = serde_json::to_string(record) {
            self.send(Job::Save((kind, name), Content::Json(body)));
        }
    }

    /// `source` is read when it is written, so a burst of changes costs one write.
    pub(crate) fn save_soon(&self, kind: Kind, name: Arc<str>, source: Arc<dyn Persistent>) {
        self.send(Job::Save((kind, name), Content::Live(source)));
    }

    pub(crate) fn delete(&self, kind: Kind, name: Arc<str>) {
        self.send(Job::Save((kind, name), Content::Deleted));
    }

    /// Returns once these documents would survive a crash, or have failed. They must be quick to serialise.
    pub(crate) async fn save_now(&self, documents: Vec<(Key, Arc<dyn Persistent>)>) {
        // Requests do not wait for a disk that is failing.
        if !self.is_saving() {
            for (key, source) in documents {
                self.send(Job::Save(key, Content::Live(source)));
            }
            return;
        }
        let (done, is_done) = oneshot::channel();
        let _ = self.urgent_jobs.send(UrgentJob { documents, done });
        let _ = is_done.await;
    }

    /// Returns once all earlier changes would survive a crash, or have failed.
    pub(crate) async fn flush(&self) {
        self.wait_for(Job::Flush).await;
    }

    /// Like [`Self::flush`], for a caller that should not wait out a stalled disk.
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

pub const BRIEF_FLUSH: Duration = Duration::from_secs(1);
const PAGE: u32 = 2000;
const SAVES: &str = "writes the database";

#[cfg(test)]
mod tests;
