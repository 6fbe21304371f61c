"""A window of Chromium or of Firefox, with the same few actions in each.

Playwright drives only a Firefox of its own, so the system's is driven through Marionette.
"""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from marionette_driver import Wait
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette

from support.browser import chromium, watched_page

# Scrolls an element into sight, and returns a place on it: a share of its width, and pixels down.
_PLACE = """const [selector, share, down] = given, found = document.querySelector(selector);
    found.scrollIntoView({block: "nearest"});
    const box = found.getBoundingClientRect();
    return [box.left + share * box.width, box.top + (down ?? box.height / 2)].map(Math.round);"""
_FIREFOX_SETTINGS = """user_pref("marionette.port", 0);
user_pref("network.manage-offline-status", false);
user_pref("network.dns.disabled", true);
user_pref("fission.autostart", false);
"""


class Window:
    def point(self, selector, share=0.5, down=None):
        self.move(*self.run(_PLACE, selector, share, down))

    def click(self, selector, share=0.5, down=None):
        self.point(selector, share, down)
        self.press_button()

    def texts(self, selector):
        script = "return [...document.querySelectorAll(given[0])].filter(e => e.offsetHeight)"
        return self.run(script + ".map(e => e.textContent)", selector)

    def text(self, selector):
        return "".join(self.texts(selector))

    def address(self):
        return self.run("return location.href")

    def open(self, address, width, height=650):
        self.load("about:blank")
        self.resize(width, height)
        self.load(address)
        self.wait_for("'ready' in document.body.dataset")
        assert self.run("return innerWidth") == width

    def back(self):
        self.run("addEventListener('popstate', () => document.title = 'back', {once: true})")
        self.run("document.title = ''; history.back()")
        self.wait_for("document.title === 'back'")


class _Chromium(Window):
    def __init__(self, page):
        self.page, self.load, self.move = page, page.goto, page.mouse.move
        self.type, self.wait = page.keyboard.type, page.wait_for_function

    def run(self, script, *given):
        return self.page.evaluate(f"given => {{{script}}}", list(given))

    def wait_for(self, condition):
        self.wait(f"() => {condition}")

    def resize(self, width, height):
        self.page.set_viewport_size({"width": width, "height": height})

    def press_button(self):
        self.page.mouse.down()
        self.page.mouse.up()

    def escape(self):
        self.page.keyboard.press("Escape")

    def screenshot(self):
        return self.page.screenshot()


class _Firefox(Window):
    def __init__(self, client):
        self.client, self.load = client, client.navigate

    def run(self, script, *given):
        return self.client.execute_script(f"const given = arguments; {script}", given, sandbox=None)

    def wait_for(self, condition):
        Wait(self.client, timeout=30).until(lambda _: self.run(f"return {condition}"))

    def resize(self, width, height):
        more = self.run("return [outerWidth - innerWidth, outerHeight - innerHeight]")
        self.client.set_window_rect(width=width + more[0], height=height + more[1])

    def _mouse(self):
        return self.client.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})

    def move(self, x, y):
        self._mouse().pointer_move(x, y, duration=0).perform()

    def press_button(self):
        self._mouse().pointer_down().pointer_up().perform()

    def type(self, text):
        self.client.actions.sequence("key", "keyboard").send_keys(text).perform()

    def escape(self):
        self.type(Keys.ESCAPE)

    def screenshot(self):
        return self.client.screenshot(format="binary", full=False)


@contextmanager
def chromium_window():
    with chromium() as browser, watched_page(browser) as page:
        yield _Chromium(page)


@contextmanager
def firefox_window():
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    assert program, "Firefox is needed: run ./dev test"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "user.js").write_text(_FIREFOX_SETTINGS)
        process = subprocess.Popen(
            [program, "--headless", "--marionette", "--no-remote", "--profile", folder],
            env={**os.environ, "HOME": folder, "MOZ_HEADLESS_WIDTH": "1600"},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        try:
            port = Path(folder, "MarionetteActivePort")
            Wait(None, timeout=90).until(lambda _: port.exists() and port.read_text())
            client = Marionette("127.0.0.1", int(port.read_text()))
            client.start_session()
            yield _Firefox(client)
            client.delete_session()
        finally:
            process.terminate()
            process.wait(60)
