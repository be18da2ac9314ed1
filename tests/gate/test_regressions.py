"""What is red and what is not, by `check` against a written baseline and by `diff` alike."""

import pytest

from tests.gate.samples import PLAIN, TAILS, TIMED, case, device, saved
from xconform.reports.model.shards import in_shard


def speed(low, high):
    return {"speed": (low + high) / 2, "speed low": low, "speed high": high}


def failing(*numbers, draw="abc", status="fail", **fields):
    return case(TAILS, status, draw=draw, failed=list(numbers), **fields)


@pytest.fixture(params=["check", "diff"])
def gate(request, cli):
    def judge(old, new, *words):
        if request.param == "diff":
            return cli("diff", old, new, *words)
        assert cli("baseline", old, "--out", "b.toml")[0] == 0
        return cli("check", new, "--baseline", "b.toml", *words)

    return judge


RED = {
    "pass to fail": ([case(TAILS)], [failing(1)], {}, "1 new finding"),
    "pass to flaky": ([case(TAILS)], [case(TAILS, "flaky")], {}, "NEW    flaky"),
    "pass to unsupported": ([case(TAILS)], [case(TAILS, "unsupported")], {}, "now unsupported"),
    "pass to inconclusive": ([case(TAILS)], [case(TAILS, "inconclusive")], {}, "Lost coverage"),
    "pass to missing": ([case(TAILS)], [], {}, "now missing"),
    "pass to not-run": ([case(TAILS)], [case(TAILS, "not-run")], {}, "1 case did not run"),
    "weakened": ([], [], {"devices": [device(bits=11)]}, "accumulator_bits was 24, and is now 11"),
    "zero passes": ([], [], {"cases": [case(PLAIN, "unsupported")]}, "xpu got no pass at all"),
    "no cases": ([], [], {"cases": []}, "no case ran"),
    "cut short": ([], [], {"complete": False}, "cut short"),
    "missing shard": ([], [], {"shard": (1, 2)}, "missing shards: 2"),
    "another problem fails": ([failing(1)], [failing(1, 2)], {}, "1 new finding"),
    "the case itself now breaks": ([failing(3)], [failing(-1, draw="")], {}, "not pin this case"),
    "named dtype unsupported": (
        [],
        [],
        {
            "cases": [case(PLAIN, "unsupported"), case("stream.query/xpu")],
            "selection": {"dtype": ["f32"]},
        },
        "every case of --dtype=f32 is unsupported",
    ),
    "fail to crash": ([failing(1)], [case(TAILS, "crash")], {}, "NEW    crash"),
    "fail to lost device": ([failing(-1)], [failing(-1, device_lost=True)], {}, "lost device"),
    "other problems are drawn": ([failing(1)], [failing(5, draw="other")], {}, "like with"),
    "wrong before a crash": ([case(TAILS, "crash")], [failing(0, status="crash")], {}, "wrong"),
    "beside an upstream bug": ([failing(known="torch")], [failing(3)], {}, "1 new finding"),
    "new case fails": ([], [failing(1)], {}, "1 new finding"),
    "kernel vanished": ([case("gemm.plain/xpu/triton/f32")], [], {}, "now missing"),
    "requirement vanished in a narrowed run": (
        [case(TAILS)],
        [],
        {"selection": {"marker": ["gemm"]}, "unselected": ["stream.order", "gemm.shape"]},
        "now missing",
    ),
    "another device": (
        [],
        [],
        {"devices": [device("cpu")], "cases": [case("gemm.plain/cpu/native/f32")]},
        "xpu",
    ),
    "another chip": ([case(TAILS)], [], {"devices": [device(name="Arc A770")]}, "now missing"),
    "slower": (
        [case(TIMED, measurements=speed(0.95, 1.0))],
        [case(TIMED, measurements=speed(0.7, 0.8))],
        {},
        "Slowdowns",
    ),
}


@pytest.mark.parametrize(("old", "new", "fields", "says"), RED.values(), ids=RED)
def test_red(gate, old, new, fields, says):
    status, text = gate(saved("old.json", *old), saved("new.json", *new, **fields))
    assert status == 1, text
    assert says in text
    assert "GREEN" not in text


