"""A proxy in front of the test's own MinIO, to slow requests down or answer in its place."""

import http.client
import threading
from collections import deque
from contextlib import closing, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


@dataclass(frozen=True)
class Request:
    method: str
    # "/bucket/key"
    path: str
    query: str
    # By names in lower case.
    headers: dict[str, str] = field(compare=False, repr=False)


def s3_error(status, code, message):
    return status, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode()


SLOW_DOWN = s3_error(503, "SlowDown", "Please reduce your request rate.")


class Proxy:
    def __init__(self, upstream, *, keep=True):
        # Called with each request. It may wait, and may answer: (status, body[, headers]).
        self.meddle = lambda request: None
        self.requests = deque(maxlen=None if keep else 0)
        proxy = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def relay(self):
                path, _, query = self.path.partition("?")
                sent = {name.lower(): value for name, value in self.headers.items()}
                request = Request(self.command, unquote(path), query, sent)
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                proxy.requests.append(request)
                if answer := proxy.meddle(request):
                    status, content, *more = answer
                    return self.answer(
                        status, dict(*more) | {"Content-Length": len(content)}, content
                    )
                del self.headers["Expect"]
                with closing(http.client.HTTPConnection(upstream, timeout=30)) as connection:
                    connection.request(self.command, self.path, body, dict(self.headers))
                    reply = connection.getresponse()
                    content = reply.read()
                headers = {
                    k: v for k, v in reply.getheaders() if k not in ("Transfer-Encoding", "Date")
                }
                if self.command != "HEAD":
                    headers["Content-Length"] = len(content)
                return self.answer(reply.status, headers, content)

            def answer(self, status, headers, body):
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, str(value))
                self.end_headers()
                if self.command != "HEAD":
                    self.wfile.write(body)

            def handle(self):
                # Either end may have been killed.
                with suppress(OSError, http.client.HTTPException):
                    super().handle()

            def log_message(self, *_):
                pass

            do_GET = do_HEAD = do_PUT = do_DELETE = do_POST = relay

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
