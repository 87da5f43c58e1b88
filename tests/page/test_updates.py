"""Updates while the daemon is slow or away."""

import re
from collections.abc import Callable

import pytest
from page_rig import Curtsy, Start, refresh
from playwright.sync_api import Page, Route, expect


class Loads:
    """Holds each load of the page at its request for the status."""

    def __init__(self, page: Page, url: str) -> None:
        self.page = page
        self.routes: list[Route] = []
        self.served = 0
        page.route("**/v1/status", lambda route: self.routes.append(route))
        page.goto(url)
        self.serve(self.next())

    def next(self, within_ms: int = 0) -> Route:
        self.page.clock.run_for(within_ms)
        for _ in range(500):
            if self.routes:
                return self.routes.pop()
            self.page.wait_for_timeout(10)
        raise AssertionError(f"no load began within {within_ms} ms")

    def serve(self, route: Route) -> None:
        """Returns once the page has shown the answer."""
        self.served += 1
        route.fulfill(json={**route.fetch().json(), "version": f"number {self.served}"})
        expect(self.page.locator("#totals")).to_contain_text(f"number {self.served}")


@pytest.fixture
def loads(page: Page, stopped_clock: None, crowd: Curtsy) -> Loads:
    return Loads(page, crowd.url)


def test_one_slow_answer_is_announced_and_delays_no_other(page: Page, loads: Loads) -> None:
    route = loads.next(within_ms=1000)
    page.clock.run_for(20_000)
    expect(page.get_by_role("alert")).to_contain_text("curtsy is slow to answer. What you see is from")
    loads.serve(route)
    expect(page.get_by_role("alert")).to_be_hidden()
    loads.serve(loads.next(within_ms=1000))


def test_a_daemon_that_is_always_slow_is_asked_less_often_and_the_page_says_so(page: Page, loads: Loads) -> None:
    for _ in range(3):
        route = loads.next(within_ms=1000)
        page.clock.run_for(1000)
        loads.serve(route)
    expect(page.locator("header")).to_contain_text("updated every 10s")
    page.clock.run_for(8000)
    assert not loads.routes
    loads.serve(loads.next(within_ms=1000))
    expect(page.locator("header")).not_to_contain_text("updated every")


def test_after_an_outage_the_page_does_try_again(page: Page, loads: Loads) -> None:
    loads.next(within_ms=1000)
    page.clock.run_for(30_000)
    expect(page.get_by_role("alert")).to_contain_text("curtsy does not answer. Trying again.")

    failures: list[tuple[Callable[[Route], None], str]] = [
        (lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"), "other than curtsy .* status 502"),
        (lambda route: route.fulfill(body="<h1>Log in to the Wi-Fi</h1>"), "other than curtsy .* status 200"),
        (lambda route: route.fulfill(status=500, json={"error": "it broke"}), "curtsy says: it broke"),
    ]
    for fail, sentence in failures:
        fail(loads.next(within_ms=1000))
        expect(page.get_by_role("alert")).to_contain_text(re.compile(sentence))
    loads.serve(loads.next(within_ms=1000))
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_daemon_that_has_gone_is_not_shown_as_live(page: Page, start: Start) -> None:
    curtsy = start()
    page.goto(curtsy.url)
    expect(page.locator("#welcome")).to_be_visible()
    curtsy.stop()
    refresh(page)
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
