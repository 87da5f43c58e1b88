//! Traffic through every kind of fault at once, judged afterwards by the sites' and the clients' own records.
//!
//! The seed fixes each party's choices. How they interleave is up to the machine.

mod clients;
mod config;
mod content;
mod dead_exits;
mod dead_hosts;
mod disk;
mod exit;
mod faults;
mod judge;
mod record;
mod sites;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use fastrand::Rng;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::rig::{Authority, Connection, Instance, NameServer, Protocol, Table};
use clients::Client;
use config::Config;
use dead_exits::DeadExits;
use dead_hosts::DeadHosts;
use disk::Disk;
use exit::Exit;
use faults::{Faults, Kind, Occasion};
use judge::Finding;
use record::{Edit, Fault, Recorder};
use sites::Cue;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Exits that never work, listed beside the three that do
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    dead_exits: u32,
    /// It runs longer if that is needed to reach every kind of fault
    #[arg(long, default_value = "20s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Names that do not resolve, each with a client that keeps asking for it
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u16).range(1..))]
    dead_hosts: u16,
}

const RETRIES: usize = 2;
const HEADER_TIMEOUT: Duration = Duration::from_secs(2);
const IDLE_TIMEOUT: Duration = Duration::from_secs(3);
const BETWEEN_HEARTBEATS: Duration = Duration::from_millis(50);
const CLIENTS_OF_A_SITE: [Protocol; 4] = [Protocol::Plain, Protocol::Plain, Protocol::Https, Protocol::Http2];
const DEADLY: [Kind; 8] = [
    Kind::Kill,
    Kind::KillInHold,
    Kind::KillOnFullDisk,
    Kind::Reload,
    Kind::ExitDeath,
    Kind::Edit(Edit::Groups, Occasion::Restart),
    Kind::Edit(Edit::ExitNames, Occasion::Restart),
    Kind::Edit(Edit::Passwords, Occasion::Restart),
];
const SURVIVABLE: [Kind; 8] = [
    Kind::Reload,
    Kind::BadReload,
    Kind::ExitDeath,
    Kind::FullDisk,
    Kind::StalledDisk,
    Kind::Edit(Edit::Groups, Occasion::Reload),
    Kind::Edit(Edit::ExitNames, Occasion::Reload),
    Kind::Edit(Edit::Passwords, Occasion::Reload),
];
/// Over the first half of the last process's life. The allocator keeps what a burst of large replies took.
const MEMORY_SLACK_MIB: f64 = 16.0;
/// The database's log and its index, which are opened on first use.
const DESCRIPTOR_SLACK: usize = 2;
/// Longer than curtsy keeps an idle connection.
const SETTLES_WITHIN: Duration = Duration::from_secs(130);

pub async fn run(binary: &Path, Options { seed, dead_hosts, dead_exits, duration }: Options) -> Result<()> {
    let (mut dice, recorder, authority) = (Rng::with_seed(seed), Recorder::start(), Authority::new()?);
    let cue = Cue::default();
    let server = sites::start(&authority, recorder.clone(), cue.clone(), dice.fork())?;
    let exits = [2, 3].map(|last| Exit::start(Ipv4Addr::new(127, 0, 1, last).into(), server.site(0).port()));
    let exits = exits.into_iter().collect::<Result<Vec<_>>>()?;
    let (name_server, dead_exits) = (NameServer::start().await?, DeadExits::start(dead_exits)?);
    let config = Config::new(&authority, &name_server, [exits[0].address, exits[1].address], dead_exits.listed());
    let folder = tempfile::tempdir()?;
    let disk = Disk::under(folder.path())?;
    let curtsy = Instance::start_in(folder, binary, &config.to_string()).await?;
    let (trust, descriptors_at_start) = (curtsy.trust().await?, curtsy.process.descriptors()?);

    let (mut heart, mut clients) = (JoinSet::new(), JoinSet::new());
    heart.spawn(listen_to_heart(curtsy.admin, recorder.clone()));
    let is_over = Arc::new(AtomicBool::new(false));
    let dead_hosts = DeadHosts::start(dead_hosts.into(), curtsy.proxy, &is_over);
    for (site, protocol) in (0..sites::COUNT).flat_map(|site| CLIENTS_OF_A_SITE.map(|protocol| (site, protocol))) {
        let (site, trust, recorder) = ((site, server.site(site)), trust.clone(), recorder.clone());
        clients
            .spawn(Client { proxy: curtsy.proxy, site, protocol, trust, recorder }.run(dice.fork(), is_over.clone()));
    }

    // A kill would hide a leak, so the last process lives through most of the soak.
    let mut faults = Faults { disk, curtsy, exits, config, cue, recorder: recorder.clone(), dice };
    faults.inflict(&DEADLY, duration.mul_f64(0.4)).await?;
    let mut memory = Vec::new();
    for share in [0.55, 0.7, 0.85, 1.0] {
        if memory.is_empty() || recorder.now() < duration.mul_f64(share) {
            faults.inflict(&SURVIVABLE, duration.mul_f64(share)).await?;
        }
        memory.push(faults.curtsy.process.memory("RssAnon")?);
    }
    is_over.store(true, Relaxed);
    clients.join_all().await;
    let of_dead_hosts = dead_hosts.judge().await;
    drop((heart, server));

    let Faults { curtsy, .. } = &mut faults;
    curtsy.check_alive()?;
    let mut findings = judge::judge(&recorder.lock());
    findings.push(of_dead_hosts);
    findings.extend(judge_process(curtsy, &memory, descriptors_at_start).await?);
    report(seed, &recorder, &findings, &faults)
}

