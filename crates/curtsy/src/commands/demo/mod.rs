//! `curtsy demo`: three scrapers crawl three copies of one site, and only one goes through the proxy.

mod chart;
mod scrapers;
mod site;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use configuration::{Flag, Sources};
use proxy::report::{Explanation, OriginRow};
use tokio::task::JoinSet;

use super::interrupt::Interrupts;
use crate::cli;
use crate::daemon::{Daemon, Ports};
use crate::output::Column::{Number, Word};
use crate::output::{Canvas, Cell, Screen, Table, Tone, count, print, remark, words};
use chart::Sample;
use site::Site;

struct Race {
    start: Instant,
    paced: Site,
    /// Each with the rate that its scraper keeps to.
    guessed: [(f64, Site); 2],
    samples: Vec<Sample>,
    /// When the knee was found, and the origin's state then.
    found: Option<(Duration, OriginRow)>,
}

/// A real site is given minutes. These settings fit the same staircase into seconds.
const SETTINGS: [(&str, &str); 4] = [
    ("defaults.window", "3s"),
    ("defaults.start_rate", "4/s"),
    ("defaults.max_rate", "80/s"),
    ("defaults.robots", "false"),
];
const GUESSES: [f64; 2] = [site::LIMIT / 5.0, site::LIMIT * 2.0];
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Long enough to show a level line, and to span several shut-outs of the bold scraper.
const SETTLED_FOR: Duration = Duration::from_secs(7);
const EXPECTED_DURATION: Duration = Duration::from_secs(30);
const MAX_DURATION: Duration = Duration::from_secs(55);
const MAX_WIDTH: usize = 80;

pub async fn demo() -> Result<()> {
    let mut interrupts = Interrupts::listen()?;
    let folder = tempfile::Builder::new().prefix("curtsy-demo-").tempdir();
    let folder = folder.context("cannot make a temporary folder; set TMPDIR to one that can be written")?;
    let state = folder.path().to_string_lossy();
    let settings = SETTINGS.into_iter().chain([("state_dir", &*state)]);
    let flags = settings.map(|(key, value)| Flag { name: "demo", key, value: value.to_owned() }).collect();
    let sources = Sources { flags, ..Sources::default() };
    let daemon = Daemon::start(cli::load(&sources)?, sources, Ports::AnyFree).await?;
    let result = tokio::select! {
        result = show(&daemon) => result,
        () = interrupts.next() => Err(anyhow::anyhow!("the demo was stopped")),
    };
    daemon.proxy.shut_down(Duration::from_secs(1)).await;
    result
}

async fn show(daemon: &Daemon) -> Result<()> {
    say(format!(
        "This site on loopback allows {} requests a second, and shuts out for {} whoever goes faster. Three scrapers \
         crawl a copy each. Two guess a rate and stick to it. The third goes flat out through curtsy, which is not told the limit.",
        site::LIMIT,
        words::span(site::SHUT_OUT.as_secs_f64()),
    ))?;
    let mut tasks = JoinSet::new();
    let mut race = Race::begin(daemon, &mut tasks).await?;
    let mut canvas = Canvas::default();
    let mut last_printed = String::new();
    while !race.is_over() {
        tokio::select! {
            Some(ended) = tasks.join_next() => ended?.context("a part of the demo failed")?,
            () = tokio::time::sleep(POLL_INTERVAL) => {}
        }
        let Ok(state) = daemon.proxy.reports.explain(&race.paced.address.to_string()).await else { continue };
        race.record(&state.now);
        let (screen, doing) = (screen(), doing(&state));
        if screen.is_live {
            canvas.draw(screen, &race.frame(screen, &doing, EXPECTED_DURATION))?;
        } else if last_printed != doing {
            remark(format_args!("{:>4.1}s  {doing}", race.start.elapsed().as_secs_f64()));
            last_printed = doing;
        }
    }
    drop(tasks);
    let Some((took, OriginRow { knee: Some(knee), rate: Some(rate), lower_bound, .. })) = race.found else {
        bail!("no knee was found in {}; is this machine very busy?", words::span(MAX_DURATION.as_secs_f64()));
    };
    let screen = screen();
    if screen.is_live {
        canvas.draw(screen, "")?;
    }
    let finding = format!(
        "Knee {}, found in {} with {}. Cruising at {}, {:.0}% of the knee.",
        words::knee(Some(knee), lower_bound),
        words::span(took.as_secs_f64()),
        count(race.paced.refusals().len(), "refusal"),
        words::rate(rate),
        rate / knee * 100.0,
    );
    print(race.frame(screen, &finding, Duration::ZERO) + "\n")?;
    say(
        "To be quick, the demo assumes that the site counts over 3 seconds. On a real site curtsy assumes 60 and starts \
         at 1/s, so it measures for minutes, while your scraper works. It then remembers the knee.",
    )?;
    Ok(print("Try it on yours:  curtsy run -- python scraper.py")?)
}

