"""Reads and writes results files, and the journal that a run keeps beside one."""

import difflib
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from xconform.reports.model.conditions import DIMENSIONS, span_of
from xconform.reports.model.findings import gathered
from xconform.reports.model.migration import migrate_results
from xconform.reports.model.results import (
    FORMAT,
    CaseRecord,
    Coverage,
    DeviceRecord,
    Finding,
    Limits,
    Results,
)

LARGEST_RESULTS = 256 * 2**20


class BadInput(Exception):
    """A file or argument that cannot be used. The message is one line that names the cause."""

    def __init__(self, message: str) -> None:
        line = "".join(c if c.isprintable() else " " for c in message[:600])
        super().__init__(line + "..." * (len(message) > 600))


class Verdict(Struct):
    """A finished case, and a line of the journal."""

    record: CaseRecord
    arithmetic: dict[str, bool | int] | None = None
    """What the case's kernel declares for its dtype."""
    capabilities: dict[str, Limits] = {}
    prefix: int | None = None
    """The `--problems` that repeats it."""
    findings: list[Finding] = []
    after: list[str] = []
    """The cases that a repeat of it needs too."""
    coverage: dict[str, list[Coverage]] = {}
    """By operation."""
    declined: dict[str, dict[str, str]] = {}
    """By operation/dtype."""

    def declare(self, devices: Iterable[DeviceRecord]) -> None:
        """Enter the declarations in the record of its device."""
        case = self.record
        for device in devices:
            kernel = device.kernels.get(case.kernel or "") if device.id == case.device else None
            if kernel:
                kernel.decline(self.declined)
            if kernel and case.dtype and self.arithmetic:
                kernel.arithmetic[case.dtype] = self.arithmetic
                kernel.capabilities |= {
                    f"{op}/{case.dtype}": x for op, x in self.capabilities.items()
                }
                kernel.cover({f"{op}/{case.dtype}": x for op, x in self.coverage.items()})


class Journal:
    """`FILE.partial`: the plan, then a line for each finished case. It outlives a killed run."""

    def __init__(self, plan: Results, results_path: Path) -> None:
        self.path = journal_of(results_path)
        write(self.path, _encode(plan))
        save(plan, results_path)  # an earlier run's file must not pass for this one's

    def add(self, verdict: Verdict) -> None:
        with blaming(self.path, "cannot be written"), self.path.open("ab") as file:
            file.write(_encode(verdict))


def journal_of(path: Path) -> Path:
    return path.with_name(path.name + ".partial")


def earlier_of(path: Path) -> Path:
    return path.with_name(path.name + ".earlier")


def set_aside(path: Path, stub: Results) -> None:
    """Put `stub` in the place of an earlier run's results, which must not pass for this run's."""
    check_writable(path)
    with suppress(BadInput):
        if not load(path).cases:  # a stub already, in front of the results that matter
            return
    if path.exists():
        with blaming(path, "cannot be moved"):
            path.resolve().replace(earlier_of(path))
        note = f"The run ended before it began. Earlier results are in {earlier_of(path).name}."
        save(replace(stub, notes=[note]), path)


def load(path: Path) -> Results:
    """A results file, or what its journal holds if the run was killed. Raises `BadInput`."""
    if path.suffix == ".partial":
        return _load_journal(path)
    text = read(path, LARGEST_RESULTS)
    with blaming(path, "is not a results file"):
        results = _checked(_decode(path, text))
    if not results.complete and journal_of(path).exists():
        journal = _load_journal(journal_of(path))
        return journal if journal.date == results.date else results
    return results


def save(results: Results, path: Path) -> None:
    write(path, _encode(results))


def read(path: Path, limit: int) -> str:
    """The text of a file of at most `limit` bytes."""
    with blaming(path, "cannot be read"), path.open("rb") as file:
        # A pipe has no size, so the read is bounded too.
        if path.stat().st_size > limit or len(data := file.read(limit + 1)) > limit:
            raise BadInput(f"{path} is larger than the limit of {limit // 2**20} MiB")
        return data.decode("utf-8-sig")


def write(path: Path, data: bytes) -> None:
    """Replace a file, so that a reader sees all of the old one or all of the new."""
    with _draft(path) as draft:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path.resolve())


