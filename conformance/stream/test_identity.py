"""Streams as values, as in c10::Stream."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import combinations, permutations, product

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.requirement import requirement
from xconform.conformance.engine.verdicts import Failure, Unsupported
from xconform.conformance.stream.cells import NEW
from xconform.conformance.stream.rig import Rig, streams_of
from xconform.conformance.stream.trials import provoke
from xconform.conformance.stream.waiting import by_stream, hand_over
from xconform.devices import Stream, Streams

_FEW = 3  # streams that every plugin has beside the default


def _some(streams: Streams) -> list[Stream]:
    """Streams that all differ, the default among them."""
    found = [streams.stream() for _ in range(_FEW)]
    with suppress(Unsupported):
        found.append(streams.default())
    return found


def _disagreements(a: object, b: object, same: bool | None, what: str) -> Iterator[str]:
    """How ==, != and hash contradict each other or `same`, which is None if either will do."""
    for left, right in ((a, b), (b, a)):
        equal, unequal = bool(left == right), bool(left != right)
        if equal == unequal:
            yield f"{what}: == and != are both {equal}"
        elif same is not None and equal != same:
            yield f"{what}: == is {equal}"
    if bool(a == b) != bool(b == a):
        yield f"{what}: == depends on which comes first"
    if a == b and hash(a) != hash(b):
        yield f"{what}: they are equal, and their hashes differ"


def _report(case: Case, faults: Iterable[str]) -> None:
    """One finding for each fault, so that a known one hides no other."""
    case.failures.extend(case.ledger.classify_exception(Failure(f)) for f in dict.fromkeys(faults))


@requirement("stream.identity.value", per="device")
def test_value(case: Case) -> None:
    """A stream is a device type, a device index and an id that no other stream has."""
    streams, device = streams_of(case.device), case.device
    some = _some(streams)
    identities = [streams.identity(stream) for stream in some]
    for stream, identity in zip(some, identities, strict=True):
        if identity[:2] != (device.type, device.index):
            raise Failure(f"a stream of {device.type}:{device.index} says it is {identity}")
        if (again := streams.identity(stream)) != identity:
            raise Failure(f"one stream is first {identity} and then {again}")
    if len(set(identities)) < len(identities):
        raise Failure(f"different streams share an id: {[one.id for one in identities]}")


@requirement("stream.identity.equality", per="device")
def test_equality(case: Case) -> None:
    """Equality, inequality and hash agree: a stream equals itself, however obtained, alone."""
    streams = streams_of(case.device)
    some = _some(streams)
    pairs = [(a, b, False, "two different streams") for a, b in combinations(some, 2)]
    pairs += [(a, a, True, "a stream and itself") for a in some]
    for stream in some:
        with suppress(Unsupported):
            twin = streams.from_identity(streams.identity(stream))
            pairs.append((stream, twin, True, "two objects for one stream"))
        with suppress(Unsupported), streams.use(stream):
            pairs.append((stream, streams.current(), True, "a stream and the current one it is"))
    _report(case, (fault for pair in pairs for fault in _disagreements(*pair)))


@requirement("stream.identity.other-objects", per="device")
def test_other_objects(case: Case) -> None:
    """A stream is unequal to whatever is not a stream, its own id included."""
    streams = streams_of(case.device)
    faults: list[str] = []
    for stream in _some(streams):
        others: dict[str, object] = {"None": None, "0": 0, "a string": "stream"}
        others["an event"] = streams.event()
        with suppress(Unsupported):
            others["its identity"] = streams.identity(stream)
            others["its id"] = streams.identity(stream).id
        for name, other in others.items():
            faults += _disagreements(stream, other, False, f"a stream and {name}")
    with suppress(Unsupported):
        generic = streams.generic(streams.stream())
        faults += _disagreements(generic, None, False, "a generic stream and None")
    _report(case, faults)


@requirement("stream.identity.generic", per="device")
def test_generic(case: Case) -> None:
    """The generic and the vendor's class agree on a stream's identity, and compare consistently."""
    streams = streams_of(case.device)
    faults: list[str] = []
    for a, b in product(_some(streams), repeat=2):
        generic, same = streams.generic(a), a is b
        which = "one stream" if same else "different streams"
        if same and streams.identity(generic) != streams.identity(a):
            faults.append(f"{streams.identity(a)} is {streams.identity(generic)} when generic")
        faults += _disagreements(generic, streams.generic(b), same, f"generic objects for {which}")
        mixed = f"a generic and a vendor's object for {which}"
        faults += _disagreements(generic, b, None if same else False, mixed)
    _report(case, faults)


def _assert_same_queue(rig: Rig, stream: Stream, twin: Stream, made: str) -> None:
    twin, other, seen, control = rig.stream(twin), rig.stream(), rig.cell(), rig.cell()
    hold = rig.hold(stream)
    rig.copy(seen, hold.canary, twin)
    rig.copy(control, hold.canary, other)
    rig.settle()
    rig.expect(seen, NEW, f"work on the stream made from {made} overtook the held original")
    rig.control(control)


@requirement("stream.identity.id-round-trip", per="device")
def test_id_round_trip(case: Case) -> None:
    """A stream made from another's identity has that identity, and is the same queue."""
    streams = streams_of(case.device)
    for identity in map(streams.identity, _some(streams)):
        if (back := streams.identity(streams.from_identity(identity))) != identity:
            raise Failure(f"the stream made from {identity} is {back}")

    def trial(rig: Rig) -> None:
        stream = rig.stream()
        _assert_same_queue(rig, stream, streams.from_identity(streams.identity(stream)), "an id")

    provoke(case, trial)


