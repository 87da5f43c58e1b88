//! The one connection to the database, and what happens when the disk is full or the file is damaged.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use store::{Change, Database, DatabaseError, Kind};

pub struct SharedDatabase {
    folder: PathBuf,
    /// `None` while there is no file and none can be made.
    connection: Mutex<Option<Database>>,
    is_saving: AtomicBool,
    first_read_error: OnceLock<OpenError>,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot open {}: {cause}", .path.display())]
pub struct OpenError {
    path: PathBuf,
    cause: String,
}

impl SharedDatabase {
    /// Fails if there is a database that cannot be read, since running without it could send inside a stored hold.
    pub fn open(folder: &Path) -> Result<Self, OpenError> {
        let opened = match open_or_replace(folder) {
            Err(error) if error.is_about_the_disk() => {
                tracing::warn!(
                    "Cannot write to {}: {error}. Nothing is saved until it can be.",
                    Database::path(folder).display()
                );
                Database::open_on_full_disk(folder)
            }
            opened => opened.map(Some),
        };
        Self::new(folder, opened)
    }

    pub fn read_only(folder: &Path) -> Result<Self, OpenError> {
        Self::new(folder, Database::read(folder))
    }

    fn new(folder: &Path, opened: Result<Option<Database>, DatabaseError>) -> Result<Self, OpenError> {
        let connection = Mutex::new(opened.map_err(|error| OpenError::new(folder, &error))?);
        Ok(Self { folder: folder.to_owned(), connection, is_saving: true.into(), first_read_error: OnceLock::new() })
    }

    pub fn is_saving(&self) -> bool {
        self.is_saving.load(Relaxed)
    }

    /// `None` if there is no database, or a damaged one, which the next write replaces.
    pub fn try_read<T>(
        &self,
        query: impl FnOnce(&Database) -> Result<T, DatabaseError>,
    ) -> Result<Option<T>, OpenError> {
        let error = match self.connection.lock().as_ref().map(query).transpose() {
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
    pub fn read<T>(&self, query: impl FnOnce(&Database) -> Result<T, DatabaseError>) -> Option<T> {
        self.try_read(query).ok()?
    }

    pub fn first_read_error(&self) -> Option<OpenError> {
        self.first_read_error.get().cloned()
    }

    /// Returns whether the copy was made.
    pub fn quarantine(&self, kind: Kind, name: &str) -> bool {
        self.connection.lock().as_ref().is_some_and(|database| database.quarantine(kind, name).is_ok())
    }

    /// For work whose failure loses nothing.
    pub fn maintain(&self, work: impl FnOnce(&Database) -> Result<(), DatabaseError>) {
        if let Some(Err(error)) = self.connection.lock().as_ref().map(work) {
            tracing::debug!("Cannot tidy the database: {error}");
        }
    }

    /// Returns whether it worked. The log says when saving stops working, and when it works again.
    pub fn write(&self, changes: &[Change]) -> bool {
        let result = self.commit(changes);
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

    fn commit(&self, changes: &[Change]) -> Result<(), DatabaseError> {
        let mut connection = self.connection.lock();
        match connection.as_mut().map(|database| database.write(changes)) {
            Some(Ok(())) => return Ok(()),
            Some(Err(error)) if error.is_about_the_disk() => return Err(error),
            Some(Err(DatabaseError::Damaged(why))) => {
                *connection = None;
                set_aside(&self.folder, &why);
            }
            _ => {}
        }
        connection.insert(open_or_replace(&self.folder)?).write(changes)
    }
}

impl OpenError {
    pub(super) fn new(folder: &Path, cause: &dyn std::error::Error) -> Self {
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
