"""The small HTTP server of a dispatcher or worker: metrics, probes and JSON routes."""

import json
import socket
import threading
from collections.abc import Callable, Iterable, Mapping
from socketserver import TCPServer, ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import CollectorRegistry, make_wsgi_app
from redis import RedisError

from pixmill.errors import PixmillError, Unavailable, describe_error
from pixmill.settings import Settings

# Returns the reply's body, as JSON. If it raises, the reply is 503, with the reason.
Route = Callable[[], object]


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True

    def server_bind(self) -> None:
        """Without wsgiref's look-up of the address's name, which can take 35 s on macOS."""
        TCPServer.server_bind(self)
        self.server_name, self.server_port = self.socket.getsockname()[:2]
        self.setup_environ()


class _Ipv6Server(_Server):
    address_family = socket.AF_INET6


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        pass


def serve(settings: Settings, registry: CollectorRegistry, routes: Mapping[str, Route]) -> str:
    """Serve in a thread. Returns the host:port at which Prometheus can reach it."""
    metrics = make_wsgi_app(registry)

    def app(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if environ["PATH_INFO"] in ("/", "/metrics"):
            return list(metrics(environ, start_response))
        status, answer = _answer(routes, environ["PATH_INFO"])
        start_response(status, [("Content-Type", "application/json")])
        return [json.dumps(answer).encode()]

    host, port = settings.metrics_host, settings.metrics_port
    try:
        server = make_server(
            host, port, app, _Ipv6Server if ":" in host else _Server, _QuietHandler
        )
    except OSError as error:
        raise PixmillError(
            f"Cannot serve metrics on {host}:{port}: {error.strerror}. "
            "Check PIXMILL_METRICS_HOST and PIXMILL_METRICS_PORT."
        ) from error
    threading.Thread(target=server.serve_forever, name="metrics", daemon=True).start()
    name = socket.getfqdn() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return f"{name}:{server.server_port}"


def probe(problems: Callable[[], Iterable[str]]) -> Route:
    """A route for `/live` or `/ready`, which fails while there are `problems`."""

    def route() -> object:
        if found := " ".join(problems()):
            raise Unavailable(found)
        return {"detail": "ok"}

    return route


def _answer(routes: Mapping[str, Route], path: str) -> tuple[str, object]:
    # A mistyped probe must not pass.
    if path not in routes:
        return "404 Not Found", {"detail": f"There are /metrics, {', '.join(routes)}."}
    try:
        return "200 OK", routes[path]()
    except (PixmillError, RedisError) as error:
        return "503 Service Unavailable", {"detail": describe_error(error)}
