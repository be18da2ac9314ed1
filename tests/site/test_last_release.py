"""What the site says of the second release's results, in a browser."""

import re

import pytest
from playwright.sync_api import expect

from tests.site.pages import EPYC, H200, findings, places, tile
from tests.site.samples import released
from xconform.reports.site import overview
from xconform.reports.site.entries import sort_out
from xconform.reports.site.wording import KINDS


@pytest.fixture
def page(watched_tab, last_release):
    """The first page, which stays loaded from one test to the next as it is large."""
    watched_tab.goto(f"{last_release}#summary")
    return watched_tab


def test_the_table_for_a_readme_says_what_the_tiles_say(page):
    tiles = """rows => rows.map(row => [...row.querySelectorAll(".tile")].flatMap(tile =>
        [...tile.querySelectorAll(".chip, .pace.slow")]
            .map(x => [tile.dataset.topic, x.classList[1]])))"""
    shown = page.locator("#answers [data-slug]").evaluate_all(tiles)
    head, _, *rows = (line.split("|")[2:-1] for line in overview.of_runs(released()).splitlines())
    kinds = {f" {words.sign} {words.name} ": kind for kind, words in KINDS.items()}
    for own, row in zip(shown, rows, strict=True):
        listed = {
            (x, kinds[name]) for name, cell in zip(head, row, strict=True) for x in cell.split()
        }
        assert listed | {("speed", "slow")} == {*map(tuple, own), ("speed", "slow")}


def test_slow_does_not_look_like_wrong_and_each_says_how_narrow_it_is(page):
    colours = "parts => parts.map(part => getComputedStyle(part).backgroundColor)"
    (red, violet), slow = (
        tile(page, x, "f16").locator("span").evaluate_all(colours) for x in (H200, EPYC)
    )
    assert red not in slow
    assert violet in slow
    epyc, h200 = (page.locator(f"#answers [data-slug={slug}]") for slug in (EPYC, H200))
    expect(epyc.locator(".faults.ordinary b")).to_have_text(["w8a16"])
    expect(epyc.locator(".faults.slow li").first).to_contain_text(
        re.compile(r"^f16 torch.mm in f16 .* up to \d+(\.\d)? times slower than widening")
    )
    expect(h200.locator(".faults.ordinary li").first).to_contain_text(
        re.compile(r"split-K .* When: f16, bf16 or fp8, with a K .* \d+ of [\d,]+ inputs failed")
    )


def test_a_pass_says_how_much_was_tried(page):
    (run,) = (one for one in released() if one.devices[0].type == "onnxruntime")
    for dtype in ("f32", "w4a16"):
        own = [x for x in run.cases if (x.dtype, x.status) == (dtype, "pass")]
        own = [x for x in own if x.requirement.startswith(("gemm.", "tolerance."))]
        inputs = f"{sum(x.problems for x in own):,} inputs"
        shown = tile(page, "onnxruntime-amd-epyc-ee7466", dtype)
        expect(shown).to_contain_text(inputs)
        expect(shown).to_have_attribute(
            "title", re.compile(f"Passes {len(own)} checks of {inputs}")
        )


def test_an_older_files_count_for_two_causes_is_given_to_neither(page, last_release):
    page.goto(f"{last_release}#dtype=i8&cell=gemm.shape.sweep&on={H200}&with=native")
    expect(page.locator("#cell .cause small")).to_have_text(
        ["not counted apart from other causes"] * 2
    )
    expect(page.locator("#cell .cause", has_text="44 of 139")).to_have_count(0)
    expect(page.locator("#cell article")).to_contain_text("do not say which of these findings")


def test_older_results_are_ranked_on_every_size_that_they_share(page, last_release):
    slugs = [EPYC, "cpu-intel-xeon-3b01f5"]
    sizes = [
        {
            f"{point['m']}x{point['n']}x{point['k']}"
            for one in entry.cases
            if (one.kernel, one.dtype) == ("native", "f32")
            and one.requirement.startswith(("performance.cliff.", "performance.throughput"))
            for point in one.series.get("throughput", ())
            if "batch" not in point["call"]
        }
        for entry in sort_out(released())
        if entry.slug in slugs
    ]
    page.goto(f"{last_release}#compare={','.join(slugs)}&rank=f32")
    (_, one, fastest), (_, factor, slower) = places(page)
    assert (one, factor) == pytest.approx((1, slower / fastest), rel=0.01)
    shown = page.locator("#shapes tbody td:first-child").all_text_contents()
    assert len(shared := sizes[0] & sizes[1]) > 14
    assert shared <= set(shown)


def test_a_ratio_of_an_older_run_is_not_shown_beside_times_for_unequal_work(page, last_release):
    where = "cell=performance.throughput&on=ggml-amd-epyc-d464cc&with=cpu"
    page.goto(f"{last_release}#dtype=f32&{where}")
    expect(page.locator("#cell pre").first).to_contain_text("0.159 times the speed")
    expect(page.locator("#cell pre").first).not_to_contain_text("it takes")
    heads, row = (
        page.locator(f"#cell tr:first-child {x}").all_text_contents() for x in ("th", "td")
    )
    point = dict(zip(heads, row, strict=True))
    times = float(point["its seconds for as much work"]) / float(point["seconds"])
    assert times == pytest.approx(float(point["speed ratio"]), rel=0.01)


def test_search_knows_the_usual_spellings_and_the_devices(page, last_release):
    def search(words):
        page.fill("[name=q]", words)
        return findings(page).all_text_contents(), page.locator("#count").text_content()

    page.goto(last_release + "#q=f16")
    page.wait_for_function("loaded.has('assets/search.js')")
    for usual, own in [("FP16", "f16"), ("torch.bfloat16", "bf16")]:
        titles, count = search(usual)
        assert (titles, count) == search(own)
        assert titles
        assert "requirements" in count
    assert "split-K" in search("h200 fp8")[0][0]
    assert search("xeon split-k") == ([], "No check matches.")
    search("coopmat")
    expect(page.locator("#named a")).to_contain_text(["H200, Vulkan", "lavapipe 22", "lavapipe 26"])
    expect(page.locator("#count")).to_contain_text("on 3 devices")
    search("xpu")
    page.get_by_role("button", name="Intel GPU xpu: untested").click()
    expect(page.get_by_text("xconform run --device=xpu")).to_be_in_viewport()


def test_fp8_is_not_called_right_while_a_finding_of_its_library_names_it(page):
    expect(tile(page, H200, "e4m3").locator(".chip")).to_have_class("chip unrated")
    expect(page.locator("#answers li", has_text="split-K")).to_contain_text("(and perhaps e4m3)")
    tile(page, H200, "e4m3").click()
    badge = page.get_by_alt_text("e4m3 on NVIDIA H200 (cuda): may be wrong or fail in ordinary use")
    expect(badge).to_be_attached()
    page.locator(":target").get_by_role("link", name="split-K kernels for Hopper").click()
    expect(page.locator("#rule")).to_contain_text("known to spoil e4m3 too")


def test_a_tile_leads_to_a_page_that_names_the_runtime_and_each_finding(page):
    slug, title = "ggml-amd-epyc-d464cc", "AMD EPYC, ggml"
    tile(page, slug, "bf16").click()
    expect(page).to_have_title(f"{title} · xconform")
    expect(page.locator("h1")).to_have_text(title)
    slow = page.locator(":target .titles .slow a")
    expect(slow).to_be_in_viewport()
    named = slow.text_content()
    slow.click()
    expect(page.locator("h1")).to_have_text(named)
