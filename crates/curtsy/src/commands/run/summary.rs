//! What a run says of itself when its program has ended.

use std::collections::BTreeMap;

use proxy::RunCounts;

use super::report::Report;
use crate::output::{count, words};

/// `was_signalled` if the program was told to stop, which makes it hang up on all that it has asked for.
pub fn lines(report: &Report, was_signalled: bool) -> Vec<String> {
    let counts = &report.counts;
    let mut lines = vec![format!("{}: {}", headline(report), answers(counts)), traffic(counts)];
    if counts.abandoned() > 0 && !was_signalled {
        lines.push(format!(
            "warning: the program hung up on {} before the answer. If its timeout did that, raise it or send fewer at once",
            count(counts.abandoned(), "request")
        ));
    }
    let has_good_answer = counts.tunnelled > 0 || counts.statuses.keys().any(|status| status.as_str() < "400");
    if !has_good_answer && counts.refusals > 0 {
        lines.push("warning: the program got refusals and no page; `curtsy explain ORIGIN` shows what was seen".into());
    }
    lines
}

/// `30 requests in 2s (15/s)`.
pub fn headline(report: &Report) -> String {
    let (requests, span) = (count(report.counts.requests, "request"), words::span(report.seconds));
    format!("{requests} in {span} ({})", words::rate(report.rate))
}

/// `27×200 3×429 (3 throttled)`. The outcome `ok` is left out: a 403 or a 404 has it too.
fn answers(counts: &RunCounts) -> String {
    let statuses = counts.statuses.iter().map(|(status, n)| format!("{}×{status}", words::number(*n)));
    let answered = counts.statuses.values().sum::<u64>() + counts.tunnelled;
    let unanswered = counts.requests.saturating_sub(answered);
    let others = [(counts.tunnelled, "tunnelled"), (unanswered, "none")].into_iter().filter(|(n, _)| *n > 0);
    let text = statuses.chain(others.map(|(n, name)| format!("{}×{name}", words::number(n)))).collect::<Vec<_>>();

    let mut mishaps: BTreeMap<_, _> = counts.outcomes.iter().map(|(outcome, n)| (outcome.as_str(), *n)).collect();
    mishaps.remove("ok");
    mishaps.insert("broken off", counts.incomplete);
    match listed(mishaps.into_iter().map(|(name, n)| (n, name, name))) {
        Some(mishaps) => format!("{} ({mishaps})", text.join(" ")),
        None => text.join(" "),
    }
}

/// `3 refusals; 1.2 MB, cost 0.0036; curtsy added 3 retries`.
fn traffic(counts: &RunCounts) -> String {
    let mut text = match (counts.refusals, counts.tunnelled) {
        (0, 1..) => "refusals in a tunnel cannot be seen".to_owned(),
        (refusals, _) => count(refusals, "refusal"),
    };
    text += &format!("; {}", words::bytes(counts.bytes));
    if let Some(cost) = counts.cost {
        text += &format!(", cost {cost:.*}", if cost < 1.0 { 4 } else { 2 });
    }
    let added = counts.added;
    let added = listed([
        (added.retries, "retry", "retries"),
        (added.robots, "request for robots.txt", "requests for robots.txt"),
        (added.controls, "control request", "control requests"),
        (added.probes, "probe request", "probe requests"),
    ]);
    if let Some(added) = added {
        text += &format!("; curtsy added {added}");
    }
    text
}

/// Each is a number, a singular and a plural. `None` if all are 0.
fn listed<'a>(items: impl IntoIterator<Item = (u64, &'a str, &'a str)>) -> Option<String> {
    let named = |(n, one, many)| format!("{} {}", words::number(n), if n == 1 { one } else { many });
    let parts: Vec<_> = items.into_iter().filter(|(n, ..)| *n > 0).map(named).collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}
