"""Ranking several rows on the shapes that they share, in a browser."""

import pytest
from playwright.sync_api import expect

from tests.site.pages import built, places
from tests.site.samples import case, device, run
from xconform.reports.model.ranking import rank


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
