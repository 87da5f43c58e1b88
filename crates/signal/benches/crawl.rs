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

use curtsy_signal::Label;
use pace::Outcome;
use reply::{Origin, Reply, now};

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
    let (mut errors, mut suspects) = (0, 0);
    for file in files {
        let verdict = origin.fetch(file.display(), &mut |path, _| dress(Reply::page(fs::read(path).unwrap())));
        let is_good = matches!(verdict.report.outcome, Outcome::Clean | Outcome::Doubtful);
        errors += usize::from(!is_good || !matches!(verdict.label, Label::Ok | Label::Suspect));
        suspects += usize::from(verdict.label == Label::Suspect);
    }
    let lost = 100.0 * (1.0 - 0.05 * files.len() as f64 / origin.now.since(now()).as_secs_f64());
    let added = origin.added;
    println!("  {name:<24} {errors} errors, {suspects} suspect, {added} requests added, {lost:.1}% of the time lost");
}
