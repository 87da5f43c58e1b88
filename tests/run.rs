//! `curtsy run` beside other runs and beside `curtsy serve`.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;

use crate::harness::*;

/// A run in a process group of its own. Its program prints the proxy's URL, and ends when its stdin does.
struct Job {
    child: Child,
    stdout: BufReader<ChildStdout>,
    proxy: String,
}

impl Job {
    fn start(home: &Home, flags: &[&str]) -> Self {
        Self::spawn(home.command(&[&["run"], flags, &["--", "sh", "-c", "echo $http_proxy; exec cat"]].concat()))
    }

    fn spawn(mut command: Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut child = command.spawn().unwrap();
        let (mut stdout, mut url) = (BufReader::new(child.stdout.take().unwrap()), String::new());
        stdout.read_line(&mut url).unwrap();
        let job = Self { child, stdout, proxy: url.trim().rsplit(['/', '@']).next().unwrap().to_owned() };
        assert!(!job.proxy.is_empty(), "the run did not start: {:?}", job.end());
        job
    }

    fn get(&self, site: &Site) -> Message {
        Wire::to(self.proxy.parse().unwrap()).ask(request("GET", &site.url("/"), &site.origin(), &[], ""))
    }

    fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// The exit status and stderr. Returns only once nothing holds the run's stdout and stderr open.
    fn end(mut self) -> (Option<i32>, String) {
        drop(self.child.stdin.take());
        let mut stderr = String::new();
        self.stdout.read_to_string(&mut String::new()).unwrap();
        self.child.stderr.take().unwrap().read_to_string(&mut stderr).unwrap();
        (self.child.wait().unwrap().code(), stderr)
    }
}

/// What the process that owns the state folder says about itself.
fn owner(home: &Home) -> Option<Value> {
    let lock = std::fs::File::open(home.path("state/daemon.lock")).ok()?;
    lock.try_lock_shared().err()?;
    Some(serde_json::from_reader(lock).unwrap_or_default())
}

/// A home whose commands are given no setting but the state folder and the daemon's ports.
fn bare(config: &str) -> Home {
    let mut home = Home::new(config);
    home.variables.retain(|(name, _)| name.contains("LISTEN") || name.contains("STATE_DIR"));
    home
}

#[track_caller]
fn accepted(home: &Home, config: &str, flags: &[&str]) -> String {
    home.write("own.toml", config);
    let run = home.run(&[&["run", "--config", "own.toml"], flags, &["--", "echo", "started"]].concat()).succeeds();
    assert_eq!(run.stdout, "started\n");
    run.stderr
}

#[track_caller]
fn refused(home: &Home, config: &str, flags: &[&str], complaint: &str) -> String {
    home.write("own.toml", config);
    let run = home.run(&[&["run", "--config", "own.toml"], flags, &["--", "echo", "started"]].concat());
    assert_eq!(run.stdout, "", "the program must not start");
    run.fails(2, complaint).stderr
}

const PAID: &str = "[[exits]]\nname = 'paid'\nurl = 'http://ann:hunter2@127.0.0.1:9'\n";

#[test]
fn a_run_outlives_the_one_that_started_the_proxy_however_that_ends() {
    let (site, home) = (Site::healthy(), Home::unpaced("log.access = true"));
    for (ending, status) in [("by itself", Some(0)), ("Ctrl-C", Some(130)), ("TERM", Some(143)), ("KILL", None)] {
        let (mut first, second) = (Job::start(&home, &[]), Job::start(&home, &[]));
        match ending {
            "Ctrl-C" => kill_process_group(first.pid(), Signal::INT).unwrap(),
            "TERM" => kill_process(first.pid(), Signal::TERM).unwrap(),
            "KILL" => kill_process_group(first.pid(), Signal::KILL).unwrap(),
            _ => {}
        }
        if ending != "by itself" {
            until("the first run ends", || first.child.try_wait().unwrap().is_some());
        }
        assert_eq!(first.end().0, status, "{ending}");
        second.get(&site).is_ok();
        let (status, stderr) = second.end();
        assert_eq!(status, Some(0));
        assert_has(&stderr, "1 request in");
        assert_eq!(owner(&home), None, "{ending}");
    }
}

