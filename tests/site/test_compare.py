"""Ranking several rows on the shapes that they share, in a browser."""

import re

import pytest
from playwright.sync_api import expect

from tests.site.pages import EPYC, built
from tests.site.samples import case, device, released, run
from xconform.reports.model.ranking import rank
from xconform.reports.site.entries import sort_out

SCALES = {"s": 1, "ms": 1e-3, "µs": 1e-6}
TIMES = "\N{MULTIPLICATION SIGN}"


def layers(name, seconds, kind="discrete", sizes=(), **more):
    """A run that has timed as many layers as there are `seconds`."""
    points = [
        {"layer": layer, "m": m, "n": 64, "k": 64, "seconds": time, **more}
        for (layer, m), time in zip(
            [("decode", 1), ("batch", 8), ("prefill", 512)], seconds, strict=False
        )
    ]
    if kind == "cpu":
        points += [point | {"threads": 8, "seconds": point["seconds"] / 8} for point in points]
    others = [{"m": n, "n": n, "k": n, "tflops": 1.0} for n in sizes]
    cases = [case("performance.layers", series={"layers": points})]
    cases.append(case("performance.throughput", series={"throughput": others}))
    # A faster kernel that is not the device's own must not stand for it.
    faster = [point | {"seconds": 1e-9} for point in points]
    cases.append(case("performance.layers", kernel="triton", series={"layers": faster}))
    return run(cases, device(name=name, kind=kind))


def seconds_in(text):
    number, unit = re.search(r"([\d.]+) (s|ms|µs)", text).groups()
    return float(number) * SCALES[unit]


def places(page):
    """The name, the factor and the time of each ranked row."""
    expect(page.locator("#ranking b").first).to_be_visible()
    cells = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText))"
    rows = page.locator("#ranking tbody tr:has(b)").evaluate_all(cells)
    return [(name, float(told.partition(TIMES)[0]), seconds_in(told)) for name, told, _ in rows]


def test_several_rows_are_ranked_in_a_dtype_as_the_model_ranks_them(page, tmp_path):
    runs = [
        layers("Chip A", [4e-3, 9e-3, 1.0], sizes=range(1, 41)),
        layers("Chip B", [1e-3, 4e-3, 9.0], sizes=range(1, 41)),
        layers("Chip C", [6e-3, 24e-3], "cpu", threads=1),
        run(on=device(name="Chip D")),
    ]
    page.goto(built(tmp_path, runs))
    for name in "ABCD":
        page.select_option("#add", label=f"Chip {name}, cuda")
    page.select_option("[name=rank]", "f16")
    for threads, order in [("", "BAC"), ("all", "CBA")]:
        page.select_option("[name=threads]", threads)
        expect(page.locator("#ranking td").first).to_contain_text(f"1. Chip {order[0]}")
        names, factors, times = zip(*places(page), strict=True)
        ranked = rank(runs, "f16", threaded=bool(threads)).rows[:3]
        assert [x[3:9] for x in names] == [x.device.name for x in ranked]
        assert [x.device.name[-1] for x in ranked] == list(order)
        assert factors == pytest.approx([row.slowdown for row in ranked], rel=0.01)
        assert factors == pytest.approx([time / times[0] for time in times], rel=0.01)
    expect(page.locator("#ranking")).to_contain_text("on 2 shared layers")
    expect(page.locator("#ranking tr").last).to_contain_text("Chip D, cudanot timed")
    expect(page.locator("#shapes tbody tr")).to_have_count(3 + 40)
    expect(page.locator("#shapes tr", has_text="prefill")).to_contain_text("not in the ranking")
    page.select_option("[name=rank]", "f32")
    expect(page.locator("#ranking")).to_contain_text("There is no ranking")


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
