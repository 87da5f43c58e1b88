"""Third-party limiters that do not answer with a plain 429."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from servers import Bench, free_port
from test_knee import get

LIMIT = 4
POLICY = "[defaults]\nwindow = '2s'\nstart_rate = '10/s'"


def crawl(bench: Bench, app: str, pages: int) -> tuple[list[int], list[str], str]:
    """Returns the statuses that the scraper got, those that the app gave, and what `explain` says."""
    port = free_port()
    bench.listen([sys.executable, str(Path(__file__).with_name("limited_apps.py")), app, str(port), str(LIMIT)], port)
    proxy, _ = bench.daemon(POLICY)
    with ThreadPoolExecutor(4) as pool:
        statuses = list(pool.map(lambda n: get(proxy, f"http://127.0.0.1:{port}/page/{n}")[0], range(pages)))
    given = (bench.folder / "statuses.log").read_text().split()
    return statuses, given, bench.run(f"curtsy explain --json 127.0.0.1:{port}").stdout


def test_flask_limiters_countdown_is_no_hold(bench: Bench) -> None:
    statuses, given, explained = crawl(bench, "flask", 24)
    assert set(statuses) == {200} and given.count("429") <= 2
    holds = [event for event in json.loads(explained)["events"] if event["kind"] == "held"]
    assert len(holds) <= given.count("429")


def test_django_ratelimits_403_is_found_to_be_a_refusal(bench: Bench) -> None:
    statuses, given, explained = crawl(bench, "django", 40)
    assert "refusal (status 403)" in explained
    assert statuses.count(403) <= 8 and given.count("403") <= 20
