//! Patterns in which `*` stands for any text.

use std::fmt;

/// A pattern for a path with its query. One without a `?` may also match the path alone: `/login` matches `/login?a`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Glob(Box<str>);

impl Glob {
    pub fn new(pattern: &str) -> Self {
        Self(pattern.into())
    }

    pub fn matches(&self, path_and_query: &str) -> bool {
        matches(&self.0, path_and_query, true)
            || path_and_query.split_once('?').is_some_and(|(path, _)| matches(&self.0, path, true))
    }
}

impl fmt::Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Whether `pattern` covers the start of `text`, or all of it. Never backtracks: a piece's first fit is its best.
pub(crate) fn matches(pattern: &str, text: &str, to_the_end: bool) -> bool {
    let mut pieces = pattern.split('*');
    let Some(rest) = text.strip_prefix(pieces.next().unwrap_or_default()) else { return false };
    let Some(last) = pieces.next_back() else { return !to_the_end || rest.is_empty() };
    let rest = pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1));
    rest.is_some_and(|rest| if to_the_end { rest.ends_with(last) } else { rest.contains(last) })
}
