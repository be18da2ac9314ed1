"""What a process keeps on its disk so that its death can be explained, and its watchdog."""

import faulthandler
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import msgspec
from msgspec import Struct

from xconform import kernels
from xconform.kernels.progress import WATCHDOGS

_ENGINE, _KERNELS = Path(__file__).resolve().parents[1], Path(kernels.__file__).resolve().parent
_OWN_WORK = (*(_ENGINE / x for x in ("space", "plan", "judge")), _KERNELS, _KERNELS / "operations")

# Run by execnet on the dead worker's host, which may not be ours.
SALVAGE = """
import pathlib, shutil, tempfile
folder = pathlib.Path(tempfile.gettempdir(), channel.receive())
found = {}
for path in folder.glob("*"):
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 4096, 0) if path.name == "stderr" else 0)
        found[path.name] = file.read().decode(errors="replace")
shutil.rmtree(folder, ignore_errors=True)
channel.send(found)
"""


def folder_name(workerinput: Mapping[str, Any]) -> str:
    return f"xconform-{workerinput['testrunuid']}-{workerinput['workerid']}"


class Note(Struct):
    doing: str = ""
    running: bytes = b""
    """The problem's line, pickled."""
    failed: list[int] = []
    """The first problem that has failed so far, which an accepted crash must not hide."""
    prefix: int | None = None
    seconds: float = 0.0
    """Since the case began."""


@dataclass(frozen=True)
class Deadline:
    seconds: float
    per_problem: bool = False
    """Whether each new problem starts the clock again, as does any other `progress`."""


class BlackBox:
    def __init__(self, name: str) -> None:
        self.folder = Path(tempfile.gettempdir(), name)
        self.folder.mkdir(mode=0o700)
        self._doing, self._fault, self._stderr = (
            (self.folder / name).open("w+b", buffering=0) for name in ("doing", "fault", "stderr")
        )
        self._deadline: Deadline | None = None
        self._armed = 0.0
        faulthandler.enable(self._fault, all_threads=False)
        WATCHDOGS[:] = [self._restart]  # a fork has its parent's

    def note(self, note: Note) -> None:
        """Say what is about to run. This is called for every problem, so it is one write."""
        self._doing.seek(0)
        self._doing.write(msgspec.json.encode(note) + b"\n")
        self._restart()

    def _restart(self) -> None:
        # Arming starts a thread, so it is done at most once a second.
        if self._deadline and self._deadline.per_problem and time.monotonic() > self._armed + 1:
            self._arm(self._deadline)

    def _arm(self, deadline: Deadline) -> None:
        # This timer needs no GIL, so it ends a hang inside C too.
        self._deadline, self._armed = deadline, time.monotonic()
        faulthandler.dump_traceback_later(deadline.seconds, file=self._fault, exit=True)

    @contextmanager
    def watching(self, deadline: Deadline) -> Iterator[None]:
        """End the process at the deadline, and keep what a backend prints as it dies."""
        self.note(Note())
        self._arm(deadline)
        stderr = os.dup(2)
        os.dup2(self._stderr.fileno(), 2)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()
            self._deadline = None
            os.dup2(stderr, 2)
            self._stderr.seek(0)
            with open(stderr, "wb") as passed_on:
                shutil.copyfileobj(self._stderr, passed_on)
            self._stderr.seek(0)
            self._stderr.truncate()

    def leave(self, why: str) -> NoReturn:
        """End a process whose device is lost. Any later, xdist would blame the next case."""
        (self.folder / "lost").write_text(why, "utf-8")
        os._exit(1)

    def close(self) -> None:
        faulthandler.disable()
        WATCHDOGS.clear()
        for file in (self._doing, self._fault, self._stderr):
            file.close()
        with suppress(OSError):
            shutil.rmtree(self.folder)


@dataclass(frozen=True)
class Remains:
    """The files of a dead worker's black box, by name. None came if its host is gone."""

    files: Mapping[str, str]

    @property
    def note(self) -> Note:
        line = self.files.get("doing", "").partition("\n")[0]  # a longer note's end may follow
        return msgspec.json.decode(line or "{}", type=Note)

    @property
    def timeout(self) -> float | None:
        """The seconds after which the watchdog ended the process, if it did."""
        found = re.search(r"^Timeout \((\d+):(\d+):([\d.]+)\)", self.files.get("fault", ""), re.M)
        return int(found[1]) * 3600 + int(found[2]) * 60 + float(found[3]) if found else None

    @property
    def overdue(self) -> str:
        """If a limit on a whole case ended one that was still getting on, the message for that."""
        if not self.timeout or (self.note.seconds < self.timeout / 2 and not self._in_own_work):
            return ""
        return f"it was still checking problems after {self.timeout:g} s (--case-timeout)"

    @property
    def _frames(self) -> list[tuple[str, str, str]]:
        """The file, line and function of each call in the main thread, the innermost first."""
        main = re.split("hread 0x", self.files.get("fault", ""))[-1]
        return re.findall(r'File "(.*)", line (\d+) in (.*)', main)

    @property
    def _in_own_work(self) -> bool:
        """Whether the suite was drawing problems or working out an answer, and no backend ran."""
        files = (Path(file) for file, _, _ in self._frames)
        caller = next((file for file in files if "numpy" not in file.parts), None)
        return bool(caller and caller.resolve().parent in _OWN_WORK)

    def account(self) -> list[str]:
        """How the process ended, where it was, and its last words."""
        fault = self.files.get("fault", "")
        if self.timeout:
            lines = [f"no answer after {self.timeout:g} s (--case-timeout sets the limit)"]
        elif fatal := re.search(r"(?:Fatal Python error|fatal exception): (.*)", fault):
            lines = [f"the process died: {fatal[1].strip()}"]
        else:
            lines = ["the process ended: it called exit, was killed, or ran out of memory"]
        frames = self._frames[:3]
        lines += [f"in {name.strip()} at {Path(file).name}:{n}" for file, n, name in frames]
        lines += [f"problem {number} had failed before that" for number in self.note.failed]
        said = self.files.get("stderr", "").strip().splitlines()[-4:]
        return lines + [f"stderr: {line[:300]}" for line in said]
