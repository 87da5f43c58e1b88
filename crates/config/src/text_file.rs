//! Reads a text file the way editors and spreadsheets save it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

/// With `\n` for every line end. Bytes that cannot be decoded become U+FFFD, which [`intact`] refuses where they matter.
pub fn read(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    if bytes.len() as u64 > LARGEST {
        return Err(format!("{} is larger than the limit of {} MiB", path.display(), LARGEST >> 20));
    }
    let text = decode(&bytes);
    if text.contains('\0') {
        return Err(format!("{} is not a text file; save it as plain text (a spreadsheet as CSV)", path.display()));
    }
    // Files that were joined with `cat` have a mark at every seam, and DOS ends a file with Ctrl-Z.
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

fn decode(bytes: &[u8]) -> String {
    let unit = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => u16::from_be_bytes,
        _ => return String::from_utf8_lossy(bytes).into_owned(),
    };
    String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
}

/// Room for the largest pool at 300 bytes an exit.
const LARGEST: u64 = 32 << 20;
