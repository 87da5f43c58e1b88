//! Throughput against refusals, as an SVG.

use curtsy_sim::steady::{Score, percentile};

/// A dot for each rule's medians, with whiskers from the 5th to the 95th percentile.
pub fn draw(rules: &[(&str, Vec<Score>)]) -> String {
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="13">"#
        ),
        "<title>Share of the limit used against requests refused, for each pacing rule</title>".into(),
        format!(r#"<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>"#),
        text(
            LEFT,
            24.0,
            "start",
            INK,
            "Share of the site's limit that was used. Dots are medians; lines run from the 5th to the 95th percentile.",
        ),
        text(WIDTH / 2.0, HEIGHT - 14.0, "middle", INK, "Requests that the site refused (further left is better)"),
    ];
    for percent in [0.01, 0.1, 1.0, 10.0, 100.0] {
        let at = x(percent / 100.0);
        parts.push(line((at, TOP), (at, BOTTOM), GRID, 1.0));
        parts.push(text(at, BOTTOM + 20.0, "middle", INK, &format!("{percent}%")));
    }
    for percent in [0.0, 20.0, 40.0, 60.0, 80.0, 100.0] {
        let at = y(percent / 100.0);
        parts.push(line((LEFT, at), (RIGHT, at), GRID, 1.0));
        parts.push(text(LEFT - 8.0, at + 4.0, "end", INK, &format!("{percent}%")));
    }
    for ((name, scores), (colour, right_by, down_by, anchor)) in rules.iter().zip(STYLES) {
        let [left, across, right] = [5, 50, 95].map(|p| x(percentile(scores.iter().map(|score| score.refused), p)));
        let [low, up, high] = [5, 50, 95].map(|p| y(percentile(scores.iter().map(|score| score.share), p)));
        parts.push(line((left, up), (right, up), colour, 0.35));
        parts.push(line((across, low), (across, high), colour, 0.35));
        parts.push(format!(r#"<circle cx="{across:.0}" cy="{up:.0}" r="6" fill="{colour}"/>"#));
        parts.push(text(across + right_by, up + down_by, anchor, colour, name));
    }
    parts.join("\n") + "\n</svg>\n"
}

/// Logarithmic. A run without refusals sits on the left edge.
fn x(refused: f64) -> f64 {
    LEFT + (RIGHT - LEFT) * (refused.max(1e-4).log10() + 4.0) / 4.0
}

fn y(share: f64) -> f64 {
    BOTTOM - (BOTTOM - TOP) * share.min(1.05) / 1.05
}

fn line((x1, y1): (f64, f64), (x2, y2): (f64, f64), colour: &str, opacity: f64) -> String {
    format!(r#"<path d="M{x1:.0} {y1:.0}L{x2:.0} {y2:.0}" stroke="{colour}" stroke-width="1.5" opacity="{opacity}"/>"#)
}

fn text(x: f64, y: f64, anchor: &str, colour: &str, words: &str) -> String {
    format!(r#"<text x="{x:.0}" y="{y:.0}" text-anchor="{anchor}" fill="{colour}">{words}</text>"#)
}

const WIDTH: f64 = 760.0;
const HEIGHT: f64 = 440.0;
const LEFT: f64 = 56.0;
const RIGHT: f64 = WIDTH - 28.0;
const TOP: f64 = 48.0;
const BOTTOM: f64 = HEIGHT - 58.0;
const INK: &str = "#333";
const GRID: &str = "#e8e8e8";
/// For each rule, its colour and where its label sits.
const STYLES: [(&str, f64, f64, &str); 7] = [
    ("#0a7d4f", 10.0, 18.0, "start"),
    ("#0a7d4f", 10.0, 16.0, "start"),
    ("#b3541e", -10.0, 18.0, "end"),
    ("#a3285a", -10.0, 18.0, "end"),
    ("#6b4fbb", 8.0, -20.0, "end"),
    ("#1f64b8", 10.0, 16.0, "start"),
    ("#666", 10.0, -8.0, "start"),
];
