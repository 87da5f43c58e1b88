//! Keeps the instances of a fleet agreed on which hosts take turns. The rate itself is shared like any origin's.

use std::collections::BTreeMap;
use std::time::Duration;

use pace::ClockOffset;
use schema::records;
use store::{Step, StepReply};

use super::table::ServerTable;

pub async fn share(table: &ServerTable) {
    let services = &table.services;
    let Some(fleet) = &services.fleet else { return };
    let (mut version, mut stale) = (String::new(), Vec::new());
    while services.shutdown.run_until_cancelled(tokio::time::sleep(SHARE_EVERY)).await.is_some() {
        let clock = services.clock.wall_offset();
        let mut changes = take_changes(table, clock);
        changes.extend(stale.drain(..).map(|name| (name, String::new())));
        let reply = fleet.ask(Step::Servers { known: version.clone(), changes }).await;
        let Some(StepReply::Names(texts)) = reply else {
            // The changes may be lost. The next reply then has every record, and shows what to send again.
            version.clear();
            continue;
        };
        if let Some((current, records)) = texts.split_first().filter(|(current, _)| **current != version) {
            version.clone_from(current);
            stale = take_in(table, records, clock);
        }
        table.exchanges.send_modify(|count| *count += 1);
    }
}

fn take_changes(table: &ServerTable, clock: ClockOffset) -> Vec<(String, String)> {
    let mut changes = Vec::new();
    for entry in table.all() {
        let mut state = entry.state.lock();
        if std::mem::take(&mut state.is_unshared)
            && let Ok(json) = serde_json::to_string(&state.server.save(clock))
        {
            changes.push((entry.name.to_string(), json));
        }
    }
    changes
}

/// `texts` are names and records by turns. Returns the names whose records are of no more use.
fn take_in(table: &ServerTable, texts: &[String], clock: ClockOffset) -> Vec<String> {
    let theirs: BTreeMap<&str, &str> = texts.as_chunks().0.iter().map(|[name, json]| (&**name, &**json)).collect();
    for entry in table.all().iter().filter(|entry| !theirs.contains_key(&*entry.name)) {
        let mut state = entry.state.lock();
        state.is_unshared |= state.server.has_members();
    }
    let (now, mut stale) = (table.services.clock.now(), Vec::new());
    for (name, json) in theirs {
        // Without a rule, it belongs to instances with other settings.
        let Some(policy) = table.setup.load().rule_named(name).map(|rule| rule.pace.policy.clone()) else { continue };
        let Ok(record) = serde_json::from_str::<records::Server>(json) else { continue };
        if table.named(name).is_none() && pace::Server::restore(&record, now, clock).is_spent(now, &policy) {
            stale.push(name.to_owned());
            continue;
        }
        give_way(table, name, &record);
        let Some(entry) = table.watch_exactly(name) else { continue };
        let mut state = entry.state.lock();
        state.is_unshared = state.server.merge(&record, now, clock, &policy);
        if state.server.take_dirty() {
            table.follow(&entry, &mut state);
        }
    }
    stale
}

/// Two instances may have given the same hosts different names. The first in order stands.
fn give_way(table: &ServerTable, name: &str, record: &records::Server) {
    for host in &record.members {
        if let Some(rival) = table.of_member(host).filter(|rival| *rival.name > *name) {
            table.step(&rival, |state| state.server.forget(table.services.clock.now()));
        }
    }
}

const SHARE_EVERY: Duration = Duration::from_millis(500);
