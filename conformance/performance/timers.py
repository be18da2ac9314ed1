"""Times calls on a device's own timers, or on the host's clock where it has none."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from math import ceil
from time import perf_counter

from xconform.devices import Device, Unsupported

_SAMPLE_SECONDS = 1e-3
_MOST_REPEATS = 64
MOST_LAUNCHES = _MOST_REPEATS + 1
"""In one sample, with the one that warms the caches."""
_LONGEST_HOLD = 0.02
_USUAL_LAUNCH = 3e-4
_TICK = 1e-9


@dataclass(frozen=True)
class Job:
    """Something to time, which has just given a right answer."""

    name: str
    launch: Callable[[], object]
    flops: int
    on_host: bool = False
    """The host does some of the work, which the device's timers would miss."""
    per_call: bool = False
    """As a yardstick, it is compared call for call and not flop for flop."""
    cold: bool = False
    """Its largest operand is never in a cache."""
    evict: Callable[[], None] | None = None
    """Empties the caches, or queues that. Each sample is then one launch, right after it."""
    before: Callable[[int], None] = lambda launches: None
    """Called, untimed, ahead of so many launches."""
    after: Callable[[], None] = lambda: None
    """Called as soon as their time is taken. It raises if they were wrong."""


@dataclass(frozen=True)
class Timer:
    """One way to time, shared by the jobs that are compared, so that its costs cancel."""

    device: Device
    repeats: int = 1
    on_device: bool = False
    hold: float = 0.0
    """Seconds for which the stream is held, so that the device never waits for the host."""

    def seconds(self, job: Job) -> float:
        """The time of one call."""
        elapsed = self._by_events(job) if self.on_device else self._by_host(job)
        return max(elapsed / self.repeats, _TICK)

    def _by_host(self, job: Job) -> float:
        job.before(self.repeats)
        if job.evict:
            job.evict()
            self.device.synchronize()
        began = perf_counter()
        for _ in range(self.repeats):
            job.launch()
        self.device.synchronize()
        elapsed = perf_counter() - began
        job.after()
        return elapsed

    def _by_events(self, job: Job) -> float:
        streams = self.device.streams
        if not streams:
            raise Unsupported("the plugin has no streams")
        stream, start, end = streams.default(), streams.event(True), streams.event(True)
        job.before(self.repeats + bool(self.hold))
        if job.evict:
            job.evict()
        if self.hold:
            with suppress(Unsupported):
                streams.hold(stream, self.hold)
            if not job.evict:
                job.launch()
        start.record(stream)
        for _ in range(self.repeats):
            job.launch()
        end.record(stream)
        job.after()  # before other streams are waited for, since the events do not time those
        self.device.synchronize()
        return start.elapsed_time(end) / 1000


def timer_for(device: Device, *jobs: Job) -> Timer:
    costs = [_cost(device, job) for job in jobs]
    queueing, whole = map(max, zip(*costs, strict=True))
    is_cold = any(job.evict for job in jobs)
    by_host = Timer(device, 1 if is_cold else min(ceil(_SAMPLE_SECONDS / whole), _MOST_REPEATS))
    if not device.streams or any(job.on_host for job in jobs):
        return by_host
    # Emulated streams may run a launch at once, past a hold.
    hold = 0 if device.streams.emulated else 1.5 * (by_host.repeats + 2) * queueing
    if is_cold and hold:  # one launch has little slack, and the host is slower after a wait
        hold += _SAMPLE_SECONDS
    by_events = replace(by_host, on_device=True, hold=min(hold, _LONGEST_HOLD))
    try:
        # Events miss what a kernel does on the host or on a stream of its own, and may be broken.
        sound = all(
            (seen := by_events.seconds(job)) > _TICK
            and whole < 3 * (seen + min(queueing, _USUAL_LAUNCH)) + _USUAL_LAUNCH
            for job, (queueing, whole) in zip(jobs, costs, strict=True)
        )
    except Unsupported:
        return by_host
    return by_events if sound else by_host


def figure(value: float) -> float:
    """With the digits that a timing is worth."""
    return float(f"{value:.4g}")


def seconds_of(device: Device, job: Job) -> float:
    """A rough time, for choosing sizes and yardsticks."""
    return _cost(device, job)[1]


def _cost(device: Device, job: Job) -> tuple[float, float]:
    """The seconds that a launch takes the host, and those until it is done."""
    tries: list[tuple[float, float]] = []
    while len(tries) < 3 and sum(whole for _, whole in tries) < 0.2:
        job.before(1)
        device.synchronize()
        began = perf_counter()
        job.launch()
        queued = perf_counter()
        device.synchronize()
        tries.append((queued - began, max(perf_counter() - began, _TICK)))
        job.after()
    return min(tries, key=lambda cost: cost[1])
