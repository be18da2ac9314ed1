"""Faults in the order of work, in waits and in synchronizing."""

import threading

from tests.stream.double import FullStreams, GenericStream, StreamDevice
from tests.stream.planting import planter
from xconform.devices.host_streams import HostEvent, HostStream

FAULTS = []
plant = planter(FAULTS)


class Waiting(HostStream):
    """Both kinds of wait go through `wait`."""

    waits = 0

    def wait_event(self, event):
        if event.mark:
            self.wait(event.mark)

    def wait_stream(self, stream):
        self.wait(stream.mark())

    def wait(self, mark):
        self.waits += 1
        if self.honours(mark):
            self.submit(mark.result)

    def honours(self, mark):
        return True


@plant("order.async", says="a launch blocked the host")
class QueueHoldsFourLaunches(HostStream):
    queued = 0

    def submit(self, work):
        self.queued = 1 if self.query() else self.queued + 1
        if self.queued > 4:
            self.synchronize()
        super().submit(work)


@plant("order.fifo", says="earlier work on its stream was still running")
class OutOfOrder(HostStream):
    def submit(self, work):
        if self.query():
            super().submit(work)
        else:
            work()


@plant("order.fifo", says="relay")
class ThirdAndFourthLaunchSwap(HostStream):
    batch = ()

    def submit(self, work):
        batch = self.batch = [] if self.query() else self.batch
        batch.append(work)
        turn = len(batch) - 1
        super().submit(lambda: batch[turn ^ 1 if turn in (2, 3) and len(batch) > 3 else turn]())


@plant("order.fifo", says="of 1100 queued launches, number 102. was lost")
class FullRingDropsWork(HostStream):
    queued = 0

    def submit(self, work):
        self.queued += 1
        if self.queued <= 1024:
            super().submit(work)

    def synchronize(self):
        super().synchronize()
        self.queued = 0


@plant("synchronize.stream", says="synchronize returned before")
class SynchronizeOfStreamDoesNothing(FullStreams):
    class stream_class(HostStream):
        def synchronize(self):
            pass

    def synchronize(self):
        for stream in self.all:
            stream.mark().result()


@plant("synchronize.event", says="second record")
class SynchronizeWorksOnce(HostEvent):
    def synchronize(self):
        super().synchronize()
        self.synchronize = lambda: None


@plant("synchronize.device", says="device's synchronize returned before")
class DeviceWaitsForDefaultStreamOnly(StreamDevice):
    def synchronize(self):
        self.streams.default().synchronize()


@plant("synchronize.device", says="device's synchronize returned before")
class DeviceForgetsOneStream(StreamDevice):
    def synchronize(self):
        for stream in self.streams.all[:-1]:
            stream.synchronize()


@plant("synchronize.device", says="another thread made.*device's synchronize returned before")
class DeviceWaitsForThisThreadsStreams(FullStreams):
    def stream(self):
        stream = super().stream()
        stream.maker = threading.current_thread()
        return stream

    def hold(self, stream, seconds):
        foreign = threading.current_thread() is not threading.main_thread()
        super().hold(stream, 1 if foreign else seconds)  # outlasts a stall of the host

    def synchronize(self):
        for stream in self.all:
            if getattr(stream, "maker", None) in (None, threading.current_thread()):
                stream.synchronize()


@plant("synchronize.scope", says="blocked the host")
class EventWaitsForDevice(FullStreams):
    def event(self, timing=False):
        event = super().event(timing)
        event.synchronize = self.synchronize
        return event


@plant("query", says="true on a stream that is held")
class QueryIsAlwaysTrue(HostStream):
    def query(self):
        return True


@plant("query", says="blocked the host")
class QueryBlocks(HostStream):
    def query(self):
        self.synchronize()
        return True


@plant("wait.stream", "priority", says="did not wait")
class WaitStreamDoesNothing(HostStream):
    def wait_stream(self, stream):
        pass


@plant("wait.event", "wait.overwrite", says="did not wait")
@plant("programs", says=r"in this program:(\n.*){1,11}wait_event.*$")
class WaitEventDoesNothing(HostStream):
    def wait_event(self, event):
        pass


@plant("wait.nonblocking", says="the wait blocked the host")
class WaitBlocksTheHost(Waiting):
    def wait(self, mark):
        mark.result()


@plant("wait.default", says="consumer of the default stream did not wait")
class DefaultStreamIsTakenForNone(HostStream):
    def wait_stream(self, stream):
        if stream.identity.id:
            super().wait_stream(stream)


@plant("wait.generic", says="did not wait")
class GenericWaitDoesNothing(GenericStream):
    def wait_stream(self, stream):
        pass


@plant("wait.earlier-only", says="earlier work only blocked the host")
class WaitCoversLaterWork(HostStream):
    def wait_stream(self, stream):
        now = stream.mark()
        self.submit(lambda: (now.result(), stream.mark().result()))


@plant("wait.fan-out", says="consumer 2 of 4 did not wait")
class OnlyTheFirstWaiterWaits(Waiting):
    def honours(self, mark):
        first, mark.taken = not hasattr(mark, "taken"), True
        return first


@plant("wait.fan-in", says="did not wait")
class OnlyTheLastWaitCounts(Waiting):
    latest = None

    def wait(self, mark):
        self.latest = mark

    def submit(self, work):
        if self.latest:
            super().submit(self.latest.result)
        super().submit(work)


@plant("wait.transitive", says="did not wait")
class RecordIgnoresWaits(Waiting):
    launched = None

    def submit(self, work):
        super().submit(work)
        self.launched = self._last

    def wait(self, mark):
        HostStream.submit(self, mark.result)

    def mark(self):
        return self.launched or super().mark()


@plant("wait.recorded-again", says="did not wait")
class WaitReadsTheEventLate(HostStream):
    def wait_event(self, event):
        self.event = event

    def submit(self, work):
        if event := vars(self).pop("event", None):
            super().submit(event.mark.result)
        super().submit(work)


@plant("wait.recorded-again", says="did not wait")
class EventIsWaitedForOnce(HostStream):
    event = None

    def wait_event(self, event):
        if event is not self.event:
            super().wait_event(event)
        self.event = event


@plant("wait.threads", says="did not wait")
class WaitsAreKeptPerThread(Waiting):
    def honours(self, mark):
        return threading.current_thread() is threading.main_thread()


@plant("wait.rounds", says="did not wait")
class CounterOfOneByte(Waiting):
    def honours(self, mark):
        return self.waits < 256


@plant("wait.rounds", says="did not wait in . of")
class EverySixtyFourthWaitIsLost(Waiting):
    def honours(self, mark):
        return self.waits % 64


@plant("devices.wait", says="other device did not wait")
class WaitStaysOnItsDevice(HostStream):
    def wait_stream(self, stream):
        if stream.identity.device_index == self.identity.device_index:
            super().wait_stream(stream)
