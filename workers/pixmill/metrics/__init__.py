"""What Prometheus reads. docs/metrics.md lists every series."""

import socket
import threading
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server
from wsgiref.types import WSGIApplication

from pixmill.errors import PixmillError
from pixmill.settings import Settings


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        pass


def serve(app: WSGIApplication, settings: Settings) -> str:
    """Serve `app` in a thread. Returns the host:port at which Prometheus can reach it."""
    host, port = settings.metrics_host, settings.metrics_port
    try:
        server = make_server(host, port, app, _Server, _QuietHandler)
    except OSError as error:
        raise PixmillError(
            f"Cannot serve metrics on {host}:{port}: {error.strerror}. "
            "Check PIXMILL_METRICS_HOST and PIXMILL_METRICS_PORT."
        ) from error
    threading.Thread(target=server.serve_forever, name="metrics", daemon=True).start()
    return f"{socket.getfqdn() if host == '0.0.0.0' else host}:{server.server_port}"
