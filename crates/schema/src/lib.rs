//! The formats that curtsy stores in SQLite and Redis, and that the instances of a fleet exchange.
//!
//! These types are plain data, and nothing else in the workspace is serialised for storage. The working types convert
//! to and from them, so those can be renamed and rearranged freely.
//!
//! The JSON name of a field here never changes, and a new field is optional. Anything more needs a new version of its
//! section, and a conversion from the old one. `tests/fixtures` keeps a sample of each format.
//!
//! Rates are requests per second. Names of signals, phases and the like are text, so that an unknown one does not make
//! its neighbours unreadable.

pub mod commitments;
mod document;
pub mod export;
pub mod format1;
mod format2;
pub mod history;
pub mod learned;
mod lenient;
pub mod message;
pub mod pages;
pub mod records;
mod time;
pub mod working;

pub use document::{Document, Pacing, Unreadable};
pub use time::Time;