#[test]
fn each_run_has_a_port_that_outlasts_it_and_is_warned_by_its_own_requests() {
    let (site, curtsy) = (Site::healthy(), Curtsy::unpaced(""));
    let (busy, silent) = (Job::start(&curtsy.home, &[]), Job::start(&curtsy.home, &[]));
    assert_ne!(busy.proxy, silent.proxy);
    busy.get(&site).is_ok();
    let address = busy.proxy.clone();
    assert!(!busy.end().1.contains("no request"));
    Wire::to(address.parse().unwrap()).ask(request("GET", &site.url("/"), &site.origin(), &[], "")).is_ok();
    let next = Job::start(&curtsy.home, &[]);
    assert_eq!(next.proxy, address);
    for job in [silent, next] {
        assert_has(&job.end().1, "no request came through the proxy, so nothing was paced");
    }
}

#[test]
fn a_run_gets_its_port_back_from_a_daemon_that_was_restarted() {
    let (site, curtsy) = (Site::healthy(), Curtsy::unpaced(""));
    let admin = owner(&curtsy.home).unwrap()["admin"].as_str().unwrap().to_owned();
    let job = Job::start(&curtsy.home, &[]);
    let _curtsy = curtsy.stop().with("CURTSY_ADMIN__LISTEN", admin).serve();
    until("the port is open again", || std::net::TcpStream::connect(&job.proxy).is_ok());
    job.get(&site).is_ok();
    job.end();
}

#[test]
fn a_program_reaches_its_driver_unpaced_and_the_admin_port_only_with_feedback() {
    let (site, curtsy) = (Site::healthy(), Curtsy::start("defaults.rate = '1/h'"));
    let job = Job::start(&curtsy.home, &[]);
    let send = |method, url: &str, fields: &[&str], body| {
        let fields = [fields, &["Curtsy-Max-Wait: 0", "Content-Type: application/json"]].concat();
        Wire::to(job.proxy.parse().unwrap()).ask(request(method, url, "localhost", &fields, body)).status()
    };
    let (selenium, other) = (["User-Agent: selenium/4.51.0 (python linux)"], ["User-Agent: curl/8"]);
    let twice = |path, agent: &[&str]| [(); 2].map(|()| send("GET", &site.url_as("127.0.0.1", path), agent, ""));
    assert_eq!(twice("/session/1/url", &other), [200, 503]);
    assert_eq!(twice("/page", &selenium), [503, 503]);
    assert_eq!(twice("/session/1/url", &selenium), [200, 200]);

    let variables: Value = serde_json::from_str(&curtsy.home.run(&["env", "--json"]).stdout).unwrap();
    let api = variables["CURTSY_API_URL"].as_str().unwrap();
    let feedback = r#"{"origin": "a.test", "outcome": "throttled"}"#;
    assert_eq!(send("POST", &format!("{api}/v1/feedback"), &[], feedback), 200);
    assert_eq!(send("POST", &format!("{api}/v1/reload"), &[], "{}"), 403);
    for own in [format!("{api}/status"), format!("http://{}/status", job.proxy)] {
        assert_eq!(send("GET", &own, &selenium, ""), 403);
    }
    job.end();
}

#[test]
fn a_reload_leaves_a_runs_proxy_quiet() {
    let home = Home::unpaced("");
    let job = Job::start(&home, &[]);
    let admin = owner(&home).unwrap()["admin"].as_str().unwrap().to_owned();
    let reload = request("POST", "/v1/reload", &admin, &["Content-Type: application/json"], "{}");
    assert_eq!(Wire::to(admin.parse().unwrap()).ask(reload).status(), 200);
    let (_, stderr) = job.end();
    assert!(!stderr.contains("Reloaded"), "{stderr}");
}

