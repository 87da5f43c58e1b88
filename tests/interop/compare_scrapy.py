"""Times Scrapy with AutoThrottle, alone and through curtsy, against nginx and HAProxy. Run scripts/compare-scrapy."""

import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from servers import HOST, NGINX_TEMPORARY, Bench, free_port

LATENCY = 0.05
SPIDER = """
import scrapy

class Pages(scrapy.Spider):
    name = "pages"
    start_urls = [f"{site}/page/{{n}}" for n in range({pages})]

    def parse(self, response):
        yield {{"url": response.url}}
"""
# Starts a limiter in front of a port, and returns its own. It logs one status to a line in statuses.log.
Limiter = Callable[[Bench, int], int]


@dataclass
class Case:
    name: str
    limiter: Limiter
    pages: int = 600


class Application(BaseHTTPRequestHandler):
    """AutoThrottle sets its delay by the latency, so the site needs a realistic one."""

    def do_GET(self) -> None:
        time.sleep(LATENCY)
        is_page = self.path.startswith("/page/")
        links = "".join(f'<p><a href="{self.path}/{n}">Item {n} of {self.path}</a>' for n in range(300))
        body = f"<!doctype html><title>{self.path}</title>{links}".encode() if is_page else b""
        self.send_response(200 if is_page else 404)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


def nginx(rate: int, status: int) -> Limiter:
    def start(bench: Bench, backend: int) -> int:
        port = free_port()
        (bench.folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid; error_log error.log crit;
            events {{}}
            http {{
                {NGINX_TEMPORARY}
                log_format statuses '$status';
                access_log statuses.log statuses;
                limit_req_zone $binary_remote_addr zone=all:1m rate={rate}r/s;
                server {{
                    listen 127.0.0.1:{port};
                    limit_req zone=all burst={rate} nodelay;
                    limit_req_status {status};
                    location / {{ proxy_pass http://127.0.0.1:{backend}; }}
                }}
            }}""")
        bench.listen(["nginx", "-p", str(bench.folder), "-e", "error.log", "-c", "nginx.conf"], port)
        return port

    return start


def haproxy(rate: int, status: int) -> Limiter:
    """Its sliding window counts refused requests too."""

    def start(bench: Bench, backend: int) -> int:
        port = free_port()
        config = f"""
            listen site
                mode http
                bind 127.0.0.1:{port}
                timeout connect 5s
                timeout client 60s
                timeout server 60s
                log stdout format raw local0
                log-format %ST
                option dontlognull
                stick-table type ip size 100 expire 60s store http_req_rate(10s)
                http-request track-sc0 src
                http-request deny deny_status {status} if {{ sc_http_req_rate(0) gt {rate * 10} }}
                server application 127.0.0.1:{backend}"""
        (bench.folder / "haproxy.cfg").write_text(config + "\n")
        bench.listen(["sh", "-c", "exec haproxy -db -f haproxy.cfg >>statuses.log"], port)
        return port

    return start


CASES = [
    Case("nginx, 5/s, 429", nginx(5, 429)),
    Case("nginx, 5/s, 503", nginx(5, 503)),
    Case("HAProxy, 5/s, 429", haproxy(5, 429)),
    Case("HAProxy, 5/s, 403", haproxy(5, 403)),
    Case("nginx, 50/s", nginx(50, 429)),
    Case("nginx, 50/s, 30 pages", nginx(50, 429), pages=30),
]
# Each has its own limiter and state folder. The second of two commands starts from what the first has learned.
ALONE = "scrapy runspider spider.py -O items.jsonl -L ERROR -s AUTOTHROTTLE_ENABLED=1"
THROUGH = f"curtsy run -- {ALONE}"
UNTHROTTLED = THROUGH.replace("ENABLED=1", "ENABLED=0")
SERIES = [[ALONE], [THROUGH], [UNTHROTTLED, UNTHROTTLED]]
HEADINGS = ["Limiter", "AutoThrottle alone", "Through curtsy", "Through curtsy, AutoThrottle off", "Its next run"]


def crawl(case: Case, commands: list[str], backend: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        bench, cells = Bench(Path(folder), stack), []
        host = "127.0.0.1" if commands == [ALONE] else HOST
        site = f"http://{host}:{case.limiter(bench, backend)}"
        (bench.folder / "spider.py").write_text(SPIDER.format(site=site, pages=case.pages))
        log = stack.enter_context((bench.folder / "statuses.log").open())
        for command in commands:
            began = time.monotonic()
            bench.finish(bench.shell(command), timeout=3600)
            seconds = time.monotonic() - began
            lost = case.pages - len((bench.folder / "items.jsonl").read_text().splitlines())
            refused = sum(status in ("403", "429", "503") for status in log.read().split())
            cells.append(f"{seconds:.0f} s, {refused} refused, {lost} lost")
        return cells


def main() -> None:
    with ThreadingHTTPServer(("127.0.0.1", 0), Application) as server, ThreadPoolExecutor(64) as pool:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        rows = {}
        for case in CASES:
            rows[case.name] = [pool.submit(crawl, case, commands, server.server_port) for commands in SERIES]
            time.sleep(5)  # or the start of so many Pythons at once would be timed
        print(f"| {' | '.join(HEADINGS)} |\n|{'---|' * len(HEADINGS)}")
        for name, series in rows.items():
            print(f"| {name} | {' | '.join(cell for cells in series for cell in cells.result())} |", flush=True)
        server.shutdown()


if __name__ == "__main__":
    main()
