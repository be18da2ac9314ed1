"""A finding's page is enough to act on, and all on it is that finding's own. In a browser."""

import subprocess
import sys

import pytest
import torch
from markdown_it import MarkdownIt
from playwright.sync_api import expect

from tests.doubles import NumpyKernel, device_with
from tests.engine.surveyed import surveyed
from tests.faults.gemm import drops_last_term
from tests.site.pages import built, copied
from xconform.conformance.engine.explain import confirming
from xconform.devices.cpu import CpuDevice

LONG_K, TALL = 2**17 + 1, 70_000


@pytest.fixture(scope="module")
def two_bugs(tmp_path_factory):
    """The pages of one case that meets a K tail in three problems, and raises in one."""

    def launch(self, call, stream=None):
        if call.problem.n == 7:
            raise RuntimeError("no kernel for seven columns")
        NumpyKernel.launch(self, call, stream)

    tail = drops_last_term(lambda p: p.k % 16 == 1 and p.k > 64)
    device = device_with(multiply=tail["multiply"], launch=launch)
    sizes = ["4x4x65", "4x7x4", f"2x2x{LONG_K}", f"{TALL}x1x65", "4x4x4", "8x8x8"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(confirming, "_CHEAP_CONFIRMATIONS", 5)
        patch.setattr(confirming, "CONFIRMATIONS", 5)
        results = surveyed(device, *(f"f32 {size}" for size in sizes))
    results.devices[0].stand_in = False
    site = built(tmp_path_factory.mktemp("two"), [results])
    pages = {one.effect: site.replace("index", f"findings/{one.id}") for one in results.findings}
    return pages["wrong answer"], pages["spurious error"]


def test_a_page_has_the_rule_the_plainest_input_and_sizes_that_are_safe(page, two_bugs):
    page.goto(two_bugs[0])
    expect(page.locator("#rule")).to_contain_text("K % 16 = 1, K >= 65")
    expect(page.locator("#rule")).to_contain_text("3 of 6 inputs failed")
    expect(page.locator("#input code").first).to_have_text("f32 1x1x65")
    right, wrong = page.locator("[data-side=K] td").all_text_contents()
    assert {"64", "66", "4096"} <= set(right.split(", "))
    assert wrong == "65"
    expect(page.locator("[data-side=M] td").first).to_have_text("none seen")
    assert "- K: fails at 65; right at 16, 64, 66, 128," in copied(page, "the bug report")


def test_counts_and_messages_are_each_findings_own(page, two_bugs):
    page.goto(two_bugs[1])
    expect(page.locator("#rule")).to_contain_text("1 of 6 inputs failed")
    page.locator("#devices summary").click()
    page.locator("#devices li a").click()
    tail, error = (page.locator("#cell .cause", has_text=x) for x in ("K % 16", "N = 7"))
    expect(tail).to_contain_text("3 of 6 inputs wrong")
    expect(tail).to_contain_text("elements wrong")
    expect(tail).not_to_contain_text("seven columns")
    expect(error).to_contain_text("1 of 6 inputs failed")
    expect(error).to_contain_text("seven columns")
    expect(page.locator("#cell")).not_to_contain_text("4 of 6")


def test_the_plot_has_and_labels_the_largest_failing_sizes(page, two_bugs):
    page.goto(two_bugs[0])
    frame = page.locator("#region svg").bounding_box()
    for side, length in (("K", LONG_K), ("M", TALL)):
        box = page.locator(f"[data-size={side}] .fails text:text-is('{length}')").bounding_box()
        assert frame["x"] < box["x"] < box["x"] + box["width"] < frame["x"] + frame["width"]
    expect(page.locator("[data-size=K] .passes text:text-is('4096')")).to_be_visible()
    expect(page.locator("[data-size=N] .fails title", has_text="N = 7 ")).to_have_count(0)


def test_a_script_runs_as_copied_and_the_bug_report_has_it_without_xconform(page, tmp_path):
    device = CpuDevice()
    results = surveyed(device, "f32 9x1x20 a=pad2 bias=scalar call=linear-of-vectors")
    device.close()
    if not results.findings:
        pytest.skip("this torch no longer has the bug")
    page.goto(built(tmp_path, [results]).replace("index", "findings/torch-linear-vector-bias"))
    expect(page.locator("#library b")).to_have_text(f"torch {torch.__version__}")
    script, report = copied(page, "the script"), copied(page, "the bug report")
    assert script.strip() in [
        block.content.strip() for block in MarkdownIt("commonmark").parse(report)
    ]
    assert "xconform" not in report.rpartition("Found by")[0]
    (tmp_path / "repro.py").write_text(script, "utf-8")
    alone = "import runpy, sys; sys.modules['xconform'] = None"
    alone += "; runpy.run_path('repro.py', run_name='__main__')"
    done = subprocess.run([sys.executable, "-c", alone], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr.strip()) == (1, b"the bug is there")
