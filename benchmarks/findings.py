"""Plants random faults with known triggers in a user's kernel, and scores the findings.

python benchmarks/findings.py [--faults=100] [--first=0]

A trigger is one to three conditions on sizes, options, values and history. The kernel tests them on
its own tensors. It is checked on a few problems inside the trigger, among others that are drawn as
in any run, and each script is then run with the fault and without it.
"""

import argparse
import io
import runpy
import tempfile
import time
from collections import Counter
from contextlib import redirect_stdout
from dataclasses import replace
from itertools import islice
from pathlib import Path
from random import Random
from typing import NamedTuple

from xconform.conformance.catalogue import catalogue
from xconform.conformance.engine.case import Case
from xconform.conformance.engine.explain.reproducer import write_reproducers
from xconform.conformance.engine.outcome import run_case
from xconform.conformance.engine.plan import sizes
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.space.axes import TRAITS, HistoryKind, ValueKind
from xconform.conformance.engine.space.traits import profile_of
from xconform.conformance.engine.subject import Spec
from xconform.conformance.records import verdict_of
from xconform.devices.cpu import CpuDevice
from xconform.devices.user_kernel import load_kernel
from xconform.kernels import DType
from xconform.kernels.arrangement import COLUMN
from xconform.reports.model.conditions import NO_RULE, Profile, relation_of, span_of
from xconform.reports.model.findings import gathered

EXACT, NONE_FOUND, FALSE = "one finding, with the exact rule", "no rule found", "false"
_INSIDE, _OTHERS, _SAMPLE = 3, 25, 8000  # problems; the last are only compared with a rule

_KERNEL = """import torch
from xconform.kernels import declare

last = [None]


@declare(dtypes="{dtype}", layouts=("row-major", "column-major", "padded"), {declared})
def gemm({parameters}):
    (M, K), N = a.shape[-2:], {n}
    same_size, last[0] = last[0] == (M, N, K), (M, N, K)
    wrong, x = bool({trigger}), a.double()
    if wrong and {loses_a_term} and K:
        x = torch.cat([x[..., :-1], 0 * x[..., -1:]], -1)
    {product}
    if wrong and not {loses_a_term} and y.numel():
        y[..., 0, -1] = y[..., 0, -1].nan_to_num(0, 0, 0) * 2 + 3.25
    return y.to(a.dtype)
"""


class Condition(NamedTuple):
    words: str
    source: str
    pins: dict = {}  # noqa: RUF012
    """Choices that meet it."""


class Operation(NamedTuple):
    row: str
    dtypes: tuple[str, ...]
    declared: str
    parameters: str
    product: str
    options: tuple[Condition, ...]
    n: str = "b.shape[-1]"


def _column_major(name):
    source = f"{name}.stride(-2) == 1 or {name}.stride(-2) < {name}.stride(-1)"
    return Condition(f"{name.upper()} column-major", source, {name: COLUMN})


_BIAS = Condition("a bias", "c is not None", {"bias": "row"})
_DENSE = Operation(
    "gemm.sweep",
    ("f32", "f32", "f16", "bf16"),
    'batch=True, epilogue="addmm"',
    "a, b, c=None, alpha=1, beta=1",
    "y = alpha * (x @ b.double()) + (beta * c.double() if c is not None and beta else 0)",
    (
        *(_column_major("a"), _column_major("b"), _BIAS),
        Condition("a batch", "a.dim() > 2", {"batch": ((3,), (3,))}),
        Condition("beta < 0", "beta < 0", {"bias": "full", "beta": -1.0}),
        Condition("alpha other than 1", "alpha != 1", {"bias": "full", "alpha": 2.0}),
    ),
)
OPERATIONS = (
    *(_DENSE, _DENSE, _DENSE),
    Operation(
        "gemm.sweep.fused",
        ("f32", "f16"),
        'activation="relu", epilogue="bias"',
        "a, b, c=None",
        "y = (x @ b.double() + (0 if c is None else c.double())).relu()",
        (_column_major("a"), _column_major("b")),
    ),
    Operation(
        "gemm.sweep.quantized",
        ("w8a16",),
        "group=0",
        "a, q, scales",
        "y = x @ q.double().T * scales.double().reshape(-1)",
        (_column_major("a"), Condition("bf16 activations", "a.dtype == torch.bfloat16")),
        n="len(q)",
    ),
    Operation(
        "gemm.sweep.grouped",
        ("f32", "bf16"),
        'ragged="M"',
        "a, b, offsets",
        "y = x.new_zeros(M, N)\n"
        "    for w, i, j in zip(b, [0, *offsets.tolist()], offsets.tolist()):\n"
        "        y[i:j] = x[i:j] @ w.double()",
        (_column_major("a"), _column_major("b")),
    ),
)
_MANNERS = (
    Condition(
        TRAITS[ValueKind.NONFINITE],
        "not all(t.isfinite().all() for t in (a, b, c if c is not None and beta else a))",
        {"values": ValueKind.NONFINITE},
    ),
    Condition(TRAITS[HistoryKind.SAME_SIZE], "same_size", {"history": HistoryKind.SAME_SIZE}),
)


