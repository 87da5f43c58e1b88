//! The table of origins and exits that `status` and `explain` print.

use proxy::report::{BucketRow, OriginRow};

use crate::output::{Cell, Column, Table, Tone, words};

/// How many exits of a large pool are listed: those on hold first, then the slowest.
const POOL_SAMPLE_SIZE: usize = 3;

pub fn bucket_table() -> Table {
    use Column::{Number, Prose, Word};
    Table::new([
        Word("ORIGIN"),
        Word("EXIT"),
        Number("RATE"),
        Number("KNEE"),
        Number("QUEUED"),
        Word("SET BY"),
        Prose("WHY"),
    ])
}

/// One row for one exit. For several, a total and then as many exits as are worth reading.
pub fn add_origin(table: &mut Table, origin: &OriginRow, name: &str, names_exit: bool) {
    let total = BucketRow {
        origin: origin.origin.clone(),
        exit: String::new(),
        phase: origin.phase.clone(),
        rate: origin.rate,
        knee: origin.knee,
        lower_bound: origin.lower_bound,
        held_for: if origin.exits_held == origin.exits { origin.held_for } else { 0.0 },
        queued: origin.queued,
        waiting_for: origin.waiting_for.clone(),
        reason: origin.reason.clone(),
        set_by: origin.set_by.clone(),
        measured_at: None,
        paused: origin.paused,
        unseen: origin.unseen,
        server: origin.server.clone(),
    };
    let exits: Vec<_> = origin.buckets.iter().filter(|bucket| bucket.exit != "*").collect();
    if origin.exits <= 1 {
        let exit = match exits.first() {
            Some(bucket) if names_exit => &bucket.exit,
            _ => "",
        };
        return table.row(bucket_cells(&total, name, exit));
    }
    let manner =
        if exits.len() < origin.buckets.len() { "one limit for all exits" } else { "each exit is paced by itself" };
    let reason = match origin.exits_held {
        // A quota may bind all exits together, whatever their own rates.
        _ if is_stopped(&total) || origin.waiting_for.as_deref() == Some("quota") => origin.reason.clone(),
        _ if exits.len() < origin.buckets.len() => format!("{manner}; {}", origin.reason),
        0 => manner.to_owned(),
        held => format!("{manner}; {} on hold", words::number(held)),
    };
    table.row(bucket_cells(&BucketRow { reason, ..total }, name, &format!("all {}", words::number(origin.exits))));
    let shown = if exits.len() == origin.exits { exits.len() } else { POOL_SAMPLE_SIZE };
    let mut last_reason = None;
    for bucket in exits.iter().take(shown) {
        let [_, exit, rate, knee, _, set_by, why] = bucket_cells(bucket, "", &bucket.exit);
        let shows_reason = last_reason != Some(&bucket.reason) || bucket.held_for > 0.0;
        last_reason = Some(&bucket.reason);
        table.row(["".into(), exit, rate, knee, "".into(), set_by, if shows_reason { why } else { "".into() }]);
    }
    if shown < origin.exits {
        table.row(["".into(), Cell::toned(format!("{} more", words::number(origin.exits - shown)), Tone::Faint)]);
    }
}

/// Whether requests wait for something other than what the rate and the holds in the table show.
fn is_stopped(bucket: &BucketRow) -> bool {
    bucket.waiting_for.as_deref().is_some_and(|cause| !["pace", "quota", "hold"].contains(&cause))
}

pub fn bucket_cells(bucket: &BucketRow, origin: &str, exit: &str) -> [Cell; 7] {
    let reason = &bucket.reason;
    let why = match bucket.held_for {
        _ if bucket.paused => Cell::toned("paused", Tone::Warning),
        held if held > 0.0 && is_stopped(bucket) => {
            Cell::toned(format!("{reason}; on hold for {}", words::span(held)), Tone::Bad)
        }
        held if held > 0.0 => Cell::toned(format!("{reason}; {} left", words::span(held)), Tone::Bad),
        _ if is_stopped(bucket) || bucket.unseen => Cell::toned(reason, Tone::Warning),
        _ => reason.into(),
    };
    [
        Cell::toned(origin, Tone::Strong),
        exit.into(),
        bucket.rate.map_or("any".to_owned(), words::rate).into(),
        words::knee(bucket.knee, bucket.lower_bound).into(),
        words::number(bucket.queued).into(),
        if bucket.paused { words::NONE } else { &bucket.set_by }.into(),
        why,
    ]
}
