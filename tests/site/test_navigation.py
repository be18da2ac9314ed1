"""Searching, filtering, sharing and going back, in a browser."""

import pytest
from playwright.sync_api import expect

from tests.site.pages import PHONE, built, findings, leave
from tests.site.samples import case, device, run
from xconform.reports.model.results import KernelRecord


def test_show_failures_has_only_failures_and_the_worst_first_on_a_phone_too(page, last_release):
    page.set_viewport_size(PHONE)
    page.goto(last_release + "#show=failures")
    chips = page.locator("#grid .chip")
    expect(chips.first).to_be_in_viewport(ratio=1)
    expect(chips.first).to_have_class("chip ordinary")
    expect(page.locator("#grid :is(.fine, .unsupported)")).to_have_count(0)
    assert page.evaluate("grid.offsetWidth <= grid.parentElement.clientWidth")
    chips.first.click()
    expect(page.locator("#cell h3 .reach").first).to_have_class("reach ordinary")


def test_the_checks_fold_into_areas_and_a_column_for_each_device(page, last_release):
    page.goto(last_release + "#matrix")
    assert page.locator("#grid tbody tr").count() < 20
    assert page.evaluate("grid.offsetWidth <= grid.parentElement.clientWidth")
    page.locator("#grid th").get_by_role("link", name="Streams").press("Enter")
    expect(page.locator("#grid [aria-expanded=true]")).to_be_focused()
    link = page.url
    leave(page)
    page.goto(link)
    expect(page.locator("#grid tr:not(.area) th", has_text="stream.").first).to_be_in_viewport()


def test_a_shared_link_opens_where_it_was_made(page, small):
    page.set_viewport_size(PHONE)
    page.goto(small[1] + "#group=class&at=compare")
    for control, value, section in [("show", "failures", "#grid"), ("dtype", "f16", "#causes")]:
        page.select_option(f"[name={control}]", value)
        link = page.url
        leave(page)
        page.goto(link)
        expect(page.locator(f"[name={control}]")).to_have_value(value)
        expect(page.locator(f"[name={control}]")).to_be_in_viewport()
        expect(page.locator(section)).to_be_in_viewport()
        expect(page.locator("h1")).not_to_be_in_viewport()


def test_back_undoes_one_filter_and_a_whole_word(page, small):
    page.goto(small[1])
    page.select_option("[name=dtype]", "f32")
    page.locator("[name=q]").press_sequentially("rare")
    page.select_option("[name=dtype]", "f16")
    for dtype, words, count in [("f32", "rare", 0), ("f32", "", 0), ("", "", 1)]:
        page.go_back()
        expect(page.locator("[name=dtype]")).to_have_value(dtype)
        expect(page.locator("[name=q]")).to_have_value(words)
        expect(findings(page)).to_have_count(count)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    declined = "RuntimeError: <scale> must be row-major\nat line 2"
    cases = [
        case("gemm.plain", notes=["Not tested: a bias, as the library said: no <bias> here"]),
        case("gemm.plain", "unsupported", dtype="e4m3", message=declined),
        case("gemm.a", "fail", message="a rare word"),
    ]
    asked = KernelRecord(declined={"dense/f16": {"a batch": "NotImplementedError: no <batch>"}})
    folder = tmp_path_factory.mktemp("small")
    return folder, built(
        folder, [run(cases, device(kernels={"native": asked})), run(on=device(name="Chip B"))]
    )


def test_a_failed_load_is_tried_again(page, small):
    folder, site = small
    page.goto(site)
    page.evaluate("PAUSES.fill(1)")
    files = [*folder.glob("devices/*.js"), folder / "assets" / "search.js"]
    texts = [path.read_bytes() for path in files]
    for path in files:
        path.unlink()
    try:
        page.fill("[name=q]", "gemm.a rare")
        expect(page.get_by_role("alert")).to_contain_text("search.js did not load")
        files[-1].write_bytes(texts[-1])
        page.get_by_role("button", name="Try again").click()
        page.locator("#grid td a").click()
        expect(page.get_by_role("dialog")).to_contain_text("did not load")
    finally:
        for path, text in zip(files, texts, strict=True):
            path.write_bytes(text)
    page.get_by_role("button", name="Try again").click()
    expect(page.locator("#cell article")).to_contain_text("a rare word")


def test_a_cell_and_a_devices_page_say_what_was_not_tested(page, small):
    page.goto(small[1])
    # The first try to load them gives nothing, and the page must try again by itself.
    page.evaluate("() => { const real = loadOnce; loadOnce = () => void (loadOnce = real); }")
    page.get_by_label("gemm.plain, Chip A").click()
    told = ["the library said: no <bias> here", "<scale> must be row-major at line 2"]
    expect(page.locator("#cell article")).to_contain_text(told)
    page.locator("#cell .lead a").click()
    declined = "dense/f16, a batch NotImplementedError: no <batch>"
    expect(page.locator("#omissions li:visible")).to_contain_text([declined, *told])
    expect(page.locator(".topic:has(#e4m3)")).to_contain_text("<scale> must be row-major")
