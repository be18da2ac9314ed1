"""Runs the work on one file in a process of its own, and says how it ended if it gave no answer."""

import multiprocessing
import os
import pickle
import pkgutil
import shutil
import signal
import sys
import tempfile
import threading
import time
import uuid
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import psutil

from xconform.conformance.batch.messages import LOADING, Answer, Request
from xconform.conformance.engine.run.blackbox import BlackBox, Remains
from xconform.conformance.engine.run.sandbox import CAN_FORK, interrupts_blocked

_WORK = "xconform.conformance.batch.work"
_POLL_SECONDS = 0.5
_TIMEOUTS_IN_ALL = 30  # for a file that keeps giving signs of life
# Each file has one core. Keeping freed blocks saves page faults.
_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    "PYTHONSAFEPATH": "1",  # or a kernel called numpy.py in the working folder would be imported
}


class Processes:
    """Where it is safe, they are forked from one that has imported torch and opened no device."""

    def __init__(self) -> None:
        for name, value in _ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        self._context: Any = multiprocessing.get_context("forkserver" if CAN_FORK else "spawn")
        if CAN_FORK:
            self._context.set_forkserver_preload(["xconform.conformance.batch.preloading"])
        self._starting = threading.Lock()
        self.stopped = False
        """Set it to end those that are running."""

    def run(self, work: str, request: Request) -> Answer:
        """`work` names a function of work.py, which this process does not import."""
        box = Path(tempfile.gettempdir(), f"xconform-{uuid.uuid4().hex}")
        line, theirs = self._context.Pipe(duplex=False)
        process = self._context.Process(target=_serve, args=(theirs, box.name, work, request))
        with self._starting, interrupts_blocked():
            process.start()
        theirs.close()
        try:
            hang = self._wait(process, line, box, request.timeout)
            with suppress(EOFError, OSError, pickle.UnpicklingError):
                if not hang and line.poll():
                    answer: Answer = line.recv()
                    return answer
            if hang and sys.platform != "win32":
                with suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGABRT)  # so that it writes down where it is
            process.join(2)
            files = {path.name: _end_of(path) for path in box.glob("*")}
            return _death(Remains(files), hang, process.exitcode)
        finally:
            _end(process)
            line.close()
            shutil.rmtree(box, ignore_errors=True)

    def _wait(self, process: Any, line: Connection, box: Path, timeout: float) -> str:
        """For an answer or a death. If neither comes, it returns the words for that."""
        began = latest = time.monotonic()
        seen = None
        while not (wait([line, process.sentinel], _POLL_SECONDS) or self.stopped):
            now = time.monotonic()
            if seen != (seen := _signs_of_life(process.pid, box)):
                latest = now
            if now > latest + timeout or now > began + _TIMEOUTS_IN_ALL * timeout:
                seconds = timeout if now > latest + timeout else _TIMEOUTS_IN_ALL * timeout
                return f"no answer after {seconds:g} s (--timeout sets the limit)"
        return "it was interrupted" if self.stopped else ""


def _signs_of_life(pid: int, box: Path) -> object:
    """These change with each problem, and while a compiler that it has started is at work."""
    signs: list[object] = []
    with suppress(OSError, psutil.Error):
        signs.append((box / "doing").stat().st_mtime_ns)
        signs += [(x.pid, x.cpu_times().user) for x in psutil.Process(pid).children(True)]
    return signs


def _end_of(path: Path) -> str:
    """A kernel may have printed gigabytes."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 2**16, 0))
        return file.read().decode(errors="replace")


def _death(remains: Remains, hang: str, status: int | None) -> Answer:
    how, *where = remains.account()
    if hang:
        how = hang
    elif not remains.files.get("fault") and status is not None:
        ending = f"exited with status {status}" if status >= 0 else f"got signal {-status}"
        how = f"the process {ending} before it had a verdict"
    note = remains.note
    if note.doing == LOADING or not remains.files.get("doing"):
        return Answer("error", "\n".join([f"while it was loaded, {how}", *where]))
    return Answer("fail", "\n".join([f"{note.doing}: {how}", *where]))


def _end(process: Any) -> None:
    """With all that it has started."""
    with suppress(OSError, psutil.Error):
        if sys.platform == "win32":
            for child in psutil.Process(process.pid).children(True):
                child.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.join()
    process.close()


def _serve(line: Connection, folder: str, work: str, request: Request) -> None:
    if sys.platform != "win32":
        os.setsid()
        threading.Thread(target=_end_with_the_command, daemon=True).start()
    box = BlackBox(folder)
    # Only the command writes to its output. The last words on stderr may explain a death.
    os.dup2(os.open(os.devnull, os.O_RDWR), 0)
    os.dup2(0, 1)
    os.dup2(os.open(box.folder / "stderr", os.O_WRONLY), 2)
    sys.argv[:] = [request.file]
    # torch builds by an extension's name, and many files give theirs the same.
    os.environ["TORCH_EXTENSIONS_DIR"] = str(request.builds)
    line.send(pkgutil.resolve_name(f"{_WORK}:answer")(work, request, box))
    os._exit(0)


def _end_with_the_command() -> None:
    if sys.platform != "win32" and (command := multiprocessing.parent_process()):
        command.join()
        os.killpg(0, signal.SIGKILL)
