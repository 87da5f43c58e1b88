//! Reads a text file the way editors and spreadsheets save it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

/// The text of each file by its path. It holds secrets.
pub type FileTexts = BTreeMap<String, String>;

/// Reads each file once and keeps its text, since a pipe such as `/dev/stdin` cannot be read again.
pub struct Files(RefCell<FileTexts>);

impl Files {
    pub fn new(already_read: FileTexts) -> Self {
        Self(RefCell::new(already_read))
    }

    pub fn read(&self, path: &Path) -> Result<String, String> {
        let name = path.display().to_string();
        if let Some(text) = self.0.borrow().get(&name) {
            return Ok(text.clone());
        }
        let text = read_text_file(path)?;
        self.0.borrow_mut().insert(name, text.clone());
        Ok(text)
    }

    pub fn into_texts(self) -> FileTexts {
        self.0.into_inner()
    }
}

pub fn read_text_file(path: &Path) -> Result<String, String> {
    let file = File::open(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    read_text(file, &path.display().to_string())
}

/// With `\n` for every line end. Bytes that cannot be decoded become U+FFFD, which [`intact`] refuses where they matter.
pub fn read_text(source: impl Read, name: &str) -> Result<String, String> {
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(|error| format!("cannot read {name}: {error}"))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(format!("{name} is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20));
    }
    // A byte order mark selects UTF-16.
    let (text, _, _) = encoding_rs::UTF_8.decode(&bytes);
    if text.contains('\0') {
        return Err(format!(
            "{name} is not a text file, or is UTF-16 without a byte order mark; save it as UTF-8 (a spreadsheet as CSV)"
        ));
    }
    // Files that were joined with `cat` have a byte order mark at the start of each part, and DOS ends a file with Ctrl-Z.
    Ok(text
        .trim_end_matches('\x1a')
        .replace('\u{feff}', "")
        .replace("\r\r\n", "\n")
        .replace("\r\n", "\n")
        .replace('\r', "\n"))
}

pub fn intact(text: &str) -> Result<&str, String> {
    if text.contains(char::REPLACEMENT_CHARACTER) {
        return Err("has a character in an unknown encoding; save the file as UTF-8".into());
    }
    Ok(text)
}

/// Room for the largest pool at 300 bytes an exit.
const MAX_FILE_BYTES: u64 = 32 << 20;
