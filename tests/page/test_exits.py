"""The page with real proxies as exits, and with a fleet on a real Redis."""

import re
from contextlib import ExitStack
from pathlib import Path

from page_rig import Start, refresh, until
from playwright.sync_api import Locator, Page, expect
from servers import Bench, free_port


def cells(page: Page, part: str, exit_name: str) -> Locator:
    return page.locator(f"{part} tr", has=page.get_by_text(exit_name, exact=True)).locator("td")


def test_each_exit_shows_its_health_error_traffic_waste_and_cost(
    page: Page, start: Start, bench: Bench, port: int, tmp_path: Path
) -> None:
    tinyproxy, microsocks = bench.tinyproxy("127.0.0.2"), bench.microsocks("127.0.0.3")
    site = f"http://127.0.0.1:{port}"
    with ExitStack() as while_it_lives:
        (tmp_path / "dying").mkdir()
        dying = Bench(tmp_path / "dying", while_it_lives).microsocks("127.0.0.4")
        curtsy = start(f"""
            defaults.rate = "50/s"
            defaults.max_wait = "1s"
            exits = [
                {{ name = "paid", url = "{tinyproxy}", cost_per_gb = 1000000 }},
                {{ name = "died", url = "{dying}" }},
                {{ name = "never", url = "http://127.0.0.1:{free_port()}" }},
                {{ name = "off", url = "{microsocks}" }},
                {{ name = "spent", url = "{microsocks.replace("socks5h", "socks5")}", budget.requests = "1/month" }},
            ]
        """)
        page.goto(curtsy.url)
        expect(cells(page, "#exits", "never").nth(1)).to_have_text("untried")
        for name in ("paid", "died", "off", "spent"):
            curtsy.fetch(site, name)
    curtsy.api("/v1/exits/off/disable", {})

    def are_both_down() -> bool:
        curtsy.fetch(site)
        return [row["health"] for row in curtsy.api("/v1/exits")["exits"]].count("down") == 2

    until(are_both_down)
    curtsy.fetch(f"{site}/refuse", "paid")
    refresh(page)
    for name, health in [("died", "down"), ("never", "down"), ("off", "disabled"), ("spent", "over budget")]:
        expect(cells(page, "#exits", name).nth(1)).to_have_text(health)
        expect(cells(page, "#sections", name).locator(".good")).to_have_count(0)
    expect(cells(page, "#sections", "died").nth(1)).to_have_text("down")
    expect(page.locator("header")).to_contain_text("4 of 5 exits out of use")

    paid, _, never, *_ = curtsy.api("/v1/exits")["exits"]
    assert 0 < paid["wasted_bytes"] < 1000
    traffic = f"{paid['bytes']} B" if paid["bytes"] < 1000 else re.compile(r"^\d+\.\d kB$")
    figures = [str(paid["requests"]), traffic, f"{paid['wasted_bytes']} B", re.compile(r"^\d+\.\d\d$")]
    expect(cells(page, "#exits", "paid")).to_have_text(["paid", "up", *figures])
    assert abs(float(cells(page, "#exits", "paid").last.inner_text()) - paid["cost"]) < 0.01
    expect(page.locator("#exits")).to_contain_text(f"last error: {never['last_error']}")
    expect(page.locator("#exits")).to_contain_text("1 request of 1 request per month")
    expect(page.locator("body")).not_to_contain_text("password")


def test_a_large_pool_lists_those_out_of_use_first(page: Page, start: Start) -> None:
    curtsy = start(f'exits = [{{ name = "e{{n}}", url = "http://u{{n}}:p@127.0.0.1:{free_port()}", count = 40 }}]')
    curtsy.api("/v1/exits/e33/disable", {})
    page.goto(curtsy.url)
    names = page.locator("#exits strong")
    expect(names).to_have_count(10)
    expect(names.first).to_have_text("e33")
    page.get_by_role("button", name="Show more").click()
    expect(names).to_have_count(40)


def test_one_instance_shows_and_pauses_the_fleets_origins(page: Page, start: Start, bench: Bench, port: int) -> None:
    redis = free_port()
    bench.listen(["redis-server", "--bind", "127.0.0.1", "--port", str(redis), "--save", ""], redis)
    watched, busy = (start(f'fleet.redis = "redis://127.0.0.1:{redis}"') for _ in range(2))
    origin = f"shop.test:{port}"
    busy.fetch(f"http://{origin}/")
    page.goto(watched.url)
    expect(page.locator("#totals")).to_contain_text("fleet of 2, sharing through Redis")
    expect(page.locator("#name")).to_have_text(origin)
    page.get_by_role("button", name="Pause").click()
    until(lambda: busy.api(f"/v1/origins/{origin}")["paused"])
    expect(page.locator("#origins")).to_contain_text("paused")

    bench.stack.close()
    until(lambda: watched.api("/v1/status")["fleet"]["mode"] == "apart")
    refresh(page)
    expect(page.get_by_role("alert")).to_contain_text("Redis is away: keeping to a 1/2 share")
    expect(page.locator("#origins")).to_contain_text("paused")
