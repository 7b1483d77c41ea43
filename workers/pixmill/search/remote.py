"""Asking the running web server to search. Opening the index and the text model takes seconds."""

import base64
import hashlib
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import unquote, urlencode, urlsplit
from urllib.request import ProxyHandler, Request, build_opener

from pixmill.index.filters import Filters
from pixmill.search.hits import Page, Paging

# Says whose images a reply is about, as PIXMILL_WEB_URL may be left over from another Pixmill.
COLLECTION_HEADER = "Pixmill-Collection"
TIMEOUT_SECONDS = 15


def collection_id(namespace: str) -> str:
    return hashlib.sha256(namespace.encode()).hexdigest()[:16]


def ask_server(
    url: str, namespace: str, filters: Filters, paging: Paging, route: str, **query: object
) -> Page | None:
    """The page, or None if the server at `url` cannot answer for the buckets of `namespace`."""
    query |= {"tag": filters.tags, "prefix": filters.prefix}
    query |= {"since": filters.since, "until": filters.until}
    query |= {"limit": paging.limit, "offset": paging.offset}
    try:
        request = _request(url, f"/api/{route}?{urlencode(query, doseq=True)}")
        with build_opener(ProxyHandler({})).open(request, timeout=TIMEOUT_SECONDS) as reply:
            is_ours = reply.headers.get(COLLECTION_HEADER) == collection_id(namespace)
            return Page.model_validate_json(reply.read()) if is_ours else None
    except (OSError, HTTPException, ValueError) as error:
        if isinstance(error, HTTPError):
            error.close()
        return None


def _request(url: str, path: str) -> Request:
    parts = urlsplit(url)
    login, _, address = parts.netloc.rpartition("@")
    request = Request(f"{parts.scheme}://{address}{parts.path.rstrip('/')}{path}")
    basic = base64.b64encode(unquote(login).encode()).decode()
    request.add_unredirected_header("Authorization", f"Basic {basic}")
    return request
