import shutil
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest
from page_rig import PATIENCE, Curtsy, Site, Start
from playwright.sync_api import Browser, Page, expect, sync_playwright
from servers import Bench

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


@pytest.fixture(scope="session")
def crowd(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Curtsy]:
    """Knows site000.test to site119.test, all on hold. Tests share it, so they only read."""
    curtsy = Curtsy(tmp_path_factory.mktemp("crowd"), 'origins = [{ match = "*.cdn.test", group = "site099.test" }]')
    try:
        for n in range(120):
            curtsy.hold(f"site{n:03}.test", 80000 if n == 77 else 600)
        yield curtsy
    finally:
        curtsy.stop()


@pytest.fixture
def start(tmp_path: Path) -> Iterator[Start]:
    started: list[Curtsy] = []

    def start(config: str = "", token: str = "", folder: Path | None = None, **variables: str) -> Curtsy:
        started.append(Curtsy(folder or tmp_path / f"curtsy{len(started)}", config, token, **variables))
        return started[-1]

    yield start
    for curtsy in started:
        curtsy.stop()


@pytest.fixture
def bench(tmp_path: Path) -> Iterator[Bench]:
    with ExitStack() as stack:
        yield Bench(tmp_path, stack)
