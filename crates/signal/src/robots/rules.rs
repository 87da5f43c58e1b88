//! `Allow` and `Disallow`.

use std::fmt::Write;

use crate::glob;

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pattern: Box<str>,
    /// The pattern ended in `$`.
    to_the_end: bool,
    pub allows: bool,
}

impl Rule {
    /// An empty pattern says nothing.
    pub fn new(allows: bool, pattern: &str) -> Option<Self> {
        let open = pattern.strip_suffix('$');
        let normal = || normalise(open.unwrap_or(pattern), false).into();
        (!pattern.is_empty()).then(|| Self { pattern: normal(), to_the_end: open.is_some(), allows })
    }

    /// Takes a normalised path.
    pub fn matches(&self, path: &str) -> bool {
        glob::matches(&self.pattern, path, self.to_the_end)
    }

    pub fn size(&self) -> usize {
        size_of::<Self>() + self.pattern.len()
    }

    /// The longest pattern wins, and `Allow` wins a tie.
    pub fn rank(&self) -> (usize, bool) {
        (self.pattern.len() + usize::from(self.to_the_end), self.allows)
    }
}

/// One spelling for each URL: unreserved characters bare, and escapes in upper case. A path's own `*` is escaped.
pub fn normalise(text: &str, is_path: bool) -> String {
    let mut normal = String::with_capacity(text.len());
    let mut rest = text.as_bytes();
    while let Some((&first, after)) = rest.split_first() {
        let digit = |at: usize| char::from(*after.get(at)?).to_digit(16);
        let escaped = (first == b'%').then(|| u8::try_from(digit(0)? * 16 + digit(1)?).ok()).flatten();
        let byte = escaped.unwrap_or(first);
        let is_bare = match escaped {
            Some(_) => byte.is_ascii_alphanumeric() || b"-._~".contains(&byte),
            None => byte.is_ascii_graphic() && byte != b'$' && !(is_path && byte == b'*'),
        };
        if is_bare {
            normal.push(byte.into());
        } else {
            // Writing to a string cannot fail.
            let _ = write!(normal, "%{byte:02X}");
        }
        rest = after.get(if escaped.is_some() { 2 } else { 0 }..).unwrap_or_default();
    }
    normal
}
