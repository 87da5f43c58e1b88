import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest
from page_rig import PATIENCE, Curtsy, Site, Start
from playwright.sync_api import Page, expect, sync_playwright
from servers import Bench

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="session")
def tab() -> Iterator[tuple[Page, list[str]]]:
    """One for all tests, since opening a tab takes longer than most of them. The list collects its faults."""
    faults: list[str] = []

    def note(text: str, is_fault: bool) -> None:
        if is_fault:
            faults.append(text)

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"]).new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("console", lambda line: note(line.text, line.type == "error" and "Failed to load" not in line.text))
        page.on("request", lambda request: note(request.url, not request.url.startswith("http://127.0.0.1:")))
        yield page, faults


@pytest.fixture
def page(tab: tuple[Page, list[str]]) -> Iterator[Page]:
    """Fails its test on a script error, a breach of the page's policy, a dialog or a request that leaves loopback."""
    page, faults = tab
    faults.clear()
    page.set_viewport_size({"width": 1280, "height": 800})
    page.emulate_media(color_scheme="light")
    yield page
    page.goto("about:blank")
    page.unroute_all(behavior="ignoreErrors")
    assert not faults


@pytest.fixture
def stopped_clock(page: Page) -> Iterator[None]:
    """The page's clock then moves only as the test says."""
    page.clock.pause_at(time.time() + 1)
    yield
    page.clock.resume()
    page.clock.set_system_time(time.time())


@pytest.fixture(scope="session")
def port() -> Iterator[int]:
    """Of the site."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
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
