//! What limited a run, in words.

use proxy::report::RunLimit;

use super::report::Report;

/// `None` if there is nothing to say. Flags change only a proxy that the run starts.
pub fn line(report: &Report, has_daemon: bool) -> Option<String> {
    let Some(RunLimit { origin, reason, setting, .. }) = &report.origins.limited_by else {
        let counts = &report.counts;
        let has_fared_well = counts.refusals == 0 && 2 * (counts.pages() + counts.tunnelled) > counts.requests;
        let line = "limited by the program: its requests hardly waited, so it may send more at once";
        return (has_fared_well && counts.requests >= MIN_REQUESTS && report.complete).then(|| line.to_owned());
    };
    let share = (100.0 * report.waiting_seconds / report.seconds).min(100.0);
    let waited = if share >= 1.0 { format!(" (requests waited {share:.0}% of the time)") } else { String::new() };
    let remedy = setting.as_ref().map(|setting| format!("; {} changes that", name(setting, has_daemon)));
    Some(format!("limited at {origin}{waited}: {reason}{}", remedy.unwrap_or_default()))
}

fn name(setting: &str, has_daemon: bool) -> String {
    let whose = if has_daemon { "the daemon's " } else { "" };
    match setting.split_once('.') {
        Some(("defaults", key @ ("rate" | "max_rate" | "margin"))) => format!("{whose}--{}", key.replace('_', "-")),
        Some(("origins", key)) => format!("{whose}`{key}` under [[origins]]"),
        _ => format!("{whose}`{setting}`"),
    }
}

/// Fewer are a quick look at a site, and no crawl.
const MIN_REQUESTS: u64 = 10;
