from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from harness.browser import chromium


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser):
    """It must raise no error, and ask no other host."""
    with browser.new_context() as context:
        opened, errors, hosts = context.new_page(), [], set()
        opened.on("pageerror", lambda error: errors.append(error))
        opened.on("request", lambda one: hosts.add(urlsplit(one.url).hostname))
        yield opened
        assert (errors, hosts) == ([], {"127.0.0.1"})
