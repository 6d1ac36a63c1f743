"""The system's Chromium, driven by Playwright."""

import shutil
from contextlib import closing, contextmanager

from playwright.sync_api import sync_playwright

from tests.support.programs import debian_program


@contextmanager
def open_page(**options):
    """Playwright runs an event loop in this thread, so a page must be closed before any other test uses asyncio."""
    path = debian_program(lambda: shutil.which("chromium") or shutil.which("google-chrome"), "chromium")
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=path, args=["--disable-quic"], timeout=180_000)) as browser,
    ):
        page = browser.new_page(**options)
        page.set_default_timeout(90_000)
        yield page
