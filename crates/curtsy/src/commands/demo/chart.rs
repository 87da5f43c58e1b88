//! The proxy's rate over time, in block characters.

use std::time::Duration;

use crate::output::{Screen, Tone, words};

pub struct Sample {
    pub at: Duration,
    /// Zero during a hold.
    pub rate: f64,
    pub is_settled: bool,
}

/// The limit is halfway up.
const ROWS: usize = 8;
const EIGHTHS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// A label and the axis.
const MARGIN: usize = 7;

pub fn draw(samples: &[Sample], refusals: &[Duration], limit: f64, span: Duration, screen: Screen) -> String {
    let columns = screen.width.unwrap_or(usize::MAX).clamp(MARGIN + 1, 80) - MARGIN;
    let seconds = span.as_secs_f64();
    let column_of = |at: Duration| ((at.as_secs_f64() / seconds * columns as f64) as usize).min(columns - 1);
    let mut peaks: Vec<Option<&Sample>> = vec![None; columns];
    // A sample stands until the next, which on a busy machine can be columns away.
    for (sample, next) in samples.iter().zip(samples.iter().skip(1)) {
        for peak in peaks.iter_mut().take(column_of(next.at) + 1).skip(column_of(sample.at)) {
            *peak = peak.filter(|peak| peak.rate > sample.rate).or(Some(sample));
        }
    }

    let per_row = limit * 2.0 / ROWS as f64;
    let row = |row: usize| {
        let is_limit = row == ROWS / 2;
        let cell = |peak: &Option<&Sample>| {
            let eighths = peak.map_or(0.0, |peak| (peak.rate / per_row - row as f64) * 8.0).round().min(8.0) as usize;
            let tone = if peak.is_some_and(|peak| peak.is_settled) { Tone::Good } else { Tone::Warning };
            match eighths.checked_sub(1) {
                Some(block) => screen.paint(tone, &EIGHTHS[block].to_string()),
                None if is_limit => screen.paint(Tone::Faint, "_"),
                None => " ".to_owned(),
            }
        };
        // A label names the foot of its row.
        let label = if row > 0 && row.is_multiple_of(2) { words::rate(per_row * row as f64) } else { String::new() };
        format!("{label:>5} │{}", peaks.iter().map(cell).collect::<String>()).trim_end().to_owned()
    };
    let is_refused = |column| refusals.iter().any(|at| column_of(*at) == column);
    let axis =
        (0..columns).map(|column| if is_refused(column) { screen.paint(Tone::Bad, "x") } else { "─".to_owned() });
    let (key, end) = ("█ curtsy's rate   _ the site's limit   x a refusal", words::span(seconds));
    let room = columns.saturating_sub(2 + end.len());
    let key = if key.chars().count() + 2 <= room { key } else { "" };

    let mut lines: Vec<_> = (0..ROWS).rev().map(row).collect();
    lines.push(format!("    0 └{}", axis.collect::<String>()));
    lines.push(screen.paint(Tone::Faint, &format!("{:MARGIN$}0s{key:^room$}{end}", "")));
    lines.join("\n")
}
