import pytest

from tests.site.samples import case, device, finding, found, only, passes, run, runtime, timed
from xconform.devices import registry
from xconform.kernels.dtypes import DType
from xconform.reports.model.results import DTYPES, KernelRecord
from xconform.reports.site import entries, states, wording
from xconform.reports.site.verdicts import topics, verdicts

OURS = {name: KernelRecord(origin="reference") for name in ("tiled", "coopmat")}
FINE = "fine: passes 3 checks"
EDGE = "edge: is right in ordinary use, but fails in edge cases"
UNRATED = "unrated: fails on some inputs, perhaps in ordinary use"
PARTIAL = "partial: nothing failed in 3 checks, but"
UNTESTED = "untested: not tested"


def answer(results, topic="f16", kernel=""):
    (entry,) = entries.sort_out(results if isinstance(results, list) else [results])
    verdict = verdicts(entry, [topic], kernel)[topic]
    return f"{verdict.kind}: {verdict.phrase}"


def speed(results, dtype="f16"):
    verdict = verdicts(entries.sort_out([results])[0], [dtype])[dtype].speed
    return f"{verdict.kind}: {verdict.phrase}"


@pytest.mark.parametrize(
    ("cases", "expected"),
    [
        ([], FINE),
        ([case("gemm.huge", "unsupported")], FINE),
        ([case("gemm.shape.tails", "fail")], UNRATED),
        ([case("gemm.shape.tails", "fail", known="a bug")], UNRATED),
        ([case("gemm.shape.tails", "fail", known="later", baselined=True)], UNRATED),
        ([case("gemm.huge", "timeout")], UNRATED),
        ([case("gemm.brand-new", "flaky")], UNRATED),
        ([case("gemm.transfer", "fail", dtype=None)], UNRATED),
        ([case("gemm.plain", "crash")], "ordinary: fails in ordinary use"),
        (passes(status="unsupported"), "unsupported: not supported"),
        (passes(status="not-run"), UNTESTED),
        ([case("gemm.huge", "not-run")], f"{PARTIAL} 1 check did not run"),
        ([case("gemm.a", "inconclusive")], f"{PARTIAL} 1 check gave no verdict"),
        (passes(status="fail", kernel="triton"), FINE),
        (passes(status="fail", dtype="f32"), FINE),
        ([case("stream.wait", "fail")], FINE),
    ],
)
def test_the_answer_from_a_file_without_findings(cases, expected):
    assert answer(run(cases)) == expected


@pytest.mark.parametrize(
    ("met", "expected"),
    [
        ([("gemm.a", "edge", "crash or hang"), ("gemm.b", "edge", "wrong answer")], EDGE),
        ([("performance.a", "ordinary", "slow")], FINE),
        ([("performance.a", "edge", "wrong answer")], EDGE),
        (
            [("gemm.a", "edge", "wrong answer"), ("gemm.b", "ordinary", "spurious error")],
            "ordinary: raises errors in ordinary use",
        ),
        (
            [("performance.a", "ordinary", "slow"), ("gemm.b", "ordinary", "wrong answer")],
            "ordinary: gives wrong answers in ordinary use",
        ),
    ],
)
def test_what_ordinary_use_meets_leads_the_answer(met, expected):
    cases = [case(id, "fail") for id, *_ in met]
    findings = [finding([one], one.id, *rest) for one, (_, *rest) in zip(cases, met, strict=True)]
    assert answer(found(cases, *findings)) == expected


def test_a_failure_without_a_finding_outranks_edge_cases():
    cases = [case("gemm.a", "fail"), case("gemm.b", "fail")]
    assert answer(found(cases, finding(cases[:1], reach="edge"))) == UNRATED


def test_an_old_failure_gets_a_reach_only_from_the_same_device():
    old = run([case("gemm.a", "fail", known="A bug on CUDA", draw="a")])
    cases = [case("gemm.b", "fail")]
    bug = finding(cases, "a-bug", "edge", title="A bug", upstream=True)
    assert answer([old, found(cases, bug, date="2026-04-01")]) == EDGE
    rows = entries.sort_out([old, found(cases, bug, on=device(name="Chip B"))])
    assert [(one.slug, one.reach) for row in rows for one in row.causes] == [
        ("a-bug", "unrated"),
        ("a-bug", "edge"),
    ]


