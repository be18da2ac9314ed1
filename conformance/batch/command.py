"""Hands out the files, and prints a line for each."""

import hashlib
import json
import os
import re
import sys
import tempfile
from argparse import Namespace
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import NoReturn

from msgspec.structs import replace
from tqdm import tqdm

from xconform.conformance.batch.messages import Answer, Request
from xconform.conformance.batch.process import Processes
from xconform.devices.sharing import usable_cores
from xconform.reports.model.files import BadInput

_MOST_ON_A_GPU = 8  # each process has a context there, and they take turns
_LONGEST_REASON = 4000
_AGAIN = """\
# This script exits nonzero while the fault is there.
import subprocess, sys

command = [sys.executable, "-P", "-m", "xconform.conformance.cli"]
sys.exit(subprocess.call(command + {words!r}, cwd={cwd!r}))
"""


def judge(arguments: Namespace) -> bool:
    """Whether every file has passed."""
    passed = True
    with tempfile.TemporaryDirectory(prefix="xconform-", ignore_cleanup_errors=True) as scratch:
        requests = [
            _request(arguments, x, Path(scratch, str(i))) for i, x in enumerate(arguments.files)
        ]
        with closing(_answers(requests, arguments.jobs)) as answers:
            for request, answer in zip(requests, answers, strict=True):
                passed &= answer.verdict == "pass"
                tqdm.write(json.dumps(_line(request, answer)), sys.stdout)
                sys.stdout.flush()
    return passed


def _request(arguments: Namespace, file: str, builds: Path) -> Request:
    dtypes = tuple(name for text in arguments.dtype for name in text.split(","))
    folder = arguments.reproducers.absolute()
    device, against = arguments.device, arguments.against
    return Request(file, device, dtypes, against, arguments.seed, arguments.timeout, folder, builds)


def _answers(requests: list[Request], jobs: int | None) -> Generator[Answer, None, None]:
    """In the order of the requests. Timing waits until the device has nothing else to do."""
    processes, first = Processes(), requests[0]
    patient = replace(first, timeout=max(first.timeout, 300), builds=first.builds.with_name("own"))
    if (tried := processes.run("options", patient)).verdict != "pass":
        raise BadInput(tried.reason)
    cores = len(usable_cores())
    jobs = jobs or (cores if tried.reason == "cpu" else min(cores, _MOST_ON_A_GPU))
    pool = ThreadPoolExecutor(jobs)
    try:
        with _bar("checking", len(requests)) as bar:
            checks = [
                pool.submit(processes.run, "check", replace(x, against=None)) for x in requests
            ]
            for check in checks:
                check.add_done_callback(lambda _: bar.update())
            if not first.against:
                yield from (check.result() for check in checks)
                return
            answers = [check.result() for check in checks]
        with _bar("timing", sum(answer.verdict == "pass" for answer in answers)) as bar:
            for request, answer in zip(requests, answers, strict=True):
                if answer.verdict == "pass":
                    timed = processes.run("time", request)
                    answer = replace(timed, reason=timed.reason or answer.reason)
                    bar.update()
                yield answer
    finally:
        processes.stopped = True
        pool.shutdown(cancel_futures=True)


def _bar(doing: str, total: int) -> "tqdm[NoReturn]":
    return tqdm(desc=doing, total=total, unit="file", leave=False, disable=None)


def _line(request: Request, answer: Answer) -> dict[str, object]:
    line: dict[str, object] = {"file": request.file, "verdict": answer.verdict}
    line |= {"reason": answer.reason[:_LONGEST_REASON], "reproducer": answer.reproducer}
    if answer.verdict == "fail" and not answer.reproducer:
        with suppress(OSError):  # the verdict matters more than its script
            line["reproducer"] = str(_script_that_judges_again(request))
    if request.against:
        line |= {"speed": answer.speed, "timings": answer.timings}
    return line


def _script_that_judges_again(request: Request) -> Path:
    """For a fault that no one problem shows, or that has ended the process."""
    options = {"device": request.device, "seed": request.seed, "timeout": request.timeout}
    options |= {"dtype": ",".join(request.dtypes), "against": request.against}
    options |= {"reproducers": request.reproducers}
    words = ["judge", *(f"--{name}={x}" for name, x in options.items() if x), "--", request.file]
    text = _AGAIN.format(words=words, cwd=os.getcwd()).encode()
    stem = re.sub(r"\W+", "_", Path(request.file).name, flags=re.ASCII)[:100]
    path = request.reproducers / f"judge_{stem}_{hashlib.sha256(text).hexdigest()[:8]}.py"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text)
    return path
