"""Only a run of other code that checked the failing input clears a failure."""

import pytest

from tests.site.samples import case, device, finding, found, published, released, replaced, run
from xconform.reports.model.results import FAILURES, KernelRecord
from xconform.reports.site.entries import sort_out
from xconform.reports.site.history import history
from xconform.reports.site.verdicts import verdicts

LATER = "2026-03-02T10:00:00+00:00"
STANDING = "Still standing, as no other version has passed the failing input"


def failing(*runs):
    (entry,) = sort_out(runs)
    return [one.requirement for one in entry.cases if one.status in FAILURES]


def changes(*runs):
    return history(sort_out(runs)[0])[0].changes


def test_the_h200s_quick_run_erases_nothing_of_its_full_run():
    full, quick = published("cuda-h200", "cuda-h200-quick")
    (both,), (alone,) = sort_out([full, quick]), sort_out([full])
    assert len(failing(full, quick)) == 43
    assert {one.slug for one in alone.causes} < {one.slug for one in both.causes}
    counts = {kind: len(lines) for kind, lines in changes(full, quick).items()}
    assert (counts.pop(STANDING), counts.pop("Failing on inputs not checked before")) == (6, 1)
    assert counts.keys() == {"First checked"}


@pytest.mark.parametrize(
    ("old", "new", "options", "cleared"),
    [
        ({"draw": "a"}, {"draw": "a"}, {}, True),
        ({"draw": "a"}, {"draw": "a"}, {"level": "quick", "selection": {"case": ["x"]}}, True),
        ({"draw": "a"}, {"draw": "a"}, {"on": device(versions={"torch": "3"})}, True),
        ({"draw": "a"}, {"draw": "b"}, {"on": device(versions={"torch": "3"})}, False),
        ({"draw": "a"}, {"draw": "a"}, {"on": device(versions={"torch": "2"})}, False),
        ({}, {"fixed": ["found-1"]}, {"on": device(versions={"torch": "2"})}, False),
        ({"draw": "a"}, {"draw": "b"}, {}, False),
        ({"draw": "a"}, {"draw": "a"}, {"seed": 1}, False),
        ({"draw": "a"}, {"draw": "a", "status": "inconclusive"}, {}, False),
        ({"draw": "a"}, {"status": "unsupported"}, {}, False),
        ({"draw": "a"}, {"draw": "b", "fixed": ["found-1"]}, {"level": "quick"}, True),
        ({}, {}, {}, True),
        ({}, {}, {"level": "quick"}, False),
        ({}, {}, {"selection": {"shape": ["8x8x8"]}}, False),
        ({"status": "crash", "draw": "a", "problems": 3}, {"draw": "b", "problems": 9}, {}, True),
        (
            {"status": "crash", "problems": 3},
            {"draw": "b", "problems": 9},
            {"level": "quick"},
            False,
        ),
        (
            {"repeat": "--problems=5", "draw": "a", "problems": 5},
            {"draw": "b", "problems": 6},
            {},
            True,
        ),
        (
            {"repeat": "--problems=5", "draw": "a", "problems": 5},
            {"draw": "b", "problems": 4},
            {},
            False,
        ),
    ],
)
def test_what_clears_a_failure(old, new, options, cleared):
    bad, usual = case("gemm.a", **{"status": "fail"} | old), {"level": "full"}
    first = found([bad], finding([bad]), on=device(versions={"torch": "2"}), **usual)
    second = found([case("gemm.a", **new)], date=LATER, **usual | options)
    assert failing(first, second) == ([] if cleared else ["gemm.a"])
    assert ("Fixed" in changes(first, second)) == cleared


def test_an_old_file_cannot_show_that_a_crash_was_checked_again():
    old = run([case("gemm.a", "crash", problems=3)])
    assert failing(old, run([case("gemm.a", draw="b", problems=9)], date=LATER)) == ["gemm.a"]


def test_a_case_that_a_later_run_lacks_still_fails():
    assert failing(run([case("gemm.huge", "fail")], level="full"), run(date=LATER)) == ["gemm.huge"]


def test_a_narrower_run_that_fails_otherwise_keeps_both_causes():
    full = run([case("gemm.a", "fail", known="one; two", draw="a")], level="full")
    quick = run([case("gemm.a", "fail", known="three", draw="b")], date=LATER)
    assert {one.title for one in sort_out([full, quick])[0].causes} == {"one", "two", "three"}


