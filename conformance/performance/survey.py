"""Times the fixed layers for one case, as far as it can afford them, and records the points."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from math import inf
from statistics import median

from numpy.random import Generator

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.run.staging import workbench_of
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.verdicts import Unsupported
from xconform.conformance.performance import cores, limits, sizing
from xconform.conformance.performance.checked import Checked
from xconform.conformance.performance.layers import Layer, bytes_of, layers_of, line_of
from xconform.conformance.performance.timers import Job, Timer, figure, seconds_of, timer_for
from xconform.kernels import DType
from xconform.kernels.dtypes import SCHEMES
from xconform.kernels.operation import Product, Recipe
from xconform.reports.model.ranking import LAYERS, LEFT_OUT
from xconform.reports.model.results import Point

# The seconds that one call may take. The short one keeps a quick run of torch's 17 kernels and
# dtypes on two cores under 8 s. The long one lets in the slowest runtime's prefill in int4.
_SHORT, _LONG = 0.15, 8.0
_DOUBT = 10  # times its allowance that a call may seem to need, if the stated pace says otherwise
_RANKED = (DType.F32, DType.W4A16)  # every run has the long one for these
_THREADED = (*_RANKED, DType.BF16)  # in a quick run; all dtypes would take it past those 8 s
_FEWEST_SAMPLES = 3
# The most samples, and the seconds of calls after which the fewest are enough. A CPU takes 7 ms to
# empty its caches for each, and a GPU a hundredth of that.
_BRIEF, _THOROUGH = (5, 0.003), (7, 0.08)
_ROOM = 4  # times its operands, for packed copies and for the comparison
_STAND_IN_SHRINK = 8  # a double's time says nothing, and this leaves a super-block of K in most
_TRIAL = (8, 256, 1024)  # tokens, N and K: small, but a slow path is most of its time
_TINY = (1, 64, 256)  # the least that every format and kernel takes
_BUSY = "other processes were using the cores"


class Survey:
    def __init__(self, case: Case) -> None:
        self.case, self.device = case, case.device
        self.is_full = case.settings.level == "full"
        self.allowance = _LONG if self.is_full or case.dtype in _RANKED else _SHORT
        self.shrink = _STAND_IN_SHRINK if case.device.facts.stand_in else 1
        self.pool = limits.pool_bytes(case.device, case.settings.level) // self.shrink**2
        self.bench, self.watch = workbench_of(case.device), cores.Watch()
        self.seconds_a_flop = inf
        """The least so far."""

    def run(self) -> None:
        reasons = []
        for layer in (x.shrunk(self.shrink) for x in layers_of(self.case.fit.operation)):
            try:
                self._time(layer, self._affordable(layer))
            except Unsupported as reason:
                reasons.append(reason)
                self._leave_out(layer, str(reason))
        if LAYERS not in self.case.series:  # a failure still stands
            raise reasons[0] if reasons else Unsupported("no layer was timed")

    def _leave_out(self, layer: Layer, reason: str, **more: int) -> None:
        point: Point = {"layer": layer.name, **more, "reason": reason}
        self.case.series.setdefault(LEFT_OUT, []).append(point)

    def _affordable(self, layer: Layer) -> Line:
        """Its problem, or `Unsupported` with the reason for leaving it out."""
        case, is_gpu = self.case, self.device.facts.kind in ("discrete", "integrated")
        if layer.is_large and not (is_gpu or self.is_full):
            raise Unsupported("off a GPU it is timed only with --level=full")
        is_chosen = layer.experts or (layer.is_essential and layer.is_large == is_gpu)
        if case.kernel.pace(case.dtype).compile and not is_chosen:
            raise Unsupported("a kernel that compiles gets one decoding step and one prefill")
        line = line_of(case.fit, layer, {})
        if layer.is_large and not line.product.pickable:
            raise Unsupported("the host would take too long to check a format of the kernel's own")
        if _ROOM * bytes_of(line.product) > self.device.facts.memory:
            raise Unsupported("the device has too little memory")
        # A stated pace is rough, and few rows overstate the time of many, so either may let it in.
        stated = case.pace.seconds(line.product) - case.pace.each_compile
        seen = self.seconds_a_flop * line.product.flops
        most = _SHORT if layer.is_large and not self.is_full else self.allowance
        if seen == inf:  # one layer is better than none
            is_slow = stated > _LONG
        else:
            is_slow = min(stated, seen) > most or seen > min(_DOUBT * most, _LONG)
        if is_slow:
            raise Unsupported("a call would take this kernel too long at this level")
        with suppress(Unsupported):
            line = line_of(case.fit, layer, self._activations)
        return line

    @cached_property
    def _activations(self) -> Recipe:
        """The type that the kernel is fastest in, which on a CPU can matter tenfold."""
        case, lines = self.case, dict[Product, tuple[str, Line]]()
        compiles = case.kernel.pace(case.dtype).compile
        if compiles or case.dtype not in SCHEMES or not sizing.is_on_host(self.device):
            return {}
        for name in case.fit.operation.axes.get("activations", ()):
            with suppress(Unsupported):
                line = line_of(case.fit, self._resized(*_TRIAL), {"activations": name})
                lines.setdefault(line.product, (name, line))
        if len(lines) < 2:
            return {}
        seconds = {}
        for name, line in lines.values():
            with suppress(Exception):  # the chapter `gemm` reports a type that fails
                job = Checked(case.subject, line, self.bench).job()
                seconds[name] = seconds_of(self.device, job)
        return {"activations": min(seconds, key=seconds.__getitem__)} if seconds else {}

    def _resized(self, tokens: int, n: int, k: int) -> Layer:
        return replace(layers_of(self.case.fit.operation)[0], tokens=tokens, n=n, k=k)

    def _time(self, layer: Layer, line: Line) -> None:
        is_cpu, threads = self.device.facts.kind == "cpu", cores.own_threads()
        has_threads = is_cpu and threads > 1
        is_threaded = has_threads and (self.is_full or self.case.dtype in _THREADED)
        taken: dict[int, tuple[list[float], Point]] = {}

        def check(case: Case, problem: Product, rng: Generator) -> None:
            """A failure is explained by calling this again, perhaps with another problem."""
            own = replace(line, product=problem, data=case.seed % 9999)
            staged = Checked(case.subject, own, self.bench)
            taken[1] = self._samples(staged, 1)
            if is_threaded and self.watch.was_quiet():
                watch = cores.Watch()
                with self.device.using_threads(threads):
                    samples = self._samples(staged, threads)
                if watch.was_quiet():
                    taken[threads] = samples

        if not self.case.attempt(replace(line, picked=line.product.pickable), check):
            return
        alone = taken[1][0]
        self.seconds_a_flop = min(self.seconds_a_flop, min(alone) / line.product.flops)
        for count, (times, manner) in taken.items():
            point = _point(layer, line, times) | ({"threads": count} if is_cpu else {})
            point |= self._share(line.product, min(times)) if count == 1 else _speedup(alone, times)
            self.case.series.setdefault(LAYERS, []).append(point | manner)
        if has_threads and threads not in taken:
            reason = _BUSY if is_threaded else "this dtype gets them only with --level=full"
            self._leave_out(layer, reason, threads=threads)

    def _samples(self, staged: Checked, threads: int) -> tuple[list[float], Point]:
        """The times of single calls, each on empty caches, and how they were taken."""
        is_on_host = sizing.is_on_host(self.device)
        evict = limits.evictor(self.device, self.pool, threads)
        if is_on_host and evict and self._tiny:
            evict = partial(_in_turn, evict, self._tiny.launch)
        job = replace(staged.job(), evict=evict)
        timer = Timer(self.device) if is_on_host else timer_for(self.device, job)
        times: list[float] = []
        while not self._has_enough(times):
            self.case.subject.note(f"timing {job.name}")
            times.append(timer.seconds(job))
        staged.verify()
        cache, clock = "cold" if job.evict else "warm", "device" if timer.on_device else "host"
        return times, {"cache": cache, "clock": clock}

    @cached_property
    def _tiny(self) -> Job | None:
        """The same call on tiny operands, which brings the library's code back to the caches.

        A model's layers keep it there. Without it, torch took 0.3 ms more and ONNX Runtime 0.1.
        """
        with suppress(Exception):  # the chapter `gemm` reports a size that fails
            line = line_of(self.case.fit, self._resized(*_TINY), self._activations)
            return Checked(self.case.subject, line, self.device.workbench()).job()
        return None

    def _has_enough(self, times: list[float]) -> bool:
        if len(times) < _FEWEST_SAMPLES:
            return sum(times) > self.allowance / _FEWEST_SAMPLES
        is_brief = sizing.is_on_host(self.device) and self.allowance == _SHORT
        most, seconds = _BRIEF if is_brief else _THOROUGH
        return len(times) >= most or sum(times) > seconds

    def _share(self, problem: Product, seconds: float) -> Point:
        """Of the limit that binds. Arithmetic in fewer bits than the limit's may pass it."""
        device = self.device
        memory = limits.bandwidth(device, self.pool)
        arithmetic = limits.peak(device, limits.arithmetic_type(device, problem))
        if not (memory and arithmetic):
            return {}
        self.case.measurements["memory GB/s"] = figure(memory / 1e9)
        self.case.measurements["arithmetic TFLOP/s"] = figure(arithmetic / 1e12)
        shares = {"memory": bytes_of(problem) / memory, "arithmetic": problem.flops / arithmetic}
        limit = max(shares, key=shares.__getitem__)
        return {"share": figure(shares[limit] / seconds), "limit": limit}


def _in_turn(*steps: Callable[[], object]) -> None:
    for step in steps:
        step()


def _point(layer: Layer, line: Line, times: list[float]) -> Point:
    best = min(times)
    return {
        "layer": layer.name,
        "m": layer.m,
        "n": layer.n,
        "k": layer.k,
        "problem": str(line),
        "seconds": figure(best),
        "median seconds": figure(median(times)),
        "samples": len(times),
        "tflops": figure(line.product.flops / best / 1e12),
        "GB/s": figure(bytes_of(line.product) / best / 1e9),
    }


def _speedup(alone: list[float], threaded: list[float]) -> Point:
    point: Point = {"speedup": figure(min(alone) / min(threaded))}
    if min(len(alone), len(threaded)) >= _FEWEST_SAMPLES:
        point["speedup low"] = figure(min(alone) / median(threaded))
        point["speedup high"] = figure(median(alone) / min(threaded))
    return point
