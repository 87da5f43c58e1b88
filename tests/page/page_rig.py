"""A real curtsy, and a site behind it, on loopback."""

import json
import os
import re
import subprocess
import time
from collections.abc import Callable
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

from playwright.sync_api import Page

MARKUP = "<img src=x onerror=alert(1)>"
PATIENCE = 20
PHONE = {"width": 340, "height": 700}


class Site(BaseHTTPRequestHandler):
    """Refuses under /refuse, sends a block page under /block, and serves the rest."""

    def do_GET(self) -> None:
        blocked = f"<html><title>Stop {MARKUP}</title>unusual traffic {MARKUP}</html>"
        body = (blocked if self.path.startswith("/block") else "<html>a listing</html>").encode()
        self.send_response(429 if self.path.startswith("/refuse") else 200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


class Curtsy:
    def __init__(self, folder: Path, config: str = "", token: str = "", **more_variables: str) -> None:
        folder.mkdir(exist_ok=True)
        (folder / "curtsy.toml").write_text(config)
        self.token = token
        variables = {
            "CURTSY_LISTEN": "127.0.0.1:0",
            "CURTSY_ADMIN__LISTEN": "127.0.0.1:0",
            "CURTSY_ADMIN__TOKEN": token,
            "CURTSY_STATE_DIR": str(folder / "state"),
            "CURTSY_RESOLVE": "shop.test=127.0.0.1,news.test=127.0.0.1",
            "CURTSY_DEFAULTS__ROBOTS": "false",
            "CURTSY_DEFAULTS__RETRIES": "0",
            **more_variables,
        }
        log = folder / "log"
        with log.open("w") as stderr:
            command = [os.environ["CURTSY_BINARY"], "serve", "--config", "curtsy.toml"]
            self.process = subprocess.Popen(command, cwd=folder, env=variables, stderr=stderr)
        until(lambda: "/ca.pem" in log.read_text() or self.process.poll() is not None)
        found = re.search(r"http://([\d.:]+), and trust http://([\d.:]+)/ca.pem", log.read_text())
        assert found, log.read_text()
        self.proxy, self.admin = found.groups()
        self.url = f"http://{self.admin}/"

    def fetch(self, url: str, exit_name: str = "") -> None:
        ask(self.proxy, "GET", url, None, {"Curtsy-Exit": exit_name} if exit_name else {})

    def api(self, path: str, body: dict[str, object] | None = None) -> dict[str, Any]:
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {self.token}"}
        method, text = ("GET", None) if body is None else ("POST", json.dumps(body))
        answer: dict[str, Any] = json.loads(ask(self.admin, method, path, text, headers))
        assert "error" not in answer or answer["error"] is None, answer
        return answer

    def hold(self, origin: str, seconds: int) -> None:
        """Makes an origin known without sending it anything."""
        self.api("/v1/feedback", {"origin": origin, "outcome": "throttled", "retry_after": seconds})

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()


Start = Callable[..., Curtsy]


def refresh(page: Page) -> None:
    """Saves waiting for the next load: the page loads at once when its tab comes back into view."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def ask(address: str, method: str, target: str, body: str | None, headers: dict[str, str]) -> bytes:
    connection = HTTPConnection(address, timeout=PATIENCE)
    try:
        connection.request(method, target, body, headers)
        return connection.getresponse().read()
    finally:
        connection.close()


def until(is_so: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not is_so():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
