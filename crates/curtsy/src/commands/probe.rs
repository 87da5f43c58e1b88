//! `curtsy probe`.

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Result, bail};
use configuration::{Config, Sources};
use indicatif::{ProgressBar, ProgressStyle};
use proxy::ProbeRequest;
use proxy::report::ProbeReport;
use serde_json::json;

use super::interrupt::Interrupts;
use super::stages;
use crate::cli::Probe;
use crate::client::Api;
use crate::lease::Lease;
use crate::output::Column::{Number, Prose, Word};
use crate::output::{Cell, Screen, Table, Tone, count, print, print_json, printable, remark, words};

/// A bar on a terminal, and a line for each stage in a log.
struct Progress {
    bar: ProgressBar,
    stages_printed: usize,
    is_stopped: bool,
}

const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub async fn probe(config: Config, sources: &Sources, asked: Probe) -> Result<()> {
    config.warnings.iter().for_each(remark);
    let Probe { url, exit, sentinel, max_requests, stages, requests, output } = asked;
    let stages = stages.into_iter().map(f64::from).collect();
    let request = ProbeRequest { url, exit, sentinel, max_requests, stages, requests };
    let mut interrupts = Interrupts::listen()?;
    let lease = tokio::select! {
        lease = Lease::take(&config, sources) => lease?,
        () = interrupts.next() => bail!("stopped before the probe began"),
    };
    let report = follow(&lease.api, &request, &mut interrupts).await;
    let printed = match &report {
        Ok(report) if output.json => print_json(report),
        Ok(report) => print(render(report, &request, interrupts.was_received(), Screen::now())),
        Err(_) => Ok(()),
    };
    tokio::select! {
        () = lease.end() => {}
        () = interrupts.next() => {}
    }
    match report? {
        ProbeReport { error: Some(error), .. } => bail!("the probe stopped: {error}"),
        ProbeReport { knee: None, .. } => bail!("no stage was clean, so there is no knee"),
        _ => Ok(printed?),
    }
}

async fn follow(api: &Api, request: &ProbeRequest, interrupts: &mut Interrupts) -> Result<ProbeReport> {
    let mut report: ProbeReport = tokio::select! {
        started = api.post("/v1/probes", request) => started?,
        () = interrupts.next() => bail!("stopped before the probe began"),
    };
    remark(format_args!(
        "probing {} through exit {}: about {} in {}{}. Ctrl-C keeps the stages done.",
        report.origin,
        report.exit,
        count(report.expected_requests, "request"),
        words::span(report.expected_seconds),
        if request.stages.is_empty() { " if it never pushes back" } else { ", or less if a stage fails" },
    ));
    if report.held_for >= 1.0 {
        remark(format_args!("it starts when the site's hold is over, in {}", words::span(report.held_for)));
    }
    let (path, mut progress) = (format!("/v1/probes/{}", report.id), Progress::new()?);
    while report.running {
        report = tokio::select! {
            () = tokio::time::sleep(POLL_INTERVAL) => api.get(&path).await?,
            () = interrupts.next() => api.post(&format!("{path}/stop"), &json!({})).await?,
        };
        progress.show(&report);
    }
    Ok(report)
}

impl Progress {
    fn new() -> Result<Self> {
        let bar = if io::stderr().is_terminal() { ProgressBar::new(1) } else { ProgressBar::hidden() };
        let style = ProgressStyle::with_template("{elapsed_precise} {bar:20} {pos}/{len} {wide_msg}")?;
        Ok(Self { bar: bar.with_style(style), stages_printed: 0, is_stopped: false })
    }

    fn show(&mut self, report: &ProbeReport) {
        let left = report.seconds_left.map(|left| format!("; about {} left", words::span(left))).unwrap_or_default();
        let was_stopped = std::mem::replace(&mut self.is_stopped, report.reason.is_some());
        if self.bar.is_hidden() {
            if let Some(reason) = report.reason.as_ref().filter(|_| report.running && !was_stopped) {
                remark(format_args!("the probe waits: {reason}"));
            }
            for stage in report.stages.iter().skip(self.stages_printed).take_while(|stage| stage.verdict.is_some()) {
                let (rate, verdict) = (words::rate(stage.rate), stages::verdict(stage));
                if report.running {
                    remark(format_args!("{} at {rate}: {}, {verdict}{left}", stage.phase, stages::statuses(stage)));
                }
                self.stages_printed += 1;
            }
            return;
        }
        self.bar.set_length(report.expected_requests.max(report.requests).into());
        self.bar.set_position(report.requests.into());
        let activity = match report.stages.last() {
            _ if let Some(reason) = &report.reason => printable(&format!("waiting: {reason}")),
            _ if report.held_for > 0.0 => format!("the site pushed back; waiting {}", words::span(report.held_for)),
            Some(stage) => {
                printable(&format!("{} at {}: {}", stage.phase, words::rate(stage.rate), stages::statuses(stage)))
            }
            None => String::new(),
        };
        self.bar.set_message(activity + &left);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

fn render(report: &ProbeReport, request: &ProbeRequest, was_stopped: bool, screen: Screen) -> String {
    let is_spent = request.max_requests.is_some_and(|most| report.requests >= most);
    let is_cut_short = was_stopped || is_spent || report.error.is_some();
    let mut result = Table::new([Word(""), Number(""), Prose("")]);
    let mut line = |label: &str, value: String, note: String| {
        result.row([label.into(), Cell::toned(value, Tone::Strong), note.into()]);
    };
    let note = match report.knee {
        None if report.error.is_some() => "the probe stopped before it found one",
        None => "no stage was clean",
        Some(_) if report.lower_bound => "a lower bound: the probe ended before it found the limit",
        Some(_) if !request.stages.is_empty() => "the last clean stage",
        Some(_) if is_cut_short => "a rough figure, since the probe was cut short",
        Some(_) => "where the site starts to push back",
    };
    line("Knee", words::knee(report.knee, report.lower_bound), note.to_owned());
    if let Some((rate, knee)) = report.recommended.zip(report.knee) {
        let each = if report.exits > 1 { ", for each exit" } else { "" };
        line(
            "Rate to use",
            words::rate(rate),
            format!("{:.0}% of the knee{each}; the proxy will keep to it", rate / knee * 100.0),
        );
        if let Some(total) = report.total
            && report.exits > 1
        {
            let cap = if total < rate * report.exits as f64 * 0.99 { ", capped by max_total_rate" } else { "" };
            let exits = count(report.exits, "exit");
            line("Pool total", words::rate(total), format!("from {exits}, if the site counts each by itself{cap}"));
        }
    }
    line("Requests", words::number(report.requests), format!("to {}, through exit {}", report.origin, report.exit));
    let tables = [stages::table(&report.stages), result];
    tables.iter().filter(|table| !table.is_empty()).map(|table| table.render(screen)).collect::<Vec<_>>().join("\n\n")
}