class Planted(NamedTuple):
    operation: Operation
    dtype: str
    conditions: tuple[Condition, ...]
    loses_a_term: bool
    """Or else the last element of its first row is wrong."""

    @property
    def words(self):
        return [condition.words for condition in self.conditions]

    def source(self, faulty):
        own, trigger = self.operation, " and ".join(f"({x.source})" for x in self.conditions)
        fields = {**own._asdict(), **self._asdict(), "trigger": trigger if faulty else False}
        return _KERNEL.format(**fields)


def _of_size(random, side):
    period, limit = random.choice((2, 4, 8, 16, 32, 64)), round(2 ** random.uniform(2, 8))
    words = random.choice(
        [
            *[f"{side} >= {limit}"] * 3,
            f"{side} <= {limit}",
            f"{side} % {period} = {random.randrange(period)}",
            f"{side} % {period} = 0",
            f"{side} % {period} != 0",
        ]
    )
    return Condition(words, words.replace(" = ", " == "))


def _of_two_sizes(random):
    x, y = sorted(random.sample("MNK", 2), key="MNK".find)
    limit = 2 ** random.randint(8, 13) + 1
    words = random.choice((f"{x} = {y}", f"{x} > {y}", f"{y} > {x}", f"{x}*{y} >= {limit}"))
    return Condition(words, words.replace(" = ", " == "))


def draw(seed):
    random = Random(seed)
    operation = random.choice(OPERATIONS)
    manners = _MANNERS if operation is _DENSE else _MANNERS[1:]
    pool = [*(_of_size(random, side) for side in "MNK"), _of_two_sizes(random)]
    pool += [random.choice(operation.options), random.choice(manners)]
    conditions = tuple(random.sample(pool, random.choice((1, 2, 2, 3))))
    # A lost term changes nothing behind ReLU, beside NaN or with an alpha of 0.
    shows = operation.row.endswith(("quantized", "sweep")) and _MANNERS[0] not in conditions
    loses = shows and random.random() < 0.4
    return Planted(operation, random.choice(operation.dtypes), conditions, loses)


class Score(NamedTuple):
    verdict: str
    titles: list[str]
    scripts: int
    bad_scripts: int
    causes: int
    false_causes: int
    seconds: float
    """Of processor time, for the whole case."""


def _drawn(case, variant):
    return case.planner().draw([variant], float("inf"), screen=False)


def _inside(case, planted):
    pins = {axis: x for condition in planted.conditions for axis, x in condition.pins.items()}
    limits = ("M <= 400", "N <= 400", "K <= 400", "M >= 1", "N >= 1", "K >= 1")
    found = []
    for line in islice(_drawn(case, {**pins, "sizes": limits}), 40):
        for _ in range(300):
            size = tuple(sizes.side(case.random, 2, 400, fast=False, thrift=1) for _ in "MNK")
            size = case.random.choice(
                [size, *((*size[:i], size[i - 1], *size[i + 1 :]) for i in range(3))]
            )
            if Profile((*size, 1), frozenset()).meets(filter(_is_of_sizes, planted.words)):
                other = case.fit.line({**line.recipe, "size": size}, **line.manner)
                found += [other] if other and profile_of(other).meets(planted.words) else []
                break
        if len(found) == _INSIDE:
            break
    return found


def _is_of_sizes(words):
    return span_of(words) or relation_of(words)


