"""Real servers on loopback, each in a test's own folder."""

import json
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

HOST = "site.test"
ASSETS = 60
PATIENCE = 120
NGINX_TEMPORARY = "".join(f"{kind}_temp_path temp;" for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"])


def until(what: str, is_so: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not is_so():
        assert time.monotonic() < deadline, f"waited in vain until {what}"
        time.sleep(0.05)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@dataclass
class Hit:
    at: float
    status: int
    path: str
    source: str
    protocol: str


@dataclass
class Site:
    """nginx, as seen through its access log."""

    folder: Path
    port: int
    plain_port: int

    def hits(self, prefix: str = "/page/") -> list[Hit]:
        lines = (self.folder / "access.log").read_text().split("\n")[:-1]
        hits = [Hit(float(at), int(status), *rest) for at, status, *rest in map(str.split, lines)]
        return [hit for hit in hits if hit.path.startswith(prefix)]

    def served(self, prefix: str = "/page/") -> set[str]:
        return {hit.path for hit in self.hits(prefix) if hit.status == 200}

    def refuse(self, is_refusing: bool) -> None:
        """Answers every page with 429 and `Retry-After: 30`, or stops doing so."""
        flag = self.folder / "refusing"
        flag.touch() if is_refusing else flag.unlink()


class Bench:
    """Starts processes, and ends them with the test."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder, self.stack = folder, stack
        (folder / "bin").mkdir()
        (folder / "bin/curtsy").symlink_to(os.environ["CURTSY_BINARY"])
        self.env = {
            "PATH": f"{folder}/bin:{os.environ['PATH']}",
            "HOME": str(folder),
            "CURTSY_STATE_DIR": str(folder / "state"),
            "CURTSY_RESOLVE": f"{HOST}=127.0.0.1",
            "CURTSY_TLS__EXTRA_ROOTS": str(folder / "site.pem"),
        }
        self.run(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout site.key -out site.pem "
            f"-subj /CN={HOST} -addext subjectAltName=DNS:{HOST},DNS:*.{HOST},IP:127.0.0.1 "
            "-addext basicConstraints=CA:FALSE"
        )

    def run(self, script: str) -> subprocess.CompletedProcess[str]:
        return self.finish(self.shell(script))

    def shell(self, script: str) -> subprocess.Popen[str]:
        return self.start(["bash", "-ec", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    def finish(self, process: subprocess.Popen[str], timeout: float = PATIENCE) -> subprocess.CompletedProcess[str]:
        stdout, stderr = process.communicate(timeout=timeout)
        assert process.returncode == 0, stdout + stderr
        return subprocess.CompletedProcess(process.args, 0, stdout, stderr)

    def start(self, command: list[str], **pipes: int) -> subprocess.Popen[str]:
        process = subprocess.Popen(command, cwd=self.folder, env=self.env, text=True, start_new_session=True, **pipes)
        self.stack.callback(end, process)
        return process

    def listen(self, command: list[str], port: int) -> None:
        process = self.start(command)

        def is_listening() -> bool:
            assert process.poll() is None, f"{command[0]} ended"
            with socket.socket() as client:
                return client.connect_ex(("127.0.0.1", port)) == 0

        until(f"{command[0]} listens", is_listening)

    def daemon(self, config: str) -> tuple[str, str]:
        """Returns the addresses of the proxy and of the admin port."""
        (self.folder / "curtsy.toml").write_text(config)
        self.env["CURTSY_CONFIG"] = "curtsy.toml"
        self.start(["curtsy", "serve", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"])
        lock = self.folder / "state/daemon.lock"
        until("the daemon listens", lambda: lock.exists() and lock.read_text())
        owner = json.loads(lock.read_text())
        return owner["proxy"], owner["admin"]

    def nginx(self, rate: str, burst: int = 0, status: int = 429) -> Site:
        """Limits what is under /page/. Each page is HTML with a title and images."""
        site = Site(self.folder, free_port(), free_port())
        images = "".join(f'<img src="/asset/{n}.svg">' for n in range(ASSETS))
        (self.folder / "page.html").write_text(f"<!doctype html><title>A page</title>{images}")
        (self.folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid; error_log error.log crit;
            events {{}}
            http {{
                {NGINX_TEMPORARY}
                log_format hits '$msec $status $request_uri $remote_addr $server_protocol';
                access_log access.log hits;
                limit_req_zone $binary_remote_addr zone=pages:1m rate={rate};
                limit_req_status {status};
                server {{
                    listen 127.0.0.1:{site.port} ssl http2;
                    listen 127.0.0.1:{site.plain_port};
                    ssl_certificate site.pem; ssl_certificate_key site.key;
                    root {self.folder};
                    location /page/ {{
                        if (-f {self.folder}/refusing) {{ add_header Retry-After 30 always; return 429; }}
                        limit_req zone=pages {f"burst={burst} nodelay" if burst else ""};
                        try_files /page.html =404;
                    }}
                    location /asset/ {{
                        default_type image/svg+xml;
                        return 200 '<svg xmlns="http://www.w3.org/2000/svg"/>';
                    }}
                    location / {{ return 404; }}
                }}
            }}""")
        self.listen(["nginx", "-p", str(self.folder), "-e", "error.log", "-c", "nginx.conf"], site.port)
        return site

    def tinyproxy(self, source: str) -> str:
        """Each proxy connects from `source`, and returns its URL. This one reaches nothing but 127.0.0.1."""
        port = free_port()
        (self.folder / "allowed").write_text("^127\\.0\\.0\\.1$\n")
        (self.folder / "tinyproxy.conf").write_text(
            f"Listen 127.0.0.1\nPort {port}\nBind {source}\nBasicAuth user password\nLogLevel Critical\n"
            f'Filter "{self.folder}/allowed"\nFilterDefaultDeny Yes\n'
        )
        self.listen(["tinyproxy", "-d", "-c", "tinyproxy.conf"], port)
        return f"http://user:password@127.0.0.1:{port}"

    def squid(self, source: str) -> str:
        port = free_port()
        (self.folder / "squid.conf").write_text(
            f"http_port 127.0.0.1:{port}\ntcp_outgoing_address {source}\nhttp_access allow localhost\n"
            "cache deny all\ncache_log /dev/null\naccess_log none\npid_filename none\npinger_enable off\n"
            "visible_hostname localhost\nshutdown_lifetime 0 seconds\n"
        )
        self.listen(["squid", "-N", "-n", f"test{port}", "-f", str(self.folder / "squid.conf")], port)
        return f"http://127.0.0.1:{port}"

    def microsocks(self, source: str) -> str:
        port = free_port()
        self.listen(
            ["microsocks", "-i", "127.0.0.1", "-p", str(port), "-b", source, "-u", "user", "-P", "password"], port
        )
        return f"socks5h://user:password@127.0.0.1:{port}"


def end(process: subprocess.Popen[str]) -> None:
    """Ends the process with its children, which share its group."""
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGTERM)
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