#[test]
fn a_rejected_certificate_is_told_from_a_bypass() {
    let (site, home) = (Site::https(|_, _| reply(200, &[], "")), Home::unpaced(""));
    let job = Job::start(&home, &[]);
    let mut wire = Wire::to(job.proxy.parse().unwrap());
    wire.send(format!("CONNECT {} HTTP/1.1\r\n\r\n", site.origin()));
    wire.head().unwrap();
    assert!(!tls::connect(wire, "site.test", tls::client(&home.path("sites.pem"), &[])).send("GET"));
    let stderr = job.end().1;
    assert_has(&stderr, "left after seeing curtsy's certificate");
    assert!(!stderr.contains("may ignore http_proxy"), "{stderr}");
}

#[test]
fn the_proxy_keeps_no_descriptor_that_a_run_inherited() {
    let home = Home::new("");
    let mut shell = home.program("sh");
    shell.args(["-c", "exec \"$0\" run -- sh -c 'echo $http_proxy; exec cat' 7>&1", env!("CARGO_BIN_EXE_curtsy")]);
    let (first, second) = (Job::spawn(shell), Job::start(&home, &[]));
    assert_eq!(first.end().0, Some(0));
    assert_eq!(second.end().0, Some(0));
}

#[test]
fn the_last_run_returns_after_the_proxy_has_saved_and_stopped() {
    let (site, home) = (Site::healthy(), Home::unpaced(""));
    let (first, second) = (Job::start(&home, &[]), Job::start(&home, &[]));
    first.end();
    second.get(&site).is_ok();
    let address = second.proxy.clone();
    second.end();
    assert!(std::net::TcpStream::connect(address).is_err());
    let exits = home.run(&["exits", "--json"]).succeeds();
    assert_has(&exits.stderr, "no daemon is running");
    assert_eq!(serde_json::from_str::<Value>(&exits.stdout).unwrap()["exits"][0]["requests"], 1);
}

#[test]
fn the_proxy_stops_when_its_last_run_is_killed() {
    let home = Home::new("");
    let only = Job::start(&home, &[]);
    assert!(owner(&home).is_some());
    kill_process(only.pid(), Signal::KILL).unwrap();
    until("the proxy has stopped", || owner(&home).is_none());
    only.end();
}

#[test]
fn a_run_says_when_its_proxy_was_killed_and_the_next_run_starts_another() {
    let (site, home) = (Site::healthy(), Home::unpaced(""));
    let first = Job::start(&home, &[]);
    let pid = owner(&home).unwrap()["pid"].as_i64().unwrap();
    kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL).unwrap();
    until("the proxy is gone", || owner(&home).is_none());
    let second = Job::start(&home, &[]);
    assert_has(&first.end().1, "the proxy may have stopped before the program did");
    second.get(&site).is_ok();
    second.end();
    assert_eq!(owner(&home), None);
}

#[test]
fn many_runs_that_start_and_end_at_once_all_get_a_proxy() {
    let (site, home) = (Site::healthy(), Home::unpaced(""));
    together(8, |_| {
        for _ in 0..5 {
            let job = Job::start(&home, &[]);
            job.get(&site).is_ok();
            let (status, stderr) = job.end();
            assert_eq!(status, Some(0), "{stderr}");
        }
    });
    assert_eq!(owner(&home), None);
    let exits: Value = serde_json::from_str(&home.run(&["exits", "--json"]).stdout).unwrap();
    assert_eq!((site.seen().len(), &exits["exits"][0]["requests"]), (40, &Value::from(40)));
}

#[test]
fn start_up_errors_and_warnings_reach_the_user() {
    let home = Home::new("tls.ca_cert = 'sites.pem'\ntls.ca_key = 'other.key'");
    home.write("other.key", rcgen::KeyPair::generate().unwrap().serialize_pem());
    home.run(&["run", "true"]).fails(2, "tls.ca_cert: ");

    Home::new("state_dir = 'sites.pem/state'").run(&["run", "true"]).fails(1, "cannot write to the state folder");

    let home = Home::new("");
    std::fs::create_dir(home.path("state")).unwrap();
    home.write("state/curtsy.db", "not a database ".repeat(100));
    assert_has(&home.run(&["run", "true"]).succeeds().stderr, "damaged");
}

