//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use configuration::{Config, Flag, Sources};

/// A proxy that measures the rate at which a site pushes back, and keeps scrapers under it.
#[derive(Parser)]
#[command(
    name = "curtsy",
    version,
    max_term_width = 110,
    after_help = "\
Examples:
  curtsy demo                       See it work, offline
  curtsy run -- python scraper.py   Pace one program
  curtsy serve                      Pace every program that uses the proxy
  curtsy explain example.com        Ask why a site gets the rate that it does"
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// The configuration file; without one, the defaults apply
    #[arg(long, global = true, value_name = "FILE", env = "CURTSY_CONFIG", hide_env_values = true, display_order = 99)]
    pub config: Option<OsString>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Watch the knee of a built-in site being found, offline
    #[command(after_help = "\
It takes about half a minute, needs no configuration, and leaves nothing behind.

Example:
  curtsy demo")]
    Demo,
    /// Run the proxy until it is stopped
    #[command(after_help = "\
SIGHUP reloads the configuration. SIGTERM and Ctrl-C finish what is in flight, then stop.

Examples:
  curtsy serve
  curtsy serve --config curtsy.toml --listen 127.0.0.1:8080")]
    Serve {
        /// The proxy's address [default: 127.0.0.1:4290]
        #[arg(long, value_name = "ADDRESS")]
        listen: Option<String>,
        /// The address of the status page, the API and the metrics [default: 127.0.0.1:4291]
        #[arg(long, value_name = "ADDRESS")]
        admin_listen: Option<String>,
        #[command(flatten)]
        pace: Pace,
    },
    /// Run a program with its traffic going through the proxy
    #[command(after_help = "\
It uses the running proxy if there is one, and returns the program's exit status.
Settings that the running proxy does not have are refused with status 2.

Examples:
  curtsy run -- scrapy crawl shop
  curtsy run --rate 2/s -- wget -r https://example.com/
  curtsy run --report report.json -- python scraper.py")]
    Run {
        #[command(flatten)]
        pace: Pace,
        /// Write what the run got and cost to this file, as JSON
        #[arg(long, value_name = "FILE")]
        report: Option<PathBuf>,
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
        command: Vec<OsString>,
    },
    /// Print the variables that point programs at the proxy
    #[command(after_help = "Example:\n  eval \"$(curtsy env)\"")]
    Env(Json),
    /// Show each origin's rate, and who sets it
    #[command(after_help = "\
With no daemon running, it shows what is stored.

Examples:
  curtsy status
  curtsy status --watch
  curtsy status --json | jq '.buckets[] | select(.held_for > 0)'")]
    Status {
        /// Keep it up to date until Ctrl-C
        #[arg(long, short)]
        watch: bool,
        /// List every bucket, however many there are
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        output: Json,
    },
    /// Say why an origin has the rate that it has
    #[command(after_help = "\
The first paragraph is written so that it can be sent to the site's owner.

Examples:
  curtsy explain example.com
  curtsy explain https://example.com:8443/list --json")]
    Explain {
        #[command(flatten)]
        origin: Origin,
        #[command(flatten)]
        output: Json,
    },
    /// Measure a site's knee now, and store it
    #[command(after_help = "\
It requests URL faster and faster until the site pushes back, so name a page that is cheap to serve.
Ctrl-C keeps the stages done. The exit status is 1 if the probe fails or finds no knee.

Examples:
  curtsy probe https://example.com/list
  curtsy probe https://example.com/list --sentinel 'id=\"results\"' --max-requests 500
  curtsy probe https://example.com/list --stages 0.5/m,1/m,2/m --requests 40")]
    Probe(Probe),
    /// Show each exit's health, traffic, waste and cost
    #[command(after_help = "\
Examples:
  curtsy exits
  curtsy exits --all
  curtsy exits disable paris-3")]
    Exits {
        #[command(subcommand)]
        command: Option<ExitCommand>,
        /// List every exit, however many there are
        #[arg(long)]
        all: bool,
        /// Print JSON
        #[arg(long, global = true)]
        json: bool,
    },
    /// Stop all traffic to an origin; its requests wait
    #[command(after_help = "Example:\n  curtsy pause example.com")]
    Pause(Origin),
    /// Let a paused origin's requests go again
    #[command(after_help = "Example:\n  curtsy resume example.com")]
    Resume(Origin),
    /// Drop what was learned about an origin
    #[command(after_help = "Example:\n  curtsy forget example.com")]
    Forget {
        #[command(flatten)]
        origin: Origin,
        /// Also end a hold that the site asked for
        #[arg(long)]
        hold: bool,
    },
    /// Print what was learned as JSON, for another curtsy to import
    #[command(after_help = "\
It has knees, scopes and verdicts, and no key, credential or path of a page.

