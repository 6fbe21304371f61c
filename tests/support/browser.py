"""A real browser."""

import shutil
from contextlib import closing, contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

HOSTILE = [
    "</script><script>alert(1)</script>",
    "]]>",
    "a&b",
    '"onload="alert(1)',
    "\x1b[31m",
    "f<[u8; 2]>",
    "<img src=x onerror=alert(1)>",
]
SPELLED_OUT = [name.replace("\x1b", "\\x1b") for name in HOSTILE]


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "Chromium is needed: run ./dev test"
    with sync_playwright() as playwright:
        options = {"executable_path": program, "args": ["--disable-quic"]}
        with closing(playwright.chromium.launch(**options)) as browser:
            yield browser


@contextmanager
def watched_page(browser, **options):
    """Prompts are answered from `page.answers`."""
    page, faults = browser.new_page(viewport={"width": 1300, "height": 900}, **options), []
    page.answers = []

    def on_dialog(dialog):
        if dialog.type != "prompt":
            faults.append(dialog.message)
        dialog.accept(page.answers.pop() if page.answers else "")

    page.set_default_timeout(30_000)
    page.on("pageerror", faults.append)
    page.on("console", lambda said: said.type == "error" and faults.append(said.text))
    page.on("request", lambda asked: asked.is_navigation_request() or faults.append(asked.url))
    page.on("dialog", on_dialog)
    with closing(page):
        yield page
    assert not faults, faults


def visit(page, path):
    page.goto(Path(path).absolute().as_uri())


def open_viewer(page, path):
    visit(page, path)
    page.wait_for_selector("body[data-ready]")
