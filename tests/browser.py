"""Opens a page in headless Chromium, and holds it to what every page of ours promises."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from lab import missing

# Chromium calls home unless told not to.
OFFLINE = ["--disable-background-networking", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]


@contextmanager
def opened(file):
    """The page. It must make no request, hold no script, print nothing, and fit a laptop and a phone."""
    names = ("chromium", "chromium-browser", "google-chrome")
    chromium = next(filter(None, map(shutil.which, names)), None) or missing("chromium")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=OFFLINE, timeout=150_000).new_page()
        page.set_default_timeout(150_000)
        complaints, requests = [], []
        for event in ("console", "pageerror", "dialog", "requestfailed"):
            page.on(event, lambda seen: complaints.append(seen))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(file.as_uri())
        yield page
        for width in (1366, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") == width
        assert [url for url in requests if not url.startswith("data:")] == [file.as_uri()]
        assert page.locator("script").count() == 0
        assert complaints == []
