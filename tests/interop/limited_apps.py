"""Small apps behind third-party limiters. Usage: limited_apps.py APP PORT RATE"""

import sys
from collections.abc import Callable
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server
from wsgiref.types import WSGIApplication

urlpatterns: list[object] = []


def page(number: int) -> str:
    return "<!doctype html><title>Lamps</title>" + "".join(f"<li><a href=/>Lamp {number}-{n}</a>" for n in range(200))


def flask_limiter(rate: int) -> WSGIApplication:
    """With its headers on, it puts Retry-After on every reply."""
    from flask import Flask
    from flask_limiter import Limiter

    app = Flask(__name__)
    Limiter(
        lambda: "all",
        app=app,
        default_limits=[f"{2 * rate} per 2 seconds"],
        headers_enabled=True,
        storage_uri="memory://",
    )
    app.get("/page/<int:number>")(page)
    return app


def django_ratelimit(rate: int) -> WSGIApplication:
    """It refuses with Django's ordinary 403."""
    from django.conf import settings
    from django.core.wsgi import get_wsgi_application
    from django.http import HttpRequest, HttpResponse
    from django.urls import path
    from django_ratelimit.decorators import ratelimit

    @ratelimit(key="ip", rate=f"{rate}/s")
    def view(_: HttpRequest, number: int) -> HttpResponse:
        return HttpResponse(page(number))

    settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["127.0.0.1"], SECRET_KEY="test")
    urlpatterns.append(path("page/<int:number>", view))
    return get_wsgi_application()


class Server(ThreadingMixIn, WSGIServer):
    request_queue_size = 64


class Handler(WSGIRequestHandler):
    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        with open("statuses.log", "a") as log:
            print(code, file=log)


APPS: dict[str, Callable[[int], WSGIApplication]] = {"flask": flask_limiter, "django": django_ratelimit}

if __name__ == "__main__":
    make_server("127.0.0.1", int(sys.argv[2]), APPS[sys.argv[1]](int(sys.argv[3])), Server, Handler).serve_forever()
