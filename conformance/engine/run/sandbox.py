"""Runs work that may crash or hang in a process of its own, which has the same device open."""

import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import Any

from threadpoolctl import threadpool_limits

from xconform.conformance.engine.run.blackbox import BlackBox, Deadline, Remains
from xconform.conformance.engine.run.room import FULL, is_shortage, touch
from xconform.conformance.engine.verdicts import (
    DeviceLost,
    NoSandbox,
    NotLaunched,
    NotRun,
    describe,
)
from xconform.devices import Device, registry
from xconform.devices.files import names_code
from xconform.devices.sharing import usable_cores
from xconform.devices.user_kernel import find_kernel
from xconform.kernels import Kernel

Opener = Callable[[], tuple[Device, Kernel]]

_SECONDS_TO_OPEN, _MOST_SPARES = 300, min(len(usable_cores()) // 4, 3)
_SLOW_IMPORTS = ("torch", "torch._dynamo", "executorch.runtime", "xconform.devices.torch_device")
CAN_FORK = sys.platform == "linux"
"""Windows cannot. On macOS a forked child cannot reach Metal's compiler, and may die in any of the
system's libraries."""


class _Process:
    def __init__(self, opener: Opener, inherits: bool) -> None:
        method = "fork" if inherits else "forkserver" if CAN_FORK else "spawn"
        context: Any = multiprocessing.get_context(method)
        if method == "forkserver":
            warm_up()
        self.folder = Path(tempfile.gettempdir(), f"xconform-{uuid.uuid4().hex}")
        self.line, theirs = context.Pipe()
        arguments = (theirs, self.folder.name, opener, inherits)
        self.process = context.Process(target=_serve, args=arguments, daemon=True)
        # Or the new process would run the caller's script again, which may have no guard.
        main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
        try:
            self.process.start()
        finally:
            sys.modules["__main__"] = main
        theirs.close()
        self.ready = False

    def wait(self, waiting: Callable[[], None]) -> None:
        """For its next answer, which is None or an exception."""
        while not self.line.poll(1):
            waiting()
        if objection := self.line.recv():
            raise objection

    def close(self) -> None:
        self.process.kill()
        self.process.join()
        self.line.close()
        shutil.rmtree(self.folder, ignore_errors=True)


class Sandbox:
    """The process starts with the first work, and again after each death.

    Opening a GPU takes seconds, so once deaths repeat, the next few processes start early.
    """

    def __init__(self, opener: Opener, inherits: bool) -> None:
        """`opener` runs in that process. Unless it `inherits` from this one, it gets a pickle."""
        self.opener, self.inherits = opener, inherits and CAN_FORK
        self.started, self.deaths = list[_Process](), 0

    @staticmethod
    def of(named: tuple[str, str] | None, device: Device, kernel: Kernel) -> "Sandbox":
        """`named` is the `--device` and `--kernel` that open both again, if any do."""
        if named:
            return Sandbox(partial(reopened, *named), inherits=False)
        return Sandbox(partial(tuple, (device, kernel)), inherits=True)  # type: ignore[arg-type]

    def run(
        self, seconds: float, waiting: Callable[[], None], work: Any, *arguments: Any
    ) -> Remains | None:
        """The `Remains` of the process, if it dies of `work(device, kernel, *arguments)`."""
        spares = 0 if self.inherits else min(self.deaths // 3, _MOST_SPARES)
        while len(self.started) <= spares:
            self.started.append(_Process(self.opener, self.inherits))
        own = self.started[0]
        with suppress(EOFError, OSError):
            try:
                if not own.ready:
                    own.wait(waiting)
            except (NoSandbox, NotRun):
                self.close()
                raise
            own.ready = True
            own.line.send((seconds, work, arguments))
            own.wait(waiting)
            return None
        own.process.join()
        files = {path.name: path.read_bytes() for path in own.folder.glob("*")}
        self.started.pop(0).close()
        self.deaths += 1
        remains = Remains({name: data.decode(errors="replace") for name, data in files.items()})
        if not own.ready:
            raise NotRun(f"a second process did not start: {remains.account()[0]}")
        return remains

    def close(self) -> None:
        while self.started:
            self.started.pop().close()


def warm_up() -> None:
    """Begin the process that sandboxes are forked from: importing takes seconds, a fork none."""
    if CAN_FORK:
        from multiprocessing import forkserver

        engine = "xconform.conformance.engine.explain.witnessing"
        forkserver.set_forkserver_preload(
            [*filter(sys.modules.get, _SLOW_IMPORTS), "ml_dtypes", engine]
        )
        with interrupts_blocked():
            forkserver.ensure_running()


@contextmanager
def interrupts_blocked() -> Iterator[None]:
    """A process that is started in here gets no Ctrl-C, and so prints no traceback as it imports.

    This process gets its own Ctrl-C afterwards. Windows cannot block a signal.
    """
    if sys.platform == "win32":
        yield
    else:
        resource_tracker.ensure_running()  # starting it would lift the block
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)


def reopened(device_name: str, kernel_name: str) -> tuple[Device, Kernel]:
    """As `--device` and `--kernel` name them."""
    device = registry.open_device(device_name)
    if names_code(kernel_name):
        return device, find_kernel(device, kernel_name)
    kernels = device.kernels()
    return device, next((kernel for kernel in kernels if kernel.name == kernel_name), kernels[0])


def _serve(line: Connection, folder: str, opener: Callable[[], Any], inherited: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it without a traceback
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])  # the fork server blocks it
    warnings.simplefilter("ignore")  # pytest is not there to gather them
    box = BlackBox(folder)
    with box.watching(Deadline(_SECONDS_TO_OPEN)):
        if inherited:
            threadpool_limits(1)  # a fork has none of the threads that OpenMP would wait for
        import_module("ml_dtypes")  # a spawned process would, in the few seconds that a hang gets
        try:
            device, kernel = opener()
            touch(device)
        except Exception as error:
            refused = NoSandbox(f"no second process can open the device: {describe(error)}")
            line.send(NotRun(FULL) if is_shortage(error) else refused)
            os._exit(0)
    with suppress(EOFError, ConnectionError):
        line.send(None)  # it is ready
        while True:
            seconds, work, arguments = line.recv()
            answer = None
            with box.watching(Deadline(seconds, per_problem=True)):
                try:
                    work(device, kernel, *arguments)
                except (NotRun, NotLaunched) as reason:
                    answer = reason
                except DeviceLost as lost:
                    box.leave(f"{lost}\nafter this the device answered no more")
            line.send(answer)
    box.close()
    os._exit(0)
