"""What the first screen says of the second release's results, in a browser."""

import re

import pytest
from playwright.sync_api import expect

from tests.site.pages import EPYC, H200, tile
from tests.site.samples import released
from xconform.reports.site import overview
from xconform.reports.site.wording import KINDS


@pytest.fixture
def first_page(tab, last_release):
    """For tests that only read it, and so can share one load."""
    if tab.url != last_release:
        tab.goto(last_release)
    return tab


def test_fp8_is_not_called_right_while_a_finding_of_its_library_names_it(page, last_release):
    page.goto(last_release)
    expect(tile(page, H200, "e4m3").locator(".chip")).to_have_class("chip unrated")
    expect(page.locator("#answers li", has_text="split-K")).to_contain_text("(and perhaps e4m3)")
    tile(page, H200, "e4m3").click()
    badge = page.get_by_alt_text("e4m3 on NVIDIA H200 (cuda): may be wrong or fail in ordinary use")
    expect(badge).to_be_attached()
    page.locator(":target").get_by_role("link", name="split-K kernels for Hopper").click()
    expect(page.locator("#rule")).to_contain_text("known to spoil e4m3 too")


def test_the_table_for_a_readme_says_what_the_tiles_say(first_page):
    tiles = """rows => rows.map(row => [...row.querySelectorAll(".tile")].flatMap(tile =>
        [...tile.querySelectorAll(".chip, .pace.slow")]
            .map(x => [tile.dataset.topic, x.classList[1]])))"""
    shown = first_page.locator("#answers [data-slug]").evaluate_all(tiles)
    head, _, *rows = (line.split("|")[2:-1] for line in overview.of_runs(released()).splitlines())
    kinds = {f" {words.sign} {words.name} ": kind for kind, words in KINDS.items()}
    for own, row in zip(shown, rows, strict=True):
        listed = {
            (x, kinds[name]) for name, cell in zip(head, row, strict=True) for x in cell.split()
        }
        assert listed | {("speed", "slow")} == {*map(tuple, own), ("speed", "slow")}


def test_slow_does_not_look_like_wrong_and_each_says_how_narrow_it_is(first_page):
    colours = "parts => parts.map(part => getComputedStyle(part).backgroundColor)"
    (red, violet), slow = (
        tile(first_page, x, "f16").locator("span").evaluate_all(colours) for x in (H200, EPYC)
    )
    assert red not in slow
    assert violet in slow
    epyc, h200 = (first_page.locator(f"#answers [data-slug={slug}]") for slug in (EPYC, H200))
    expect(epyc.locator(".faults.ordinary b")).to_have_text(["w8a16"])
    expect(epyc.locator(".faults.slow li").first).to_contain_text(
        re.compile(r"^f16 torch.mm in f16 .* up to \d+(\.\d)? times slower than widening")
    )
    expect(h200.locator(".faults.ordinary li").first).to_contain_text(
        re.compile(r"split-K .* When: f16, bf16 or fp8, with a K .* \d+ of [\d,]+ inputs failed")
    )


def test_a_pass_says_how_much_was_tried(first_page):
    (run,) = (one for one in released() if one.devices[0].type == "onnxruntime")
    for dtype in ("f32", "w4a16"):
        own = [x for x in run.cases if (x.dtype, x.status) == (dtype, "pass")]
        own = [x for x in own if x.requirement.startswith(("gemm.", "tolerance."))]
        inputs = f"{sum(x.problems for x in own):,} inputs"
        shown = tile(first_page, "onnxruntime-amd-epyc-ee7466", dtype)
        expect(shown).to_contain_text(inputs)
        expect(shown).to_have_attribute(
            "title", re.compile(f"Passes {len(own)} checks of {inputs}")
        )


def test_a_tile_leads_to_a_page_that_names_the_runtime_and_each_finding(page, last_release):
    slug, title = "ggml-amd-epyc-d464cc", "AMD EPYC, ggml"
    page.goto(last_release)
    tile(page, slug, "bf16").click()
    expect(page).to_have_title(f"{title} · xconform")
    expect(page.locator("h1")).to_have_text(title)
    slow = page.locator(":target .titles .slow a")
    expect(slow).to_be_in_viewport()
    named = slow.text_content()
    slow.click()
    expect(page.locator("h1")).to_have_text(named)
