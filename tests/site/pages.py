"""What the tests in a browser share."""

from playwright.sync_api import expect

from xconform.reports.site import build

H200, EPYC = "cuda-nvidia-h200-c03bf5", "cpu-amd-epyc-426b4e"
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
