//! The database in the state folder.

use std::path::{Path, PathBuf};
use std::{fs, io};

use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, TransactionBehavior, params};

pub struct Database {
    connection: Connection,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Origin,
    Exit,
    Budget,
    Clock,
    Groups,
    Robots,
    Server,
}

pub struct Change {
    pub kind: Kind,
    pub name: String,
    /// `None` deletes.
    pub body: Option<String>,
}

/// When a document was saved, in seconds on a clock of the caller's.
pub type Stamp = i64;

/// A document as it was when it was listed.
#[derive(Clone, Debug)]
pub struct Listed {
    pub name: String,
    pub saved_at: Stamp,
    row: i64,
}

#[derive(Debug, thiserror::Error)]
pub enum DatabaseError {
    #[error("it has format {0} and this release reads up to {VERSION}; upgrade curtsy, or set another `state_dir`")]
    Newer(usize),
    #[error("it is damaged ({0})")]
    Damaged(String),
    #[error(transparent)]
    Other(rusqlite::Error),
}

const FILE: &str = "curtsy.db";
/// Entry N takes format N to N + 1.
const MIGRATIONS: [&str; 2] = [
    "CREATE TABLE documents (
        kind TEXT NOT NULL, name TEXT NOT NULL, saved_at INTEGER NOT NULL, body TEXT NOT NULL, UNIQUE (kind, name)
    );
    CREATE INDEX documents_by_age ON documents (kind, saved_at)",
    // Documents tell their own format, and each is converted when it is next saved. The number keeps older releases out.
    "",
];
const VERSION: usize = MIGRATIONS.len();
/// A check reads about 200 MB a second. Damage in a larger file is found when it is met.
const MAX_CHECKED_BYTES: u64 = 64 << 20;
/// The log is cut back to this when it starts over, so a longer file means that a checkpoint is due.
const USUAL_LOG_BYTES: u64 = 4 << 20;
/// Only a log that never rests gets so long. A commit then makes the checkpoint itself.
const MAX_LOG_PAGES: u32 = 8000;

impl Database {
    pub fn path(folder: &Path) -> PathBuf {
        folder.join(FILE)
    }

    /// Creates or migrates the database. Only the folder's owner may.
    pub fn open(folder: &Path) -> Result<Self, DatabaseError> {
        // A connection that can write folds the log into the file as it closes, so look before taking one.
        if let Some(existing) = Self::read(folder)? {
            existing.check(folder)?;
        }
        let mut connection = Connection::open(Self::path(folder))?;
        // With a write-ahead log, a commit survives the death of the process without waiting for the disk.
        connection.execute_batch(&format!(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -512;
            PRAGMA journal_size_limit = {USUAL_LOG_BYTES}; PRAGMA wal_autocheckpoint = {MAX_LOG_PAGES}"
        ))?;
        let transaction = connection.transaction()?;
        migrate(&transaction)?;
        transaction.commit()?;
        Ok(Self { connection })
    }

    /// A further connection for the process that has it [`Self::open`]. Its reads and checkpoints wait for no write.
    pub fn open_beside(folder: &Path) -> Result<Option<Self>, DatabaseError> {
        let flags = OpenFlags::default().difference(OpenFlags::SQLITE_OPEN_CREATE);
        let connection = Connection::open_with_flags(Self::path(folder), flags)?;
        connection.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA cache_size = -256")?;
        Self::if_readable(connection)
    }

    /// Opens the database without changing it. `None` if nothing has been stored.
    pub fn read(folder: &Path) -> Result<Option<Self>, DatabaseError> {
        if !Self::path(folder).exists() {
            return Ok(None);
        }
        Self::if_readable(Connection::open_with_flags(Self::path(folder), OpenFlags::SQLITE_OPEN_READ_ONLY)?)
    }

    /// Opens the database when no file can grow. `None` if nothing has been stored. Only the folder's owner may.
    pub fn open_on_full_disk(folder: &Path) -> Result<Option<Self>, DatabaseError> {
        if !Self::path(folder).exists() {
            return Ok(None);
        }
        let connection = Connection::open(Self::path(folder))?;
        // The index of the log is then kept in memory, and not in a file beside it.
        connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
        Self::if_readable(connection)
    }

    fn if_readable(connection: Connection) -> Result<Option<Self>, DatabaseError> {
        match version(&connection)? {
            0 => Ok(None),
            1..=VERSION => Ok(Some(Self { connection })),
            newer => Err(DatabaseError::Newer(newer)),
        }
    }

