"""The Pause button, and what a pause does to the chart."""

import re

import pytest
from page_rig import Curtsy, Start
from playwright.sync_api import Page, expect


def levels(page: Page) -> list[str]:
    """The levels of the chart's rate line, from left to right."""
    axis, line = page.evaluate(
        "['.grid', '.rate'].map((it) => document.querySelector(`#chart ${it}`).getAttribute('d'))"
    )
    zero = re.findall(r" (\d+)", axis)[0]
    found = ["zero" if y == zero else "rate" for y in re.findall(r"[ V](\d+)", line)]
    assert line.count("M") == 1, f"the line has a gap: {line}"
    return [level for n, level in enumerate(found) if n == 0 or found[n - 1] != level]


@pytest.mark.usefixtures("stopped_clock")
def test_a_double_click_pauses_once_and_the_keyboard_resumes(page: Page, start: Start, port: int) -> None:
    curtsy = start()
    curtsy.fetch(f"http://shop.test:{port}/")
    page.goto(curtsy.url)
    button = page.locator("#pause")
    expect(button).to_have_text("Pause")

    # The page is quicker than a hand, so the second click finds the label changed.
    button.click()
    expect(button).to_have_text("Resume")
    page.clock.run_for(400)
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    with page.expect_response(re.compile(r"/v1/origins/[^/]+$")):
        page.clock.run_for(1000)
    assert curtsy.api(f"/v1/origins/shop.test:{port}")["paused"]
    expect(page.locator("#origins")).to_contain_text("paused")

    page.keyboard.press("Enter")
    expect(button).to_have_text("Pause")
    assert not curtsy.api(f"/v1/origins/shop.test:{port}")["paused"]


def test_the_chart_is_at_zero_during_a_pause_and_goes_on_after_it(page: Page, start: Start, port: int) -> None:
    curtsy = start()
    curtsy.fetch(f"http://shop.test:{port}/")
    curtsy.api(f"/v1/origins/shop.test:{port}/pause", {})
    page.goto(curtsy.url)
    expect(page.locator("#pause")).to_have_text("Resume")
    assert levels(page) == ["rate", "zero"]
    page.locator("#pause").click()
    expect(page.locator("#pause")).to_have_text("Pause")
    assert levels(page) == ["rate", "zero", "rate"]
    page.reload()
    expect(page.locator("#pause")).to_have_text("Pause")
    assert levels(page) == ["rate", "zero", "rate"]


def test_an_order_that_fails_is_reported_in_our_words_and_in_view(page: Page, crowd: Curtsy) -> None:
    page.route("**/pause", lambda route: route.abort())
    page.goto(f"{crowd.url}#origin=site007.test")
    page.get_by_role("button", name="Pause").click()
    expect(page.get_by_role("alert")).to_have_text("Could not pause site007.test. curtsy does not answer.")
    page.locator("#range").scroll_into_view_if_needed()
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