def test_a_failure_on_earlier_software_says_so():
    old = run([case("gemm.huge", "fail")], device(versions={"torch": "1"}))
    new = run(on=device(versions={"torch": "2"}), date="2026-04-01")
    assert answer([old, new]) == f"{UNRATED} (on earlier software, and not checked again)"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"complete": False}, f"{PARTIAL} the run was incomplete"),
        ({"shard": (1, 2)}, f"{PARTIAL} the run was incomplete"),
        ({"selection": {"shape": ["8x8x8"]}}, f"{PARTIAL} the run was partial"),
        ({"on": device(stand_in=True)}, "untested: not tested on real hardware"),
    ],
)
def test_passes_in_a_doubtful_run_are_not_fine(fields, expected):
    assert answer(run(**fields)) == expected


def test_an_edge_case_in_a_partial_run_promises_nothing_of_ordinary_use():
    cases = [case("gemm.huge", "fail")]
    lone = only(cases, findings=[finding(cases, reach="edge")], selection={"case": ["gemm.huge"]})
    assert answer(lone) == "edge: fails only in edge cases so far, but the run was partial"


def test_a_pass_with_no_dtype_speaks_for_none():
    assert answer(run([case("gemm.transfer", dtype=None)]), "bf16") == UNTESTED


def test_a_reference_kernel_does_not_stand_for_a_library_that_was_left_out():
    on = device(kernels={"triton": KernelRecord(origin="reference")})
    assert answer(only(passes(kernel="triton"), on, selection={"kernel": ["triton"]})) == UNTESTED
    assert answer(only(passes(kernel="triton"), device(kernels={}))) == UNTESTED
    assert answer(only(passes(kernel="tiled"), device(kernels={}))) == FINE


def test_a_backend_with_no_library_rests_on_the_reference_kernels():
    cases = [*passes(kernel="tiled"), *passes(kernel="coopmat", status="unsupported")]
    cases += passes(kernel="tiled", dtype="e4m3", status="unsupported")
    cases += [*passes(kernel="tiled", dtype="i8"), case("gemm.plain", "fail", "coopmat", "i8")]
    results = only(cases, device(kernels=OURS))
    assert answer(results) == FINE
    assert answer(results, "e4m3") == "untested: not tested, as xconform has no kernel for it here"
    assert answer(results, "i8") == "ordinary: fails in ordinary use (with coopmat)"


def test_a_users_kernel_has_answers_of_its_own():
    on = device(kernels={"mine": KernelRecord(origin="user")})
    cases = [*passes(kernel="mine"), case("gemm.a", "fail", "mine", "f32")]
    results = only(cases, on, selection={"kernel": ["mine"]})
    assert (answer(results, "f16", "mine"), answer(results, "f32", "mine")) == (FINE, UNRATED)
    assert answer(results, "f32") == UNTESTED


def test_streams_and_speed_have_their_own_answers():
    waits = [case(f"stream.{name}", kernel=None, dtype=None) for name in ("wait", "fork", "join")]
    results = run([*waits, case("stream.pool", "fail"), timed()])
    assert answer(results, "streams") == UNRATED
    assert answer(results, "speed") == "fine: no slow path in 1 check"
    emulated = run(waits, device(streams="emulated"))
    assert answer(emulated, "streams") == f"{PARTIAL} the streams are emulated"


def test_a_fast_path_counts_under_speed_only_if_it_is_missed():
    missed = run([case("gemm.route.fast", "fail")])
    assert answer(missed, "speed") == "slow: is slow on some inputs, perhaps in ordinary use"
    assert answer(missed) == FINE
    assert answer(run([case("gemm.route.fast")]), "speed") == "untested: not timed"


LAYER = {"layers": [{"layer": "decode", "m": 1, "n": 8, "k": 8, "seconds": 1.0}]}


@pytest.mark.parametrize(
    ("cases", "met", "expected"),
    [
        ([timed()], None, "fine: no slow path in 1 check"),
        ([timed(dtype="f32")], None, "untested: not timed"),
        ([case("performance.a")], None, "untested: not timed"),
        ([timed(status="unsupported")], None, "untested: not timed"),
        (
            [case("performance.layers", series=LAYER)],
            None,
            "partial: was timed, but not checked for slow paths",
        ),
        ([timed(status="fail")], ("ordinary", "slow"), "slow: is slow in ordinary use"),
        ([timed(status="fail")], ("edge", "slow"), "edge: is slow only in edge cases"),
        ([timed(status="fail")], ("ordinary", "wrong answer"), "untested: not timed"),
    ],
)
def test_each_dtype_has_a_verdict_on_its_speed(cases, met, expected):
    assert speed(found(cases, *([finding(cases, "a", *met)] if met else []))) == expected


