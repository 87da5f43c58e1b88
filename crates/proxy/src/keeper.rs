//! Saves state as it changes, on a thread of its own, so that no request waits for the disk.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use store::{Change, Database, DatabaseError, Kind};
use tokio::sync::oneshot;

use crate::budget::Account;
use crate::clock::Clock;
use crate::site::Site;

pub struct Keeper {
    chores: mpsc::Sender<Chore>,
    shelf: Arc<Shelf>,
    clock: Clock,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot open {}: {cause}", .path.display())]
pub struct OpenError {
    path: PathBuf,
    cause: String,
}

struct Shelf {
    folder: PathBuf,
    /// `None` while it cannot be opened.
    database: Mutex<Option<Database>>,
    is_saving: AtomicBool,
}

enum Chore {
    Save((Kind, Arc<str>), Item),
    /// Answered once all earlier chores are on disk, or have failed.
    Flush(oneshot::Sender<()>),
}

/// Sites and accounts are read when they are written, so a burst of changes costs one write.
enum Item {
    Site(Arc<Site>),
    Account(Arc<Account>),
    Body(Option<String>),
}

const CLOCK: &str = "clock";
const GATHER_FOR: Duration = Duration::from_millis(20);
const RETRY_AFTER: Duration = Duration::from_secs(5);

impl Keeper {
    /// For the folder's owner.
    pub fn open(folder: &Path) -> Result<Self, OpenError> {
        let database = match open_or_replace(folder) {
            Err(error) if error.is_about_the_disk() => {
                tracing::warn!("{}. Running without what it holds until it can be.", OpenError::new(folder, &error));
                Database::read(folder).ok().flatten()
            }
            opened => Some(opened.map_err(|error| OpenError::new(folder, &error))?),
        };
        let (keeper, chores) = Self::new(folder, database);
        let (shelf, clock) = (keeper.shelf.clone(), keeper.clock);
        let writer = std::thread::Builder::new().name("keeper".into()).spawn(move || shelf.work(&chores, clock));
        writer.map_err(|error| OpenError::new(folder, &error))?;
        Ok(keeper)
    }

    /// Reads what is stored and saves nothing.
    pub fn read_only(folder: &Path) -> Result<Self, OpenError> {
        Ok(Self::new(folder, Database::read(folder).map_err(|error| OpenError::new(folder, &error))?).0)
    }

    fn new(folder: &Path, database: Option<Database>) -> (Self, mpsc::Receiver<Chore>) {
        let shelf =
            Arc::new(Shelf { folder: folder.to_owned(), database: Mutex::new(database), is_saving: true.into() });
        let clock = Clock::start(shelf.get(Kind::Clock, CLOCK).as_ref());
        let (chores, inbox) = mpsc::channel();
        (Self { chores, shelf, clock }, inbox)
    }

    /// Carries on from the last save.
    pub fn clock(&self) -> Clock {
        self.clock
    }

    pub fn is_saving(&self) -> bool {
        self.shelf.is_saving.load(Relaxed)
    }

    pub fn get<T: DeserializeOwned>(&self, kind: Kind, name: &str) -> Option<T> {
        self.shelf.get(kind, name)
    }

    /// The last saved first, with `None` for each that cannot be read.
    pub fn latest<T: DeserializeOwned>(&self, kind: Kind, limit: u32) -> Vec<(String, Option<T>)> {
        let rows = self.shelf.read(|database| database.latest(kind, limit)).unwrap_or_default();
        let parse = |(name, body): (String, String)| {
            let document = self.shelf.parse(kind, &name, &body);
            (name, document)
        };
        rows.into_iter().map(parse).collect()
    }

    pub fn save_site(&self, site: Arc<Site>) {
        self.order(Kind::Origin, site.name.clone(), Item::Site(site));
    }

    pub fn save_account(&self, account: &Arc<Account>) {
        self.order(Kind::Budget, account.key.clone(), Item::Account(account.clone()));
    }

    pub fn save(&self, kind: Kind, name: Arc<str>, document: &impl Serialize) {
        if let Ok(body) = serde_json::to_string(document) {
            self.order(kind, name, Item::Body(Some(body)));
        }
    }

    pub fn delete(&self, kind: Kind, name: Arc<str>) {
        self.order(kind, name, Item::Body(None));
    }

    pub async fn flush(&self) {
        let (done, is_done) = oneshot::channel();
        let _ = self.chores.send(Chore::Flush(done));
        let _ = is_done.await;
    }

    fn order(&self, kind: Kind, name: Arc<str>, item: Item) {
        // Only a read-only keeper has nobody listening.
        let _ = self.chores.send(Chore::Save((kind, name), item));
    }
}

impl Shelf {
    fn get<T: DeserializeOwned>(&self, kind: Kind, name: &str) -> Option<T> {
        self.parse(kind, name, &self.read(|database| database.get(kind, name))??)
    }

