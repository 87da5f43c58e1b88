//! The connections to the database, and what happens when the disk is full or the file is damaged.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use store::{Change, Database, DatabaseError, Kind, Listed, Stamp};

pub struct SharedDatabase {
    folder: PathBuf,
    /// `None` while there is no file and none can be made.
    writer: Connection,
    /// These wait for no write. One that is `None` leaves its work to the writer, whose lock is taken first.
    lookups: [Connection; LOOKUPS_AT_ONCE],
    scans: Connection,
    is_saving: AtomicBool,
    first_read_error: OnceLock<OpenError>,
}

type Connection = Mutex<Option<Database>>;

/// Which connections a read takes, so that a request never waits for a long one.
#[derive(Clone, Copy)]
pub enum Reader {
    /// One document, for a request.
    Lookup,
    /// Many documents, or one of many.
    Scan,
}

pub const LOOKUPS_AT_ONCE: usize = 2;

#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot open {}: {cause}", .path.display())]
pub struct OpenError {
    path: PathBuf,
    cause: String,
}

impl SharedDatabase {
    /// Fails if there is a database that cannot be read, since running without it could send inside a stored hold.
    pub fn open(folder: &Path) -> Result<Self, OpenError> {
        match open_or_replace(folder) {
            Err(error) if error.is_about_the_disk() => {
                tracing::warn!(
                    "Cannot write to {}: {error}. Nothing is saved until it can be.",
                    Database::path(folder).display()
                );
                Self::new(folder, Database::open_on_full_disk(folder))
            }
            opened => Self::new(folder, opened.map(Some)).inspect(Self::open_readers),
        }
    }

    pub fn read_only(folder: &Path) -> Result<Self, OpenError> {
        Self::new(folder, Database::read(folder))
    }

    fn new(folder: &Path, opened: Result<Option<Database>, DatabaseError>) -> Result<Self, OpenError> {
        let writer = Mutex::new(opened.map_err(|error| OpenError::new(folder, &error))?);
        let (lookups, scans, first_read_error) = Default::default();
        Ok(Self { folder: folder.to_owned(), writer, lookups, scans, is_saving: true.into(), first_read_error })
    }

    pub fn is_saving(&self) -> bool {
        self.is_saving.load(Relaxed)
    }

    /// `None` if there is no database, or a damaged one, which the next write replaces.
    pub fn try_read<T>(
        &self,
        reader: Reader,
        query: impl FnOnce(&Database) -> Result<T, DatabaseError>,
    ) -> Result<Option<T>, OpenError> {
        let error = match self.with_reader(reader, query).transpose() {
            Ok(found) => return Ok(found),
            Err(error) => error,
        };
        tracing::warn!("Cannot read {}: {error}", Database::path(&self.folder).display());
        if let DatabaseError::Damaged(_) = error {
            return Ok(None);
        }
        let error = OpenError::new(&self.folder, &error);
        self.first_read_error.get_or_init(|| error.clone());
        Err(error)
    }

    /// Like [`Self::try_read`], but an error shows only in the log and in [`Self::first_read_error`].
    pub fn read<T>(&self, reader: Reader, query: impl FnOnce(&Database) -> Result<T, DatabaseError>) -> Option<T> {
        self.try_read(reader, query).ok()?
    }

    pub fn first_read_error(&self) -> Option<OpenError> {
        self.first_read_error.get().cloned()
    }

    /// Returns whether the copy was made.
    pub fn quarantine(&self, kind: Kind, name: &str) -> bool {
        self.writer.lock().as_ref().is_some_and(|database| database.quarantine(kind, name).is_ok())
    }

    /// Returns whether it worked.
    pub fn delete_unchanged(&self, documents: &[Listed]) -> bool {
        has_tidied(self.writer.lock().as_mut().map(|database| database.delete_unchanged(documents)))
    }

    /// It waits for the disk, and writes go on meanwhile.
    pub fn checkpoint_if_due(&self) {
        if Database::is_checkpoint_due(&self.folder) {
            has_tidied(self.with_reader(Reader::Scan, Database::checkpoint));
        }
    }

    pub fn empty_log(&self) {
        // The slow part comes first, while writes can go on.
        has_tidied(self.with_reader(Reader::Scan, Database::checkpoint));
        has_tidied(self.writer.lock().as_ref().map(Database::empty_log));
    }

    /// Returns whether it worked. The log says when saving stops working, and when it works again.
    pub fn write(&self, changes: &[Change], now: Stamp) -> bool {
        let result = self.commit(changes, now);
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
        result.is_ok()
    }

    /// For a lookup whose thread has died.
    pub fn unreadable(&self) -> OpenError {
        OpenError { path: Database::path(&self.folder), cause: "the thread that reads it has died".into() }
    }

    fn commit(&self, changes: &[Change], now: Stamp) -> Result<(), DatabaseError> {
        let mut writer = self.writer.lock();
        let damage = match writer.as_mut().map(|database| database.write(changes, now)) {
            Some(Ok(())) => return Ok(()),
            Some(Err(error)) if error.is_about_the_disk() => return Err(error),
            Some(Err(DatabaseError::Damaged(why))) => Some(why),
            _ => None,
        };
        if let Some(why) = damage {
            self.close_readers();
            *writer = None;
            set_aside(&self.folder, &why);
        }
        // The readers stay in use until this has worked, since another program's lock can make it wait.
        let database = writer.insert(open_or_replace(&self.folder)?);
        self.open_readers();
        database.write(changes, now)
    }

    fn with_reader<T>(&self, reader: Reader, work: impl FnOnce(&Database) -> T) -> Option<T> {
        let connection = match reader {
            Reader::Lookup => self.lookups.iter().find_map(Mutex::try_lock).unwrap_or_else(|| self.lookups[0].lock()),
            Reader::Scan => self.scans.lock(),
        };
        if let Some(database) = &*connection {
            return Some(work(database));
        }
        drop(connection);
        self.writer.lock().as_ref().map(work)
    }

    fn open_readers(&self) {
        for reader in self.lookups.iter().chain([&self.scans]) {
            *reader.lock() = Database::open_beside(&self.folder).ok().flatten();
        }
    }

    fn close_readers(&self) {
        for reader in self.lookups.iter().chain([&self.scans]) {
            *reader.lock() = None;
        }
    }
}

impl OpenError {
    pub(super) fn new(folder: &Path, cause: &dyn std::error::Error) -> Self {
        Self { path: Database::path(folder), cause: cause.to_string() }
    }
}

/// For work whose failure loses nothing.
fn has_tidied(result: Option<Result<(), DatabaseError>>) -> bool {
    if let Some(Err(error)) = &result {
        tracing::debug!("Cannot tidy the database: {error}");
    }
    matches!(result, Some(Ok(())))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lookup_waits_for_no_write_and_no_scan_even_after_a_damaged_file_was_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let database = SharedDatabase::open(folder.path()).unwrap();
        let put = |body: &str| [Change { kind: Kind::Origin, name: "a".into(), body: Some(body.into()) }];
        let look_up = || {
            let _busy = (database.writer.lock(), database.scans.lock(), database.lookups[0].lock());
            assert!(database.lookups[1].lock().is_some());
            database.read(Reader::Lookup, |database| database.get(Kind::Origin, "a")).flatten()
        };
        assert!(database.write(&put("1"), 0));
        assert_eq!(look_up().unwrap(), "1");

        database.empty_log();
        std::fs::write(Database::path(folder.path()), [0xAB; 16_384]).unwrap();
        *database.writer.lock() = None;
        assert!(database.write(&put("2"), 0));
        assert_eq!(look_up().unwrap(), "2");
    }
}