def _is_exact(case, planted, when):
    """Whether the rule and the trigger agree on many problems, at and around the limits of both.

    An empty product has no element to be wrong, so it is not asked about.
    """
    random = Random(0)
    limits = [x for span in filter(None, map(span_of, [*when, *planted.words])) for x in span[1:3]]
    lengths = [x + step for x in limits if x < 2**20 for step in (-1, 0, 1) if x + step > 0]
    pins = [condition.pins for condition in planted.conditions]
    variants = [{}, *pins, {axis: x for pin in pins for axis, x in pin.items()}]
    small = ("M <= 32", "N <= 32", "K <= 32", "M >= 2", "N >= 2", "K >= 2")
    lines = [x for pin in variants for x in islice(_drawn(case, {**pin, "sizes": small}), 15)]
    for _ in range(_SAMPLE):
        size = [round(2 ** random.uniform(0, 11)) for _ in "MNK"]
        for side in range(3):
            size[side] = random.choice([size[side], random.choice(lengths or size), *size[:side]])
            size[side] = random.choice([size[side], size[side], -(-size[side] // 64) * 64])
        own = profile_of(random.choice(lines))
        found = own._replace(sizes=(*size, own.sizes[3]))
        # With an alpha of 0, a lost term changes nothing.
        hidden = planted.loses_a_term and "alpha = 0" in found.traits
        if found.meets(when) != (found.meets(planted.words) and not hidden):
            return False
    return True


def _exits_nonzero(script):
    try:
        with redirect_stdout(io.StringIO()):
            runpy.run_path(str(script))
    except Exception:
        return True
    return False


def score(device, planted, folder, seed=0):
    """None if the kernel takes no problem inside the trigger."""
    file = Path(folder, f"planted_{seed}.py")
    file.write_text(planted.source(faulty=True))
    kernel, row = load_kernel(device, f"{file}:gemm"), catalogue()[planted.operation.row]
    spec = Spec(row, device, "cpu", kernel, DType(planted.dtype), ("cpu", f"{file}:gemm"))
    drawing = Case(spec, Settings(seed=seed))
    if not (lines := _inside(drawing, planted)):
        return None
    lines += islice(_drawn(drawing, {"sizes": ("M <= 300", "N <= 300", "K <= 300")}), _OTHERS)
    drawing.random.shuffle(lines)
    _ = drawing.pace  # measured once for a kernel, and no part of explaining

    began = time.process_time()
    row = replace(row, test=lambda case: case.ledger.check_all(lines))
    outcome = run_case(replace(spec, requirement=row), drawing.settings)
    write_reproducers(outcome.case.subject, [x.cause for x in outcome.new], Path(folder))
    seconds = time.process_time() - began

    verdict = verdict_of(outcome)
    findings = [x for x in gathered(verdict.findings, [verdict.record]) if not x.upstream]
    if findings and all(NO_RULE in one.when for one in findings):
        told = NONE_FOUND
    else:
        told = (
            EXACT if len(findings) == 1 and _is_exact(drawing, planted, findings[0].when) else FALSE
        )
    scripts = [one.reproducer for one in findings]
    works = [Path(x).is_file() and _exits_nonzero(x) for x in scripts]
    file.write_text(planted.source(faulty=False))
    bad = sum(not fails or _exits_nonzero(x) for x, fails in zip(scripts, works, strict=True))
    causes = [
        x.message.partition("likely cause")[2] for x in findings if "likely cause" in x.message
    ]
    false = sum(not (planted.loses_a_term and "the last of the" in x) for x in causes)
    titles = [", ".join(one.when) for one in findings]
    return Score(told, titles, len(scripts), bad, len(causes), false, seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first")
    options, device, scores = parser.parse_args(), CpuDevice(), []
    seed = options.first
    with tempfile.TemporaryDirectory() as folder:
        while len(scores) < options.faults:
            planted = draw(seed)
            if found := score(device, planted, folder, seed):
                scores.append(found)
                notes = f"{found.bad_scripts} bad scripts, {found.false_causes} false causes"
                print(
                    f"{seed}: {found.verdict}, {found.seconds:.1f} s, {notes}: "
                    f"{planted.operation.row} {planted.dtype} {planted.words} -> {found.titles}",
                    flush=True,
                )
            seed += 1
    for verdict, count in Counter(one.verdict for one in scores).most_common():
        print(f"{verdict}: {count}")
    for name in ("scripts", "bad_scripts", "causes", "false_causes"):
        print(f"{name.replace('_', ' ')}: {sum(getattr(one, name) for one in scores)}")
    seconds = sorted(one.seconds for one in scores)
    print(f"seconds: {seconds[len(seconds) // 2]:.1f} at the median, {seconds[-1]:.1f} at most")


if __name__ == "__main__":
    main()
