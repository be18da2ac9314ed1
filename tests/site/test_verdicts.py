import pytest

from tests.site.samples import case, device, only, passes, run
from xconform.devices import registry
from xconform.kernels.dtypes import INPUTS
from xconform.reports.model.results import DTYPES, KernelRecord
from xconform.reports.site import entries, wording
from xconform.reports.site.verdicts import verdicts

OURS = {name: KernelRecord(origin="reference") for name in ("tiled", "coopmat")}


def answer(results, topic="f16"):
    (entry,) = entries.sort_out([results])
    verdict = verdicts(entry)[topic]
    return f"{verdict.word}: {verdict.detail}"


@pytest.mark.parametrize(
    ("cases", "expected"),
    [
        ([], "Yes: 3 pass"),
        ([case("gemm.huge", "unsupported")], "Yes: 3 pass, 1 unsupported"),
        ([case("gemm.shape.tails", "fail")], "Yes, except: ragged sizes"),
        ([case("gemm.shape.tails", "fail", known="a bug")], "Yes, except: ragged sizes"),
        ([case("gemm.huge", "timeout")], "Yes, except: huge sizes"),
        ([case("gemm.brand-new", "flaky")], "Yes, except: brand new"),
        ([case("gemm.transfer", "fail", dtype=None)], "Yes, except: transfers"),
        ([case("gemm.plain", "fail")], "No: plain products fail"),
        ([case("gemm.plain", "crash")], "No: plain products fail"),
        ([case(f"gemm.{n}", "fail") for n in "abcd"], "No: most checks fail"),
        ([case(f"tolerance.{n}", "fail") for n in "abcd"], "No: most precision checks fail"),
        ([case(f"gemm.{n}", "fail", known="bug") for n in "abcd"], "Yes, except: a, b and 2 more"),
        (
            [case(f"gemm.{n}", "fail", known="later", baselined=True) for n in "abcd"],
            "No: most checks fail",
        ),
        (
            [case(id, "fail") for id in ("gemm.search", "gemm.huge", "tolerance.probe.input-bits")],
            "Yes, except: lost input bits, huge sizes and 1 more",
        ),
        ([case(f"gemm.{n}", "fail") for n in "abc"], "Yes, except: a, b and 1 more"),
        (passes(status="unsupported"), "No: unsupported"),
        (passes(status="not-run"), "Untested: 3 not run"),
        ([case("gemm.huge", "not-run")], "Yes so far: 1 not run"),
        ([case("gemm.huge", "inconclusive")], "Yes so far: 1 inconclusive"),
        (passes(status="fail", kernel="triton"), "Yes: 3 pass"),
        (passes(status="fail", dtype="f32"), "Yes: 3 pass"),
        ([case("performance.cliff", "fail"), case("stream.wait", "fail")], "Yes: 3 pass"),
    ],
)
def test_the_answer_for_a_dtype(cases, expected):
    assert answer(run(cases)) == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"complete": False}, "Yes so far: incomplete run"),
        ({"shard": (1, 2)}, "Yes so far: incomplete run"),
        ({"selection": {"shape": ["8x8x8"]}}, "Yes so far: partial run"),
        ({"on": device(stand_in=True)}, "Untested: a stand-in"),
    ],
)
def test_passes_in_a_doubtful_run_are_no_plain_yes(fields, expected):
    assert answer(run(**fields)) == expected


def test_a_lone_failure_is_no_kind_of_yes():
    lone = only([case("gemm.huge", "fail")], selection={"case": ["gemm.huge"]})
    assert answer(lone) == "No: no check passes; partial run"


def test_a_pass_with_no_dtype_speaks_for_none():
    assert answer(run([case("gemm.transfer", dtype=None)]), "bf16") == "Untested: "


def test_a_reference_kernel_does_not_stand_for_a_library_that_was_left_out():
    on = device(kernels={"triton": KernelRecord(origin="reference")})
    narrowed = only(passes(kernel="triton"), on, selection={"kernel": ["triton"]})
    assert answer(narrowed) == "Untested: "
    assert answer(only(passes(kernel="triton"), device(kernels={}))) == "Untested: "
    assert answer(only(passes(kernel="tiled"), device(kernels={}))) == "Yes: 3 pass"


def test_a_backend_with_no_library_rests_on_the_reference_kernels():
    cases = [*passes(kernel="tiled"), *passes(kernel="coopmat", status="unsupported")]
    cases += passes(kernel="tiled", dtype="e4m3", status="unsupported")
    cases += [*passes(kernel="tiled", dtype="i8"), case("gemm.plain", "fail", "coopmat", "i8")]
    results = only(cases, device(kernels=OURS))
    assert answer(results).startswith("Yes: ")
    assert answer(results, "e4m3") == "Untested: no kernel for it"
    assert answer(results, "i8") == "Yes, except: plain products (coopmat)"


def test_a_second_vendor_kernel_neither_saves_nor_sinks_the_library():
    on = device(kernels={"native": KernelRecord(), "graph": KernelRecord()})
    results = run([*passes(kernel="graph"), case("gemm.plain", "fail")], on)
    assert answer(results) == "No: plain products fail"
    results = run(passes(kernel="graph", status="fail"), on)
    assert answer(results).endswith("and 1 more (graph)")


def test_streams_and_speed_have_their_own_answers():
    waits = [case(f"stream.{name}", kernel=None, dtype=None) for name in ("wait", "fork")]
    results = run([*waits, case("stream.pool", "fail"), case("performance.odd-sizes", "fail")])
    assert answer(results, "streams") == "Yes, except: pool"
    assert answer(results, "speed") == "Slow for: odd sizes"
    lost = [case(f"stream.{name}", "fail", kernel=None, dtype=None) for name in "abcd"]
    assert answer(run([*lost, case("stream.kernel")]), "streams") == "No: most checks fail"
    assert answer(run(waits, device(streams="emulated")), "streams") == "Emulated: 2 pass"


def test_a_missed_fast_path_is_slow_and_not_wrong():
    missed = run([case("gemm.route.fast", "fail")])
    assert answer(missed) == "Yes: 3 pass"
    assert answer(missed, "speed") == "Slow for: want of the fast path"
    assert answer(run([case("gemm.route.fast")]), "speed") == "Untested: "


def test_the_site_knows_the_suites_names():
    assert DTYPES == INPUTS
    assert wording.BACKENDS.keys() == registry.BUILT_IN.keys()


def test_a_known_error_in_a_probe_is_not_told_as_lost_precision():
    met = case("tolerance.probe.input-bits", "fail", known="ldc", message="RuntimeError: ldc is 0")
    assert "mixed options" in answer(run([met]))
