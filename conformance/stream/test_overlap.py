"""GEMMs that run at the same time, which finds a workspace or other state that they share."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from threading import Barrier

import numpy as np

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.judge.exact import assert_exact
from xconform.conformance.engine.requirement import requirement
from xconform.conformance.engine.run.staging import download, poisoned
from xconform.conformance.engine.verdicts import Unsupported
from xconform.conformance.stream import paths
from xconform.conformance.stream.rig import Missed, Rig, streams_of
from xconform.conformance.stream.trials import provoke
from xconform.kernels import Call, Problem
from xconform.kernels.dtypes import MOST_USED

_SIZES = ((32, 32, 4096), (192, 192, 256))  # libraries split a deep K, which takes a workspace
_LANES = 4
_LANE_SECONDS = 0.012  # nominal; longer than a host thread runs before another gets its core
_LANE_ELEMENTS = 1 << 21  # of output, all of which is read back


class _Lane:
    """One stream's work: a product of its own, launched many times into different outputs."""

    def __init__(self, case: Case, problem: Problem) -> None:
        self.case, self.device, self.problem = case, case.device, problem
        [self.staged] = paths.stage(case, problem)
        launches = round(_LANE_SECONDS / case.pace.seconds(problem))
        launches = min(launches, _LANE_ELEMENTS // problem.out.size, 32)
        self.calls = [self._with_new_output() for _ in range(max(launches, 3))]

    def _with_new_output(self) -> Call:
        out = self.staged.call.out
        buffer = self.device.allocate(out.dtype, out.span)
        self.device.upload(buffer, poisoned(out.dtype, out.span))
        return self.problem.call(
            {**self.staged.views, "out": replace(out, buffer=buffer, offset=0)}
        )

    def assert_right(self) -> None:
        expected = self.staged.expected(np.float32)
        for call in self.calls:
            out = call.result or call.out
            assert_exact(self.case.fit.arithmetic, out.over(download(self.device, out)), expected)


def _on_each_shape(case: Case, threads: int) -> None:
    streams_of(case.device)
    problems = [case.fit.plain(*size) for size in _SIZES]
    if case.kernel.interpreted:
        raise Unsupported("an interpreted kernel is not thread-safe")
    for problem in problems + paths.sound(case, paths.SHAPES):
        provoke(case, partial(_overlap, problem, threads))


def _overlap(problem: Problem, threads: int, rig: Rig) -> None:
    """Queue the work of several streams behind one hold, so that they all start at once."""
    case = rig.case
    streams, control, together = rig.several(_LANES), rig.cell(), Barrier(threads)
    lanes = [_Lane(case, problem) for _ in streams]

    def launch(thread: int, calls: list[list[Call]]) -> None:
        together.wait()
        for turn in zip(*calls, strict=True):
            for lane in range(thread, len(streams), threads):
                case.kernel.launch(turn[lane], streams[lane])

    with ThreadPoolExecutor(threads) as pool:
        case.kernel.launch(replace(lanes[0].staged.call))  # compile in one thread
        rig.settle()
        warm = [[lane.staged.call] for lane in lanes]  # a library has a handle for each thread
        list(pool.map(launch, range(threads), [warm] * threads))
        rig.settle()
        hold = rig.hold(streams[-1])
        rig.copy(control, hold.canary, streams[0])
        for stream in streams[:-1]:
            stream.wait_stream(streams[-1])
        list(pool.map(launch, range(threads), [[lane.calls for lane in lanes]] * threads))
    in_time = hold.on()
    rig.settle()
    for number, lane in enumerate(lanes, 1):
        with case.ledger.about(problem, f"{problem}, on stream {number} of {len(lanes)} at once"):
            lane.assert_right()
    rig.control(control)
    if not in_time:
        raise Missed("the hold was over before all streams had their work")


@requirement("stream.kernel.overlap", dtypes=MOST_USED)
def test_overlap(case: Case) -> None:
    """GEMMs that overlap on several streams stay exact."""
    _on_each_shape(case, threads=1)


@requirement("stream.kernel.threads", per="kernel")
def test_threads(case: Case) -> None:
    """GEMMs that several threads launch at once, each on its own stream, stay exact."""
    _on_each_shape(case, threads=_LANES)
