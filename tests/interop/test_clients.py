"""The recipes in docs/clients.md, run as they stand against a rate-limited HTTPS site."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from servers import ASSETS, HOST, Bench, Site, until

MANUAL = (Path(__file__).parents[2] / "docs/clients.md").read_text()
RECIPES = dict(re.findall(r"^### (.+?)\n(.*?)(?=^##+ |\Z)", MANUAL, re.MULTILINE | re.DOTALL))
OWN_TESTS = ["Scrapy", "Playwright", "A scraper that already uses a proxy"]
SPEAK_HTTP2 = ["curl", "httpx", "curl_cffi", "Java"]


def prepare(bench: Bench, recipe: str, site: Site, host: str = HOST, proxy: str = "") -> str:
    """Writes the recipe's files, each named by its first line, and returns its commands."""
    text = RECIPES[recipe].replace("https://example.com", f"https://{host}:{site.port}").replace("example.com", host)
    text = text.replace("http://user:password@proxy.example:8080", proxy)
    commands = ""
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if language == "sh":
            commands += code
        else:
            (bench.folder / code.split()[1]).write_text(code)
    (bench.folder / "node_modules").symlink_to(os.environ["NODE_MODULES"])
    return commands


def pages(count: int) -> set[str]:
    return {f"/page/{n}" for n in range(1, count + 1)}


def test_scrapy_loses_no_url_through_a_hold_of_thirty_seconds(bench: Bench) -> None:
    site = bench.nginx("100r/s", burst=10)
    bench.env["CURTSY_DEFAULTS__RATE"] = "20/s"
    site.refuse(True)
    crawl = bench.shell(prepare(bench, "Scrapy", site))
    until("the site has refused a request", site.hits)
    site.refuse(False)
    bench.finish(crawl)

    items = [json.loads(line) for line in (bench.folder / "items.jsonl").read_text().splitlines()]
    assert len({item["url"] for item in items}) == 50 and site.served() == pages(50)
    refused = site.hits()[0].at
    assert not [hit for hit in site.hits() if refused + 2 < hit.at < refused + 30]


@pytest.mark.parametrize("client", [name for name in RECIPES if name not in OWN_TESTS])
def test_a_client_gets_every_page_and_never_sees_the_429s(bench: Bench, client: str) -> None:
    site = bench.nginx("1r/s")
    bench.env["CURTSY_DEFAULTS__START_RATE"] = "4/s"
    bench.env["CURTSY_DEFAULTS__RETRIES"] = "4"
    result = bench.run(prepare(bench, client, site))
    assert ": 3×200\n" in result.stderr and site.served() == pages(3)
    assert 429 in {hit.status for hit in site.hits()}
    assert {hit.protocol for hit in site.hits()} == {"HTTP/2.0" if client in SPEAK_HTTP2 else "HTTP/1.1"}


def test_a_browser_loads_a_pages_assets_at_once_and_its_pages_slowly(bench: Bench) -> None:
    site = bench.nginx("1r/s")
    # Chromium calls its maker's hosts unasked. It cannot resolve them, and the only exit refuses them.
    wrapper = bench.folder / "bin/chromium"
    flags = "--disable-background-networking --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1'"
    wrapper.write_text(f'#!/bin/sh\nexec {shutil.which("chromium")} "$@" {flags}\n')
    wrapper.chmod(0o755)
    bench.env["CURTSY_EXITS"] = f"[{{ url = '{bench.tinyproxy('127.0.0.1')}' }}]"
    bench.env["CURTSY_DEFAULTS__MAX_RATE"] = "30/s"
    result = bench.run(prepare(bench, "Playwright", site, host="127.0.0.1"))

    assert result.stdout.split("\n")[:2] == ["A page"] * 2
    assert [hit.status for hit in site.hits()] == [200, 200]
    assets = site.hits("/asset/")[:ASSETS]
    # At the rate of the pages they would take far longer.
    assert len(site.served("/asset/")) == ASSETS and assets[-1].at - assets[0].at < 10


def test_a_paid_proxy_moves_to_the_exits(bench: Bench) -> None:
    site, paid = bench.nginx("10r/s", burst=5), bench.tinyproxy("127.0.0.7")
    bench.env["https_proxy"] = paid
    result = bench.run(prepare(bench, "A scraper that already uses a proxy", site, host="127.0.0.1", proxy=paid))
    assert site.served() == pages(1) and {hit.source for hit in site.hits("/")} == {"127.0.0.7"}
    assert "[[exits]]" in result.stderr and "password" not in result.stderr


def test_certificates_pass_the_strictest_checks(bench: Bench) -> None:
    proxy, _ = bench.daemon("")
    site = bench.nginx("1r/s")
    for host, check in [(HOST, "-verify_hostname"), ("127.0.0.1", "-verify_ip")]:
        result = bench.run(
            f"openssl s_client -proxy {proxy} -connect {host}:{site.port} {check} {host} -CAfile state/ca.pem "
            "-x509_strict -purpose sslserver -auth_level 2 -verify_return_error </dev/null"
        )
        assert "Verification: OK" in result.stdout
