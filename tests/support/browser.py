"""A headless Chromium that fails a test on any network request or console error."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

from playwright.sync_api import Error, expect, sync_playwright

NAMES = ("chromium", "chromium-browser", "google-chrome", "chrome")
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


# A busy machine takes many times longer to draw a page.
expect.set_options(timeout=60_000)


class NoBrowser(Exception):
    pass


@contextmanager
def chromium():
    """The one on the PATH, else Playwright's own, which is installed if need be."""
    found = next(filter(None, map(shutil.which, NAMES)), None)
    if not found:
        subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"], capture_output=True, timeout=600)
    with sync_playwright() as playwright:
        try:
            browser = playwright.chromium.launch(executable_path=found, args=OFFLINE)
        except Error as error:
            raise NoBrowser(f"no Chromium could be found or installed: {str(error).splitlines()[0]}") from None
        yield browser
        browser.close()


def must_run():
    return bool(os.environ.get("CI"))


class Tab:
    expect = staticmethod(expect)

    def __init__(self, browser, **options):
        self.page = browser.new_page(**options)
        self.faults = []
        self.page.on("pageerror", lambda error: self.faults.append(str(error)))
        self.page.on("dialog", lambda dialog: self.faults.append("a script ran"))
        self.page.on("console", lambda message: message.type == "error" and self.faults.append(message.text))
        local = ("file:", "blob:", "data:")
        self.page.on("request", lambda request: request.url.startswith(local) or self.faults.append(request.url))
        self.section = self.page.locator("section:not([hidden])")

    def open(self, path, fragment=""):
        self.page.goto(f"{path.as_uri()}#{fragment}")
        self.page.wait_for_selector("body[data-ready]")
        return self

    def go(self, name):
        self.page.click(f"nav a[data-page='{name}']")
        self.page.wait_for_selector(f"body[data-ready='{name}']")

    def visit_all(self):
        names = [link.get_attribute("data-page") for link in self.page.locator("nav a").all()]
        for name in names:
            self.go(name)
        return names

    def search(self, text):
        self.section.locator("input[type=search]").first.fill(text)

    def sort(self, column):
        self.section.locator(f"th[data-column='{column}']").click()

    def column(self, name):
        headers = [
            cell.get_attribute("data-column") for cell in self.section.locator("table").first.locator("th").all()
        ]
        return self.section.locator("table").first.locator(f"td:nth-child({headers.index(name) + 1})").all_inner_texts()

    def info(self):
        return self.section.locator(".dt-info").first.inner_text()

    def download(self, path):
        with self.page.expect_download() as started:
            self.section.get_by_text("Download as CSV").first.click()
        started.value.save_as(path)
        return path

    def click_mark(self, mark):
        """With the mouse, since Plotly takes clicks on a layer above its marks."""
        mark.scroll_into_view_if_needed()
        box = mark.bounding_box()
        self.page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, delay=50)
