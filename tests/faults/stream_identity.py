"""Faults in streams as values, and in the current stream and device."""

from contextlib import contextmanager, suppress
from itertools import cycle
from types import SimpleNamespace

from tests.stream.double import FullStreams, GenericStream, StreamDevice
from tests.stream.planting import planter
from xconform.devices.host_streams import HostStream

FAULTS = []
plant = planter(FAULTS)


@plant("identity.value", says="share an id")
class IdIsAlwaysZero(FullStreams):
    def identity(self, stream):
        return stream.identity._replace(id=0)


@plant("identity.equality", says="two different streams: == is True")
@plant("pool", says="are equal")
class EqualityIgnoresTheId(HostStream):
    __hash__ = HostStream.__hash__

    def __eq__(self, other):
        return isinstance(other, HostStream)


@plant("identity.equality", says="hashes differ")
class HashIsOfTheObject(FullStreams):
    class stream_class(HostStream):
        __hash__ = HostStream.__hash__

        def __eq__(self, other):
            return self.identity == getattr(other, "identity", None)

    def from_identity(self, identity):
        return self.stream_class(identity)


@plant("identity.other-objects", says="its id: == is True")
class StreamEqualsItsId(HostStream):
    __hash__ = HostStream.__hash__

    def __eq__(self, other):
        return other is self or (isinstance(other, int) and other == self.identity.id > 0)


@plant("identity.generic", says="== and != are both False")
class NeitherEqualNorUnequal(GenericStream):
    def __ne__(self, other):
        return self.identity != other.identity


@plant("identity.id-round-trip", says="overtook the held original")
class IdMakesANewQueue(FullStreams):
    def from_identity(self, identity):
        return HostStream(identity)


@plant("identity.handle-round-trip", says="has the handle")
class HandleIsIgnored(FullStreams):
    def from_handle(self, handle):
        return self.default()


@plant("identity.default", says="is the default stream")
class PoolHoldsTheDefault(FullStreams):
    def __init__(self, device):
        super().__init__(device)
        self._pool = cycle(reversed(self.all))


@plant("pool", says="8 in a row must differ")
class PoolWrapsEarly(FullStreams):
    def __init__(self, device):
        super().__init__(device)
        self._pool = cycle(self.all[2:])


@plant("priority", says=r"report \[0, 0\]")
class PriorityIsDropped(FullStreams):
    def prioritized(self, priority):
        return self.stream()


@plant("current.nesting", says="after guard")
class GuardRestoresTheDefault(FullStreams):
    @contextmanager
    def use(self, stream):
        with super().use(stream):
            yield
        self._thread.stream = self.default()


@plant("current.reentry", says="after guard")
class StreamRemembersOnePredecessor(FullStreams):
    @contextmanager
    def use(self, stream):
        stream.before, self._thread.stream = self.current(), stream
        yield
        self._thread.stream = stream.before


@plant("current.exception", says="after an exception")
class GuardHasNoFinally(FullStreams):
    @contextmanager
    def use(self, stream):
        before, self._thread.stream = self.current(), stream
        yield
        self._thread.stream = before


@plant("current.exception", says="swallowed")
class GuardSwallowsExceptions(FullStreams):
    @contextmanager
    def use(self, stream):
        with super().use(stream), suppress(ValueError):
            yield


@plant("current.threads", says="in a new thread")
class OneCurrentStreamForAllThreads(FullStreams):
    def __init__(self, device):
        super().__init__(device)
        self._thread = SimpleNamespace()


@plant("current.generic", says="inside guard 1")
class GenericGuardDoesNothing(FullStreams):
    def use(self, stream):
        return super().use(self.current() if isinstance(stream, GenericStream) else stream)


@plant("devices.guard", says="in another thread")
class OneCurrentDeviceForAllThreads(StreamDevice):
    def __init__(self, index=0, thread=None):
        super().__init__(index, thread or SimpleNamespace())


@plant("devices.current", says="on the other device")
class OneCurrentStreamForAllDevices(FullStreams):
    def __init__(self, device):
        super().__init__(device)
        self._thread = device.thread
