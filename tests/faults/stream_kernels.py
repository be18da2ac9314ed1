"""Faults in how kernels, graphs and allocators treat streams."""

import time
from functools import cached_property
from unittest.mock import patch

from tests.stream.double import FullStreams, QueuedKernel
from tests.stream.planting import planter
from xconform.devices.host_streams import HostStream

FAULTS = []
plant = planter(FAULTS)


class UserKernel(QueuedKernel):
    origin = "user"


@plant("kernel.given-stream", says="did not wait for the held stream")
class LaunchesOnTheDefaultStream(UserKernel):
    def queue(self, call, stream):
        super().queue(call, self.streams.default())


@plant("kernel.given-stream", says="did not wait for the held stream")
class KeepsTheFirstStream(UserKernel):
    def queue(self, call, stream):
        super().queue(call, vars(self).setdefault("first", stream))


@plant("kernel.given-stream", says="addmm.*did not wait for the held stream")
class BiasPathIgnoresTheStream(QueuedKernel):
    def queue(self, call, stream):
        super().queue(call, self.streams.default() if call.c else stream)


@plant("kernel.async", says="the launch blocked the host")
class WaitsForItsResult(UserKernel):
    def queue(self, call, stream):
        super().queue(call, stream)
        stream.synchronize()


@plant("kernel.joined", says="was not done when its stream was")
class ForksAndNeverJoins(UserKernel):
    def queue(self, call, stream):
        self.streams.default().wait_stream(stream)
        super().queue(call, self.streams.default())


@plant("kernel.overlap", says="on stream . of 4 at once")
class SharesAWorkspace(UserKernel):
    def multiply(self, call, a, b):
        workspace = vars(self).setdefault("workspace", {})
        workspace[a.shape] = a @ b
        time.sleep(0.003)
        return workspace[a.shape]


def on_one_path(fault, requirement, says, **paths):
    """Plant `fault` once for each path, in a kernel that is sound on all others."""

    def kernel(name, taken):
        def queue(self, call, stream):
            if taken(call.problem):
                fault.queue(self, call, stream)
            else:
                stream.submit(lambda: self.sound.run(call))

        sound = cached_property(lambda self: QueuedKernel(self.streams.device))
        return type(f"{fault.__name__}_{name}", (fault,), {"queue": queue, "sound": sound})

    for name, taken in paths.items():
        plant(requirement, says=says)(kernel(name, taken))


class IgnoresTheStream(UserKernel):
    def queue(self, call, stream):
        self.run(call)


on_one_path(
    IgnoresTheStream,
    "kernel.given-stream",
    "did not wait for the held stream",
    empty=lambda p: p.k == 0,
    stepped=lambda p: min(p.a.strides) > 1,
    misaligned=lambda p: p.a.offset % 4,
    strided_out=lambda p: not p.out.is_dense,
    batched_vector=lambda p: p.batches > 1 and p.m == 1,
    large=lambda p: min(p.m, p.n, p.k) >= 512,
)
on_one_path(ForksAndNeverJoins, "kernel.joined", "was not done", vector=lambda p: p.n == 1)
on_one_path(
    SharesAWorkspace,
    "kernel.overlap",
    "on stream . of 4 at once",
    vector=lambda p: p.m == 1,
    skinny=lambda p: 1 < p.m <= 16,
    ragged=lambda p: p.k % 8,
    large=lambda p: min(p.m, p.n, p.k) >= 512,
)


@plant("kernel.threads", says="on stream . of 4 at once")
class SharesItsArguments(UserKernel):
    def queue(self, call, stream):
        self.arguments = call
        time.sleep(0.001)
        super().queue(self.arguments, stream)


@plant("kernel.graph", says="in replay 1")
class CaptureRunsTheWork(FullStreams):
    def capture(self, stream, work):
        work()
        stream.synchronize()
        return lambda on: None


@plant("kernel.graph", says="did not wait for the held stream")
class ReplaysOnTheCapturedStream(FullStreams):
    def capture(self, stream, work):
        replay = super().capture(stream, work)
        return lambda on: replay(stream)


@plant("programs.captured", says=r"in replay 1, after step(.*\n)+.*wait_event")
class CaptureDropsWaitsForEvents(FullStreams):
    def capture(self, stream, work):
        with patch.object(HostStream, "wait_event"):
            return super().capture(stream, work)


@plant("programs.captured", says="at the end, the output of step . was not there")
class CaptureJoinsNoSideStream(FullStreams):
    def capture(self, stream, work):
        with patch.object(stream, "wait_stream"):
            return super().capture(stream, work)


def compiler_drops(kind):
    def order(self, action, streams, events):
        if action.kind != kind:
            FullStreams.order(self, action, streams, events)

    return type(f"CompilerDrops_{kind}", (FullStreams,), {"order": order})


plant("compiled.current", says=r"e.\.synchronize")(compiler_drops("sync_event"))
plant("compiled.several", says="wait_event")(compiler_drops("wait_event"))
plant("compiled.several", says="wait_stream")(compiler_drops("wait_stream"))


@plant("compiled.several", says="was not there")
class CompilerUsesOneStream(FullStreams):
    def placed(self, streams, action):
        return self.current()


@plant("memory.record-stream", says="memory was reused")
class RecordStreamDoesNothing(FullStreams):
    def record_stream(self, view, stream):
        pass


@plant("memory.record-stream", says="memory was reused")
class OnlyTheLastStreamIsRecorded(FullStreams):
    def record_stream(self, view, stream):
        self.device.memory.users[id(view.buffer.base)] = [stream]


@plant("memory.record-stream-view", says="memory was reused")
class BlockIsLookedUpByAddress(FullStreams):
    def record_stream(self, view, stream):
        if not view.offset:
            super().record_stream(view, stream)


@plant("copy.ordered", says="ran ahead")
class CopyIgnoresTheStream(FullStreams):
    def copy_async(self, target, source, stream):
        target[...] = source


@plant("copy.pinned-dropped", "copy.pageable-dropped", says="source was reused")
class SourceIsNotKept(FullStreams):
    def source_for(self, source, stream):
        return source.base
