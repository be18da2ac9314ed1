"""Devices that break the process they run in: in f16 alone, unless they say otherwise."""

import ctypes
import os
import sys
import time
from dataclasses import replace
from pathlib import Path

from xconform.conformance.known import KnownBug, known_bugs
from xconform.devices import Unavailable
from xconform.kernels import DType, Kernel, Pace
from xconform.reports.model.effects import CRASH, WRONG

from ..doubles import NumpyDevice, NumpyKernel


def segfault():
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.write(2, b"driver: ring buffer overrun\n")
    ctypes.memset(0, 0, 1) if sys.platform != "win32" else os.abort()


def hang():
    """Inside C and holding the GIL, where no Python timer or signal handler gets a turn."""
    api = ctypes.pythonapi
    api.PyThread_allocate_lock.restype = ctypes.c_void_p
    lock = ctypes.c_void_p(api.PyThread_allocate_lock())
    for _ in range(2):
        api.PyThread_acquire_lock(lock, 1)


class Planted(NumpyKernel):
    def __init__(self, device):
        self.device = device

    def pace(self, dtype):
        return Pace(gflops=1, launch=0.02)

    def launch(self, call, stream=None):
        self.device.before(call.problem)
        super().launch(call)
        self.device.after(call)


class Sound(NumpyDevice):
    def __init__(self, index=0):
        super().__init__(index, Planted(self))

    def before(self, problem):
        pass

    def after(self, call):
        pass


def spoil(call):
    call.out.over(call.out.buffer)[..., :1, :1] = 99.5


class Wrong(Sound):
    def after(self, call):
        if call.problem.dtype is DType.F16:
            spoil(call)


class Crashing(Sound):
    def before(self, problem):
        if problem.dtype is DType.F16:
            segfault()


class Hanging(Sound):
    """Takes no bf16."""

    def __init__(self, index=0):
        super().__init__(index)
        self.kernel.refuses = lambda problem: "no bf16" if problem.dtype is DType.BF16 else None

    def before(self, problem):
        if problem.dtype is DType.F16:
            hang()


class Mixed(Sound):
    """f64 exits, f16 segfaults, bf16 poisons, i8 is wrong once, and e4m3 raises SystemExit."""

    poisoned = False
    seen = False

    def before(self, problem):
        match problem.dtype:
            case DType.F64:
                os._exit(0)
            case DType.F16:
                segfault()
            case DType.BF16:
                self.poisoned = True
            case DType.E4M3:
                sys.exit("the driver gave up")

    def after(self, call):
        if call.problem.dtype is DType.I8 and not self.seen:
            self.seen = True
            spoil(call)

    def synchronize(self):
        if self.poisoned:
            raise RuntimeError("an illegal memory access was encountered")


class AlwaysCrashing(Sound):
    def before(self, problem):
        segfault()


class CrashingOnOpen(Sound):
    def __init__(self, index=0):
        segfault()


class GoneAfterCrash(Crashing):
    def __init__(self, index=0):
        mark = Path(os.environ["PLANTED_MARK"])
        if mark.exists():
            raise Unavailable("the card fell off the bus")
        mark.touch()
        super().__init__(index)


class Waiting(Sound):
    """Says when it has reached f16, and waits there to be interrupted."""

    def before(self, problem):
        if problem.dtype is DType.F16:
            Path(os.environ["PLANTED_MARK"]).touch()
            time.sleep(600)


class Stubborn(Waiting):
    """Waits on after an interrupt, and says so."""

    def before(self, problem):
        try:
            super().before(problem)
        finally:
            if problem.dtype is DType.F16:
                Path(os.environ["PLANTED_MARK"] + "-again").touch()
                time.sleep(600)


class WrongThenCrashing(Sound):
    """In f16 its first launch is wrong, its second right, and its third crashes."""

    launches = 0

    def after(self, call):
        if call.problem.dtype is DType.F16:
            self.launches += 1
            if self.launches == 1:
                spoil(call)
            elif self.launches == 3:
                segfault()


class CrashingAtOneWidth(Sound):
    def __init__(self, index=0):
        super().__init__(index)
        self.kernel.pace = lambda dtype: Pace(gflops=20, launch=0.002)

    def before(self, problem):
        if problem.n % 8 == 5:
            segfault()


class CrashingAndWrong(CrashingAtOneWidth):
    def after(self, call):
        if call.problem.m % 4 == 2:
            spoil(call)


class MostlyCrashing(Sound):
    def before(self, problem):
        if problem.dtype is not DType.F32:
            segfault()


class Picky(Sound):
    """Has a second kernel that takes nothing, and the first takes no f16."""

    def __init__(self, index=0):
        super().__init__(index)
        self.idle = Planted(self)
        self.idle.name, self.idle.refuses = "idle", lambda problem: "it needs a newer chip"
        self.kernel.refuses = lambda problem: "no halves" if problem.dtype is DType.F16 else None

    def kernels(self):
        return [self.kernel, self.idle]


class Visible(Sound):
    """Finds its card as a vendor's runtime does, and leaves a mark of which it got."""

    def __init__(self, index=0):
        super().__init__(index)
        card = os.environ["PLANTED_VISIBLE_DEVICES"]
        Path(f"{os.environ['PLANTED_MARK']}{card}").touch()
        self.facts = replace(self.facts, name="another chip" if card == "9" else self.facts.name)


class KnownToCrash(Sound):
    """A listed bug crashes f16. Another is listed for bf16, but its witness survives."""

    def __init__(self, index=0):
        super().__init__(index)
        self.facts = replace(self.facts, versions={"planted": "1"})
        bug = KnownBug(
            title="an upstream segfault",
            link="https://example.org/1",
            package="planted",
            backends=[self.type],
            kernel=lambda kernel: True,
            effect=CRASH,
            when="f16",
            trigger=lambda problem: problem.dtype is DType.F16,
            witness=ctypes.string_at,  # of address 0
        )
        absent = replace(bug, trigger=lambda problem: problem.dtype is DType.BF16, witness=int)
        known_bugs().extend([bug, absent])

    def before(self, problem):
        if problem.dtype is DType.F16:
            segfault()
        if problem.dtype is DType.BF16:
            os._exit(1)


class WrongWhenDeep(Sound):
    """In f32 and f16."""

    def after(self, call):
        if call.problem.k > 1000 and call.problem.dtype in (DType.F32, DType.F16):
            spoil(call)


class Slow(NumpyDevice):
    """Its kernel states no pace, and takes 20 ms a call."""

    def __init__(self, index=0):
        super().__init__(index, Sleeping())


class Sleeping(NumpyKernel):
    pace = Kernel.pace

    def launch(self, call, stream=None):
        time.sleep(0.02)
        super().launch(call)


class KnownToBeWrong(Wrong):
    def __init__(self, index=0):
        super().__init__(index)
        self.facts = replace(self.facts, versions={"planted": "1"})
        bug = KnownBug(
            title="an upstream slip",
            package="planted",
            backends=[self.type],
            kernel=lambda kernel: True,
            effect=WRONG,
            when="f16",
            trigger=lambda problem: problem.dtype is DType.F16,
            witness=lambda device: True,
        )
        known_bugs().append(bug)