#[test]
fn a_configuration_from_a_pipe_reaches_the_proxy() {
    let home = Home::new("");
    let mut command = home.command(&["run", "--config", "/dev/stdin", "--", env!("CARGO_BIN_EXE_curtsy"), "exits"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(direct_exits("piped", "").as_bytes()).unwrap();
    assert_has(&String::from_utf8_lossy(&child.wait_with_output().unwrap().stdout), "piped");
}

#[test]
fn settings_that_another_runs_proxy_lacks_are_refused_from_any_source() {
    let (site, mut home) = (Site::healthy(), bare(""));
    let first = Job::start(&home, &["--rate", "2/s"]);
    let stderr = refused(&home, PAID, &[], "does not have `exits` (own.toml:1)");
    assert_has(&stderr, "wait for the other to end");
    refused(&home, "", &["--margin", "0.8"], "`defaults.margin` (--margin)");
    home.write("list.txt", "127.0.0.1:9");
    refused(&home, "exits_file = 'list.txt'", &[], "`exits` (own.toml:1)");
    refused(&home, "", &["--rate", "3/s"], "`defaults.rate` (--rate)");
    refused(&home, "[[origins]]\nmatch = 'a.test'\nrate = '1/s'", &[], "`rate` for a.test (own.toml:3)");
    home.run(&["probe", "--config", "own.toml", &site.url("/")]).fails(2, "`rate` for a.test");
    home = home.with("CURTSY_DEFAULTS__RETRIES", 0);
    refused(&home, "", &[], "`defaults.retries` (CURTSY_DEFAULTS__RETRIES)");
    assert!(site.seen().is_empty());
    first.get(&site).is_ok();
    first.end();
    accepted(&home, PAID, &[]);
}

#[test]
fn overlapping_runs_may_write_the_same_settings_differently() {
    let home = bare("");
    let first = Job::start(&home, &["--rate", "2/s"]);
    for (config, flags) in [("", &["--rate", "2/s"][..]), ("defaults.rate = '120/min'\nlog.level = 'warn'", &[])] {
        assert!(!accepted(&home, config, flags).contains("sharing"));
    }
    assert_has(&accepted(&home, "", &[]), "sharing the proxy of another run, and so its `defaults.rate`");
    first.end();
}

#[test]
fn a_run_without_settings_gets_neither_the_exits_nor_the_login_of_another() {
    for (config, complaint) in [(PAID, "has exits that"), ("access.users = ['ann:hunter2']", "needs a login")] {
        let home = bare(config);
        let first = Job::start(&home, &[]);
        refused(&home, "", &[], complaint);
        accepted(&home, config, &[]);
        first.end();
    }
}

#[test]
fn a_run_inside_a_run_uses_its_proxy() {
    let home = bare(PAID);
    let inner = [env!("CARGO_BIN_EXE_curtsy"), "run", "--config", "", "--", "echo", "inside"];
    let run = home.run(&[&["run", "--"], &inner[..]].concat()).succeeds();
    assert_eq!(run.stdout, "inside\n");
    assert!(!run.stderr.contains("replacing") && !run.stderr.contains("unknown variable"), "{}", run.stderr);
}

#[test]
fn a_password_is_compared_but_neither_stored_nor_printed() {
    let curtsy = bare(&format!("access.users = ['bob:hunter2']\n{PAID}")).serve();
    let stderr = refused(&curtsy.home, &PAID.replace("hunter2", "hunter3"), &[], "`exits`");
    assert!(!stderr.contains("hunter"), "{stderr}");
    for file in std::fs::read_dir(curtsy.home.path("state")).unwrap() {
        let path = file.unwrap().path();
        assert!(!String::from_utf8_lossy(&std::fs::read(&path).unwrap()).contains("hunter"), "{path:?}");
    }
}

#[test]
fn a_run_leaves_to_the_daemon_what_it_does_not_set() {
    let file = format!("defaults.rate = '5/s'\ndefaults.burst = 2\n{PAID}");
    let home = bare(&file).with("CURTSY_DEFAULTS__RATE", "1/s").with("CURTSY_BUDGET__REQUESTS", "9/day");
    let mut curtsy = home.serve();
    curtsy.home.variables.retain(|(name, _)| name.contains("STATE_DIR"));
    let home = &curtsy.home;
    home.run(&["run", "--config", "", "true"]).succeeds();
    accepted(home, "listen = '127.0.0.1:1'\nlog.access = true\ndrain = '1s'", &[]);
    accepted(home, &file, &[]);
    accepted(home, "", &["--rate", "60/min"]);
    refused(home, &file, &["--rate", "5/s"], "does not have `defaults.rate` (--rate). Put these settings in its");
}

#[test]
fn a_run_is_compared_with_what_the_daemon_last_reloaded() {
    let curtsy = bare("defaults.rate = '5/s'").serve();
    refused(&curtsy.home, PAID, &[], "`exits`");
    assert_eq!(curtsy.reload(PAID).status(), 200);
    accepted(&curtsy.home, PAID, &[]);
    refused(&curtsy.home, "defaults.rate = '5/s'", &[], "`defaults.rate`");

    let fleet = format!("fleet.redis = 'redis://{}'", DeadPort::new().address);
    assert_eq!(curtsy.reload(&fleet).json()["needs_restart"][0], "fleet");
    refused(&curtsy.home, &fleet, &[], "`fleet.redis`");
}

#[test]
fn a_daemon_of_an_earlier_release_serves_only_runs_without_settings() {
    let curtsy = bare(PAID).serve();
    let mut owner = owner(&curtsy.home).unwrap();
    owner.as_object_mut().unwrap().retain(|field, _| ["pid", "proxy", "admin"].contains(&field.as_str()));
    curtsy.home.write("state/daemon.lock", owner.to_string());
    accepted(&curtsy.home, "", &[]);
    refused(&curtsy.home, PAID, &[], "Restart it");
}

#[test]
fn a_run_without_settings_trusts_what_the_daemons_clients_must() {
    let curtsy = bare("tls.extra_roots = 'sites.pem'").serve();
    let run = curtsy.home.run(&["run", "--config", "", "--", "sh", "-c", "cat $SSL_CERT_FILE"]).succeeds();
    assert_eq!(run.stdout.matches("BEGIN CERTIFICATE").count(), 3, "our CA, the system's root and the extra one");
}

#[test]
fn java_and_php_get_the_proxy_and_the_ca_on_top_of_their_own_settings() {
    let home = Home::new("").with("JAVA_TOOL_OPTIONS", "-Xmx1g").with("PHP_INI_SCAN_DIR", "/own");
    let variables: Value = serde_json::from_str(&home.run(&["env", "--json"]).stdout).unwrap();
    let variable = |name: &str| variables[name].as_str().unwrap();
    let (options, trust_store) = variable("JAVA_TOOL_OPTIONS").split_once(" -Djavax.net.ssl.trustStore=").unwrap();
    assert_has(options, "-Xmx1g -Dhttp.proxyHost=127.0.0.1");
    let certificates = std::fs::read_to_string(variable("SSL_CERT_FILE")).unwrap().matches("BEGIN").count();
    assert_eq!(std::fs::read(trust_store).unwrap()[8..12], (certificates as u32).to_be_bytes());
    let folder = variable("PHP_INI_SCAN_DIR").strip_prefix("/own:").unwrap();
    assert_has(&std::fs::read_to_string(format!("{folder}/curtsy.ini")).unwrap(), variable("SSL_CERT_FILE"));
}

#[test]
fn serve_beside_a_run_says_what_to_do() {
    let home = Home::new("");
    let job = Job::start(&home, &[]);
    home.run(&["serve"]).fails(1, "Wait for them or stop them, then start `curtsy serve` again");
    job.end();
    home.serve().stop();
}
