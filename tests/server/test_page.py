import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.load import vitfit_server
from tests.colours import colour_bundle, colour_photo

MARKUP = "<b>red</b> & <i>more"
DROP = """([name, bytes]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium on PATH")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def model(tmp_path):
    return colour_bundle(tmp_path / "model", labels=(MARKUP, "green", "blue"))


def choose(page, name, content):
    page.set_input_files("#file", {"name": name, "mimeType": "image/png", "buffer": content})


def test_a_dropped_photo_gets_its_answer_and_heat_map(browser, model):
    page, faults, requested = browser.new_page(viewport={"width": 360, "height": 700}), [], []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: requested.append(request.url))
    with vitfit_server(model) as server:
        page.goto(server.url)
        expect(page.locator("#model")).to_contain_text("32 high x 48 wide")
        page.evaluate(DROP, ["<img src=x>.png", list(colour_photo("red", (600, 900)))])
        card = page.locator(".result").first
        expect(card.locator(".label")).to_have_text(MARKUP)
        expect(card.locator(".name")).to_have_text("<img src=x>.png")
        expect(card.locator(".classes li")).to_have_count(3)
        expect(card.locator("img")).to_have_js_property("naturalWidth", 900)
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert faults == []
        assert all(url.startswith((server.url, "data:")) for url in requested)

        choose(page, "notes.png", b"not a picture")
        expect(card.locator(".detail")).to_contain_text("not an image")
    choose(page, "late.png", colour_photo("blue"))
    expect(card.locator(".detail")).to_contain_text("did not answer")


def test_the_page_asks_for_the_token(browser, model):
    page = browser.new_page()
    with vitfit_server(model, "--token", "secret") as server:
        page.goto(server.url)
        page.fill("#token", "wrong")
        page.press("#token", "Enter")
        expect(page.locator("#token")).to_have_js_property("validity.valid", False)
        page.fill("#token", "secret")
        page.press("#token", "Enter")
        expect(page.locator("#unlock")).to_be_hidden()
        choose(page, "green.png", colour_photo("green"))
        expect(page.locator(".label")).to_have_text("green")