    /// Renames a damaged database, with its log, and returns the new path.
    pub fn set_aside(folder: &Path) -> io::Result<PathBuf> {
        let name = |n| format!("{FILE}.damaged-{n}");
        let aside = (1..u32::MAX).map(name).find(|name| !folder.join(name).exists()).unwrap_or_default();
        for suffix in ["-wal", "-shm", ""] {
            match fs::rename(folder.join(format!("{FILE}{suffix}")), folder.join(format!("{aside}{suffix}"))) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        Ok(folder.join(aside))
    }

    /// All or nothing.
    pub fn write(&mut self, changes: &[Change], now: Stamp) -> Result<(), DatabaseError> {
        // SQLite waits for another writer only if the transaction has read nothing yet.
        let transaction = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // One that was opened on a full disk has not been migrated yet.
        migrate(&transaction)?;
        for Change { kind, name, body } in changes {
            match body {
                Some(body) => transaction
                    .prepare_cached(
                        "INSERT INTO documents VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET saved_at = ?3, body = ?4",
                    )?
                    .execute(params![kind.name(), name, now, body])?,
                None => transaction
                    .prepare_cached("DELETE FROM documents WHERE kind = ?1 AND name = ?2")?
                    .execute([kind.name(), name])?,
            };
        }
        Ok(transaction.commit()?)
    }

    pub fn is_checkpoint_due(folder: &Path) -> bool {
        fs::metadata(folder.join(format!("{FILE}-wal"))).is_ok_and(|log| log.len() > USUAL_LOG_BYTES)
    }

    /// Copies what it can from the write-ahead log into the database's own file, and keeps no writer waiting.
    pub fn checkpoint(&self) -> Result<(), DatabaseError> {
        Ok(self.connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)")?)
    }

    /// Moves everything from the write-ahead log into the database's own file.
    pub fn empty_log(&self) -> Result<(), DatabaseError> {
        Ok(self.connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?)
    }

    /// The oldest first, going on from `after`.
    pub fn saved_before(
        &self,
        kind: Kind,
        before: Stamp,
        after: Option<&Listed>,
        limit: u32,
    ) -> Result<Vec<Listed>, DatabaseError> {
        let mut query = self.connection.prepare_cached(
            "SELECT name, saved_at, rowid FROM documents
            WHERE kind = ?1 AND saved_at < ?2 AND (saved_at, rowid) > (?3, ?4) ORDER BY saved_at, rowid LIMIT ?5",
        )?;
        let (saved_at, row) = after.map_or((Stamp::MIN, 0), |last| (last.saved_at, last.row));
        let rows = query.query_map(params![kind.name(), before, saved_at, row, limit], |row| {
            Ok(Listed { name: text(row, 0)?, saved_at: row.get(1)?, row: row.get(2)? })
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    /// Deletes those of the documents that have not been saved since they were listed.
    pub fn delete_unchanged(&mut self, documents: &[Listed]) -> Result<(), DatabaseError> {
        let transaction = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for Listed { saved_at, row, .. } in documents {
            let sql = "DELETE FROM documents WHERE rowid = ?1 AND saved_at = ?2";
            transaction.prepare_cached(sql)?.execute([row, saved_at])?;
        }
        Ok(transaction.commit()?)
    }

    /// The stamp of the document that `n` others were saved after.
    pub fn nth_stamp(&self, kind: Kind, n: u32) -> Result<Option<Stamp>, DatabaseError> {
        let sql = "SELECT CAST(saved_at AS INTEGER) FROM documents WHERE kind = ?1
            ORDER BY saved_at DESC LIMIT 1 OFFSET ?2";
        Ok(self.connection.query_row(sql, params![kind.name(), n], |row| row.get(0)).optional()?)
    }

    /// In their order.
    pub fn names_after(&self, kind: Kind, after: &str, limit: u32) -> Result<Vec<String>, DatabaseError> {
        let sql = "SELECT name FROM documents WHERE kind = ?1 AND name > ?2 ORDER BY name LIMIT ?3";
        let mut query = self.connection.prepare_cached(sql)?;
        Ok(query.query_map(params![kind.name(), after, limit], |row| text(row, 0))?.collect::<Result<_, _>>()?)
    }

    pub fn get(&self, kind: Kind, name: &str) -> Result<Option<String>, DatabaseError> {
        let mut query = self.connection.prepare_cached("SELECT body FROM documents WHERE kind = ?1 AND name = ?2")?;
        Ok(query.query_row([kind.name(), name], |row| text(row, 0)).optional()?)
    }

    /// Names and bodies, the last saved first.
    pub fn latest(&self, kind: Kind, limit: u32) -> Result<Vec<(String, String)>, DatabaseError> {
        let sql = "SELECT name, body FROM documents WHERE kind = ?1 ORDER BY saved_at DESC LIMIT ?2";
        let mut query = self.connection.prepare(sql)?;
        let rows = query.query_map(params![kind.name(), limit], |row| Ok((text(row, 0)?, text(row, 1)?)))?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    /// Copies a document that cannot be understood to where no later save overwrites it.
    pub fn quarantine(&self, kind: Kind, name: &str) -> Result<(), DatabaseError> {
        let sql = "INSERT OR REPLACE INTO documents
            SELECT 'unreadable-' || kind, name, saved_at, body FROM documents WHERE kind = ?1 AND name = ?2";
        self.connection.execute(sql, [kind.name(), name])?;
        Ok(())
    }

    fn check(&self, folder: &Path) -> Result<(), DatabaseError> {
        if fs::metadata(Self::path(folder)).is_ok_and(|file| file.len() > MAX_CHECKED_BYTES) {
            return Ok(());
        }
        let verdict: String = self.connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        if verdict == "ok" { Ok(()) } else { Err(DatabaseError::Damaged(verdict.replace('\n', " "))) }
    }
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::Origin => "origin",
            Self::Exit => "exit",
            Self::Budget => "budget",
            Self::Clock => "clock",
            Self::Groups => "groups",
            Self::Robots => "robots",
            Self::Server => "server",
        }
    }
}

impl DatabaseError {
    /// Whether the disk is full or failing, which may pass.
    pub fn is_about_the_disk(&self) -> bool {
        matches!(self, Self::Other(error)
            if matches!(error.sqlite_error_code(), Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure)))
    }
}

impl From<rusqlite::Error> for DatabaseError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Self::Damaged(error.to_string()),
            _ => Self::Other(error),
        }
    }
}

