"""Finding the limit of a real nginx."""

import http.client
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count

import pytest
from servers import Bench, until

LIMIT = 20
CRUISE = 6
POLICY = "[defaults]\nwindow = '2s'\nstart_rate = '4/s'\nmax_rate = '200/s'\nretries = 5"


def get(address: str, target: str) -> tuple[int, bytes]:
    with closing(http.client.HTTPConnection(address)) as connection:
        connection.request("GET", target)
        response = connection.getresponse()
        return response.status, response.read()


# 503 is what nginx refuses with unless it is told otherwise.
@pytest.mark.parametrize("refusal", [429, 503])
def test_a_crawl_settles_under_the_limit_and_is_then_never_refused(bench: Bench, refusal: int) -> None:
    site = bench.nginx(f"{LIMIT}r/s", burst=5, status=refusal)
    proxy, admin = bench.daemon(POLICY)
    done, numbers = threading.Event(), count()

    def crawl() -> set[int]:
        urls = (f"https://127.0.0.1:{site.port}/page/{next(numbers)}" for _ in iter(done.is_set, True))
        return {get(proxy, url)[0] for url in urls}

    def has_settled() -> bool:
        buckets = json.loads(get(admin, "/v1/buckets")[1])["buckets"]
        return any(bucket["knee"] and bucket["phase"] == "cruise" and not bucket["held_for"] for bucket in buckets)

    with ThreadPoolExecutor() as pool:
        crawlers = [pool.submit(crawl) for _ in range(4)]
        try:
            until("the knee is found", has_settled)
            start = time.time() + 1
            time.sleep(1 + CRUISE)
        finally:
            done.set()

    statuses = [hit.status for hit in site.hits() if start <= hit.at < start + CRUISE]
    assert set(statuses) == {200} and 0.3 < len(statuses) / CRUISE / LIMIT < 0.8
    assert refusal in {hit.status for hit in site.hits()}
    assert all(crawler.result() == {200} for crawler in crawlers)