    fn read<T>(&self, query: impl FnOnce(&Database) -> Result<T, DatabaseError>) -> Option<T> {
        let result = query(self.database.lock().as_ref()?);
        result
            .inspect_err(|error| tracing::warn!("Cannot read {}: {error}", Database::path(&self.folder).display()))
            .ok()
    }

    fn parse<T: DeserializeOwned>(&self, kind: Kind, name: &str, body: &str) -> Option<T> {
        let set_aside = |error: &serde_json::Error| {
            tracing::warn!("What is stored about {name:?} cannot be read ({error}); it is kept, but not used.");
            let _ = self.database.lock().as_ref().map(|database| database.quarantine(kind, name));
        };
        serde_json::from_str(body).inspect_err(set_aside).ok()
    }

    fn work(&self, chores: &mpsc::Receiver<Chore>, clock: Clock) {
        let (mut pending, mut due) = (HashMap::default(), None::<Instant>);
        let mut gather_for = GATHER_FOR;
        loop {
            let first = match due {
                Some(due) => chores.recv_timeout(due.saturating_duration_since(Instant::now())),
                None => chores.recv().map_err(Into::into),
            };
            if matches!(first, Err(mpsc::RecvTimeoutError::Disconnected)) {
                return;
            }
            let mut waiting = Vec::new();
            for chore in first.into_iter().chain(chores.try_iter()) {
                match chore {
                    Chore::Save(key, item) => drop(pending.insert(key, item)),
                    Chore::Flush(done) => waiting.push(done),
                }
            }
            let now = Instant::now();
            let is_awaited = !waiting.is_empty() && self.is_saving.load(Relaxed);
            if is_awaited || *due.get_or_insert(now + gather_for) <= now {
                due = self.write(&mut pending, clock).is_err().then(|| now + RETRY_AFTER);
                // An origin with thousands of exits is slow to write, and must not take a core for it.
                gather_for = GATHER_FOR.max(now.elapsed() * 4);
            }
        }
    }

    fn write(&self, pending: &mut HashMap<(Kind, Arc<str>), Item>, clock: Clock) -> Result<(), DatabaseError> {
        let reading = Item::Body(serde_json::to_string(&clock.reading()).ok());
        pending.insert((Kind::Clock, CLOCK.into()), reading);
        let change = |((kind, name), item): (&(Kind, Arc<str>), &Item)| {
            let body = match item {
                Item::Site(site) => Some(site.to_json().ok()?),
                Item::Account(account) => Some(serde_json::to_string(&*account.balance.lock()).ok()?),
                Item::Body(body) => body.clone(),
            };
            Some(Change { kind: *kind, name: name.to_string(), body })
        };
        let result = self.commit(&pending.iter().filter_map(change).collect::<Vec<_>>());
        let path = Database::path(&self.folder);
        match (&result, self.is_saving.swap(result.is_ok(), Relaxed)) {
            (Err(error), true) => {
                tracing::warn!(
                    "Cannot save to {}: {error}. Traffic goes on, but a restart would forget.",
                    path.display()
                );
            }
            (Ok(()), false) => tracing::info!("Saving to {} again.", path.display()),
            _ => {}
        }
        result.map(|()| pending.clear())
    }

    fn commit(&self, changes: &[Change]) -> Result<(), DatabaseError> {
        let mut database = self.database.lock();
        match database.as_mut().map(|database| database.write(changes)) {
            Some(Ok(())) => return Ok(()),
            Some(Err(error)) if error.is_about_the_disk() => return Err(error),
            Some(Err(DatabaseError::Damaged(why))) => {
                *database = None;
                set_aside(&self.folder, &why);
            }
            _ => {}
        }
        database.insert(open_or_replace(&self.folder)?).write(changes)
    }
}

impl OpenError {
    fn new(folder: &Path, cause: &dyn std::error::Error) -> Self {
        Self { path: Database::path(folder), cause: cause.to_string() }
    }
}

fn open_or_replace(folder: &Path) -> Result<Database, DatabaseError> {
    match Database::open(folder) {
        Err(DatabaseError::Damaged(why)) => {
            set_aside(folder, &why);
            Database::open(folder)
        }
        opened => opened,
    }
}

fn set_aside(folder: &Path, why: &str) {
    match Database::set_aside(folder) {
        Ok(path) => tracing::warn!(
            "The database is damaged ({why}). It is kept as {}; sites will be measured anew.",
            path.display()
        ),
        Err(error) => tracing::warn!("The database is damaged ({why}), and cannot be set aside: {error}"),
    }
}
