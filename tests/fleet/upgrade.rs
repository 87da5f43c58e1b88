//! A fleet that moves from an earlier release to this one, an instance at a time. `scripts/check-upgrade` runs these.

use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, Mutex};

use super::sharing::limited_site;
use super::*;
use crate::harness::{Wire, pause, reply, request};

#[test]
#[ignore = "needs redis-server and EARLIER_CURTSY"]
fn the_leader_is_stopped_first() {
    upgrade([0, 1, 2], Curtsy::stop);
}

#[test]
#[ignore = "needs redis-server and EARLIER_CURTSY"]
fn the_leader_is_stopped_last() {
    upgrade([2, 1, 0], Curtsy::stop);
}

#[test]
#[ignore = "needs redis-server and EARLIER_CURTSY"]
fn the_leader_is_killed_first() {
    upgrade([0, 1, 2], Curtsy::kill);
}

#[test]
#[ignore = "needs redis-server and EARLIER_CURTSY"]
fn the_leader_is_killed_last() {
    upgrade([2, 1, 0], Curtsy::kill);
}

/// Instance 0 leads every origin at the start.
fn upgrade(order: [usize; INSTANCES], end: fn(Curtsy) -> Home) {
    let mut trial = Trial::start();
    trial.put_to_the_test();
    for place in order {
        let home = trial.fleet.remove(place, end);
        trial.assert_shut();
        trial.fleet.add(place, home, Release::This);
        trial.put_to_the_test();
    }
    let measured = trial.finish_search();

    // One instance is rolled back. It follows the others, and then leads all that they wrote.
    // Its state folder is a new one, since a release refuses a database of a later format.
    trial.fleet.remove(order[0], end);
    trial.fleet.add(order[0], trial.fleet.new_home(), Release::Earlier);
    trial.put_to_the_test();
    let homes = [order[1], order[2]].map(|place| (place, trial.fleet.remove(place, end)));
    trial.until_all_are_served();
    trial.assert_shut();
    trial.assert_knee(&trial.measured, trial.knee);
    trial.assert_knee(&trial.searched, measured);
    for (place, home) in homes {
        trial.fleet.add(place, home, Release::This);
    }
    trial.put_to_the_test();
    trial.assert_knee(&trial.searched, measured);
    trial.spend_the_budget();
    assert_never_faster(&trial.steady, RATE);
}

/// A fleet, and the sites by whose records it is judged.
struct Trial {
    /// Ends before the fleet does.
    _crawl: Crawl,
    fleet: Fleet,
    /// Crawled through every instance from start to end.
    steady: Site,
    budgeted: Site,
    /// Its knee is found before the upgrade.
    measured: Site,
    knee: f64,
    /// Its search begins before the upgrade, and gets further at each step.
    searched: Site,
    stages: Vec<serde_json::Value>,
    /// Each has seen two requests, and refused the second.
    held: Vec<Site>,
    /// Each has seen one request, and is resumed at the next step of the upgrade.
    paused: Vec<Site>,
}

struct Fleet {
    instances: [Option<Curtsy>; INSTANCES],
    /// Where clients find each instance.
    proxies: Proxies,
    redis: Redis,
}

/// Clients that ask every instance for pages of one site until this is dropped.
struct Crawl(Arc<AtomicBool>);

#[derive(Clone, Copy)]
enum Release {
    Earlier,
    This,
}

type Proxies = Arc<Mutex<[Option<SocketAddr>; INSTANCES]>>;

impl Trial {
    fn start() -> Self {
        let fleet = Fleet::start();
        let [steady, budgeted] = [(); 2].map(|()| Site::healthy());
        let [measured, searched] = [(); 2].map(|()| limited_site());
        let leader = fleet.instances[0].as_ref().unwrap();
        leader.get(&steady.url("/")).is_ok();
        leader.get(&budgeted.url_as(BUDGETED, "/")).is_ok();
        leader.get(&searched.url_as(MEASURED, "/")).is_ok();
        let knee = find_knee(leader, &measured);
        let _crawl = Crawl::start(&fleet.proxies, &steady);
        let (stages, held, paused) = Default::default();
        Self { _crawl, fleet, steady, budgeted, measured, knee, searched, stages, held, paused }
    }

    /// Checks all that was promised so far, and has each instance promise more.
    fn put_to_the_test(&mut self) {
        self.until_all_are_served();
        self.assert_shut();
        // These come between, since a first leader takes over the pause of a follower that is still joining.
        self.assert_knee(&self.measured, self.knee);
        for one in self.fleet.running() {
            one.get_with(&self.budgeted.url_as(BUDGETED, "/"), &[PATIENT]).is_ok();
        }
        self.resume();
        for place in 0..INSTANCES {
            self.hold_through(place);
            self.pause_through(place);
        }
        self.assert_shut();
        self.advance_search();
    }