Examples:
  curtsy export > learned.json
  curtsy export example.com api.example.com > learned.json")]
    Export {
        /// Hosts, URLs or groups [default: all]
        #[arg(value_name = "ORIGIN")]
        origins: Vec<String>,
    },
    /// Start from what another curtsy has learned
    #[command(after_help = "\
It never ends a hold or a pause, replaces a newer measurement, or speeds up an origin that is cut.

Examples:
  curtsy import learned.json
  ssh crawler curtsy export | curtsy import -")]
    Import {
        /// What `curtsy export` printed, or - for standard input
        file: PathBuf,
    },
    /// Check the configuration, without starting anything
    #[command(after_help = "Example:\n  curtsy check --config curtsy.toml")]
    Check(Json),
    /// Print the certificate that clients must trust for HTTPS
    #[command(after_help = "\
Examples:
  curtsy ca --bundle --out roots.pem
  chromium --user-data-dir=profile --ignore-certificate-errors-spki-list=\"$(curtsy ca --spki)\"")]
    Ca {
        /// Add the system's roots, for clients whose setting replaces them
        #[arg(long)]
        bundle: bool,
        /// Print the hash of its key, for Chromium's ignore-certificate-errors-spki-list switch
        #[arg(long, conflicts_with = "bundle")]
        spki: bool,
        /// Write to this file instead
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Exit with 0 if the daemon is ready, and with 1 if not
    #[command(after_help = "Example:\n  until curtsy health; do sleep 1; done")]
    Health(Json),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(curtsy completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    #[command(hide = true)]
    Man,
    /// The proxy that `run` and `probe` start for themselves
    #[command(hide = true)]
    SharedProxy {
        #[command(flatten)]
        pace: Pace,
        #[arg(long, hide = true)]
        detached: bool,
    },
}

#[derive(Subcommand)]
pub enum ExitCommand {
    /// Send nothing through an exit until it is enabled
    #[command(after_help = "Example:\n  curtsy exits disable paris-3")]
    Disable {
        /// As `curtsy exits` lists it
        name: String,
    },
    /// Use a disabled exit again
    #[command(after_help = "Example:\n  curtsy exits enable paris-3")]
    Enable {
        /// As `curtsy exits` lists it
        name: String,
    },
}

#[derive(Args)]
pub struct Probe {
    /// The page to request
    pub url: String,
    /// The exit to measure [default: the one that the origin uses first]
    #[arg(long, value_name = "NAME")]
    pub exit: Option<String>,
    /// Text that every good page has; a page without it counts as a block page
    #[arg(long, value_name = "TEXT")]
    pub sentinel: Option<String>,
    /// Stop after this many requests [default: probe.max_requests]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub max_requests: Option<u32>,
    /// Try exactly these rates, and take the last clean one as the knee
    #[arg(long, value_name = "RATE,...", value_delimiter = ',')]
    pub stages: Vec<pace::Rate>,
    /// Requests in each of --stages [default: 40]
    #[arg(long, value_name = "N", requires = "stages", value_parser = clap::value_parser!(u32).range(1..))]
    pub requests: Option<u32>,
    #[command(flatten)]
    pub output: Json,
}

#[derive(Args)]
pub struct Pace {
    /// A fixed ceiling such as 2/s, in place of a measured one
    #[arg(long, value_name = "RATE")]
    pub rate: Option<String>,
    /// The most that measuring may try [default: 10/s]
    #[arg(long, value_name = "RATE")]
    pub max_rate: Option<String>,
    /// The share of the measured knee to run at, from 0.1 to 0.95 [default: 0.6]
    #[arg(long, value_name = "SHARE")]
    pub margin: Option<String>,
}

#[derive(Args)]
pub struct Json {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Origin {
    /// A host such as example.com or example.com:8443, a URL, or a group
    pub origin: String,
}

/// A mistake on the command line or in the configuration, which exits with 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

impl Cli {
    pub fn sources(&self) -> Sources {
        let mut flags = Vec::new();
        let mut flag = |name, key, value: &Option<String>| {
            if let Some(value) = value {
                flags.push(Flag { name, key, value: value.clone() });
            }
        };
        if let Command::Serve { listen, admin_listen, .. } = &self.command {
            flag("--listen", "listen", listen);
            flag("--admin-listen", "admin.listen", admin_listen);
        }
        if let Command::Serve { pace, .. } | Command::Run { pace, .. } | Command::SharedProxy { pace, .. } =
            &self.command
        {
            flag("--rate", "defaults.rate", &pace.rate);
            flag("--max-rate", "defaults.max_rate", &pace.max_rate);
            flag("--margin", "defaults.margin", &pace.margin);
        }
        let env = std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Sources { file: self.config.clone().filter(|file| !file.is_empty()).map(Into::into), env: env.collect(), flags }
    }
}

pub fn load(sources: &Sources) -> Result<Config, Usage> {
    configuration::load(sources).map_err(|error| Usage(error.to_string()))
}