fn migrate(connection: &Connection) -> rusqlite::Result<()> {
    for (from, migration) in MIGRATIONS.iter().enumerate().skip(version(connection)?) {
        connection.execute_batch(&format!("{migration}; PRAGMA user_version = {}", from + 1))?;
    }
    Ok(())
}

fn version(connection: &Connection) -> rusqlite::Result<usize> {
    connection.query_row("PRAGMA user_version", [], |row| row.get::<_, i32>(0)).map(|n| n.unsigned_abs() as usize)
}

/// One mangled document must not make its neighbours unreadable.
fn text(row: &rusqlite::Row<'_>, column: usize) -> rusqlite::Result<String> {
    Ok(String::from_utf8_lossy(row.get_ref(column)?.as_bytes().unwrap_or_default()).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn put(name: &str, body: Option<&str>) -> Change {
        Change { kind: Kind::Origin, name: name.into(), body: body.map(Into::into) }
    }

    #[test]
    fn documents_are_replaced_deleted_and_kept_as_text() {
        let dir = tempfile::tempdir().unwrap();
        let hostile = "'; DROP TABLE documents; --";
        let changes = [put(hostile, Some("1")), put("b", Some("2")), put(hostile, Some("3")), put("b", None)];
        Database::open(dir.path()).unwrap().write(&changes, 0).unwrap();

        let database = Database::open(dir.path()).unwrap();
        assert_eq!(database.latest(Kind::Origin, 9).unwrap(), [(hostile.to_owned(), "3".to_owned())]);
        assert_eq!(database.get(Kind::Exit, hostile).unwrap(), None);
    }

    #[test]
    fn old_documents_are_listed_in_pages_and_one_that_is_saved_meanwhile_is_not_deleted() {
        let dir = tempfile::tempdir().unwrap();
        let mut database = Database::open(dir.path()).unwrap();
        let other_kind = Change { kind: Kind::Robots, ..put("a", Some("1")) };
        database.write(&[put("a", Some("1")), other_kind, put("b", Some("1")), put("c", Some("1"))], 10).unwrap();
        database.write(&[put("new", Some("1"))], 20).unwrap();

        let mut old = database.saved_before(Kind::Origin, 20, None, 2).unwrap();
        old.extend(database.saved_before(Kind::Origin, 20, old.last(), 2).unwrap());
        assert_eq!(Vec::from_iter(old.iter().map(|listed| &listed.name)), ["a", "b", "c"]);
        database.write(&[put("b", Some("2"))], 20).unwrap();
        database.delete_unchanged(&old).unwrap();
        assert_eq!(database.names_after(Kind::Origin, "", 9).unwrap(), ["b", "new"]);
        assert_eq!(database.names_after(Kind::Robots, "", 9).unwrap(), ["a"]);
    }

    #[test]
    fn a_newer_format_is_refused_untouched() {
        let dir = tempfile::tempdir().unwrap();
        Database::open(dir.path()).unwrap().connection.execute_batch("PRAGMA user_version = 99").unwrap();
        let before = fs::read(Database::path(dir.path())).unwrap();
        assert!(matches!(Database::open(dir.path()), Err(DatabaseError::Newer(99))));
        assert_eq!(fs::read(Database::path(dir.path())).unwrap(), before);
    }

    #[test]
    fn damage_anywhere_is_noticed_and_each_damaged_file_is_kept() {
        let dir = tempfile::tempdir().unwrap();
        let mut kept = Vec::new();
        for offset in [0, 4096, 8192] {
            Database::open(dir.path()).unwrap().write(&[put("a", Some("1"))], 0).unwrap();
            let mut bytes = fs::read(Database::path(dir.path())).unwrap();
            bytes[offset..offset + 64].fill(0xAB);
            fs::write(Database::path(dir.path()), &bytes).unwrap();
            assert!(matches!(Database::open(dir.path()), Err(DatabaseError::Damaged(_))), "at {offset}");
            kept.push((Database::set_aside(dir.path()).unwrap(), bytes));
        }
        for (path, bytes) in kept {
            assert_eq!(fs::read(path).unwrap(), bytes);
        }
    }
}
