import shutil
import threading
from collections.abc import Callable, Iterator
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest
from page_rig import PATIENCE, Curtsy, Site
from playwright.sync_api import Browser, Page, expect, sync_playwright

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="session")
def browser() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser: Browser) -> Iterator[Page]:
    """Fails its test on a script error, a breach of the page's policy, a dialog or a request that leaves loopback."""
    context = browser.new_context(viewport={"width": 1280, "height": 800})
    page = context.new_page()
    faults: list[str] = []

    def note(text: str, is_fault: bool) -> None:
        if is_fault:
            faults.append(text)

    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("dialog", lambda dialog: faults.append(dialog.message))
    page.on("console", lambda line: note(line.text, line.type == "error" and "Failed to load" not in line.text))
    page.on("request", lambda request: note(request.url, not request.url.startswith("http://127.0.0.1:")))
    yield page
    context.close()
    assert not faults


@pytest.fixture(scope="session")
def port() -> Iterator[int]:
    """Of the site."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture
def start(tmp_path: Path) -> Iterator[Callable[..., Curtsy]]:
    started: list[Curtsy] = []

    def start(config: str = "", token: str = "") -> Curtsy:
        started.append(Curtsy(tmp_path, config, token))
        return started[-1]

    yield start
    for curtsy in started:
        curtsy.stop()
