"""Pages in a real browser. Import both fixtures into a test module to use `open_page`."""

import os
import shutil

import pytest

# For each chart, the place on the screen of a mark that has a value.
_FIND_MARK = """canvas => {
    const chart = Chart.getChart(canvas);
    const marks = chart.getSortedVisibleDatasetMetas().flatMap(meta => meta.data).filter(mark => !mark.skip);
    const area = mark => (mark.width ?? 1) * (mark.height ?? 1) || 0;
    return marks.reduce((a, b) => (area(b) > area(a) ? b : a)).getCenterPoint();
}"""
_READ_TOOLTIP = """canvas => {
    const {opacity, title, body} = Chart.getChart(canvas).tooltip;
    return opacity ? [...title, ...body.flatMap(item => item.lines)].join("\\n") : "";
}"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_page(browser):
    """Open a file with its folds open. The test fails if the page logs anything or requests anything but a page."""
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    faults = []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("request", lambda request: request.is_navigation_request() or faults.append(request.url))

    def open_file(path):
        page.goto(path.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(fold => { fold.open = true })")
        page.wait_for_selector("figure:not([data-drawn])", state="detached")
        return page

    yield open_file
    page.close()
    assert faults == []


def figure(page, title):
    return page.locator("figure", has=page.locator("figcaption", has_text=title))


def hover(chart):
    """Move the mouse to a figure's largest mark, and return the text of the tooltip."""
    canvas = chart.locator("canvas")
    canvas.hover(position=canvas.evaluate(_FIND_MARK))
    return chart.page.wait_for_function(_READ_TOOLTIP, arg=canvas.element_handle(), timeout=5000).json_value()


def column(table, heading):
    index = table.locator("th").all_text_contents().index(heading)
    return table.locator(f"td:nth-child({index + 1})").all_text_contents()


def use_everything(page):
    """Hover over every chart, and sort and filter every table."""
    for chart in page.locator("figure:has(canvas)").all():
        text = hover(chart)
        assert not any(word in text for word in ("undefined", "NaN", "null")), text
    for table in page.locator("figure:has(input)").all():
        table.locator("th").last.click()
        assert table.locator("th").last.get_attribute("aria-sort")
        table.locator("input").fill("no-such-text")
        assert table.locator("td").count() == 0
        table.locator("input").fill("")
        assert table.locator("td").count() > 0
