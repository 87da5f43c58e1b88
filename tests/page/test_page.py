"""The status page, as a person uses it."""

import json
import re

import pytest
from page_rig import MARKUP, Curtsy, Start, refresh, until
from playwright.sync_api import Page, Route, expect


@pytest.mark.usefixtures("stopped_clock")
def test_an_empty_page_says_what_to_do_and_fills_by_itself(page: Page, start: Start, port: int) -> None:
    curtsy = start()
    page.goto(curtsy.url)
    expect(page.locator("#welcome")).to_contain_text(f"http://{curtsy.proxy}")
    curtsy.fetch(f"http://shop.test:{port}/")
    page.clock.run_for(1000)
    expect(page.get_by_role("link", name="shop.test")).to_be_visible()
    expect(page.locator("#welcome")).to_be_hidden()
    expect(page.locator("#totals")).to_contain_text("1 request ")


def test_an_origin_shows_its_chart_staircase_and_explanation(page: Page, start: Start, port: int) -> None:
    curtsy = start()
    probe = curtsy.api("/v1/probes", {"url": f"http://shop.test:{port}/", "stages": [4, 8], "requests": 4})
    until(lambda: not curtsy.api(f"/v1/probes/{probe['id']}")["running"])
    page.goto(curtsy.url)
    expect(page.locator("#summary")).to_contain_text("we use no more than 60%")
    expect(page.locator("section", has_text="Last staircase").last).to_contain_text("4×200")
    for line in ("rate", "knee"):
        expect(page.locator(f"#chart .{line}")).to_have_attribute("d", re.compile(r"^M\d+ \d+(H\d+|V\d+)+$"))
    expect(page.locator("#chart .pushback")).to_have_count(0)
    curtsy.fetch(f"http://shop.test:{port}/refuse")
    refresh(page)
    expect(page.locator("#chart .pushback")).to_have_count(1)


def test_markup_in_a_path_a_block_page_or_a_link_stays_text(page: Page, start: Start, port: int) -> None:
    curtsy = start(f'defaults.soft_block.markers = ["{MARKUP}"]')
    curtsy.fetch(f"http://shop.test:{port}/block/'&lt;b&gt;")
    page.goto(curtsy.url)
    block_page = page.locator("section", has_text="Last block page").last
    expect(block_page).to_contain_text(MARKUP)
    expect(block_page).to_contain_text("/block/'&lt;b&gt;")
    expect(page.locator("img, b")).to_have_count(0)
    page.goto(f"{curtsy.url}#origin={MARKUP}")
    expect(page.locator("#name")).to_have_text(MARKUP)
    expect(page.locator("#summary")).to_contain_text("is not an origin")
    expect(page.locator("img")).to_have_count(0)


def test_markup_in_the_name_of_a_host_group_or_exit_stays_text(page: Page, start: Start, port: int) -> None:
    """The daemon refuses such names, so they are put into its answers on the way to the page."""
    curtsy = start("""
        exits = [{ name = "renamed" }, { name = "other", bind = "127.0.0.2" }]
        origins = [{ match = "shop.test", group = "renamed", rate = "50/s" }]
    """)
    curtsy.fetch(f"http://shop.test:{port}/", "other")
    curtsy.fetch(f"http://shop.test:{port}/refuse", "renamed")

    def rename(route: Route) -> None:
        path = "/v1/origins" + ("" if "?" in route.request.url else "/renamed")
        route.fulfill(body=json.dumps(curtsy.api(path)).replace("renamed", MARKUP))

    page.route(re.compile("/v1/origins"), rename)
    page.goto(curtsy.url)
    page.locator("#origins a").click()
    expect(page).to_have_title(f"{MARKUP} · curtsy")
    for part in ("#origins", "#name", "#summary", "#sections"):
        expect(page.locator(part)).to_contain_text(MARKUP)
    expect(page.locator("img")).to_have_count(0)


def test_the_token_is_asked_for_and_outlasts_a_reload(page: Page, start: Start) -> None:
    curtsy = start(token="open-sesame")
    curtsy.hold("secret.test", 600)
    response = page.goto(curtsy.url)
    assert response and response.status == 401 and "secret.test" not in response.text()
    assert "frame-ancestors 'none'" in response.headers["content-security-policy"]
    expect(page.get_by_label("Admin token")).to_be_focused()
    expect(page.locator("#refused")).to_be_hidden()
    page.get_by_label("Admin token").fill("wrong ✓")
    page.keyboard.press("Enter")
    expect(page.locator("#refused")).to_be_visible()
    page.get_by_label("Admin token").fill(" open-sesame ")
    page.keyboard.press("Enter")
    expect(page.locator("#origins")).to_contain_text("secret.test")
    page.reload()
    expect(page.locator("#origins")).to_contain_text("secret.test")


def test_the_colours_follow_the_system(page: Page, crowd: Curtsy) -> None:
    page.goto(crowd.url)

    def brightness(style: str) -> int:
        return sum(map(int, re.findall(r"\d+", page.evaluate(f"getComputedStyle(document.body).{style}"))))

    assert brightness("backgroundColor") > brightness("color") + 500
    page.emulate_media(color_scheme="dark")
    assert brightness("color") > brightness("backgroundColor") + 500
