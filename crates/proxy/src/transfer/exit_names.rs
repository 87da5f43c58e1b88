//! The names by which an export refers to exits.

use foldhash::HashMap;
use pace::ExitId;

use crate::egress::ExitTable;

/// Finds an exit by its name or its identity, whole or as exported.
pub struct ExitNames(HashMap<String, Option<ExitId>>);

impl ExitNames {
    pub fn new(exits: &ExitTable) -> Self {
        let mut ids = HashMap::default();
        for exit in &exits.members {
            for name in [&*exit.identity, &*exit.name, exported(&exit.identity)] {
                // A name that could mean two exits means neither.
                let id = ids.entry(name.to_owned()).or_insert(Some(exit.id));
                id.take_if(|id| *id != exit.id);
            }
        }
        for exit in &exits.members {
            ids.insert(exit.identity.to_string(), Some(exit.id));
        }
        Self(ids)
    }

    pub fn find(&self, name: &str) -> Option<ExitId> {
        *self.0.get(name)?
    }
}

/// A generated name ends in a hash that covers the exit's password. An export keeps too little of that to confirm a guess.
pub fn exported(identity: &str) -> &str {
    let Some((address, tag)) = identity.rsplit_once('-') else { return identity };
    let is_generated = address.contains(':') && tag.len() == TAG_DIGITS && tag.bytes().all(|b| b.is_ascii_hexdigit());
    if is_generated { &identity[..identity.len() - TAG_DIGITS + KEPT_DIGITS] } else { identity }
}

const TAG_DIGITS: usize = 12;
const KEPT_DIGITS: usize = 4;