impl Race {
    async fn begin(daemon: &Daemon, tasks: &mut JoinSet<Result<()>>) -> Result<Self> {
        let start = Instant::now();
        let paced = Site::open(start, tasks).await?;
        let guessed = [(GUESSES[0], Site::open(start, tasks).await?), (GUESSES[1], Site::open(start, tasks).await?)];
        for _ in 0..scrapers::CONNECTIONS {
            tasks.spawn(scrapers::flat_out(daemon.owner.proxy, paced.address));
        }
        for (rate, site) in &guessed {
            tasks.spawn(scrapers::at_fixed_rate(*rate, site.address));
        }
        Ok(Self { start, paced, guessed, samples: Vec::new(), found: None })
    }

    fn record(&mut self, origin: &OriginRow) {
        let (at, is_settled) = (self.start.elapsed(), origin.phase == "cruise" && origin.knee.is_some());
        let rate = if origin.held_for == 0.0 { origin.rate.unwrap_or(0.0) } else { 0.0 };
        self.samples.push(Sample { at, rate, is_settled });
        let since = self.found.take().map_or(at, |(since, _)| since);
        self.found = is_settled.then(|| (since, origin.clone()));
    }

    fn is_over(&self) -> bool {
        let now = self.start.elapsed();
        let is_level = |sample: &Sample| sample.is_settled && sample.rate > 0.0;
        let last_change = self.samples.iter().rfind(|sample| !is_level(sample)).map_or(now, |sample| sample.at);
        now >= MAX_DURATION || now >= last_change + SETTLED_FOR
    }

    fn frame(&self, screen: Screen, caption: &str, shortest_axis: Duration) -> String {
        let span = self.start.elapsed().max(shortest_axis);
        let chart = chart::draw(&self.samples, &self.paced.refusals(), site::LIMIT, span, screen);
        let caption = Table::paragraph(Cell::toned(caption, Tone::Strong));
        format!("{chart}\n{}\n\n{}", caption.render(screen), self.scores().render(screen))
    }

    /// As the sites counted them.
    fn scores(&self) -> Table {
        let mut table = Table::new([Word("SCRAPER"), Number("PAGES"), Number("REFUSED"), Number("PAGES/S NOW")]);
        let guesses = self.guessed.iter().map(|(rate, site)| {
            let kind = if *rate < site::LIMIT { "timid" } else { "bold" };
            (Cell::from(format!("a {kind} guess, {}", words::rate(*rate))), site)
        });
        for (name, site) in guesses.chain([(Cell::toned("through curtsy", Tone::Strong), &self.paced)]) {
            let (pages, refused) = (site.pages_since(Duration::ZERO), site.refusals().len());
            let share = refused as f64 / (pages + refused).max(1) as f64;
            let lately = SETTLED_FOR.min(self.start.elapsed());
            let speed = site.pages_since(self.start.elapsed().saturating_sub(lately)) as f64 / lately.as_secs_f64();
            let refused = format!("{} ({:.1}%)", words::number(refused), share * 100.0);
            let tone = if share > 0.1 { Tone::Bad } else { Tone::Plain };
            table.row([name, words::number(pages).into(), Cell::toned(refused, tone), format!("{speed:.1}").into()]);
        }
        table
    }
}

fn doing(state: &Explanation) -> String {
    let rate = state.now.rate.map(words::rate).unwrap_or_default();
    match state.now.phase.as_str() {
        _ if state.now.held_for > 0.0 => "The site pushed back. Waiting, as it asks.".to_owned(),
        "climb" => format!("Climbing: {rate}, doubling while all goes well."),
        "rest" => format!("Resting at {rate}, so that the site can recover."),
        "confirm" => format!("Checking whether {rate} holds."),
        "creep" => format!("Creeping up: {rate}."),
        _ => format!("The knee is {}. Cruising at {rate}.", words::knee(state.now.knee, state.now.lower_bound)),
    }
}

fn screen() -> Screen {
    let screen = Screen::now();
    Screen { width: Some(screen.width.map_or(MAX_WIDTH, |width| width.min(MAX_WIDTH))), ..screen }
}

fn say(paragraph: impl AsRef<str>) -> std::io::Result<()> {
    print(Table::paragraph(paragraph).render(screen()) + "\n")
}
