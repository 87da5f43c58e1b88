"""Usage: fetch.py LIBRARY URL..."""

import asyncio
import io
import os
import sys
from base64 import b64encode
from collections.abc import Callable, Iterator
from functools import partial

Pages = Iterator[tuple[int, bytes]]

HEADERS = {"User-Agent": os.environ["AGENT"]} if "AGENT" in os.environ else {}
TIMEOUT = {"timeout": float(os.environ["READ_TIMEOUT"])} if "READ_TIMEOUT" in os.environ else {}


def with_urllib(urls: list[str]) -> Pages:
    from urllib.request import Request, urlopen

    for url in urls:
        with urlopen(Request(url, headers=HEADERS), **TIMEOUT) as response:
            yield response.status, response.read()


def with_requests(urls: list[str]) -> Pages:
    import requests

    with requests.Session() as session:
        for url in urls:
            response = session.get(url, headers=HEADERS, **TIMEOUT)
            yield response.status_code, response.content


def with_httpx(urls: list[str], http2: bool = False) -> Pages:
    import httpx

    with httpx.Client(http2=http2, headers=HEADERS, **TIMEOUT) as client:
        for url in urls:
            response = client.get(url)
            yield response.status_code, response.content


def with_aiohttp(urls: list[str]) -> Pages:
    import aiohttp

    async def fetch_all() -> list[tuple[int, bytes]]:
        options = {name: aiohttp.ClientTimeout(sock_read=seconds) for name, seconds in TIMEOUT.items()}
        pages = []
        async with aiohttp.ClientSession(trust_env=True, headers=HEADERS, **options) as session:
            for url in urls:
                async with session.get(url) as response:
                    pages.append((response.status, await response.read()))
        return pages

    yield from asyncio.run(fetch_all())


def with_scrapy(urls: list[str]) -> Pages:
    import scrapy
    from scrapy.crawler import CrawlerProcess

    pages = []

    class Spider(scrapy.Spider):
        name = "pages"
        start_urls = urls

        def parse(self, response: scrapy.http.Response) -> None:
            pages.append((response.status, response.body))

    process = CrawlerProcess({"USER_AGENT": HEADERS["User-Agent"]} if HEADERS else {})
    process.crawl(Spider)
    process.start()
    yield from pages


def with_httplib2(urls: list[str]) -> Pages:
    import httplib2

    client = httplib2.Http(**TIMEOUT)
    for url in urls:
        response, body = client.request(url, headers=HEADERS)
        yield response.status, body


def with_curl_cffi(urls: list[str]) -> Pages:
    from curl_cffi import requests

    with requests.Session(impersonate="chrome" if HEADERS else None) as session:
        for url in urls:
            response = session.get(url)
            yield response.status_code, response.content


def with_pycurl(urls: list[str]) -> Pages:
    import pycurl

    curl = pycurl.Curl()
    curl.setopt(pycurl.CAINFO, os.environ["SSL_CERT_FILE"])
    curl.setopt(pycurl.HTTPHEADER, [f"{name}: {value}" for name, value in HEADERS.items()])
    for url in urls:
        body = io.BytesIO()
        curl.setopt(pycurl.URL, url)
        curl.setopt(pycurl.WRITEDATA, body)
        curl.perform()
        yield curl.getinfo(pycurl.RESPONSE_CODE), body.getvalue()


def with_chromium(urls: list[str]) -> Pages:
    import shutil

    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        # Chromium calls its maker's hosts unasked. They bypass the proxy, and it cannot resolve them.
        proxy = os.environ["https_proxy"].removeprefix("http://")
        script = f'function FindProxyForURL(url, host) {{ return host.endsWith(".test") ? "PROXY {proxy}" : "DIRECT" }}'
        flags = [
            f"--proxy-pac-url=data:application/x-ns-proxy-autoconfig;base64,{b64encode(script.encode()).decode()}",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(ignore_https_errors=True, user_agent=HEADERS.get("User-Agent"))
        for url in urls:
            response = page.goto(url)
            yield response.status, response.body()


LIBRARIES: dict[str, Callable[[list[str]], Pages]] = {
    "urllib": with_urllib,
    "requests": with_requests,
    "httpx": with_httpx,
    "httpx-http2": partial(with_httpx, http2=True),
    "aiohttp": with_aiohttp,
    "scrapy": with_scrapy,
    "httplib2": with_httplib2,
    "curl_cffi": with_curl_cffi,
    "pycurl": with_pycurl,
    "chromium": with_chromium,
}

for status, body in LIBRARIES[sys.argv[1]](sys.argv[2:]):
    print(status, body.decode().strip())
