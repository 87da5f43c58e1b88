//! Export and import of what was learned. `pace` and `signal` decide what an origin gives and takes.

mod exit_names;
mod export;
mod file;
mod import;
mod report;

pub use file::{MAX_EXPORT_BYTES, parse_export};
pub use report::{ImportItem, ImportReport, ImportResult};
pub use schema::export::Export;
