//! curtsy's configuration, and the edits that are made to it. No edit changes a site or a way out, only its name.

use std::fmt::{self, Display, Formatter};
use std::net::SocketAddr;

use super::record::Edit;
use super::sites::{BUDGETED, GROUPED};
use super::{HEADER_TIMEOUT, IDLE_TIMEOUT, RETRIES, dead_hosts};
use crate::rig::{Authority, NameServer, host};

pub struct Config {
    /// The keys above the first table.
    top: String,
    proxies: [SocketAddr; 2],
    dead_exits: String,
    // How often each part has been changed.
    paces: usize,
    groups: usize,
    exit_names: usize,
    passwords: usize,
}

impl Config {
    pub fn new(authority: &Authority, name_server: &NameServer, proxies: [SocketAddr; 2], dead_exits: String) -> Self {
        let top = authority.setting() + &name_server.setting();
        Self { top, proxies, dead_exits, paces: 0, groups: 0, exit_names: 0, passwords: 0 }
    }

    pub fn change_pace(&mut self) {
        self.paces += 1;
    }

    pub fn edit(&mut self, edit: Edit) {
        match edit {
            Edit::Groups => self.groups += 1,
            Edit::ExitNames => self.exit_names += 1,
            Edit::Passwords => self.passwords += 1,
        }
    }

    /// The second proxy never has a name, so curtsy makes one from its password.
    fn write_exits(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "[[exits]]\nname = '{}'", self.direct_exit())?;
        for (address, name) in self.proxies.iter().zip([name_at("proxy", self.exit_names), None]) {
            writeln!(out, "[[exits]]\nurl = 'http://soak:password-{}@{address}'", self.passwords)?;
            if let Some(name) = name {
                writeln!(out, "name = '{name}'")?;
            }
        }
        out.write_str(&self.dead_exits)
    }

    /// The entries are a step apart, so each edit adds a group, renames one and removes one.
    fn write_origins(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let direct = format!("exits = ['{}']", self.direct_exit());
        let entries = [
            (format!("'{}'", host(1)), direct.as_str()),
            (format!("'{}'", host(2)), "rate = 'auto'\nstart_rate = '5/s'"),
            (format!("['{}', '{}']", host(0), host(6)), ""),
            (format!("'{}'", host(7)), "rate = 'unlimited'"),
            // Their clients do not wait out a hold, so they are still asking when an edit comes.
            (format!("'{}'", host(GROUPED[0])), "max_wait = '1s'\nscope = 'exit'"),
            (format!("'{}'", host(GROUPED[1])), "max_wait = '1s'\nscope = 'exit'"),
            (format!("'{}'", host(GROUPED[2])), "max_wait = '1s'"),
        ];
        for (position, (hosts, keys)) in entries.iter().enumerate() {
            writeln!(out, "[[origins]]\nmatch = {hosts}\n{keys}")?;
            if let Some(group) = name_at(&format!("group-{position}"), self.groups + position) {
                writeln!(out, "group = '{group}'")?;
            }
        }
        writeln!(out, "{}\n{direct}", dead_hosts::ORIGINS)?;
        writeln!(out, "[[origins]]\nmatch = '{}'\n{direct}\nbudget.requests = '1000000000/year'", host(BUDGETED))
    }

    fn direct_exit(&self) -> String {
        format!("direct-{}", self.exit_names)
    }
}

impl Display for Config {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let (rate, concurrency) = PACES[self.paces % PACES.len()];
        let (header, idle) = (HEADER_TIMEOUT.as_secs(), IDLE_TIMEOUT.as_secs());
        writeln!(
            out,
            "{}[defaults]
            rate = '{rate}/s'
            min_rate = '4/s'
            window = '1s'
            concurrency = {concurrency}
            retries = {RETRIES}
            max_wait = '5s'
            timeout = {{ header = '{header}s', idle = '{idle}s' }}",
            self.top
        )?;
        self.write_exits(out)?;
        self.write_origins(out)
    }
}

/// Goes round: no name, a name, another name.
fn name_at(stem: &str, step: usize) -> Option<String> {
    let place = step % 3;
    (place > 0).then(|| format!("{stem}-{place}"))
}

/// Requests a second, and in flight.
const PACES: [(u32, u32); 2] = [(20, 8), (12, 3)];
