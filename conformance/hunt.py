"""`xconform hunt`: runs of the suite, each with a fresh seed, until the time is up."""

import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from msgspec.structs import replace

from xconform.reports.gate import judging, junit, markdown, terminal
from xconform.reports.gate.baseline import Baseline
from xconform.reports.gate.changes import Kind, counted
from xconform.reports.model import files, kept
from xconform.reports.model.files import BadInput
from xconform.reports.model.results import FORMAT, Results
from xconform.reports.model.rounds import joined

_PROGRESS_SECONDS, _SECONDS_TO_END = 10, 20


class Hunt:
    def __init__(self, arguments: Namespace, words: Sequence[str]) -> None:
        """`words` are passed on to each run."""
        self.arguments, self.path = arguments, arguments.results
        if self.path:
            files.set_aside(self.path, Results(format=FORMAT, complete=False, devices=[], cases=[]))
        if not 0 < arguments.minutes <= 10**6:
            raise BadInput("--minutes must be over 0 and at most 1000000")
        self.baseline, self.began = Baseline.named(arguments.baseline), time.time()
        self.until = self.began + 60 * arguments.minutes
        self.words = ["-m", "gemm or tolerance", *words, f"--until={self.until}"]
        self.words += [f"--baseline={text}" for text in arguments.baseline]
        if arguments.keep:
            kept.add(arguments.keep, [])
            self.words.append(f"--keep={arguments.keep}")
        self.done: list[Results] = []
        self.told: set[str] = set()
        self.interrupted = False

    def run(self) -> int:
        """The exit code."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(self, "interrupted", True))
        first = secrets.randbelow(10**9) if self.arguments.seed is None else self.arguments.seed
        with tempfile.TemporaryDirectory(prefix="xconform-hunt-") as folder:
            for seed in count(first):
                path, log = Path(folder, f"{seed}.json"), Path(folder, "log")
                status = self._round(seed, path, log)
                latest = self._so_far(path)
                if not (latest or self.interrupted):
                    print(terminal.inert(log.read_text(errors="replace")), end="")
                    if not self.done:
                        return status or 1
                self.done = [self._show(latest)] if latest else self.done
                if not (latest and latest.complete) or self.interrupted or time.time() > self.until:
                    break
        if not self.done:
            return 2
        red = self._conclude(whole=bool(latest and latest.complete) and not self.interrupted)
        return 2 if self.interrupted else int(red)

    def _round(self, seed: int, path: Path, log: Path) -> int:
        command = [sys.executable, "-m", "xconform.conformance.cli", "run", *self.words]
        with log.open("wb") as output:
            process = subprocess.Popen(
                [*command, f"--seed={seed}", f"--results={path}"],
                stdout=output,
                stderr=subprocess.STDOUT,
                env={**os.environ, "GITHUB_STEP_SUMMARY": ""},
                start_new_session=True,
            )
        due = time.time() + _PROGRESS_SECONDS
        while process.poll() is None and not self.interrupted:
            time.sleep(0.1)
            if time.time() > due and (latest := self._so_far(path)):
                self._show(latest)
                due = time.time() + _PROGRESS_SECONDS
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            if process.poll() is None and hasattr(os, "killpg"):  # on Windows it has the Ctrl-C too
                os.killpg(process.pid, signal.SIGINT)
            process.wait(_SECONDS_TO_END)
        process.kill()  # its journal has all that it has finished
        return process.wait()

    def _so_far(self, path: Path) -> Results | None:
        with suppress(BadInput):
            return run if (run := files.load(path)).cases else None
        return None

    def _show(self, latest: Results) -> Results:
        """Tell what is new, and save all that there is, as results that are not yet complete."""
        results = joined([*self.done, latest], self.arguments.seed or 0)
        found = judging.judge([results], self.baseline)
        new = [change for change in found.changes if change.kind is Kind.FAILURE]
        lines = [f"NEW    {change.subject}" for change in new if change.subject not in self.told]
        self.told |= {change.subject for change in new}
        minutes, seconds = divmod(int(time.time() - self.began), 60)
        lines.append(
            f"{minutes:3}:{seconds:02}  seed {latest.seed}: {terminal.work(results.cases)} so far; "
            f"{counted(len(new), 'new finding')}, {len(results.findings) - len(new)} known"
        )
        print(terminal.inert("\n".join(map(terminal.wrap, lines))), flush=True)
        if self.arguments.keep:
            kept.add(self.arguments.keep, [change.finding for change in new if change.finding])
        if self.path:
            files.save(results, self.path)
        return results

    def _conclude(self, whole: bool) -> bool:
        arguments, results = self.arguments, replace(self.done[0], complete=whole)
        results.unselected = [*results.unselected, *results.unreached]
        found = judging.judge([results], self.baseline)
        if self.path:
            files.save(results, self.path)
            files.earlier_of(self.path).unlink(missing_ok=True)
        advice = terminal.next_steps(found, [self.path] if self.path else [], arguments.baseline)
        verdict = terminal.verdict(found, results.cases, advice, arguments.verbose)
        print(terminal.inert(f"\n{terminal.overview(results)}\n\n{verdict}"))
        markdown.add_to_step_summary(found, results.cases)
        if arguments.junitxml:
            files.write(arguments.junitxml, junit.report(results, found, verdict))
        return bool(found.reasons())
