//! False alarms: real pages from a site that never pushes back, with the default checks for block pages.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use http::StatusCode;

use crate::rig::{Connection, HTML, Instance, Server, Table, reply};

#[derive(clap::Args)]
pub struct Options {
    /// A folder of HTML files [default: the Rust toolchain's documentation]
    #[arg(long)]
    folder: Option<PathBuf>,
    #[arg(long, value_delimiter = ',', default_value = "400,4000")]
    pages: Vec<usize>,
    /// Requests a second
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
}

struct Figures {
    errors: usize,
    suspects: usize,
    added: usize,
    share_lost: f64,
}

const CLIENTS: usize = 4;

pub async fn run(binary: &Path, Options { folder, pages, rate }: Options) -> Result<()> {
    let folder = folder.map_or_else(toolchain_docs, Ok)?;
    let mut files = Vec::new();
    collect(&folder, &mut files).with_context(|| format!("cannot read {}", folder.display()))?;
    files.sort();
    let mut shuffled = files.clone();
    fastrand::Rng::with_seed(1).shuffle(&mut shuffled);

    let curtsy = Instance::start(binary, &format!("defaults.rate = '{rate}/s'")).await?;
    let (mut titles, mut crawls) = (Vec::new(), Vec::new());
    for count in pages {
        ensure!((2..=files.len()).contains(&count), "{} has {} pages, not {count}", folder.display(), files.len());
        // Neighbours are alike, as in a folder of redirect stubs, and that is what could pass for a block page.
        for (order, files) in [("in order", &files), ("at random", &shuffled)] {
            titles.push(format!("{count} {order}"));
            crawls.push(crawl(&curtsy, &folder, &files[..count], rate));
        }
    }
    let runs = try_join_all(crawls).await?;
    let mut table = Table::new(&format!("Pages, of {}, at {rate}/s", files.len()), titles);
    let mut row = |name, cell: fn(&Figures) -> String, target| table.row(name, runs.iter().map(cell), target);
    row("Errors or changed pages", |run| run.errors.to_string(), "0");
    row("Marked `suspect`", |run| run.suspects.to_string(), "");
    row("Requests added by tests", |run| run.added.to_string(), "");
    row("Time lost, for any reason", |run| format!("{:.1}%", run.share_lost * 100.0), "5%");
    println!("{table}");
    Ok(())
}

async fn crawl(curtsy: &Instance, folder: &Path, files: &[PathBuf], rate: u32) -> Result<Figures> {
    let (root, served) = (folder.to_owned(), Arc::new(AtomicUsize::new(0)));
    let counted = served.clone();
    let server = Server::start(move |request| {
        let path = request.uri().path().trim_start_matches('/');
        match std::fs::read(root.join(path)) {
            Ok(page) if path.ends_with(".html") && !path.contains("..") => {
                counted.fetch_add(1, Relaxed);
                reply(StatusCode::OK, &[HTML], page.into())
            }
            _ => reply(StatusCode::NOT_FOUND, &[], Bytes::new()),
        }
    })?;
    let [next, errors, suspects] = [0; 3].map(Cell::new);
    let first_answer = Cell::new(None);
    let client = async || {
        let mut connection = Connection::open(curtsy.proxy).await?;
        while let Some(file) = files.get(next.replace(next.get() + 1)) {
            let url = format!("http://{}/{}", server.site(0), file.strip_prefix(folder)?.display());
            let response = connection.get(&url).await.context(url)?;
            first_answer.set(first_answer.get().or(Some(Instant::now())));
            let is_right = response.status() == StatusCode::OK && *response.body() == std::fs::read(file)?;
            let is_suspect = response.headers().get("curtsy-outcome").is_some_and(|outcome| outcome == "suspect");
            errors.update(|count| count + usize::from(!is_right));
            suspects.update(|count| count + usize::from(is_suspect));
        }
        anyhow::Ok(())
    };
    try_join_all((0..CLIENTS).map(|_| client())).await?;
    let took = first_answer.get().context("no pages")?.elapsed().as_secs_f64();
    Ok(Figures {
        errors: errors.get(),
        suspects: suspects.get(),
        added: served.load(Relaxed).saturating_sub(files.len()),
        share_lost: 1.0 - (files.len() - 1) as f64 / f64::from(rate) / took,
    })
}

fn toolchain_docs() -> Result<PathBuf> {
    let sysroot = Command::new("rustc").args(["--print", "sysroot"]).output().context("cannot run rustc")?.stdout;
    let folder = Path::new(str::from_utf8(&sysroot)?.trim()).join("share/doc/rust/html");
    ensure!(folder.is_dir(), "no {}; run `rustup component add rust-docs`, or pass --folder", folder.display());
    Ok(folder)
}

/// Only the files whose paths need no escaping in a URL.
fn collect(folder: &Path, files: &mut Vec<PathBuf>) -> std::io::Result<()> {
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        let (name, path) = (entry.file_name(), entry.path());
        if !name.as_encoded_bytes().iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_.!~".contains(byte)) {
            continue;
        }
        if entry.file_type()?.is_dir() {
            collect(&path, files)?;
        } else if path.extension().is_some_and(|extension| extension == "html") {
            files.push(path);
        }
    }
    Ok(())
}
