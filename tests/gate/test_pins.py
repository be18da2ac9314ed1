"""A baseline accepts the fault that it saw and no other, in `run`, `check` and `diff` alike."""

from functools import cache
from pathlib import Path
from random import Random

import numpy as np
import pytest
from msgspec.structs import replace

from tests.doubles import NumpyDevice, NumpyKernel
from tests.gate.samples import searched
from xconform.kernels import Pace
from xconform.reports.gate.baseline import Baseline
from xconform.reports.model import files
from xconform.reports.model.pins import Pin

ROWS = {"f32": ("gemm.plain", "gemm.shape.small", "gemm.shape.tails"), "i8": ("gemm.values.int8",)}


class Switched(NumpyKernel):
    def __init__(self, bugs, luck):
        self.bugs, self.random = bugs.split(), Random(luck)

    def pace(self, dtype):
        return Pace(gflops=20, launch=0.025)

    def refuses(self, problem):
        return "too large" if max(problem.size) > 128 or problem.batches > 4 else None

    def multiply(self, call, a, b):
        (m, n, k), bugs = call.problem.size, self.bugs
        if "square_b_transposed" in bugs and n == k and b.ndim > 1:
            b = b.swapaxes(-1, -2)
        if "k_tail" in bugs and k > 32:
            a = a * (np.arange(k) < k // 32 * 32)
        if "minus_128" in bugs:
            b = np.maximum(b, -127)
        if "raises" in bugs and m % 4 == 3:
            raise ValueError("no kernel for this")
        c = np.array(a @ b)
        corner = {
            "always": True,
            "one_in_20": self.random.random() < 1 / 20,
            "one_in_2": self.random.random() < 1 / 2,
            "m_3_of_4": m % 4 == 3,
            "m_odd": m % 2 == 1,
            "n_1_of_4": n % 4 == 1,
        }
        if c.size and any(corner.get(bug) for bug in bugs):
            c.flat[-1] = np.nan if "nan" in bugs else c.flat[-1] + 3 + ("by_more" in bugs)
        if "sums_saturate" in bugs:
            c = c.clip(-32768, 32767)
        return 2 * c + 1 if "everything" in bugs else c


def run(bugs, dtype="f32", seed=0, baseline=None, luck=0):
    device = NumpyDevice(kernel=Switched(bugs, luck))
    return searched(device, ROWS[dtype], seed, baseline, 6 if dtype == "f32" else 24, dtype)


first_run = cache(run)


@pytest.fixture
def gate(cli):
    """Accepts one kernel. Returns what each command then says of another."""

    def judge(before, after, dtype="f32", seed=0):
        files.save(first_run(before, dtype), Path("old.json"))
        assert cli("baseline", "old.json", "--out=b.toml")[0] == 0
        files.save(run(after, dtype, seed, Baseline.load([Path("b.toml")]), 1), Path("run.json"))
        files.save(run(after, dtype, seed, None, 2), Path("new.json"))
        said = {
            "run": cli("check", "run.json", "--baseline=b.toml"),
            "check": cli("check", "new.json", "--baseline=b.toml"),
            "diff": cli("diff", "old.json", "new.json"),
        }
        return {name: (status, " ".join(text.split())) for name, (status, text) in said.items()}

    return judge


@pytest.mark.parametrize(
    ("before", "after", "dtype", "says"),
    [
        ("square_b_transposed", "square_b_transposed k_tail", "f32", "passed in the base"),
        ("square_b_transposed", "everything", "f32", "NEW wrong answer"),
        ("one_in_20", "always", "f32", "NEW wrong answer"),
        ("one_in_20", "one_in_2", "f32", "launches, and in the base"),
        ("one_in_20", "one_in_20 n_1_of_4", "f32", "NEW wrong answer"),
        ("minus_128", "minus_128 sums_saturate", "i8", "NEW wrong answer"),
        ("minus_128", "sums_saturate", "i8", "NEW wrong answer"),
        ("m_3_of_4", "m_3_of_4 one_in_20", "f32", "only sometimes"),
        ("m_3_of_4", "m_odd", "f32", "M % 2 = 1"),
        ("m_3_of_4", "m_3_of_4 by_more", "f32", "it changed"),
        ("m_3_of_4", "m_3_of_4 nan", "f32", "it changed"),
        ("m_3_of_4", "raises", "f32", "it changed"),
    ],
)
def test_a_fault_that_is_new_or_worse_is_red_and_is_no_fix(gate, before, after, dtype, says):
    for command, (status, text) in gate(before, after, dtype).items():
        assert (status, says in text) == (1, True), f"{command}: {text}"
        assert "Fixes" not in text
        assert "no longer fails" not in text


@pytest.mark.parametrize(
    ("bugs", "dtype", "seed"),
    [("one_in_20", "f32", 0), ("minus_128", "i8", 0), ("m_3_of_4", "f32", 1)],
)
def test_the_accepted_fault_is_green(gate, bugs, dtype, seed):
    for command, (status, text) in gate(bugs, bugs, dtype, seed).items():
        assert (status, text.count("GREEN")) == (0, 1), f"{command}: {text}"


@pytest.mark.parametrize(
    ("before", "after", "dtype", "says"),
    [("m_3_of_4", "m_odd", "f32", "only with M % 4 = 3"), ("minus_128", "sums_saturate", "i8", "")],
)
def test_under_another_seed_only_a_confirmed_rule_accepts(gate, before, after, dtype, says):
    for command, (status, text) in gate(before, after, dtype, seed=1).items():
        assert (status, says in text, "Fixes" in text) == (1, True, False), f"{command}: {text}"


def test_a_fault_without_a_rule_is_red_under_another_seed_and_names_the_one_to_use(gate):
    status, text = gate("minus_128", "minus_128", "i8", seed=1)["diff"]
    assert (status, "to compare like with like, run with --seed=0" in text) == (1, True)


def test_a_fix_is_told_only_where_the_pinned_problems_ran(gate):
    said = gate("m_3_of_4", "")
    assert [status for status, _ in said.values()] == [0, 0, 0]
    assert "no longer fails" in said["check"][1]
    assert "Fixes (1)" in said["diff"][1]
    said = gate("m_3_of_4", "", seed=1)
    assert "no longer fails" in said["run"][1]
    assert "no longer fails" not in said["check"][1]
    assert "Fixes" not in said["diff"][1]


@pytest.mark.parametrize(
    ("bugs", "status", "exit"), [("one_in_20", "flaky", 0), ("m_3_of_4", "fail", 1)]
)
def test_an_entry_by_hand_accepts_a_problem_that_had_passed_only_as_chance(cli, bugs, status, exit):
    files.save(first_run("", "f32"), Path("old.json"))
    files.save(first_run(bugs, "f32"), Path("new.json"))
    cli("baseline", "old.json", "--out=b.toml")
    Path("own.toml").write_text(f'[[expect]]\nid = "*"\nstatus = "{status}"\nreason = "ours"\n')
    assert cli("check", "new.json", "--baseline=b.toml,own.toml")[0] == exit
    assert cli("baseline", "new.json", "--out=b.toml", "--baseline=own.toml")[0] == 0
    assert cli("check", "new.json", "--baseline=own.toml,b.toml")[0] == 0


def test_an_entry_by_hand_whose_fault_grew_is_not_said_to_be_gone(cli):
    results = replace(first_run("m_3_of_4", "f32"), format=2)
    results.cases = [
        replace(case, findings=[replace(one, failures=()) for one in case.findings])
        for case in results.cases
    ]
    files.save(results, Path("r.json"))
    entry = 'id = "*"\neffect = "wrong answer"\nwhen = ["M % 8 = 3"]\nreason = "ours"'
    Path("b.toml").write_text(f"[[expect]]\n{entry}\n")
    status, text = cli("check", "r.json", "--baseline=b.toml")
    assert (status, "no longer fails" in text) == (1, False)


@pytest.mark.parametrize(
    ("then", "now", "changed"),
    [
        ("00aa-1234abcd", "00aa-1234abcd", False),
        ("00aa-1234abcd", "00aa-1234abce", True),
        ("00aa-1234abcd", "00ab-1234abce", False),
        ("00aa-~120", "00aa-~131", False),
        ("00aa-~120", "00aa-~1.2e+03", True),
        ("00aa-~120", "00aa-~inf", True),
        ("00aa-~inf", "00aa-~inf", False),
        ("00aa-1234abcd@2", "00ab-1234abce@1", True),
        ("00aa-1234abcd@2", "00aa-1234abcd", False),
        ("", "00aa-1234abcd", False),
    ],
)
def test_an_answer_has_changed_only_on_the_same_inputs_or_in_another_call(then, now, changed):
    assert Pin("", "f32 1x1x1", then).contradicts(now) == changed
