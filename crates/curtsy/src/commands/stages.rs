//! A staircase as a table, for `probe` and `explain`.

use proxy::report::StageRow;

use crate::output::words::{self, NONE};
use crate::output::{Cell, Column, Table, Tone};

pub fn table(stages: &[StageRow]) -> Table {
    use Column::{Number, Prose, Word};
    let mut table = Table::new([
        Word("PHASE"),
        Number("RATE"),
        Prose("STATUSES"),
        Number("P50"),
        Number("P95"),
        Number("BODY"),
        Number("SOFT BLOCKS"),
        Word("VERDICT"),
    ]);
    for stage in stages {
        let or_none = |text: Option<String>| Cell::from(text.as_deref().unwrap_or(NONE));
        table.row([
            (&stage.phase).into(),
            words::rate(stage.rate).into(),
            statuses(stage).into(),
            or_none(stage.p50_ms.map(words::millis)),
            or_none(stage.p95_ms.map(words::millis)),
            or_none(stage.median_bytes.map(words::bytes)),
            if stage.requests > 0 { words::number(stage.soft_blocks).into() } else { NONE.into() },
            match stage.verdict.as_deref() {
                Some("ok") => Cell::toned("ok", Tone::Good),
                Some("fail") => Cell::toned(verdict(stage), Tone::Bad),
                _ => Cell::toned(verdict(stage), Tone::Faint),
            },
        ]);
    }
    table
}

/// `ok`, `fail: latency`.
pub fn verdict(stage: &StageRow) -> String {
    let verdict = stage.verdict.as_deref().unwrap_or("under way");
    match &stage.failed_by {
        Some(signal) => format!("{verdict}: {signal}"),
        None => verdict.to_owned(),
    }
}

/// `38×200 2×429`.
pub fn statuses(stage: &StageRow) -> String {
    let unanswered = stage.statuses.values().fold(stage.requests, |left, answers| left.saturating_sub(*answers));
    let answered = stage.statuses.iter().map(|(status, answers)| format!("{answers}×{status}"));
    let mut parts: Vec<_> = answered.collect();
    if unanswered > 0 {
        parts.push(format!("{unanswered}×none"));
    }
    if parts.is_empty() { NONE.to_owned() } else { parts.join(" ") }
}
