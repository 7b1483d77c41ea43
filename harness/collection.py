"""A fleet that has indexed some images, and ways to ask it."""

import io

import httpx
from PIL import Image

from harness.pictures import picture
from harness.rig import eventually
from pixmill.index.filters import Filters
from pixmill.search.hits import Paging

EVERYTHING = (Filters(), Paging(limit=1000))
WEB_TOKEN = "a-token-of-enough-letters"


def dated(seed, taken_at):
    """With a position too, which must go no further."""
    exif, file = Image.Exif(), io.BytesIO()
    exif.get_ifd(0x8769)[0x9003] = taken_at
    exif.get_ifd(0x8825)[1] = "N"
    Image.open(io.BytesIO(picture(seed))).save(file, "JPEG", exif=exif)
    return file.getvalue()


def fill(fleet, images, *, queues="analyze,index", **counts):
    fleet.dispatcher()
    worker = fleet.worker(queues)
    for key, data in images.items():
        fleet.put(key, data)
    indexed(fleet, **counts or {"done": len(images)})
    return worker


def indexed(fleet, **counts):
    fleet.wait_for_counts(**counts)
    moment = fleet.app.index_queue.now_ms()
    eventually(lambda: fleet.app.index_queue.is_through(moment), what=fleet.logs)


def keys(page):
    return [hit.key for hit in page.hits]


def start_web(fleet, *, web_token=WEB_TOKEN, **settings):
    """Returns its address with the token as the password, as PIXMILL_WEB_URL has it."""
    address = fleet.start("web", "--port", "0", web_token=web_token, **settings).address()
    httpx.get(f"http://{address}", trust_env=False, timeout=30).raise_for_status()
    return f"http://pixmill:{web_token}@{address}"
