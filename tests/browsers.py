"""Chromium and Firefox behind the few actions that tests take. Playwright cannot drive Debian's Firefox."""

import base64
import io
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import pypdf
import pytest

from helpers import free_port

DESKTOP, PHONE, PAPER = 1280, 375, 703  # pixels; the last is A4 less the page's margins


class Browser:
    def texts(self, selector):
        """What a reader sees of each."""
        return self.js("return [...document.querySelectorAll(args[0])].map(e => e.innerText)", selector)

    def text(self, selector):
        [found] = self.texts(selector)
        return found

    def table(self, selector):
        """The rows, each as the lines of its cells."""
        rows = "[...document.querySelectorAll(args[0] + ' tr')]"
        return self.js(f"return {rows}.map(r => [...r.cells].map(c => c.innerText.trim().split(/\\n+/)))", selector)

    def printed(self):
        """The text of each sheet of A4."""
        return [page.extract_text() for page in pypdf.PdfReader(io.BytesIO(self.pdf())).pages]


class Chromium(Browser):
    def __init__(self, launched):
        self._launched, self.page = launched, None

    def open(self, file, width=DESKTOP, scripts=True):
        if self.page:
            self.page.close()
        page = self.page = self._launched.new_page(
            viewport={"width": width, "height": 800}, java_script_enabled=scripts
        )
        faults = self.faults = []
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog))
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request.url))
        page.goto(Path(file).resolve().as_uri())
        return self

    def js(self, body, *args):
        return self.page.evaluate(f"args => {{ {body} }}", list(args))

    def click(self, selector):
        self.page.click(selector)

    def choose(self, selector, text):
        self.page.select_option(selector, label=text)

    def type(self, selector, text):
        self.page.fill(selector, text)

    def press(self, selector, key):
        self.page.press(selector, key)

    def point(self, x, y):
        self.page.mouse.move(x, y)

    def pdf(self):
        return self.page.pdf(format="A4")


class Firefox(Browser):
    def __init__(self, driver):
        self._driver = driver

    def open(self, file, width=DESKTOP):
        """Its window is never narrower than about 500 pixels, which still gets the phone's layout."""
        self._driver.set_window_rect(width=width, height=900)
        self._driver.navigate(Path(file).resolve().as_uri())
        return self

    def js(self, body, *args):
        return self._driver.execute_script(f"const args = arguments; {body}", args)

    def _find(self, selector):
        return self._driver.find_element("css selector", selector)

    def click(self, selector):
        self._find(selector).click()

    def choose(self, selector, text):
        next(
            option for option in self._find(selector).find_elements("tag name", "option") if option.text == text
        ).click()

    def type(self, selector, text):
        self._find(selector).send_keys(text)

    def press(self, selector, key):
        from marionette_driver.keys import Keys

        self._find(selector).send_keys(getattr(Keys, re.sub(r"(?<=.)[A-Z]", r"_\g<0>", key).upper()))

    def point(self, x, y):
        self._driver.actions.sequence("pointer", "mouse").pointer_move(round(x), round(y)).perform()

    def pdf(self):
        options = {"shrinkToFit": False, "page": {"width": 21, "height": 29.7}}
        return base64.b64decode(self._driver._send_message("WebDriver:Print", options, key="value"))


def _program(*names):
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip(f"{names[0]} is not on PATH; .ci/run installs it")
    return path


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    path = _program("chromium", "chromium-browser")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
        yield Chromium(playwright.chromium.launch(executable_path=path, args=quiet))


@contextmanager
def firefox(folder):
    from marionette_driver.marionette import Marionette

    path, offline = _program("firefox-esr", "firefox"), {"network.dns.disabled": True}
    driver = Marionette(bin=path, headless=True, port=free_port(), prefs=offline, workspace=str(folder))
    try:
        driver.start_session()
        yield Firefox(driver)
    finally:
        driver.cleanup()


def number(text):
    """As the page spells it."""
    return float(text.replace(",", "").rstrip("%")) / (100 if text.endswith("%") else 1)
