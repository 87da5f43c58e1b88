//! Gathers the exits from `[[exits]]` and `exits_file`.

mod list;
mod naming;
mod sheet;
mod via;

use std::collections::HashMap;
use std::net::IpAddr;

use crate::{ExitSettings, Via};

pub use naming::name;

use crate::folders::Folders;
use crate::table::{Table, verbatim};
use crate::text_file::Files;
use crate::{ConfigError, access, amount};

/// The exits so far, and where each name and each way out was first seen.
#[derive(Default)]
struct Pool {
    exits: Vec<ExitSettings>,
    names: HashMap<String, String>,
    routes: HashMap<(Option<Via>, Option<IpAddr>), String>,
}

pub fn read(
    top: &Table,
    folders: &Folders,
    files: &Files,
    warnings: &mut Vec<String>,
) -> Result<Vec<ExitSettings>, ConfigError> {
    let mut pool = Pool::default();
    for entry in top.entries("exits") {
        pool.add_entry(&entry, warnings)?;
    }
    if let Some(path) = top.get("exits_file", folders.path(top, "exits_file"))? {
        let text = files.read(&path).map_err(|cause| top.error("exits_file", cause))?;
        let file = path.display().to_string();
        let listed = list::read(&file, &text, warnings)?;
        if listed.is_empty() {
            // Going direct instead would show sites the address that the list was meant to hide.
            return Err(top.error("exits_file", format!("{file} lists no exits")));
        }
        pool.add_listed(&file, listed, warnings)?;
    }
    Ok(if pool.exits.is_empty() { vec![ExitSettings::direct(naming::DIRECT)] } else { pool.exits })
}

impl Pool {
    fn add_entry(&mut self, entry: &Table, warnings: &mut Vec<String>) -> Result<(), ConfigError> {
        let count = entry.get("count", amount::whole(1..=MAX_EXITS))?;
        let numbered = |key| entry.get(key, verbatim).ok().flatten().is_some_and(|text| text.contains("{n}"));
        if count.is_none()
            && let Some(key) = ["name", "url", "bind", "identity"].into_iter().find(|key| numbered(key))
        {
            return Err(entry.error(key, "has {n}, but the entry has no `count`"));
        }
        let several = count.is_some_and(|count| count > 1);
        if several && !numbered("url") && !numbered("bind") {
            let cause = "needs {n} in url or bind; a gateway that changes address by itself is one exit";
            return Err(entry.error("count", cause));
        }
        let name_suffix = if several && !numbered("name") { "-{n}" } else { "" };
        let mut duplicate_of = None;
        for n in 1..=count.unwrap_or(1) {
            let exit = numbered_exit(entry, name_suffix, n)?;
            if duplicate_of.is_none() && exit.identity.is_none() {
                duplicate_of = self.first_seen(&exit).cloned();
            }
            self.add(exit, entry.place("name"))?;
        }
        if let Some(first) = duplicate_of {
            let cause =
                format!("is the same way out as {first}; give both one `identity`, or sites get twice the rate");
            warnings.push(ConfigError::new(entry.place("url"), "exits", cause).to_string());
        }
        Ok(())
    }

    fn add_listed(&mut self, file: &str, listed: list::Lines, warnings: &mut Vec<String>) -> Result<(), ConfigError> {
        let mut repeats = Vec::new();
        for (line, exit) in listed {
            match self.first_seen(&exit) {
                Some(_) => repeats.push(line),
                None => self.add(exit, &format!("{file}:{line}"))?,
            }
        }
        if let Some((first, others)) = repeats.split_first() {
            let more = if others.is_empty() { String::new() } else { format!(", like {} later lines", others.len()) };
            let cause = format!("repeats an earlier exit and is skipped{more}");
            warnings.push(ConfigError::new(&format!("{file}:{first}"), "", cause).to_string());
        }
        Ok(())
    }

    fn first_seen(&self, exit: &ExitSettings) -> Option<&String> {
        self.routes.get(&(exit.via.clone(), exit.bind))
    }

    fn add(&mut self, exit: ExitSettings, place: &str) -> Result<(), ConfigError> {
        if self.exits.len() == MAX_EXITS {
            return Err(too_many(place));
        }
        if let Some(first) = self.names.insert(exit.name.clone(), place.to_owned()) {
            let cause = format!("the exit at {first} is already named \"{}\"; give each its own name", exit.name);
            return Err(ConfigError::new(place, "name", cause));
        }
        self.routes.entry((exit.via.clone(), exit.bind)).or_insert_with(|| place.to_owned());
        self.exits.push(exit);
        Ok(())
    }
}

fn numbered_exit(entry: &Table, name_suffix: &str, n: usize) -> Result<ExitSettings, ConfigError> {
    let fill = |text: &str| text.replace("{n}", &n.to_string());
    let via = entry.get("url", |text| via::parse(&fill(text)))?;
    let bind = entry.get("bind", |text| access::address(&fill(text)))?;
    let given = entry.get("name", |text| name(&fill(text)).map(|name| name + &fill(name_suffix)))?;
    Ok(ExitSettings {
        name: given.unwrap_or_else(|| naming::generate(via.as_ref(), bind)),
        identity: entry.get("identity", |text| name(&fill(text)))?,
        via,
        bind,
        budget: amount::budget(entry)?,
        cost_per_gb: entry.get("cost_per_gb", amount::price)?,
    })
}

fn too_many(place: &str) -> ConfigError {
    ConfigError::new(place, "", format!("there are more exits than the limit of {MAX_EXITS}"))
}

/// Ten times the largest pools in use, and few enough that a typo in `count` is refused at once.
const MAX_EXITS: usize = 100_000;
