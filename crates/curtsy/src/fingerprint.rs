//! The file in the state folder against which `run` and `probe` check their settings.

use std::path::{Path, PathBuf};
use std::{fs, io};

use configuration::{Fingerprint, TrafficSettings};
use store::Owner;

/// The running proxy's side: keeps the file in step with its settings.
pub struct FingerprintFile {
    path: PathBuf,
    at_start: Fingerprint,
}

const FILE_NAME: &str = "settings.json";

impl FingerprintFile {
    /// `id` is that of the folder's [`Owner`], and salts the digests.
    pub fn create(folder: &Path, id: u64, settings: &TrafficSettings) -> Self {
        let file = Self { path: folder.join(FILE_NAME), at_start: settings.fingerprint(id) };
        file.write(&file.at_start);
        file
    }

    pub fn update(&self, settings: &TrafficSettings) {
        let mut fingerprint = settings.fingerprint(self.at_start.salt);
        fingerprint.keep_startup_settings(&self.at_start);
        self.write(&fingerprint);
    }

    fn write(&self, fingerprint: &Fingerprint) {
        // Only the owner may read it, since a weak password could be guessed from its digest.
        let write =
            || -> io::Result<()> { store::write_atomically(&self.path, &serde_json::to_vec(fingerprint)?, 0o600) };
        if let Err(error) = write() {
            // An outdated file would let in a run whose settings are no longer in force.
            let _ = fs::remove_file(&self.path);
            tracing::warn!("Cannot write {}, so runs with settings will be refused: {error}", self.path.display());
        }
    }
}

/// `None` if `owner` is an earlier release, or could not write the file.
pub fn read(folder: &Path, owner: Owner) -> Option<Fingerprint> {
    let fingerprint: Fingerprint = serde_json::from_slice(&fs::read(folder.join(FILE_NAME)).ok()?).ok()?;
    if owner.id == Some(fingerprint.salt) { Some(fingerprint) } else { None }
}
