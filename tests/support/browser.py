"""A headless browser that fails a test on any network request or console error.

It is Chromium, or with TEST_BROWSER=firefox the Firefox on the PATH, driven over WebDriver BiDi.
"""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import parse_qsl

import pytest
from playwright.sync_api import Error, expect, sync_playwright

NAMES = ("chromium", "chromium-browser", "google-chrome", "chrome")
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
#: Chromium 156 loads its address bar's pop-ups for each new window, which takes a second.
SLOW_FEATURES = "WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,SpareRendererForSitePerProcess"
#: Playwright switches these off, and only the last --disable-features counts.
PLAYWRIGHT_FEATURES = (
    "AimEnabled,AvoidUnnecessaryBeforeUnloadCheckSync,DestroyProfileOnBrowserClose,HttpsUpgrades,LensOverlay,"
    "MediaRouter,NetworkTimeServiceQuerying,OptimizationHints,PaintHolding,PreconnectToSearch,"
    "SkipListAccountsWithoutGaiaCookies,ThirdPartyStoragePartitioning"
)
#: With no GPU, Chromium would emulate one, at several times the cost of drawing plainly.
FLAGS = [
    *OFFLINE,
    "--disable-gpu",
    "--disable-software-rasterizer",
    f"--disable-features={SLOW_FEATURES},{PLAYWRIGHT_FEATURES}",
]
IS_FIREFOX = os.environ.get("TEST_BROWSER") == "firefox"
PHONE = {"width": 390, "height": 760}

# A busy machine takes many times longer to draw a page.
expect.set_options(timeout=60_000)


class NoBrowser(Exception):
    pass


@contextmanager
def chromium():
    """The one on the PATH, else Playwright's own, which is installed if need be."""
    found = next(filter(None, map(shutil.which, ("firefox-esr", "firefox") if IS_FIREFOX else NAMES)), None)
    if not found and not IS_FIREFOX:
        subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"], capture_output=True, timeout=600)
    with sync_playwright() as playwright:
        try:
            if IS_FIREFOX:
                browser = playwright.firefox.launch(channel="moz-firefox", executable_path=found)
            else:
                browser = playwright.chromium.launch(executable_path=found, args=FLAGS)
        except Error as error:
            raise NoBrowser(f"no browser could be found or installed: {str(error).splitlines()[0]}") from None
        yield browser
        browser.close()


def must_run():
    return bool(os.environ.get("CI"))


class Tab:
    """Each action returns once the page has drawn its result."""

    expect = staticmethod(expect)

    def __init__(self, browser, **options):
        if IS_FIREFOX:
            # It cannot emulate media features, which Playwright sets unless told not to.
            options |= dict.fromkeys(("color_scheme", "reduced_motion", "forced_colors", "contrast"), "null")
        self.page = browser.new_page(**options)
        self.page.set_default_timeout(60_000)
        self.faults = []
        self.page.on("pageerror", lambda error: self.faults.append(str(error)))
        self.page.on("dialog", lambda dialog: self.faults.append("a script ran"))
        self.page.on("console", lambda message: message.type == "error" and self.faults.append(message.text))
        local = ("file:", "blob:", "data:", "about:")
        self.page.on("request", lambda request: request.url.startswith(local) or self.faults.append(request.url))
        self.section = self.page.locator("section:not([hidden])")
        self.panel = self.page.locator("#panel")

    def ready(self, name=None):
        # Waiting for a selector would soon look only twice a second.
        selector = f"body[data-ready='{name}']" if name else "body[data-ready]"
        self.page.wait_for_function("selector => !!document.querySelector(selector)", arg=selector, polling=10)
        return self

    def open(self, path, fragment=""):
        return self.paste(f"{path.as_uri()}#{fragment}")

    def paste(self, url):
        """As in a new tab."""
        self.page.goto("about:blank")
        self.page.goto(url)
        return self.ready()

    def reload(self):
        self.page.reload()
        return self.ready()

    def back(self, name):
        self.page.evaluate("history.back()")
        return self.ready(name)

    @property
    def url(self):
        return self.page.evaluate("location.href")

    @property
    def view(self):
        return dict(parse_qsl(self.url.partition("#")[2]))

    def click(self, target):
        target.click()
        return self.ready()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.ready()

    def go(self, name):
        if self.view.get("page") != name and self.page.locator("nav a").count() > 1:
            self.page.click(f"nav a[data-page='{name}']")
        return self.ready(name)

    def visit_all(self):
        names = [link.get_attribute("data-page") for link in self.page.locator("nav a").all()]
        for name in names:
            self.go(name)
        return names

    def grid(self, place=0):
        return self.section.locator(".grid").nth(place)

    def figure(self, title):
        return self.section.locator(f'figure[aria-label^="{title}"]')

    def search(self, text, place=0):
        self.grid(place).locator("input[type=search]").fill(text)
        self.ready()

    def sort(self, column, place=0):
        self.click(self.grid(place).locator(f"th[data-column='{column}'] button"))

    def choose(self, label, value):
        self.section.get_by_label(label, exact=True).and_(self.page.locator("select")).first.select_option(value)
        self.ready()

    def headers(self, place=0):
        return self.grid(place).locator("th").evaluate_all("cells => cells.map(cell => cell.dataset.column)")

    def column(self, name, place=0):
        cells = self.grid(place).locator(f"[data-row] td:nth-child({self.headers(place).index(name) + 1})")
        return cells.all_text_contents()

    def info(self, place=0):
        return self.grid(place).locator(".count").inner_text()

    def selected(self):
        return self.panel.locator("h3").text_content()

    def related(self, title):
        """The links of one of the panel's lists."""
        return self.panel.locator(f'ul[aria-label="{title}"] a')

    def download(self, path):
        if IS_FIREFOX:
            pytest.skip("Firefox saves the file, but its driver does not report the download")
        with self.page.expect_download() as started:
            self.section.get_by_text("Download as CSV").first.click()
        started.value.save_as(path)
        return path

    def middle(self, target):
        target.scroll_into_view_if_needed()
        box = target.bounding_box()
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    def click_mark(self, mark):
        """With the mouse, since a chart takes clicks on a layer above its marks. It waits for the new selection."""
        before = self.view.get("select")
        x, y = self.middle(mark)
        self.page.mouse.move(x, y)
        # Plotly clicks what it has had time to see the pointer over.
        self.page.wait_for_timeout(400)
        self.page.mouse.click(x, y, delay=50)
        self.page.wait_for_function("old => new URLSearchParams(location.hash).get('select') !== old", arg=before)
        return self.ready()

    def drag(self, target, start, end):
        """Across a chart, between two shares of its width."""
        _, y = self.middle(target)
        box = target.bounding_box()
        self.page.mouse.move(box["x"] + start * box["width"], y)
        self.page.mouse.down()
        self.page.mouse.move(box["x"] + end * box["width"], y, steps=4)
        self.page.mouse.up()

    def is_in_sight(self, target):
        """Whether its corners are on the screen, with nothing over them."""
        return target.evaluate("""node => [...node.getClientRects()].every((box) =>
            [[box.left + 2, box.top + 2], [box.right - 2, box.bottom - 2]].every(([x, y]) => {
                const found = document.elementFromPoint(x, y);
                return node.contains(found) || node.parentElement === found;
            }))""")

    def has_focus(self, target):
        return target.evaluate("node => node === document.activeElement")
