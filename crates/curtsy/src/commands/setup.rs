//! The small commands for setting curtsy up and checking on it.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use clap::CommandFactory;
use configuration::Config;
use proxy::{Ca, reachable};
use serde_json::{Value, json};
use store::Folder;

use crate::cli::Cli;
use crate::client::Api;
use crate::daemon;
use crate::environment::Environment;
use crate::fingerprint;
use crate::output::{count, print, print_json, printable, remark};

pub fn env(config: &Config, as_json: bool) -> Result<()> {
    let owner = Folder::owner(&config.state_dir);
    let running = owner.and_then(|owner| fingerprint::read(&config.state_dir, owner));
    let (proxy, admin) = match owner {
        Some(owner) => (owner.proxy, owner.admin),
        None => (reachable(config.listen), reachable(config.admin_listen)),
    };
    let variables = Environment::prepare(config, running.as_ref())?.variables(proxy, admin);
    if owner.is_none() {
        remark("no daemon is running yet; start it with `curtsy serve`");
    }
    if as_json {
        return Ok(print_json(&BTreeMap::from_iter(variables))?);
    }
    for (name, value) in variables {
        print(format_args!("export {name}='{}'", value.replace('\'', r"'\''")))?;
    }
    Ok(())
}

pub fn check(config: &Config, as_json: bool) -> Result<()> {
    let mut warnings = config.warnings.clone();
    match config.own_ca {
        Some(_) => warnings.extend_from_slice(daemon::authority(config)?.warnings()),
        // A check makes no CA, and may be run by a user who cannot read the key.
        None => warnings.extend(Ca::check_dates(&Ca::path(&config.state_dir))?),
    }
    let (exits, origins) = (config.proxy.exits.len(), config.proxy.origins.len());
    let file = config.file.as_ref().map(|file| file.display().to_string());
    if as_json {
        return Ok(print_json(&json!({ "file": file, "exits": exits, "origins": origins, "warnings": warnings }))?);
    }
    warnings.iter().for_each(remark);
    let subject = file.map_or("No file is named, and the configuration".to_owned(), |file| printable(&file));
    Ok(print(format_args!("{subject} is valid: {}, {}.", count(exits, "exit"), count(origins, "origin rule")))?)
}

pub fn ca(config: &Config, bundle: bool, spki: bool, out: Option<&Path>) -> Result<()> {
    let ca = daemon::authority(config)?;
    let text = if spki {
        format!("{}\n", ca.pin())
    } else if bundle {
        ca.bundle(&config.proxy.extra_roots)
    } else {
        ca.pem().to_owned()
    };
    match out {
        Some(path) => std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display())),
        None => Ok(print(text.trim_end())?),
    }
}

pub async fn health(config: &Config, as_json: bool) -> Result<()> {
    let address = Folder::owner(&config.state_dir).map_or(reachable(config.admin_listen), |owner| owner.admin);
    let answer = Api::Daemon { address, token: None }.get::<Value>("/readyz").await;
    if as_json {
        print_json(&json!({ "ready": answer.is_ok() }))?;
    } else if answer.is_ok() {
        print("ready")?;
    }
    answer.map(drop)
}

pub fn completions(shell: clap_complete::Shell) -> io::Result<()> {
    // Into memory first, since the generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "curtsy", &mut script);
    io::stdout().write_all(&script)
}

pub fn man() -> io::Result<()> {
    clap_mangen::Man::new(Cli::command()).render(&mut io::stdout())
}
