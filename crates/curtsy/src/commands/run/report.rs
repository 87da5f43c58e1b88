//! The file of `run --report`.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use proxy::RunCounts;
use proxy::report::RunOrigins;
use serde::Serialize;

use crate::cli::Usage;

#[derive(Serialize)]
pub struct Report {
    pub exit_status: u8,
    pub seconds: f64,
    /// Requests a second over the whole run, without those that were turned away.
    pub rate: f64,
    /// For how long at least one request waited.
    pub waiting_seconds: f64,
    pub complete: bool,
    #[serde(flatten)]
    pub counts: RunCounts,
    #[serde(flatten)]
    pub origins: RunOrigins,
}

pub struct ReportFile {
    path: PathBuf,
    /// Kept open, since the reader of a pipe would take its closing for the end.
    _first: File,
}

impl ReportFile {
    /// Empties the file, so that an earlier run's report cannot pass for this one's.
    pub fn create(path: &Path) -> Result<Self, Usage> {
        let refuse = |error| Usage(format!("--report: cannot write {}: {error}", path.display()));
        Ok(Self { path: path.to_owned(), _first: File::create(path).map_err(refuse)? })
    }

    /// Opens it again, since the program may have replaced its folder. Appends, since it may be /dev/stdout.
    pub fn write(self, report: &Report) -> Result<()> {
        let write = || -> io::Result<()> {
            let text = serde_json::to_string_pretty(report)? + "\n";
            File::options().create(true).append(true).open(&self.path)?.write_all(text.as_bytes())
        };
        write().with_context(|| format!("cannot write the report to {}", self.path.display()))
    }
}
