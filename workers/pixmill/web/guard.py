"""Access control: every request needs the token, and requests from other sites are refused.

A browser trades the token for two secrets, and needs both. One is a cookie, which the browser also
sends to every other port of the host, where another user may be listening. The other is the
`session` parameter, which only this origin's pages can read, but which shows in an image's URL.
"""

import base64
import hashlib
import hmac
import re
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel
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
NEEDS_TOKEN = (
    "This needs the token, as `Authorization: Bearer TOKEN` or as a password. It is "
    "PIXMILL_WEB_TOKEN, or else in the address that `pixmill up` or `pixmill web` printed."
)


class Session(BaseModel):
    # To send as the `session` parameter, along with the cookie.
    session: str


class Guard:
    def __init__(self, app: ASGIApp, *, token: str) -> None:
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
        await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal(self, request: Request) -> Response | None:
        headers, path = request.headers, request.scope["path"]
        if request.method == "GET" and PUBLIC.fullmatch(path):
            return None
        if _is_from_another_site(request):
            return JSONResponse({"detail": "Requests from other sites are refused."}, 403)
        if not _has_token(request, self._token):
            # Some programs send a password only when asked. The page has a prompt of its own.
            scheme = "Bearer" if "session" in request.query_params else "Basic"
            challenge = {"WWW-Authenticate": f'{scheme} realm="Pixmill"'}
            return JSONResponse({"detail": NEEDS_TOKEN}, 401, challenge)
        length = int(headers.get("content-length", 0))
        if path != UPLOADS and (length > MAX_BODY_BYTES or "transfer-encoding" in headers):
            detail = f"A request needs a Content-Length of at most {MAX_BODY_BYTES:,} bytes."
            return JSONResponse({"detail": detail}, 413)
        return None


@router.post("/session")
def sign_in(
    request: Request,
    response: Response,
    _: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
) -> Session:
    """Trade the token for a cookie and a parameter, which a browser can send for images too."""
    cookie, session = _session_secrets(request.app.state.token)
    response.set_cookie(
        f"pixmill-{request.url.port or 'session'}",
        cookie,
        SESSION_SECONDS,
        path=None,
        secure=request.headers.get("origin", "").startswith("https:"),
        httponly=True,
        samesite="strict",
    )
    return Session(session=session)


def _is_from_another_site(request: Request) -> bool:
    """Scripts send neither header. Browsers send the first only to localhost and over TLS."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


def _has_token(request: Request, token: str) -> bool:
    if _matches(_given_token(request.headers.get("authorization", "")), token):
        return True
    cookie, session = _session_secrets(token)
    has_cookie = any(_matches(value, cookie) for value in request.cookies.values())
    return has_cookie and _matches(request.query_params.get("session", ""), session)


def _given_token(authorization: str) -> str:
    """A bearer token, or the password of HTTP Basic."""
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(value).decode().partition(":")[2]
        except ValueError:
            return ""
    return value.strip() if scheme.lower() == "bearer" else ""


def _matches(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(), secret.encode())


def _session_secrets(token: str) -> tuple[str, str]:
    """The cookie's value and the `session` parameter. Neither reveals the other, or the token."""
    digest = hmac.new(token.encode(), b"pixmill browser", hashlib.sha256).hexdigest()
    return digest[:32], digest[32:]
