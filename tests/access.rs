//! Who may use the proxy and the admin port, and what they may reach.

use crate::harness::*;

const USERS: &str = "access.users = ['ann:007']";

fn login(credentials: &str) -> String {
    format!("Proxy-Authorization: {}", basic(credentials))
}

#[test]
fn a_client_is_asked_for_its_password_and_can_answer_on_the_same_connection() {
    let (site, curtsy) = (Site::healthy(), Curtsy::unpaced(USERS));
    let (mut client, origin) = (curtsy.connect(), site.origin());
    for (method, target, fields) in
        [("GET", &site.url("/"), &[][..]), ("GET", &site.url("/"), &[&*login("ann:7")]), ("CONNECT", &origin, &[])]
    {
        let refusal = client.ask(request(method, target, &origin, fields, "")).is(407, "unauthorized");
        assert_eq!(refusal.field("proxy-authenticate"), Some("Basic realm=\"curtsy\""));
    }
    client.ask(request("GET", &site.url("/"), &origin, &[&login("ann:007")], "")).is_ok();
    client.send(request("CONNECT", &origin, &origin, &[&login("ann:007")], ""));
    assert_eq!(client.head().unwrap().status(), 200);
    client.ask(request("GET", "/", &origin, &[], "")).is_ok();
    assert!(site.seen().len() == 2 && site.seen().iter().all(|request| request.names() == ["Host"]));
}

#[test]
fn the_body_of_a_refused_request_is_never_read_as_a_request() {
    let (site, curtsy) = (Site::healthy(), Curtsy::unpaced(USERS));
    let inner = request("GET", &site.url("/"), "site.test", &[&login("ann:007")], "");
    let mut client = curtsy.begin("POST", &site.url("/"), &[&format!("Content-Length: {}", inner.len())], "");
    client.reply().is(407, "unauthorized");
    pause(200);
    client.send(inner);
    assert!(client.message().is_none() && site.seen().is_empty());
}

#[test]
fn a_reload_shuts_clients_out_of_their_open_tunnels_too() {
    let (site, curtsy) = (Site::healthy(), Curtsy::unpaced(USERS));
    let get = request("GET", "/", "site.test", &[], "");
    let mut tunnels = [(); 2].map(|()| curtsy.tunnel(&site.origin(), &[&login("ann:007")]));
    curtsy.reload("access.users = ['ann:007', 'bob:1']");
    tunnels[0].ask(&get).is_ok();
    curtsy.reload("access.users = ['bob:1']");
    tunnels[0].ask(&get).is(407, "unauthorized");
    curtsy.reload("access.clients = ['192.0.2.0/24']");
    tunnels[1].ask(&get).is(403, "unauthorized");
    curtsy.get(&site.url("/")).is(403, "unauthorized").says("access.clients");
}

#[test]
fn an_open_proxy_is_refused() {
    Home::new("listen = '0.0.0.0:0'").run(&["check"]).fails(2, "access.users");
}

#[test]
fn private_sites_can_be_shut_off_in_every_spelling() {
    let (site, curtsy) = (
        Site::healthy(),
        Curtsy::start("access.private_targets = false\ndefaults = { start_rate = '99/s', max_rate = '99/s' }"),
    );
    for host in ["127.0.0.1", "127.1", "2130706433", "0x7f.0.0.1", "[::ffff:127.0.0.1]", "localhost", "site.test"] {
        curtsy.get(&site.url_as(host, "/")).is(403, "forbidden-target").says("access.private_targets");
    }
    curtsy.connect().ask(request("CONNECT", &site.origin(), "site.test", &[], "")).is(403, "forbidden-target");
    let by_name = format!("site.test:{}", site.address.port());
    curtsy.get(&format!("https://{by_name}/")).is(403, "forbidden-target");
    let mut tunnel = curtsy.tunnel(&by_name, &[]);
    assert!(tunnel.send("other protocol\r\n\r\n") && tunnel.line().is_none());
    curtsy.home.run(&["probe", &site.url_as("site.test", "/")]).fails(1, "access.private_targets");
    assert!(site.seen().is_empty());
}

#[test]
fn curtsys_own_ports_are_never_targets() {
    let curtsy = Curtsy::unpaced("");
    for port in [curtsy.proxy.port(), curtsy.admin.port()] {
        for host in ["127.0.0.1", "site.test"] {
            curtsy.get(&format!("http://{host}:{port}/v1/status")).is(403, "forbidden-target").says("own ports");
        }
    }
}

#[test]
fn a_token_guards_all_but_the_open_routes() {
    let curtsy = Home::unpaced("").with("CURTSY_ADMIN__TOKEN", "007").serve();
    let status =
        |path, fields: &[&str]| Wire::to(curtsy.admin).ask(request("GET", path, "curtsy", fields, "")).status();
    assert_eq!(["/healthz", "/readyz", "/metrics", "/ca.pem"].map(|path| status(path, &[])), [200; 4]);
    let tokens = ["X: y", "Authorization: Bearer 7", "Authorization: Bearer 007"];
    assert_eq!(tokens.map(|field| status("/v1/buckets", &[field])), [401, 401, 200]);
    let without = curtsy.home.command(&["status"]).env_remove("CURTSY_ADMIN__TOKEN").output().unwrap();
    assert!(String::from_utf8(without.stderr).unwrap().contains("the same --config, or CURTSY_ADMIN__TOKEN"));
}

#[test]
fn a_web_page_cannot_drive_the_admin_port() {
    let (site, curtsy) = (Site::healthy(), Curtsy::unpaced(""));
    let path = format!("/v1/origins/{}/pause", site.origin());
    let post = |host, kind| Wire::to(curtsy.admin).ask(request("POST", &path, host, &[kind], "{}")).status();
    assert_eq!(post("localhost", "Content-Type: text/plain"), 415);
    assert_eq!(post("rebound.test", "Content-Type: application/json"), 403);
    curtsy.get(&site.url("/")).is_ok();
}

#[test]
fn logs_leave_out_queries_cookies_and_credentials() {
    let site = Site::https(|_, n| match n {
        0 => reply(302, &["Location: /login?next=hush", "Set-Cookie: id=hush"], ""),
        _ => String::new(),
    });
    let settings =
        "log = { level = 'trace', access = true }\n[defaults]\nretries = 1\nsoft_block.redirects = ['/login*']";
    let curtsy = Curtsy::unpaced(settings);
    let url = site.url_as("me:hush@site.test", "/page?key=hush");
    let fields = ["Cookie: id=hush", "Authorization: Bearer hush", &login("hush:hush")];
    curtsy.connect().ask(request("GET", &url, "site.test", &fields, "")).is(502, "upstream-error");
    curtsy.until_logged("/page");
    assert!(!curtsy.log().contains("hush"));
}
