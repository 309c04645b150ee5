"""The built site, opened from file:// in Chromium with the network off."""

import re
import shutil

import pytest
from chapters import ROOT
from playwright.sync_api import expect, sync_playwright

SITE = ROOT / "_build/html"
PAGES = re.findall(r"(?:root|file): book/(\S+)", (ROOT / "_toc.yml").read_text())
WIDGETS = ("cone/xor", "skelex/skeletons")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")

pytestmark = [
    pytest.mark.skipif(not CHROMIUM, reason="needs Chromium, as from: apt-get install chromium"),
    pytest.mark.skipif(not SITE.exists(), reason="needs the site: make html"),
]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def visit(browser):
    """Open a page at phone width. Any error in the console, or failed request, fails the test."""
    phone = {"width": 375, "height": 800}
    page, errors = browser.new_page(viewport=phone, offline=True, has_touch=True), []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error.message))
    page.on("requestfailed", lambda request: errors.append(request.url))

    def go(path):
        page.goto(f"{SITE.as_uri()}/{path}")
        return page

    yield go
    page.close()
    assert not errors


@pytest.mark.parametrize("name", PAGES)
def test_a_page_is_whole_and_fits_a_phone(visit, name):
    page = visit(f"book/{name}.html")
    expect(page.locator("article .math:not(:has(mjx-container))")).to_have_count(0)
    assert not page.locator("mjx-merror").count()
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.locator("figure").count() == page.locator("figure .caption-number").count()
    assert page.evaluate("'Bokeh' in window") == (name in WIDGETS)
    source = next(p for p in ROOT.glob(f"book/{name}.*") if p.suffix in (".md", ".ipynb"))
    download = page.locator(".btn-download-source-button").get_attribute("href")
    assert ((SITE / "book" / name).parent / download).read_text() == source.read_text()


def test_a_desktop_screen_shows_every_verdict_at_once(visit):
    page = visit("book/intro.html")
    page.set_viewport_size({"width": 1920, "height": 1000})
    for paper in ("cone", "skelex"):
        expect(page.locator(f"#the-{paper}-paper tr").last).to_be_in_viewport()


def test_search_finds_a_chapter(visit):
    page = visit("search.html?q=parallelogram")
    expect(page.locator("#search-results")).to_contain_text("Two strips")


def test_the_phone_menu_opens(visit):
    page = visit("book/intro.html")
    page.locator("button.primary-toggle:visible").click()
    expect(page.get_by_role("link", name="XOR with one neuron").first).to_be_in_viewport()


def test_the_xor_neuron_follows_its_controls(visit):
    widget = visit("book/cone/xor.html").locator("#widget-xor")
    expect(widget).to_contain_text("4 of 4 points right")
    widget.locator("select").select_option("ReLU")
    expect(widget).to_contain_text("3 of 4 points right")
    for _ in range(12):  # from b = -1 to 0.2, where ReLU is positive on all four points
        widget.get_by_role("slider").last.press("ArrowRight")
    expect(widget).to_contain_text("2 of 4 points right")


@pytest.mark.parametrize("gesture", ["hover", "tap"])
def test_the_explorer_steps_through_layers_and_shows_a_map(visit, gesture):
    widget = visit("book/skelex/skeletons.html").locator("#widget-skeleton")
    widget.get_by_role("button", name="outputs").click()
    expect(widget).to_contain_text(re.compile(r"\d+ tiles"))
    getattr(widget.locator(".bk-events"), gesture)()
    expect(widget).to_contain_text(re.compile(r"f3 = .* x₁ .* x₂"))


@pytest.mark.parametrize("name", WIDGETS)
def test_print_shows_a_picture_in_place_of_a_widget(visit, name):
    page = visit(f"book/{name}.html")
    expect(page.locator(".widget-still")).to_be_hidden()
    page.emulate_media(media="print")
    expect(page.locator(".widget-still")).to_be_visible()
    expect(page.locator(".widget")).to_be_hidden()