GREEN = {
    "the same failure": ([failing(1, 2)], [failing(1, 2)], {}),
    "fewer problems fail": ([failing(1, 2)], [failing(2)], {}),
    "every case meets a listed bug": ([], [], {"cases": [case(PLAIN, "fail", known="torch")]}),
    "the same crash": ([case(TAILS, "crash")], [case(TAILS, "crash")], {}),
    "a fix": ([failing(1)], [case(TAILS)], {}),
    "an upstream bug": ([case(TAILS)], [failing(known="torch")], {}),
    "noisy timing": ([case(TIMED)], [case(TIMED, "inconclusive")], {}),
    "stronger": ([], [], {"devices": [device(bits=53)]}),
    "slower within the slack": (
        [case(TIMED, measurements=speed(0.95, 1.0))],
        [case(TIMED, measurements=speed(0.5, 0.9))],
        {},
    ),
    "slower than another yardstick": (
        [case(TIMED, measurements=speed(0.95, 1.0))],
        [case(TIMED, measurements=speed(0.1, 0.2))],
        {"against": "triton"},
    ),
}


@pytest.mark.parametrize(("old", "new", "fields"), GREEN.values(), ids=GREEN)
def test_green(gate, old, new, fields):
    status, text = gate(saved("old.json", *old), saved("new.json", *new, **fields))
    assert status == 0, text


@pytest.mark.parametrize(
    ("gone", "fields"),
    [
        (TAILS, {"selection": {"dtype": ["f32"]}}),
        (TAILS, {"selection": {"case": [PLAIN]}}),
        (TAILS, {"selection": {"keyword": ["plain"]}, "unselected": ["gemm.shape.tails"]}),
        ("gemm.plain/xpu/triton/f32", {"selection": {"kernel": ["Native"]}}),
        ("gemm.plain/xpu/inductor/f32", {"unselected": ["*/xpu/inductor"]}),
    ],
)
@pytest.mark.parametrize("whole", [False, True])
def test_narrowed_run_says_so_and_is_red_only_if_it_must_be_whole(gate, gone, fields, whole):
    words = ["--whole"] * whole
    status, text = gate(saved("old.json", case(gone)), saved("new.json", **fields), *words)
    assert status == whole
    assert "leaves out 1 case that had passed" in text


def test_users_kernel_is_not_missed_in_a_run_that_does_not_name_it(gate):
    theirs = device(kernel="mine.py:mm", origin="user")
    old = saved("old.json", case("gemm.plain/xpu/mine.py:mm/f32"), devices=[theirs])
    assert gate(old, saved("new.json"))[0] == 0


@pytest.fixture
def parts(cli):
    cases = [case(f"gemm.row{number}/xpu/native/f32") for number in range(40)]
    saved("whole.json", cases=cases)
    return [
        saved(f"{n}.json", cases=[c for c in cases if in_shard(c.id, (n, 3))], shard=(n, 3))
        for n in (1, 2, 3)
    ]


def test_shards_are_gated_together(cli, parts):
    cli("baseline", "whole.json", "--out", "b.toml")
    assert cli("check", *parts, parts[0], "--baseline=b.toml", "--whole")[0] == 0
    status, text = cli("check", *parts[:2], "--baseline=b.toml")
    assert (status, "missing shards: 3" in text) == (1, True)
    assert cli("baseline", *parts[:2], "--out", "b.toml")[0] == 4


def test_merged_shards_can_be_compared(cli, parts):
    assert cli("merge", *parts, "--out", "merged.json")[0] == 0
    assert cli("diff", "whole.json", "merged.json", "--whole")[0] == 0
    assert cli("merge", *parts[1:], "--out", "merged.json")[0] == 1
    assert cli("diff", "whole.json", "merged.json")[0] == 1
    status, text = cli("diff", parts[0], parts[0])
    assert (status, "only --shard=1/3" in text) == (0, True)


def test_shards_of_other_runs_do_not_fill_a_gap(cli, parts):
    saved("3.json", shard=(3, 3), seed=7)
    assert cli("check", *parts)[0] == 1
    assert cli("merge", *parts, "--out", "merged.json")[0] == 4
    saved("3.json", shard=(2, 3))
    status, text = cli("check", *parts)
    assert (status, "shard 2/3" in text) == (4, True)


def test_device_of_the_baseline_may_be_another_jobs(cli):
    other = {"devices": [device("cpu")], "cases": [case("gemm.plain/cpu/native/f32")]}
    cli("baseline", saved("xpu.json"), saved("cpu.json", **other), "--out", "b.toml")
    status, text = cli("check", "xpu.json", "--baseline=b.toml")
    assert (status, "records cpu, which did not run" in text) == (0, True)
    assert cli("check", "xpu.json", "--baseline=b.toml", "--whole")[0] == 1
    assert cli("check", saved("all.json", all_devices=True), "--baseline=b.toml")[0] == 1
    assert cli("check", "xpu.json", "cpu.json", "--baseline=b.toml", "--whole")[0] == 0
