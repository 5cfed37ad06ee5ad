"""Somebody with a browser, who notices errors in its console and pages that load more than once."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

MARKUP = '<img src=x onerror="window.ran=true">'
QUIET = ("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic")
# Run before each page's own scripts: notes where each gang's move begins and ends.
WATCH_MOVES = """
window.moves = [];
new MutationObserver((records) => {
  for (const block of records.flatMap((record) => [...record.addedNodes])) {
    if (!block.classList?.contains("moving-box")) continue;
    const frames = block.getAnimations()[0].effect.getKeyframes();
    const middle = (frame) => ({
      x: parseFloat(frame.left) + parseFloat(frame.width) / 2,
      y: parseFloat(frame.top) + parseFloat(frame.height) / 2,
    });
    moves.push({ label: block.textContent, from: middle(frames[0]), to: middle(frames.at(-1)) });
  }
}).observe(document, { childList: true, subtree: true });
"""
# Notes each repair's card that slides across the board: the column that it reaches, and how far it moves to the right.
WATCH_CARDS = """
window.slides = [];
new MutationObserver((records) => {
  for (const card of records.flatMap((record) => [...record.addedNodes])) {
    const slide = card.classList?.contains("repair") && card.getAnimations().find((each) => !each.animationName);
    if (slide) slides.push([card.parentNode.dataset.key, -parseFloat(slide.effect.getKeyframes()[0].translate)]);
  }
}).observe(document, { childList: true, subtree: true });
"""
# How many of a canvas's pixels are strongly coloured, as only held cells are on a healthy node.
VIVID = """(canvas) => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  let vivid = 0;
  for (let at = 0; at < data.length; at += 4) {
    const channels = data.slice(at, at + 3);
    vivid += data[at + 3] === 255 && Math.max(...channels) - Math.min(...channels) > 70;
  }
  return vivid;
}"""


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        program = shutil.which(os.environ.get("GPUCLOUD_CHROMIUM", "chromium-headless-shell"))
        program = program or shutil.which("chromium")
        yield playwright.chromium.launch(executable_path=program, args=(*QUIET, "--disable-gpu"))


def log_in(browser, link):
    """What a context needs to be logged in."""
    with browser.new_context() as context:
        context.new_page().goto(link)
        return context.storage_state()


class Visitor:
    def __init__(self, browser, url, **options):
        self.context = browser.new_context(base_url=url, **{"viewport": {"width": 1440, "height": 900}, **options})
        self.context.set_default_timeout(45_000)
        self.context.add_init_script(WATCH_MOVES + WATCH_CARDS)
        self.errors = []
        self.context.on("console", self._logged)
        self.context.on("weberror", lambda thrown: self.errors.append(thrown.error.stack))

    def _logged(self, line):
        if line.type == "error":
            self.errors.append(f"{line.text} ({line.location['url']})")

    def open(self, path):
        page = self.context.new_page()
        page.goto(path)
        expect(page.locator("#page-status")).to_contain_text("Live")
        page.evaluate("window.firstLoad = true")
        return page

    def leave(self):
        errors = dict.fromkeys(self.errors)  # a page that draws each second repeats itself
        self.context.close()
        assert not errors, "\n".join(["the browser logged errors:", *errors])


def never_reloaded(*pages):
    return all(page.evaluate("window.firstLoad") for page in pages)


def row(page, key):
    return page.locator(f'#table tr[data-key="{key}"]')


def domain(page, name):
    return page.locator(f'[data-domain="{name}"]')


def column(page, state):
    return page.get_by_role("region", name=state, exact=True)


def confirm(page, button, effect):
    page.get_by_role("button", name=button, exact=True).click()
    expect(page.get_by_role("dialog")).to_contain_text(effect)
    page.get_by_role("textbox", name="Reason").fill("a reason")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_be_hidden()


def painted(page, name):
    return domain(page, name).locator("canvas").evaluate(VIVID)


def inside(point, locator):
    box = locator.bounding_box()
    return box["x"] <= point["x"] <= box["x"] + box["width"] and box["y"] <= point["y"] <= box["y"] + box["height"]