def test_a_device_is_not_green_for_speed_while_a_dtype_went_untimed():
    told = answer(run([timed(), *passes(dtype="i8")]), "speed")
    assert told == "partial: no slow path in 1 check, but i8 went untimed"


@pytest.mark.parametrize(
    ("said", "reach", "dtype", "expected"),
    [
        ({"listed_dtypes": ["f16", "e4m3"]}, "ordinary", "e4m3", "unrated"),
        ({"listed_dtypes": ["f16", "e4m3"]}, "edge", "e4m3", "edge"),
        ({"when": ["f16, bf16 or fp8, with a long K"]}, "ordinary", "e4m3", "unrated"),
        ({"when": ["f16 with bf16 activations"]}, "ordinary", "bf16", "fine"),
        ({"when": ["bf16 activations"]}, "ordinary", "bf16", "fine"),
        ({"listed_dtypes": ["e5m2"]}, "ordinary", "e5m2", "fine"),  # it lacks the failing check
    ],
)
def test_a_bug_that_is_known_in_a_dtype_counts_though_the_run_missed_it_there(
    said, reach, dtype, expected
):
    cases = [case("gemm.deep", "fail"), *(case("gemm.deep", dtype=x) for x in ("bf16", "e4m3"))]
    cases += [case("gemm.plain", dtype="e5m2"), case("gemm.deep", "unsupported", dtype="e5m2")]
    bug = finding(cases[:1], "a-bug", reach, upstream=True, **said)
    assert answer(found(cases, bug), dtype).partition(":")[0] == expected


def test_an_operation_has_the_failures_of_the_general_checks_too():
    cases = [case("gemm.sweep.grouped", "fail"), case("gemm.grouped.plain")]
    assert answer(found(cases, finding(cases[:1], reach="edge")), "grouped") == EDGE


def test_a_dtype_that_fails_only_in_one_operation_says_so():
    cases = [case("gemm.sweep.grouped", "fail")]
    sentence = answer(found(cases, finding(cases)), "f16")
    assert sentence.endswith("in ordinary use (only in grouped products)")


def test_new_dtypes_and_operations_are_grouped():
    assert topics(entries.sort_out([runtime()])) == {
        "32 and 64 bits": ["f64", "f32", "tf32"],
        "16 bits": ["f16", "bf16"],
        "fp8": ["e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"],
        "integer": ["i8", "w4a16", "w8a16"],
        "block-scaled": ["e4m3-block", "mxfp8", "mxfp4", "nvfp4"],
        "complex": ["c64", "c128"],
        "other dtypes": ["posit8"],
        "operations": ["grouped", "fused", "backward"],
        "device": ["streams", "speed"],
    }
    wrong = "ordinary: gives wrong answers in ordinary use (with provider-2)"
    fine = "fine: passes 65 checks"
    narrow = wrong.replace(")", "; only in grouped products)")
    assert [answer(runtime(), x) for x in ("grouped", "mxfp4", "fused")] == [wrong, narrow, fine]


@pytest.mark.parametrize(
    ("one", "expected"),
    [
        (case("gemm.a", "fail", problems=58, failed=[3]), "1 of 58 inputs wrong"),
        (
            case("gemm.a", "fail", problems=58, message="x\n  2 of 58 problems failed"),
            "2 of 58 inputs wrong",
        ),
        (
            case("gemm.a", "fail", problems=9, failed=[3], message="x\n  OSError: y"),
            "1 of 9 inputs failed",
        ),
        (case("performance.a", "fail", problems=9, failed=[3]), "1 of 9 inputs slow"),
        (case("gemm.a", "crash", problems=1), ""),
    ],
)
def test_counts_say_what_they_count(one, expected):
    (failure,) = entries.sort_out([run([one])])[0].failures
    assert states.spoiled(failure) == expected


STORAGE = ("i32", "i64", "u8", "e8m0")


def test_the_site_knows_the_suites_names():
    assert list(DTYPES) == [dtype for dtype in DType if dtype not in STORAGE]
    assert wording.BACKENDS.keys() == registry.BUILT_IN.keys()