async fn listen_to_heart(admin: SocketAddr, recorder: Recorder) {
    loop {
        if let Ok(mut connection) = Connection::open(admin).await {
            while connection.get("/healthz").await.is_ok() {
                recorder.lock().heartbeats.push(recorder.now());
                sleep(BETWEEN_HEARTBEATS).await;
            }
        }
        sleep(BETWEEN_HEARTBEATS).await;
    }
}

async fn judge_process(curtsy: &Instance, under_load: &[f64], descriptors_at_start: usize) -> Result<[Finding; 3]> {
    let (start, most) = (Instant::now(), descriptors_at_start + DESCRIPTOR_SLACK);
    while curtsy.process.descriptors()? > most && start.elapsed() < SETTLES_WITHIN {
        sleep(Duration::from_millis(100)).await;
    }
    let (descriptors, memory) = (curtsy.process.descriptors()?, curtsy.process.memory("RssAnon")?);
    let level = |promise, is_kept: bool, evidence: String| Finding {
        promise,
        violations: (!is_kept).then(|| evidence.clone()).into_iter().collect(),
        evidence,
    };
    let warm = under_load.iter().take(under_load.len() / 2).copied().fold(0.0, f64::max);
    let log = curtsy.log();
    Ok([
        level(
            "Descriptors go back to level",
            descriptors <= most,
            format!("{descriptors_at_start} at the start, {descriptors} after {:.0?} of quiet", start.elapsed()),
        ),
        level(
            "Memory goes back to level",
            memory <= warm + MEMORY_SLACK_MIB,
            format!("{under_load:.1?} MiB under load, {memory:.1} at the end"),
        ),
        Finding {
            promise: "Nothing panics",
            evidence: format!("{} lines of log", log.lines().count()),
            violations: log.lines().filter(|line| line.contains("panicked")).map(str::to_owned).collect(),
        },
    ])
}

fn report(seed: u64, recorder: &Recorder, findings: &[Finding], faults: &Faults) -> Result<()> {
    let title = format!("Soak, seed {seed}, {:.0?}", recorder.now());
    let mut table = Table::new(&title, ["Evidence".into(), "Violations".into()]);
    for Finding { promise, evidence, violations } in findings {
        table.row(promise, [evidence.clone(), violations.len().to_string()], "0");
        violations.iter().take(10).for_each(|violation| eprintln!("{promise}: {violation}\n"));
    }
    let record = recorder.lock();
    let count = |is_it: fn(&Fault) -> bool| record.faults.iter().filter(|(fault, _)| is_it(fault)).count();
    println!(
        "{table}\nFaults: {} kills, {} reloads, {} deaths of an exit, {} full disks ({}), {} stalled disks.\n\
         Edits among those kills and reloads: {} of groups, {} of exits' names, {} of their passwords.",
        count(|fault| *fault == Fault::Kill),
        count(|fault| *fault == Fault::Reload),
        count(|fault| matches!(fault, Fault::ExitDeath(_))),
        count(|fault| *fault == Fault::FullDisk),
        if faults.disk.can_be_filled { "a tmpfs, or a limit on file size" } else { "a limit on file size" },
        count(|fault| *fault == Fault::StalledDisk),
        count(|fault| *fault == Fault::Edit(Edit::Groups)),
        count(|fault| *fault == Fault::Edit(Edit::ExitNames)),
        count(|fault| *fault == Fault::Edit(Edit::Passwords)),
    );
    if findings.iter().all(|finding| finding.violations.is_empty()) {
        return Ok(());
    }
    let (_, path) = tempfile::Builder::new().prefix("curtsy-soak-").suffix(".log").tempfile()?.keep()?;
    std::fs::write(&path, format!("{}\n{:#?}", faults.curtsy.log(), record.faults))?;
    bail!("curtsy broke a promise; its log and the times of the faults are in {}", path.display())
}
