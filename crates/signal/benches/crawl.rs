//! False alarms on real pages: `cargo bench -p curtsy-signal --bench crawl -- FOLDER`.
//!
//! Every HTML file under the folder gets its verdict on virtual time, at 20 pages a second.
#![allow(clippy::unwrap_used, clippy::panic, reason = "a benchmark may stop at a file that it cannot read")]

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/signal/reply.rs"]
mod reply;

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};

use curtsy_signal::{Label, RetryAdvice};
use pace::Outcome;
use reply::{Origin, Reply, now};

/// The controller's shortest hold, with the most jitter that it adds.
const HOLD_SECONDS: f64 = 1.0;
const JITTER: f64 = 1.1;

fn main() {
    for folder in std::env::args().skip(1).filter(|argument| Path::new(argument).is_dir()) {
        let mut files = Vec::new();
        collect(Path::new(&folder), &mut files);
        files.sort();
        println!("{folder}: {} pages", files.len());
        crawl("in order, plain", &files, |page| page);
        crawl("in order, gzip, chunked", &files, |page| page.encoded("gzip").chunked(4096));
        files.sort_by_key(|file| {
            BuildHasherDefault::<DefaultHasher>::default().hash_one(file.strip_prefix(&folder).ok())
        });
        crawl("shuffled, plain", &files, |page| page);
    }
}

fn collect(folder: &Path, files: &mut Vec<PathBuf>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            collect(&path, files);
        } else if path.extension().is_some_and(|extension| extension == "html") {
            files.push(path);
        }
    }
}

fn crawl(name: &str, files: &[PathBuf], dress: impl Fn(Reply) -> Reply) {
    let mut origin = Origin::default();
    let (mut errors, mut suspects, mut looks, mut held) = (0, 0, 0, 0.0);
    for file in files {
        let reply = dress(Reply::page(fs::read(file).unwrap()).at(file.display()));
        let mut verdict = origin.judge(&reply);
        if verdict.retry == RetryAdvice::SecondLook {
            let hold = verdict.report.retry_after.map_or(HOLD_SECONDS, |hold| hold.as_secs_f64()) * JITTER;
            (looks, held) = (looks + 1, held + hold);
            origin.wait(hold);
            verdict = origin.judge(&reply);
        }
        errors += usize::from(
            verdict.report.outcome != Outcome::Clean || !matches!(verdict.label, Label::Ok | Label::Suspect),
        );
        suspects += usize::from(verdict.label == Label::Suspect);
        origin.wait(0.05);
    }
    let lost = 100.0 * held / origin.now.since(now()).as_secs_f64();
    println!("  {name:<24} {errors} errors, {suspects} suspect, {looks} second looks, {lost:.1}% of the time lost");
}
