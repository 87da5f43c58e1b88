//! Whether a configured sentinel or selector has ever been seen on the origin.

use schema::pages;

use crate::hash::hash;
use crate::prose;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Expectations {
    /// The one in use longest ago comes first. Paths have their own, and a reload may bring new ones.
    each: Vec<Expectation>,
    pub dirty: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Expectation {
    id: u64,
    /// As in `the sentinel "x"`. Dropped once it has been seen.
    unseen: Option<String>,
    misses: u32,
    has_warned: bool,
}

impl Expectations {
    pub fn record(&mut self, key: &str, text: &str, is_there: bool) {
        let id = hash(key.as_bytes()) ^ hash(text.as_bytes());
        let mut entry = match self.each.iter().position(|entry| entry.id == id) {
            Some(at) => self.each.remove(at),
            None => {
                // A new text is most likely the correction of the one that was never seen.
                self.each.retain(|entry| entry.warning().is_none());
                Expectation { id, unseen: Some(format!("the {key} {}", prose::quoted(text))), ..Expectation::default() }
            }
        };
        if is_there {
            self.dirty |= entry.unseen.take().is_some();
        } else {
            entry.misses = entry.misses.saturating_add(1);
        }
        self.each.drain(..self.each.len().saturating_sub(KEPT - 1));
        self.each.push(entry);
    }

    pub fn save(&self) -> pages::Expectations {
        let save = |entry: &Expectation| pages::Expectation {
            id: entry.id,
            unseen: entry.unseen.clone(),
            misses: entry.misses,
        };
        pages::Expectations { each: self.each.iter().map(save).collect() }
    }

    pub fn restore(stored: pages::Expectations) -> Self {
        let restore = |pages::Expectation { id, unseen, misses }| Expectation { id, unseen, misses, has_warned: false };
        Self { each: stored.each.into_iter().map(restore).collect(), dirty: false }
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.each.iter().filter_map(Expectation::warning)
    }

    pub fn take_warning(&mut self) -> Option<String> {
        self.each.iter_mut().filter(|entry| !entry.has_warned).find_map(|entry| {
            let warning = entry.warning()?;
            entry.has_warned = true;
            Some(warning)
        })
    }
}

impl Expectation {
    fn warning(&self) -> Option<String> {
        let name = self.unseen.as_ref().filter(|_| self.misses >= MISSES)?;
        Some(format!("no page has ever had {name}: likely a mistake in the configuration"))
    }
}

/// One request with the default two retries, so that the first URL to fail already brings the warning.
const MISSES: u32 = 3;
const KEPT: usize = 16;
