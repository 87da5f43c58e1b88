//! What each command does.

mod buckets;
mod control;
mod demo;
mod exits;
mod explain;
mod interrupt;
mod probe;
mod run;
mod serve;
mod setup;
mod stages;
mod status;
mod transfer;

use std::process::ExitCode;

use anyhow::Result;

use crate::cli::{self, Cli, Command};
use crate::shared_proxy;

pub async fn dispatch(cli: Cli) -> Result<ExitCode> {
    let sources = cli.sources();
    let config = || cli::load(&sources);
    match cli.command {
        Command::Demo => demo::demo().await?,
        Command::Serve { .. } => serve::serve(config()?, sources).await?,
        Command::Run { command, report, .. } => {
            return run::run(config()?, &sources, &command, report.as_deref()).await;
        }
        Command::Env(output) => setup::env(&config()?, output.json)?,
        Command::Status { watch: true, all, output } => status::watch(&sources, all, output.json).await?,
        Command::Status { all, output, .. } => status::status(config()?, all, output.json).await?,
        Command::Explain { origin, output } => explain::explain(config()?, &origin.origin, output.json).await?,
        Command::Probe(asked) => probe::probe(config()?, &sources, asked).await?,
        Command::Exits { command: None, all, json } => exits::list(config()?, all, json).await?,
        Command::Exits { command: Some(command), json, .. } => exits::control(config()?, command, json).await?,
        Command::Pause(target) => control::pause(config()?, &target.origin).await?,
        Command::Resume(target) => control::resume(config()?, &target.origin).await?,
        Command::Forget { origin, hold } => control::forget(config()?, &origin.origin, hold).await?,
        Command::Export { origins } => transfer::export(config()?, &sources, &origins).await?,
        Command::Import { file } => transfer::import(config()?, &sources, &file).await?,
        Command::Check(output) => setup::check(&config()?, output.json)?,
        Command::Ca { bundle, spki, out } => setup::ca(&config()?, bundle, spki, out.as_deref())?,
        Command::Health(output) => setup::health(&config()?, output.json).await?,
        Command::Completions { shell } => setup::completions(shell)?,
        Command::Man => setup::man()?,
        Command::SharedProxy { detached: false, .. } => shared_proxy::detach()?,
        Command::SharedProxy { detached: true, .. } => shared_proxy::serve(sources).await?,
    }
    Ok(ExitCode::SUCCESS)
}