    fn until_all_are_served(&self) {
        let before = self.steady.seen().len();
        let sent_by =
            |n: usize| self.steady.targets()[before..].iter().filter(|path| **path == format!("/{n}")).count();
        let places = (0..INSTANCES).filter(|place| self.fleet.instances[*place].is_some());
        until("each instance has sent more", || places.clone().all(|place| sent_by(place) >= RATE));
        assert_never_faster(&self.steady, RATE);
    }

    /// The instance at `place` meets the refusal, while the next one leads the site.
    fn hold_through(&mut self, place: usize) {
        let site = Site::http(|request, _| match request.target() {
            "/refused" => reply(429, &["Retry-After: 3600"], ""),
            _ => reply(200, &[], ""),
        });
        self.fleet.at(place + 1).get(&site.url("/")).is_ok();
        self.fleet.at(place).get(&site.url("/refused")).is(429, "throttled");
        self.fleet.until_all_report(&site, |origin| origin["held_for"].as_f64() > Some(3000.0));
        self.held.push(site);
    }

    fn pause_through(&mut self, place: usize) {
        let site = Site::healthy();
        self.fleet.at(place + 1).get(&site.url("/")).is_ok();
        self.fleet.at(place).order(&site, "pause");
        self.fleet.until_all_report(&site, |origin| origin["paused"] == true);
        self.paused.push(site);
    }

    /// Each pause is lifted through another instance than the one that gave it.
    fn resume(&mut self) {
        for (place, site) in std::mem::take(&mut self.paused).into_iter().enumerate() {
            self.fleet.at(place + 2).order(&site, "resume");
            self.fleet.until_all_report(&site, |origin| origin["paused"] == false);
            for one in self.fleet.running() {
                one.get_with(&site.url("/"), &[PATIENT]).is_ok();
            }
        }
    }

    /// Asks every instance for each site that is held or paused.
    fn assert_shut(&self) {
        let held = self.held.iter().map(|site| (site, 2));
        let shut: Vec<_> = held.chain(self.paused.iter().map(|site| (site, 1))).collect();
        let ask_all = |one: &Curtsy| {
            Vec::from_iter(shut.iter().map(|(site, _)| one.begin("GET", &site.url("/"), &["Curtsy-Max-Wait: 2"], "")))
        };
        let waiting: Vec<_> = self.fleet.running().flat_map(ask_all).collect();
        let statuses: Vec<_> = waiting.into_iter().map(|mut wire| wire.reply().status()).collect();
        for (site, seen) in shut {
            assert_eq!(site.seen().len(), seen, "{} got a request while it was held or paused", site.origin());
        }
        assert!(statuses.iter().all(|status| *status == 503), "{statuses:?}");
    }

    fn assert_knee(&self, site: &Site, knee: f64) {
        for one in self.fleet.running() {
            one.get(&site.url_as(MEASURED, "/")).is_ok();
            until("the instance shows the knee", || explain_measured(one, site)["knee"].is_number());
            let origin = explain_measured(one, site);
            assert!((origin["knee"].as_f64().unwrap() / knee - 1.0).abs() < 1e-9, "{knee} became {origin}");
            assert_eq!(origin["phase"], "cruise");
        }
    }

    /// Takes the search one stage further, unless it is over. The stages done before stay on its record.
    fn advance_search(&mut self) {
        let (first, site) = (self.fleet.at(0), &self.searched);
        let done = || {
            let stages = explain_measured(first, site)["staircase"]["stages"].as_array().cloned().unwrap_or_default();
            Vec::from_iter(stages.into_iter().filter(|stage| !stage["verdict"].is_null()))
        };
        if explain_measured(first, site)["knee"].is_number() {
            return;
        }
        until("the search has done another stage", || {
            for one in self.fleet.running() {
                one.get(&site.url_as(MEASURED, "/"));
            }
            done().len() > self.stages.len()
        });
        let stages = done();
        let outline = |stage: &serde_json::Value| (stage["phase"].clone(), stage["requests"].clone());
        assert!(self.stages.iter().map(outline).eq(stages[..self.stages.len()].iter().map(outline)), "{stages:?}");
        self.stages = stages;
    }

    fn finish_search(&mut self) -> f64 {
        let origin = explain_measured(self.fleet.at(0), &self.searched);
        assert!(origin["knee"].is_null(), "the search ended before the upgrade did: {origin}");
        let knee = find_knee(self.fleet.at(0), &self.searched);
        let events = explain_measured(self.fleet.at(0), &self.searched)["events"].as_array().unwrap().clone();
        assert_eq!(events.iter().filter(|event| event["kind"] == "probe-started").count(), 1, "{events:?}");
        knee
    }

