"""What the tests in a browser share."""

import re

from playwright.sync_api import expect

from xconform.reports.site import build

H200, EPYC = "cuda-nvidia-h200-c03bf5", "cpu-amd-epyc-426b4e"
SCALES = {"s": 1, "ms": 1e-3, "µs": 1e-6}
TIMES = "\N{MULTIPLICATION SIGN}"
PHONE = {"width": 390, "height": 700}


def built(folder, runs, **addresses):
    build(runs, folder, **addresses)
    return (folder / "index.html").as_uri()


def leave(page):
    """Make the next `goto` a fresh load. To go by way of a blank page would cost a second one."""
    if page.url.startswith("file:"):
        page.evaluate("history.replaceState(null, '', '?left')")


def tile(page, slug, topic):
    return page.locator(f"#answers [data-slug={slug}] .tile[data-topic='{topic}']")


def findings(page):
    return page.locator("#causes li:visible a")


def copied(page, name):
    """What a Copy button puts on the clipboard when the keyboard presses it."""
    button = page.get_by_role("button", name=f"Copy {name}").first
    button.focus()
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(button).to_have_text("Copied")
    return page.evaluate("navigator.clipboard.readText()")


def seconds_in(text):
    number, unit = re.search(r"([\d.]+) (s|ms|µs)", text).groups()
    return float(number) * SCALES[unit]


def places(page):
    """The name, the factor and the time of each ranked row."""
    expect(page.locator("#ranking b").first).to_be_visible()
    cells = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText))"
    rows = page.locator("#ranking tbody tr:has(b)").evaluate_all(cells)
    return [(name, float(told.partition(TIMES)[0]), seconds_in(told)) for name, told, _ in rows]
