"""Each kernel on streams other than the default."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from copy import copy
from functools import partial

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.judge.exact import assert_result
from xconform.conformance.engine.requirement import in_each_family, requirement
from xconform.conformance.engine.run.staging import Staged
from xconform.conformance.engine.verdicts import Unsupported
from xconform.conformance.stream import paths
from xconform.conformance.stream.rig import Rig, streams_of
from xconform.conformance.stream.trials import HOLDS, provoke, provoked
from xconform.devices import Stream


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
    fresh = {name: x for name, x in values.items() if not operands[name].constant}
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
    problems = (
        case.fit.takes({"size": case.fit.snap(x)}) for x in ((64, 128, 256), (1, 128, 1024))
    )
    if right := [problem for problem in filter(None, problems) if case.attempt(problem)]:
        provoke(case, partial(_given_stream, paths.stage(case, *right)))
    elif not case.problems:
        raise Unsupported("the kernel takes no small product")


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
    case, captured_on, stream = rig.case, rig.stream(), rig.stream()
    queue = paths.stage(case, *paths.usual(case))
    _warm(rig, partial(_launch, case, queue), None, captured_on)
    replay = rig.streams.capture(captured_on, partial(_launch, case, queue, captured_on))
    for turn, on in enumerate((captured_on, stream, stream), 1):
        for staged in queue:
            _refill(case, staged)
        replay(on)
        rig.settle()
        _assert_right(rig.case, queue, f"in replay {turn}")
    _assert_queued_on(rig, stream, captured_on, queue, partial(replay, stream))
