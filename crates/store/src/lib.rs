//! What outlives a process. This crate keeps named JSON documents and does not know what they mean.

mod folder;
mod sqlite;

pub use folder::{Folder, FolderError, Owner, Visit, write_atomically};
pub use sqlite::{Change, Database, DatabaseError, Kind};
