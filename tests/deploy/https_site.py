"""A site with a certificate of its own, for requests that curtsy intercepts."""

import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from rig import run

PAGE = "a page from the site"


@dataclass
class Site:
    url: str
    certificate: Path

    def fetch_through(self, proxy: str, trust: Path) -> str:
        return run(["curl", "--fail", "--silent", "--show-error", "--proxy", proxy, "--cacert", trust, self.url])


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("Content-Length", str(len(PAGE)))
        self.end_headers()
        self.wfile.write(PAGE.encode())


@contextmanager
def serving(folder: Path) -> Iterator[Site]:
    certificate, key = folder / "site.pem", folder / "site.key"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=localhost"
    extensions = "-addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE"
    run([*request.split(), *extensions.split(), "-out", certificate, "-keyout", key])
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        # By name, so that a static binary has to show that it can resolve one.
        yield Site(f"https://localhost:{server.server_port}/", certificate)
        server.shutdown()
