"""Finding an origin and opening it: by search, by sorting, with a keyboard and on a phone."""

import re
import time

from page_rig import PHONE, Curtsy, Start, refresh
from playwright.sync_api import Page, expect


def test_the_table_is_searched_sorted_and_paged_by_the_daemon(page: Page, crowd: Curtsy) -> None:
    page.goto(crowd.url)
    names, search = page.locator("#origins a"), page.get_by_label("Search origins")
    expect(page.locator("#range")).to_have_text("1 to 50 of 120 origins")
    expect(names).to_have_count(50)
    page.get_by_role("button", name="State").click()
    expect(names.first).to_have_text("site077.test")
    page.get_by_role("button", name="Origin").click()
    page.get_by_role("button", name="Next").click()
    expect(names.first).to_have_text("site050.test")
    page.get_by_role("button", name="Origin").click()
    expect(names.first).to_have_text("site119.test")
    search.fill("SITE04")
    expect(names).to_have_count(10)
    search.fill("nothing&limit=1")
    expect(page.locator("#range")).to_have_text("No origin matches.")


def test_a_pasted_url_finds_its_origin_or_its_group(page: Page, crowd: Curtsy) -> None:
    page.goto(crowd.url)
    for url, origin in [("https://Site042.test:443/a?b#c", "site042.test"), ("http://img.cdn.test/", "site099.test")]:
        page.get_by_label("Search origins").fill(url)
        expect(page.locator("#origins a")).to_have_text([origin])


def test_after_a_search_the_pane_belongs_to_a_listed_origin(page: Page, crowd: Curtsy) -> None:
    page.goto(crowd.url)
    name, search = page.locator("#name"), page.get_by_label("Search origins")
    expect(name).to_be_visible()
    search.fill("site007")
    expect(name).to_have_text("site007.test")

    page.get_by_role("link", name="site007.test").click()
    search.fill("site00")
    expect(page.locator("#origins a")).to_have_count(10)
    expect(name).to_have_text("site007.test")
    search.fill("site008")
    expect(name).to_have_text("site008.test")
    expect(page).to_have_url(crowd.url)
    search.fill("nothing")
    expect(page.get_by_role("button", name="Pause")).to_be_hidden()


def test_sorting_agrees_with_the_states_and_the_times_on_show(page: Page, start: Start, port: int) -> None:
    curtsy = start('origins = [{ match = "news.test", rate = "50/s" }]')
    curtsy.hold("a-held.test", 600)
    idle_from = time.monotonic() + 3
    curtsy.api("/v1/origins/z-paused.test/pause", {})
    curtsy.fetch(f"http://news.test:{port}/")
    curtsy.fetch(f"http://shop.test:{port}/")
    page.goto(curtsy.url)
    page.get_by_role("button", name="State").click()
    # A hold lasts up to a tenth longer than was asked.
    held = re.compile(r"^held 1[01]m$")
    expect(page.locator("#origins .word")).to_have_text(["paused", held, "measuring", "cruising"])

    # The daemon sorts by its own clock, on which every use in the last three seconds is "now".
    time.sleep(max(idle_from - time.monotonic(), 0))
    curtsy.fetch(f"http://shop.test:{port}/")
    page.get_by_role("button", name="Used").click()
    expect(page.locator("#origins a").first).to_have_text(f"shop.test:{port}")
    expect(page.locator("#origins a").last).to_have_text("a-held.test")


def test_the_focus_stays_with_a_row_that_is_opened_or_moves(page: Page, start: Start) -> None:
    curtsy = start()
    curtsy.hold("first.test", 900)
    curtsy.hold("second.test", 600)
    page.goto(curtsy.url)
    page.get_by_role("button", name="State").click()
    link = page.get_by_role("link", name="second.test")
    for origin in ("first.test", "second.test"):
        page.get_by_role("link", name=origin).press("Enter")
        expect(page.locator("#name")).to_have_text(origin)
    expect(link).to_be_focused()
    curtsy.hold("second.test", 3000)
    refresh(page)
    expect(page.locator("#origins a").first).to_have_text("second.test")
    expect(link).to_be_focused()


def test_a_row_far_down_opens_beside_the_list_without_a_jump(page: Page, crowd: Curtsy) -> None:
    page.goto(crowd.url)
    page.get_by_role("button", name="Origin").click()
    expect(page.locator("#origins a").first).to_have_text("site000.test")
    link = page.get_by_role("link", name="site040.test")
    link.click()
    expect(page.locator("#name")).to_have_text("site040.test")
    expect(page.locator("#name")).to_be_in_viewport()
    expect(link).to_be_in_viewport()


def test_a_phone_shows_one_pane_and_never_scrolls_sideways(page: Page, start: Start) -> None:
    curtsy = start(f'exits = [{{ name = "{"e" * 60}", cost_per_gb = 3 }}]')
    curtsy.hold("a" * 60 + ".a-very-long-name.test", 600)
    page.set_viewport_size(PHONE)
    page.goto(curtsy.url)
    overflow = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
    expect(page.locator("#origins")).to_be_visible()
    expect(page.locator("#detail")).to_be_hidden()
    assert page.evaluate(overflow) == 0
    page.locator("#origins td").nth(2).click()
    expect(page.locator("#chart svg")).to_be_visible()
    expect(page.locator("#list")).to_be_hidden()
    assert page.evaluate(overflow) == 0


def test_on_a_phone_headings_fit_a_finger(page: Page, crowd: Curtsy) -> None:
    page.set_viewport_size(PHONE)
    page.goto(crowd.url)
    for heading in ("Origin", "State", "Rate", "Knee"):
        box = page.get_by_role("button", name=heading).bounding_box()
        assert box and min(box["width"], box["height"]) >= 44, heading


def test_on_a_phone_both_ways_back_return_to_the_same_row(page: Page, crowd: Curtsy) -> None:
    page.set_viewport_size(PHONE)
    page.goto(crowd.url)
    page.get_by_role("button", name="Origin").click()
    expect(page.locator("#origins a").first).to_have_text("site000.test")
    link = page.get_by_role("link", name="site040.test")
    link.scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    assert place > 1000
    for go_back in (page.go_back, page.get_by_role("link", name="All origins").click):
        link.click()
        expect(page.get_by_role("heading", name="site040.test")).to_be_in_viewport()
        expect(page.locator("#name")).to_be_focused()
        go_back()
        expect(link).to_be_focused()
        assert page.evaluate("scrollY") == place
