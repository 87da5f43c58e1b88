//! What outlives a process. This crate keeps named JSON documents and does not know what they mean.

mod clients;
mod folder;
mod redis;
mod sqlite;

pub use clients::{ClientLock, Clients};
pub use folder::{Folder, FolderError, Owner, write_atomically};
pub use redis::{
    Delivery, Inbox, InstanceId, Redis, RedisAddress, RedisError, Replies, Step, StepReply, Stored, Timing,
};
pub use sqlite::{Change, Database, DatabaseError, Kind, Listed, Stamp};
