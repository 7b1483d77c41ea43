"""Access control: allow this machine or whoever has the token, and refuse cross-site requests."""

import hashlib
import hmac
import ipaddress
import re
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

router = APIRouter(tags=["session"])

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; object-src 'none'; base-uri 'none'; form-action 'self'; "
        "frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "private, no-cache",
}
# These paths need no token: they reveal no images, and the page is where the token is entered.
PUBLIC = re.compile(r"/|/live|/ready|/static/[\w.-]+")
SESSION_SECONDS = 30 * 86400
# For every request but an upload, which has a limit of its own.
MAX_BODY_BYTES = 2**20
UPLOADS = "/api/images"


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Guard:
    def __init__(self, app: ASGIApp, *, token: str | None) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        refusal = self._refusal(Request(scope)) if scope["type"] == "http" else None
        app = JSONResponse({"detail": refusal[1]}, refusal[0]) if refusal else self._app
        await app(scope, receive, send_with_headers)

    def _refusal(self, request: Request) -> tuple[int, str] | None:
        headers, path = request.headers, request.scope["path"]
        # DNS rebinding: a site whose name resolves to 127.0.0.1 still sends that name as Host.
        host = re.sub(r":\d+$", "", headers.get("host", "")).strip("[]")
        if not self._token and not is_loopback(host):
            return 403, "Without PIXMILL_WEB_TOKEN, Pixmill answers only as localhost or 127.0.0.1."
        if request.method == "GET" and PUBLIC.fullmatch(path):
            return None
        if _is_from_another_site(request):
            return 403, "Requests from other sites are refused."
        if self._token and not _has_token(request, self._token):
            return 401, "This needs the token in PIXMILL_WEB_TOKEN."
        length = int(headers.get("content-length", 0))
        if path != UPLOADS and (length > MAX_BODY_BYTES or "transfer-encoding" in headers):
            return 413, f"A request needs a Content-Length of at most {MAX_BODY_BYTES:,} bytes."
        return None


@router.post("/session", status_code=204)
def sign_in(
    request: Request,
    response: Response,
    _: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
) -> None:
    """Trade the token for a cookie, which a browser can send for images too."""
    if token := request.app.state.app.settings.web_token:
        name, value = _cookie(token)
        is_tls = request.headers.get("origin", "").startswith("https:")
        response.set_cookie(
            name, value, SESSION_SECONDS, secure=is_tls, httponly=True, samesite="strict"
        )


def _is_from_another_site(request: Request) -> bool:
    """Scripts send neither header. Browsers send the first only to localhost and over TLS."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


def _has_token(request: Request, token: str) -> bool:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return hmac.compare_digest(given.strip().encode(), token.encode())
    name, value = _cookie(token)
    return hmac.compare_digest(request.cookies.get(name, "").encode(), value.encode())


def _cookie(token: str) -> tuple[str, str]:
    """The cookie's name and value. The name depends on the token, as cookies ignore ports."""
    digest = hmac.new(token.encode(), b"pixmill session", hashlib.sha512).hexdigest()
    return f"pixmill-{digest[:8]}", digest[64:]