@requirement("stream.identity.handle-round-trip", per="device")
def test_handle_round_trip(case: Case) -> None:
    """Each stream has its own native handle, and one made from it is the same queue."""
    streams = streams_of(case.device)
    handles = [streams.handle(streams.stream()) for _ in range(_FEW)]
    if len(set(handles)) < len(handles):
        raise Failure(f"different streams share a native handle: {list(map(hex, handles))}")
    for handle in handles:
        if (back := streams.handle(streams.from_handle(handle))) != handle:
            raise Failure(f"the stream made from the handle {handle:#x} has the handle {back:#x}")

    def trial(rig: Rig) -> None:
        stream = rig.stream()
        _assert_same_queue(rig, stream, streams.from_handle(streams.handle(stream)), "a handle")

    provoke(case, trial)


@requirement("stream.identity.default", per="device")
def test_default(case: Case) -> None:
    """There is one default stream, whichever is current, and the pool never hands it out."""
    streams = streams_of(case.device)
    default = streams.default()
    _report(case, _disagreements(default, streams.default(), True, "the default stream, twice"))
    for number in range(1, 2 * (streams.pool_size or _FEW) + 2):
        if streams.stream() == default:
            raise Failure(f"new stream {number} is the default stream")
    with suppress(Unsupported), streams.use(streams.stream()):
        if streams.default() != default:
            raise Failure("under a guard, the default stream is another")


@requirement("stream.pool", per="device")
def test_pool(case: Case) -> None:
    """New streams are distinct until the pool wraps, and still are after it has."""
    streams = streams_of(case.device)
    size = streams.pool_size or _FEW
    drawn = [streams.stream() for _ in range(2 * size)]
    keys: dict[str, list[object]] = {"are equal": list(drawn)}
    with suppress(Unsupported):
        keys["have one id"] = [streams.identity(stream) for stream in drawn]
    with suppress(Unsupported):
        keys["have one native handle"] = [streams.handle(stream) for stream in drawn]
    for sameness, values in keys.items():
        for (i, a), (j, b) in combinations(enumerate(values, 1), 2):
            if j - i < size and a == b:
                raise Failure(f"new streams {i} and {j} {sameness}; {size} in a row must differ")


@requirement("stream.priority", per="device")
def test_priority(case: Case) -> None:
    """A stream has the priority that was asked for, and waits hold between priorities."""
    streams = streams_of(case.device)
    levels = list(streams.priorities())
    made = [streams.prioritized(level) for level in levels]
    if (reported := [streams.priority(stream) for stream in made]) != levels:
        raise Failure(f"streams made with the priorities {levels} report {reported}")
    if any(a == b for a, b in combinations(made, 2)):
        raise Failure("streams of different priorities are equal")

    def trial(rig: Rig) -> None:
        ends = [rig.stream(streams.prioritized(level)) for level in (levels[0], levels[-1])]
        for producer, consumer in permutations(ends):
            hand_over(rig, by_stream, producer, consumer)

    provoke(case, trial)
