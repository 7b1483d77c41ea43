"""Headless Chromium, and what a user does on the page."""

import base64
import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from harness.collection import WEB_TOKEN

NAMES = ["chromium", "chromium-browser", "google-chrome"]
DROP = """([name, base64]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([Uint8Array.from(atob(base64), c => c.charCodeAt(0))], name));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""


@contextmanager
def chromium():
    path = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, NAMES)), None)
    assert path, "These tests need Chromium. Put it on PATH, or name it in CHROMIUM."
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=["--disable-quic"])


def bare(address):
    """What `start_web` returns, without the token."""
    return address.replace(f"pixmill:{WEB_TOKEN}@", "")


def visit(page, address, query=""):
    """Open the address that signs in. Returns the bare address."""
    with page.expect_response("**/api/status*"):
        page.goto(f"{bare(address)}/{query}#token={WEB_TOKEN}")
    return bare(address)


def drop(page, name, data):
    page.evaluate(DROP, [name, base64.b64encode(data).decode()])