def test_fixing_what_a_quick_run_met_leaves_what_the_full_run_met():
    full = run([case("gemm.a", "fail", draw="a")], level="full")
    quick = run([case("gemm.a", "fail", draw="b")], date=LATER)
    assert failing(full, quick, run([case("gemm.a", draw="b")], date="2026-04-01")) == ["gemm.a"]


def test_a_failure_that_was_fixed_is_back_with_the_old_software():
    def on(torch, date, *cases, **fields):
        return run(cases, device(versions={"torch": torch}), date=date, **fields)

    runs = on("1", "2026-01-01", case("gemm.a", "fail")), on("2", "2026-01-02", case("gemm.a"))
    assert failing(*runs) == []
    assert failing(*runs, on("1", "2026-01-03", selection={"case": ["x"]})) == ["gemm.a"]


def test_a_users_kernel_can_be_mended_on_the_same_software():
    on = device(versions={"torch": "2"}, kernels={"mine": KernelRecord(origin="user")})
    before = run([case("gemm.a", "fail", "mine", draw="a")], on)
    assert failing(before, run([case("gemm.a", "pass", "mine", draw="a")], on, date=LATER)) == []


def test_the_run_that_missed_cublass_bug_in_fp8_erases_nothing_of_the_one_that_met_it():
    (newer,) = (one for one in released() if one.devices[0].type == "cuda")
    (entry,) = sort_out([newer, replaced()])
    verdict = verdicts(entry, ["e4m3"])["e4m3"]
    assert (verdict.kind, verdict.causes[0].slug) == ("ordinary", "cublas-split-k-tail")


def test_history_tells_what_changed():
    def on(bits, torch):
        kernel = KernelRecord(arithmetic={"f16": {"accumulator_bits": bits}})
        return device(kernels={"native": kernel}, versions={"torch": torch})

    old = [case("gemm.a", "fail"), *(case(f"gemm.{name}", draw="x") for name in "bcdf")]
    new = [case("gemm.a"), case("gemm.b", "fail", draw="x"), case("gemm.c", "unsupported")]
    new += [case("gemm.e", "fail"), case("gemm.f", "fail", draw="y")]
    assert changes(run(old, on(24, "1")), run(new, on(22, "2"), date=LATER)) == {
        "Newly failing": ["gemm.b/native/f16: pass → fail"],
        "Failing on inputs not checked before": ["gemm.f/native/f16: pass → fail"],
        "Declarations": ["native f16 accumulator_bits: 24 → 22 (weaker)"],
        "No longer checked": [
            "gemm.c/native/f16: pass → unsupported",
            "gemm.d/native/f16: pass → absent",
        ],
        "Fixed": ["gemm.a/native/f16: fail → pass"],
        "First checked": ["gemm.e/native/f16: fail"],
        "Software": ["torch: 1 → 2"],
    }


def test_a_full_run_after_a_quick_one_breaks_nothing_and_drops_nothing():
    quick = run([case("gemm.a", draw="a"), case("performance.launch")])
    full = run([case("gemm.a", "fail", draw="b")], level="full", date=LATER)
    assert list(changes(quick, full)) == ["Failing on inputs not checked before"]


def test_repeating_one_round_of_a_hunt_clears_only_what_that_round_met():
    bad = case("gemm.a", "fail", draw="a", repeat="xconform run --seed=6")
    findings = [finding([bad], f"round-{n}", repeat=f"xconform run --seed={n}") for n in (6, 7)]
    hunt = found([bad], *findings, seeds=[5, 6, 7])
    for seed, left in [(0, ["round-6", "round-7"]), (6, ["round-7"])]:
        again = found([case("gemm.a", draw="a")], seed=seed, date=LATER)
        assert [one.slug for one in sort_out([hunt, again])[0].causes] == left


def test_a_narrower_run_takes_no_dtype_out_of_a_findings_title():
    def met(dtypes, title, **fields):
        cases = [case("gemm.a", "fail", dtype=dtype, draw=title) for dtype in dtypes]
        return found(cases, finding(cases, title=f"{title}, M = 3", when=["M = 3"]), **fields)

    (entry,) = sort_out([met(["f32", "f16"], "f32 and f16"), met(["f32"], "f32", date=LATER)])
    assert [one.title for one in entry.causes] == ["Wrong answer in native: f32 and f16, M = 3"]
