"""Each kernel on streams other than the default."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from copy import copy
from functools import partial
from typing import Any

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.judge.exact import assert_result
from xconform.conformance.engine.requirement import in_each_family, requirement
from xconform.conformance.engine.run.staging import Staged
from xconform.conformance.engine.verdicts import Unsupported, describe
from xconform.conformance.stream import paths
from xconform.conformance.stream.rig import Rig, streams_of
from xconform.conformance.stream.trials import HOLDS, provoke, provoked
from xconform.devices import Stream
from xconform.kernels.operation import Product


def _assert_right(case: Case, queue: Sequence[Staged], step: str) -> None:
    for staged in queue:
        with case.ledger.about(staged.problem, f"{staged.problem}, {step}"):
            assert_result(case.fit.arithmetic, staged, staged.result())


def _launch(case: Case, queue: Sequence[Staged], stream: Stream | None) -> None:
    for staged in queue:
        case.kernel.launch(staged.call, stream)


def _launch_anew(case: Case, queue: Sequence[Staged], stream: Stream | None) -> None:
    """A call that has a result counts as repeated, for which an autotuner takes seconds."""
    for staged in queue:
        staged.call.result = None
    _launch(case, queue, stream)


def _warm(rig: Rig, launch: Callable[[Stream | None], None], *streams: Stream | None) -> None:
    for stream in streams:
        launch(stream)
        rig.settle()


def _refill(case: Case, staged: Staged) -> None:
    """New inputs for a launch that is already queued, whose result must not be forgotten."""
    launched, staged.call = staged.call, copy(staged.call)
    values, operands = (
        staged.problem.whole_numbers(case.rng, case.fit.arithmetic),
        staged.problem.operands,
    )
    # A weight may have been packed, but the offsets of groups are read at each launch.
    fresh = {x: values[x] for x in values if not operands[x].constant or x == "offsets"}
    staged.fill(fresh)
    staged.call = launched


def _assert_queued_on(
    rig: Rig, stream: Stream, other: Stream, queue: Sequence[Staged], launch: Callable[[], None]
) -> None:
    """The inputs change after `launch`, while `stream` is held: only work on it sees them."""
    control = rig.cell()
    hold = rig.hold(stream)
    launch()
    rig.copy(control, hold.canary, other)
    other.synchronize()  # by now, work that went to any free stream has had its turn
    hold.require("the launch returned and another stream overtook it")
    for staged in queue:
        _refill(rig.case, staged)
    hold.require("the new inputs were in place")
    rig.settle()
    _assert_right(rig.case, queue, "did not wait for the held stream that it was given")
    rig.control(control)


@requirement("stream.kernel.given-stream", kernels="all")
def test_given_stream(case: Case) -> None:
    """A kernel runs on the stream that it is given, also after it has run on others."""
    streams_of(case.device)
    # No stream is to blame for what is wrong on the default one.
    if right := [problem for problem in paths.usual(case) if case.attempt(problem)]:
        provoke(case, partial(_given_stream, paths.stage(case, *right, *paths.rare(case))))


@in_each_family("stream.kernel.{}", first_only=True)
def test_family(case: Case) -> None:
    """{} run on the stream that they are given."""
    streams_of(case.device)
    if right := _small_and_right(case):
        provoke(case, partial(_given_stream, paths.stage(case, *right)))


def _small_and_right(case: Case) -> list[Any]:
    sizes = map(case.fit.snap, ((64, 128, 256), (1, 128, 1024)))
    if not (problems := list(filter(None, (case.fit.takes({"size": x}) for x in sizes)))):
        raise Unsupported("the kernel takes no small product")
    return [problem for problem in problems if case.attempt(problem)]


def _given_stream(queue: Sequence[Staged], rig: Rig) -> None:
    first, second, launch = rig.stream(), rig.stream(), partial(_launch_anew, rig.case, queue)
    _warm(rig, launch, first, second)
    for stream, other in ((first, second), (second, first)):
        _assert_queued_on(rig, stream, other, queue, partial(launch, stream))


@requirement("stream.kernel.async", per="kernel")
@provoked()
def test_async(rig: Rig) -> None:
    """A warm kernel's launch does not wait for its stream, or for the device."""
    queue = paths.stage(rig.case, *paths.usual(rig.case))
    launch, stream = partial(_launch, rig.case, queue), rig.stream()
    _warm(rig, launch, stream, stream)
    hold = rig.hold(stream)
    with hold.outlasts("the launch"):
        launch(stream)


