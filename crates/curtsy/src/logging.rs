//! The log, on stderr.

use std::io::{self, IsTerminal};
use std::sync::{Mutex, OnceLock};

use configuration::LogFormat;
use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Registry, fmt, reload};

static FILTER: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();
static WRITER: Mutex<Option<WorkerGuard>> = Mutex::new(None);

/// Past this, lines are dropped: a reader that stalls must not stall the traffic.
const MAX_UNWRITTEN_LINES: usize = 8192;

/// For the daemon.
pub fn start(level: LevelFilter, format: LogFormat) {
    install(filter(level), format, true);
}

/// For a proxy that a command starts: warnings only, and no events, since the command prints those itself.
pub fn start_quietly(level: LevelFilter) {
    install(quiet_filter(level), LogFormat::Text, false);
}

pub fn set_level(level: LevelFilter, is_quiet: bool) {
    if let Some(handle) = FILTER.get() {
        let _ = handle.reload(if is_quiet { quiet_filter(level) } else { filter(level) });
    }
}

pub fn flush() {
    if let Ok(mut writer) = WRITER.lock() {
        // Dropping the guard writes the lines that are still buffered.
        *writer = None;
    }
}

fn install(filter: Targets, format: LogFormat, with_time: bool) {
    let (writer, guard) = NonBlockingBuilder::default().buffered_lines_limit(MAX_UNWRITTEN_LINES).finish(io::stderr());
    let (filter, handle) = reload::Layer::new(filter);
    let is_coloured = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let (registry, layer) = (Registry::default().with(filter), fmt::layer().with_writer(writer));
    let installed = match (format, with_time) {
        (LogFormat::Json, _) => registry.with(layer.json().flatten_event(true)).try_init(),
        (LogFormat::Text, true) => registry.with(layer.with_target(false).with_ansi(is_coloured)).try_init(),
        (LogFormat::Text, false) => {
            registry.with(layer.with_target(false).with_ansi(is_coloured).without_time()).try_init()
        }
    };
    if installed.is_ok() {
        let _ = FILTER.set(handle);
        if let Ok(mut writer) = WRITER.lock() {
            *writer = Some(guard);
        }
    }
}

/// Only our own lines: those of the HTTP and TLS crates can quote fields and queries.
fn filter(level: LevelFilter) -> Targets {
    Targets::new().with_target("curtsy", level).with_target(proxy::ACCESS, LevelFilter::INFO)
}

fn quiet_filter(level: LevelFilter) -> Targets {
    let level = if level > LevelFilter::INFO { level } else { level.min(LevelFilter::WARN) };
    filter(level).with_target(proxy::NOTICES, LevelFilter::OFF)
}
