"""A scraper with no rate limit of its own. It finds curtsy through http_proxy and https_proxy.

Usage: scraper.py SITE_URL CA_URL
"""

import itertools
import ssl
import sys
import threading
import time
from collections.abc import Iterator
from urllib.request import urlopen

WORKERS = 4


def crawl(site: str, pages: Iterator[int], trust: ssl.SSLContext) -> None:
    for page in pages:
        try:
            # No timeout: when the site asks for a pause, curtsy keeps the request waiting.
            with urlopen(f"{site}/item/{page}", context=trust) as reply:
                reply.read()
                if page % 50 == 0:
                    print(f"item {page}: {reply.headers['Curtsy-Outcome']} after {reply.headers['Curtsy-Wait']} s")
        except OSError as error:
            print(f"item {page}: {error}")
            time.sleep(1)


def main(site: str, ca_url: str) -> None:
    trust = ssl.create_default_context()
    with urlopen(ca_url, timeout=10) as ca:
        trust.load_verify_locations(cadata=ca.read().decode())
    pages = itertools.count()
    for _ in range(WORKERS):
        threading.Thread(target=crawl, args=(site, pages, trust)).start()


if __name__ == "__main__":
    main(*sys.argv[1:])