def check_writable(path: Path) -> None:
    """Raise the `BadInput` that `write` would, and leave the file as it is."""
    with _draft(path) as draft:
        draft.touch()


@contextmanager
def _draft(path: Path) -> Iterator[Path]:
    with blaming(path, "cannot be written"):
        if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
            raise OSError("it is read-only" if path.is_file() else "it is not a regular file")
        draft = path.resolve().with_name(f".{path.name}.{os.getpid()}")
        try:
            yield draft
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def blaming(path: Path, fault: str) -> Iterator[None]:
    """Turn what goes wrong with a file into one line that names it."""
    try:
        yield
    except OSError as error:
        raise BadInput(f"{path} {fault}: {error.strerror or error}") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path} {fault}: it is not UTF-8 text") from None
    except RecursionError:
        raise BadInput(f"{path} {fault}: it is nested too deeply") from None
    except (ValueError, msgspec.DecodeError) as error:
        raise BadInput(f"{path} {fault}: {error}") from None


def check_format(path: Path, found: object) -> None:
    if isinstance(found, int) and found > FORMAT:
        raise BadInput(f"{path} has format {found}, newer than format {FORMAT}: upgrade xconform")
    if found not in range(1, FORMAT + 1):
        raise ValueError(f"its `format` must be from 1 to {FORMAT}")


def _encode(value: Struct) -> bytes:
    return msgspec.json.encode(value) + b"\n"


def _decode(path: Path, text: str) -> Results:
    top = msgspec.json.decode(text, type=dict[str, Raw])
    check_format(path, msgspec.json.decode(top.get("format", b"null"), type=int | None))
    _refuse_misspelt(top, Results)
    results = msgspec.json.decode(text, type=Results)
    for name, model in (("devices", DeviceRecord), ("cases", CaseRecord)):
        rows = msgspec.json.decode(top[name], type=list[dict[str, Raw]])
        _refuse_misspelt(set().union(*rows), model)
    return results


def _refuse_misspelt(keys: Iterable[str], model: type[Struct]) -> None:
    """Other keys are passed over: a later xconform may add some within this format."""
    fields = model.__struct_fields__
    for key in set(keys).difference(fields):
        if near := difflib.get_close_matches(key[:40].lower(), fields, 1, cutoff=0.75):
            raise ValueError(f"unknown key {key!r}; did you mean {near[0]!r}?")


def _checked(results: Results) -> Results:
    for kind, rows in (("case", results.cases), ("device", results.devices)):
        for id, count in Counter(row.id for row in rows).most_common(1):
            if count > 1:
                raise ValueError(f"it has {kind} {id!r} {count} times")
    if strays := {case.device for case in results.cases} - {d.id for d in results.devices}:
        raise ValueError(f"it has cases of {min(strays)!r}, which is not among its devices")
    for when in {one.when for case in results.cases for one in case.findings}:
        list(map(span_of, when))
    failures = (x for case in results.cases for one in case.findings for x in one.failures)
    if any(len(failure.sizes) not in (0, len(DIMENSIONS)) for failure in failures):
        raise ValueError("the `sizes` of a failure are not M, N, K and the batch")
    if results.shard and not 1 <= results.shard[0] <= results.shard[1] <= 10_000:
        raise ValueError("its `shard` is not [I, N] with 1 <= I <= N <= 10000")
    if results.format < FORMAT:
        migrate_results(results)
    return results


def _load_journal(path: Path) -> Results:
    # What follows the last newline is nothing, or a line that the kill cut off.
    plan, *lines = read(path, LARGEST_RESULTS).split("\n")
    with blaming(path, "is not the journal of a run"):
        results = _decode(path, plan)
        cases = {case.id: case for case in results.cases}
        for line in filter(str.strip, lines[:-1]):
            verdict = msgspec.json.decode(line, type=Verdict)
            cases[verdict.record.id] = verdict.record
            verdict.declare(results.devices)
            results.findings += verdict.findings
        results.cases, results.complete = list(cases.values()), False
        results.findings = gathered(results.findings, results.cases)
        return _checked(results)