@requirement("stream.kernel.joined", per="kernel")
def test_joined(case: Case) -> None:
    """When a kernel's stream is done, so is the kernel: it leaves no work on another stream."""
    streams_of(case.device)
    provoke(case, partial(_joined, paths.stage(case, *paths.usual(case), *paths.rare(case))))


def _joined(queue: Sequence[Staged], rig: Rig) -> None:
    stream, earlier, launch = rig.stream(), rig.stream(), partial(_launch_anew, rig.case, queue)
    _warm(rig, launch, None, earlier, stream)
    for staged in queue:
        _refill(rig.case, staged)
    with ExitStack() as guard:
        # A download waits for the default stream, which can be held only if it is not current.
        with suppress(Unsupported):
            guard.enter_context(rig.streams.use(stream))
            rig.busy(rig.streams.default())
        hold = rig.hold(earlier)
        launch(stream)
        hold.require("the launch returned")
        stream.synchronize()
        _assert_right(rig.case, queue, "was not done when its stream was, with other streams held")
        if rig.seconds < max(HOLDS):  # a kernel that does join a held stream outlasts any hold
            hold.require("the results were read")


@requirement("stream.kernel.graph", per="kernel")
@provoked()
def test_graph(rig: Rig) -> None:
    """A captured GEMM replays on new data, in the order of the stream that replays it."""
    _replays(paths.stage(rig.case, *paths.usual(rig.case)), {}, rig)


@in_each_family("stream.kernel.graph.{}", first_only=True, skips_reference=True)
def test_family_graph(case: Case) -> None:
    """{} replay from a graph on new data, and with new offsets of their groups."""
    streams_of(case.device)
    right = _small_and_right(case)
    twins = {problem: _otherwise_grouped(case, problem) for problem in right}
    if right:
        provoke(case, partial(_replays, paths.stage(case, *right), twins))


def _otherwise_grouped(case: Case, problem: Product) -> list[Product]:
    """Problems on the very same operands, whose groups end elsewhere."""
    axes = case.fit.operation.usual_axes
    recipes = ({"size": problem.size, axis: x} for axis in axes for x in axes[axis])
    others = filter(None, map(case.fit.takes, recipes))
    alike = (x for x in others if x.operands == problem.operands and x.segments != problem.segments)
    return [x for x in dict.fromkeys(alike) if case.attempt(x)]


def _replays(queue: Sequence[Staged], twins: Mapping[Product, list[Product]], rig: Rig) -> None:
    case, captured_on, stream = rig.case, rig.stream(), rig.stream()
    _warm(rig, partial(_launch, case, queue), None, captured_on)
    try:
        replay = rig.streams.capture(captured_on, partial(_launch, case, queue, captured_on))
    except RuntimeError as error:
        if not twins:  # only for the dense product do libraries promise it
            raise
        raise Unsupported(f"the library cannot be captured: {describe(error)}") from None
    problems = [[one.problem, *twins.get(one.problem, ())] for one in queue]
    turns = max(3, *map(len, problems))
    try:
        for turn in range(turns):
            for staged, own in zip(queue, problems, strict=True):
                staged.problem = own[turn % len(own)]
                _refill(case, staged)
            rig.cell()  # it may get memory that the capture has freed
            replay(stream if turn else captured_on)
            rig.settle()
            _assert_right(rig.case, queue, f"in replay {turn + 1}")
        _assert_queued_on(rig, stream, captured_on, queue, partial(replay, stream))
    finally:
        for staged, own in zip(queue, problems, strict=True):
            staged.problem = own[0]
            _refill(case, staged)
