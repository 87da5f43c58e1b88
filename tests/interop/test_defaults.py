"""Each client as it comes, through a queue and a hold that outlast a short read timeout."""

import os
import re
import shutil
import ssl
import subprocess
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import ClassVar

import pytest
from servers import HOST, PATIENCE, Bench

WAIT = 6
BROWSER = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36"
JARS = ":".join(
    f"/usr/share/java/{name}.jar"
    for name in ["okhttp", "okio", "httpclient", "httpcore", "commons-logging", "commons-codec"]
)
JAVA = f"java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -cp .:{JARS}"

# Each prints the status and the text of each URL. It takes a User-Agent from AGENT and, if it has a read timeout,
# that from READ_TIMEOUT.
CLIENTS = {
    **{name: f"python fetch.py {name}" for name in ["urllib", "requests", "httpx", "httpx-http2", "aiohttp"]},
    **{name: f"python fetch.py {name}" for name in ["scrapy", "httplib2", "curl_cffi", "chromium"]},
    **{f"node-{name}": f"node fetch.cjs {name}" for name in ["http", "fetch", "axios", "got"]},
    **{name: f"{JAVA} Fetch {name}" for name in ["HttpClient", "HttpURLConnection"]},
    **{name: f"bash fetch.sh {name}" for name in ["curl", "wget"]},
}
SLOW_TO_INSTALL = {
    "pycurl": "python fetch.py pycurl",
    "go": "./fetch",
    "ruby": "ruby fetch.rb",
    **{f"php-{name}": f"php fetch.php {name}" for name in ["streams", "curl"]},
    **{f"perl-{name}": f"perl fetch.pl {name}" for name in ["LWP", "Tiny"]},
    **{name: f"{JAVA} FetchWithJars {name}" for name in ["OkHttp", "Apache"]},
}


@dataclass
class Case:
    """One process of a client. It has two hosts to itself, so its waits are the same whenever it starts."""

    name: str
    command: str
    held_scheme: str
    queued_scheme: str
    variables: str = ""

    def hosts(self) -> tuple[str, str]:
        label = f"{self.name}-{self.held_scheme}".lower().replace("_", "-")
        return f"held-{label}.{HOST}", f"queued-{label}.{HOST}"


class Pages(BaseHTTPRequestHandler):
    """Refuses the first request to each host named `held-`."""

    protocol_version = "HTTP/1.1"
    asked: ClassVar[Counter[str]] = Counter()

    def do_GET(self) -> None:
        host = self.headers["Host"].split(":")[0]
        self.asked[host] += 1
        is_refused = host.startswith("held-") and self.asked[host] == 1
        body = b"" if is_refused else self.path.encode()
        self.send_response(429 if is_refused else 200)
        if is_refused:
            self.send_header("Retry-After", str(WAIT))
        self.send_header("Content-Type", "text/plain")
        # Keeps a browser from asking for an icon.
        self.send_header("Content-Security-Policy", "default-src 'none'")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


class Site(ThreadingHTTPServer):
    request_queue_size = 128


@pytest.fixture
def ports(bench: Bench) -> Iterator[dict[str, int]]:
    sites = {scheme: Site(("127.0.0.1", 0), Pages) for scheme in ["http", "https"]}
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(bench.folder / "site.pem", bench.folder / "site.key")
    sites["https"].socket = tls.wrap_socket(sites["https"].socket, server_side=True, do_handshake_on_connect=False)
    with ExitStack() as stack:
        for site in sites.values():
            threading.Thread(target=stack.enter_context(site).serve_forever).start()
            stack.callback(site.shutdown)
        yield {scheme: site.server_port for scheme, site in sites.items()}


def test_no_client_is_broken_or_times_out(bench: Bench, ports: dict[str, int], pytestconfig: pytest.Config) -> None:
    shutil.copytree(Path(__file__).parent / "clients", bench.folder, dirs_exist_ok=True)
    (bench.folder / "node_modules").symlink_to(os.environ["NODE_MODULES"])
    bench.run("javac Fetch.java")
    clients = dict(CLIENTS)
    if pytestconfig.getoption("all_clients"):
        bench.run(f"javac -cp {JARS} FetchWithJars.java; go build fetch.go")
        clients |= SLOW_TO_INSTALL

    cases = [Case(name, command, "http", "https") for name, command in clients.items()]
    disguise = f"AGENT='{BROWSER}' READ_TIMEOUT={WAIT - 2}"
    # In HTTP/2, OkHttp times each stream, which no PING restarts.
    cases += [
        Case(name, command, "https", "http", f"AGENT='{BROWSER}'" if name == "OkHttp" else disguise)
        for name, command in clients.items()
    ]
    bench.env["CURTSY_RESOLVE"] = ",".join(f"{host}=127.0.0.1" for case in cases for host in case.hosts())
    _, admin = bench.daemon(f"[defaults]\nrate = '1/{WAIT}s'\nmin_rate = '1/{WAIT}s'\nrobots = false")
    (bench.folder / "variables").write_text(bench.run("curtsy env").stdout)

    def start(case: Case) -> subprocess.Popen[str]:
        held, queued = case.hosts()
        urls = [f"{case.held_scheme}://{held}:{ports[case.held_scheme]}/0"]
        urls += [f"{case.queued_scheme}://{queued}:{ports[case.queued_scheme]}/{n}" for n in (1, 2)]
        # So many clients at once must not starve curtsy.
        return bench.shell(f". ./variables; {case.variables} nice {case.command} {' '.join(urls)}")

    failures = []
    for case, process in [(case, start(case)) for case in cases]:
        stdout, stderr = process.communicate(timeout=PATIENCE)
        asked = [Pages.asked[host] for host in case.hosts()]
        if sorted(stdout.splitlines()) != ["200 /0", "200 /1", "200 /2"] or asked != [2, 2]:
            failures.append(f"{case}: asked {asked}\n{stdout}{stderr[:600]}{stderr[600:][-600:]}")
    assert not failures, "\n".join(failures)
    # A client that timed out and asked again would have its pages too.
    hang_ups = re.findall(
        r'^curtsy_requests_total.*"abandoned".* [1-9]\d*$', bench.run(f"curl -s {admin}/metrics").stdout, re.MULTILINE
    )
    assert not hang_ups