    fn spend_the_budget(&self) {
        let url = self.budgeted.url_as(BUDGETED, "/");
        for place in 0..BUDGET {
            self.fleet.at(place).get_with(&url, &[PATIENT]);
        }
        assert_eq!(self.budgeted.seen().len(), BUDGET);
    }
}

impl Fleet {
    fn start() -> Self {
        let mut fleet = Self { instances: Default::default(), proxies: Proxies::default(), redis: Redis::start() };
        for place in 0..INSTANCES {
            fleet.add(place, fleet.new_home(), Release::Earlier);
        }
        fleet
    }

    fn new_home(&self) -> Home {
        let config = format!(
            "[defaults]\nrate = '{RATE}/s'\nretries = 0\n\
             [[origins]]\nmatch = '{BUDGETED}'\nbudget.requests = '{BUDGET}/year'\n\
             [[origins]]\nmatch = '{MEASURED}'\nrate = 'auto'\nwindow = '1s'\nstart_rate = '4/s'\nmax_rate = '100/s'"
        );
        home(&self.redis.url(), &config)
    }

    fn remove(&mut self, place: usize, end: fn(Curtsy) -> Home) -> Home {
        self.proxies.lock().unwrap()[place] = None;
        let one = self.instances[place].take().unwrap();
        assert!(!one.log().contains("cannot be read"), "{}", one.log());
        end(one)
    }

    fn add(&mut self, place: usize, mut home: Home, release: Release) {
        home.binary = match release {
            Release::Earlier => std::env::var("EARLIER_CURTSY").expect("EARLIER_CURTSY must name a binary"),
            Release::This => env!("CARGO_BIN_EXE_curtsy").into(),
        };
        let one = home.serve();
        until("the instance shares", || one.metric("curtsy_fleet_shared", "") == 1.0);
        self.proxies.lock().unwrap()[place] = Some(one.proxy);
        self.instances[place] = Some(one);
    }

    /// Places count round.
    fn at(&self, place: usize) -> &Curtsy {
        self.instances[place % INSTANCES].as_ref().unwrap()
    }

    fn running(&self) -> impl Iterator<Item = &Curtsy> {
        self.instances.iter().flatten()
    }

    #[track_caller]
    fn until_all_report(&self, site: &Site, is_so: impl Fn(&serde_json::Value) -> bool) {
        until(&format!("every instance has heard the news of {}", site.origin()), || {
            self.running().all(|one| is_so(&one.explain(site)))
        });
    }
}

impl Crawl {
    /// A page's path names its instance.
    fn start(proxies: &Proxies, site: &Site) -> Self {
        let is_over = Arc::new(AtomicBool::new(false));
        for place in (0..INSTANCES).flat_map(|place| [place; 2]) {
            let (proxies, is_over) = (proxies.clone(), is_over.clone());
            let text = request("GET", &site.url(&format!("/{place}")), &site.origin(), &[], "");
            std::thread::spawn(move || {
                while !is_over.load(Relaxed) {
                    let proxy = proxies.lock().unwrap()[place];
                    if proxy.and_then(|proxy| try_to_ask(proxy, &text)).is_none() {
                        pause(20);
                    }
                }
            });
        }
        Self(is_over)
    }
}

impl Drop for Crawl {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// `None` if the instance ended meanwhile.
fn try_to_ask(proxy: SocketAddr, request: &str) -> Option<()> {
    let mut wire = Wire::new(TcpStream::connect(proxy).ok()?, proxy);
    wire.send(request);
    wire.message().map(drop)
}

fn find_knee(one: &Curtsy, site: &Site) -> f64 {
    let knee = || explain_measured(one, site)["knee"].as_f64();
    until("the knee is found", || {
        crate::harness::together(3, |_| (0..3).for_each(|_| drop(one.get(&site.url_as(MEASURED, "/")))));
        knee().is_some()
    });
    knee().unwrap()
}

fn explain_measured(one: &Curtsy, site: &Site) -> serde_json::Value {
    one.admin_get(&format!("/v1/origins/{MEASURED}:{}", site.address.port())).json()
}

const INSTANCES: usize = 3;
const RATE: usize = 15;
const BUDGET: usize = 30;
const BUDGETED: &str = "a.site.test";
const MEASURED: &str = "b.site.test";
/// Longer than the fleet takes to replace a leader that was killed.
const PATIENT: &str = "Curtsy-Max-Wait: 30";
