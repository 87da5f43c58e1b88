//! What each command does.

mod orders;
mod run;
mod serve;
mod setup;

use std::process::ExitCode;

use anyhow::Result;

use crate::cli::{self, Cli, Command};

pub async fn dispatch(cli: Cli) -> Result<ExitCode> {
    let sources = cli.sources();
    let config = || cli::load(&sources);
    match cli.command {
        Command::Serve { .. } => serve::serve(config()?, sources).await?,
        Command::Run { command, .. } => return run::run(config()?, sources, &command).await,
        Command::Env(output) => setup::env(&config()?, output.json)?,
        Command::Pause(target) => orders::pause(config()?, &target.origin).await?,
        Command::Resume(target) => orders::resume(config()?, &target.origin).await?,
        Command::Forget { origin, hold } => orders::forget(config()?, &origin.origin, hold).await?,
        Command::Check(output) => setup::check(&config()?, output.json)?,
        Command::Ca { bundle, out } => setup::ca(&config()?, bundle, out.as_deref())?,
        Command::Health(output) => setup::health(&config()?, output.json).await?,
        Command::Completions { shell } => setup::completions(shell)?,
        Command::Man => setup::man()?,
    }
    Ok(ExitCode::SUCCESS)
}
