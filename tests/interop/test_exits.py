"""Real proxies as exits. Each connects from an address of its own, so the site's log shows the way taken."""

import json
import socket

import pytest
from servers import Bench

FETCH = "curl -s -o /dev/null -w '%{http_code} %header{curtsy-outcome}\\n'"


def fetch(bench: Bench, *urls: str) -> list[str]:
    commands = "\n".join(f"{FETCH} {url}" for url in urls)
    return bench.run(f'eval "$(curtsy env)"\n{commands}').stdout.splitlines()


@pytest.mark.parametrize("server", ["tinyproxy", "squid", "microsocks"])
def test_plain_and_intercepted_requests_pass_and_a_429_is_the_sites(bench: Bench, server: str) -> None:
    site, url = bench.nginx("1r/s"), getattr(bench, server)("127.0.0.7")
    bench.daemon(f"defaults = {{ rate = '10/s', retries = 4 }}\n[[exits]]\nname = 'paid'\nurl = '{url}'")
    for origin in [f"http://127.0.0.1:{site.plain_port}", f"https://127.0.0.1:{site.port}"]:
        assert fetch(bench, f"{origin}/page/1", f"{origin}/page/2") == ["200 ok"] * 2
    assert {hit.source for hit in site.hits("/")} == {"127.0.0.7"} and 429 in {hit.status for hit in site.hits()}
    [row] = json.loads(bench.run("curtsy exits --json").stdout)["exits"]
    assert row["health"] == "up" and 0 < row["wasted_bytes"] < row["bytes"]


@pytest.mark.parametrize("server", ["tinyproxy", "microsocks"])
def test_a_wrong_password_is_the_exits_fault_and_nothing_goes_out_directly(bench: Bench, server: str) -> None:
    site, url = bench.nginx("1r/s"), getattr(bench, server)("127.0.0.7").replace("password", "wrong")
    bench.daemon(f"defaults.max_wait = '2s'\n[[exits]]\nurl = '{url}'")
    urls = [f"http://127.0.0.1:{site.plain_port}/page/1", f"https://127.0.0.1:{site.port}/page/1"]
    assert fetch(bench, *urls) == ["502 exit-error"] * 2
    assert not site.hits("/")


def test_a_site_that_is_down_benches_no_exit(bench: Bench) -> None:
    urls = [bench.squid("127.0.0.7"), bench.microsocks("127.0.0.8"), bench.tinyproxy("127.0.0.9")]
    bench.daemon("defaults.rate = '10/s'\n" + "".join(f"[[exits]]\nurl = '{url}'\n" for url in urls))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        origin = f"127.0.0.1:{deaf.getsockname()[1]}"
        assert fetch(bench, f"http://{origin}/", f"https://{origin}/") == ["502 upstream-error"] * 2
    assert {row["health"] for row in json.loads(bench.run("curtsy exits --json").stdout)["exits"]} == {"up"}
