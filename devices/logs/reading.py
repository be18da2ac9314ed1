"""Tells what kind of file `--shape` names, and counts the calls of each product in it."""

import gzip
import io
import json
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec

from xconform.devices.logs import cublaslt, hipblaslt, onednn, profiler
from xconform.devices.logs.products import CUT_SHORT, Unusable
from xconform.kernels import recorded
from xconform.kernels.recorded import Entry

LARGEST_FILE = 2**31  # bytes, or characters once it is unzipped
MOST_PRODUCTS = 20_000
_CHUNK = 2**20  # characters
_MOST_REASONS, _REASONS_TOLD, _LONGEST_REASON = 100, 3, 120
_RECORDING = re.compile(r'\s*\{(\s*"(format|others)"|.*"gemms"\s*:)', re.DOTALL)
_NOTHING = (
    "is not a recording of GEMMs, a profiler's trace, or a log with a GEMM in it from "
    "CUBLASLT_LOG_LEVEL=2, HIPBLASLT_LOG_MASK=32 or ONEDNN_VERBOSE=1"
)

Parse = Callable[[str], list[Entry]]


class Workload(msgspec.Struct):
    calls: list[tuple[Entry, int]]
    notes: list[str] = []
    """What the file holds of products that are not among them."""


def read(path: Path) -> Workload:
    """A `ValueError` names the file."""
    try:
        with path.open("rb") as file:
            if path.stat().st_size > LARGEST_FILE:
                raise ValueError(f"{path} is past the limit of 2 GiB")
            chunks = _chunks(file, path)
            head = next(chunks, "")
            chunks = chain([head], chunks)
            if _RECORDING.match(head):
                return _recording(chunks, path)
            if events := profiler.EVENTS.search(head):
                return _trace(chain([head[events.end() :]], islice(chunks, 1, None)), path)
            return _log(chunks, path)
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise ValueError(f"{path} cannot be read: {reason}") from None


def _chunks(file: Any, path: Path) -> Iterator[str]:
    if file.peek(2).startswith(b"\x1f\x8b"):
        file = gzip.GzipFile(fileobj=file)
    encoding = json.detect_encoding(file.peek(4)[:4])  # by the BOM, for any text
    with io.TextIOWrapper(file, encoding, errors="replace") as text:
        for _ in range(LARGEST_FILE // _CHUNK + 1):
            if not (chunk := text.read(_CHUNK)):
                return
            yield chunk
    raise ValueError(f"{path} is past the limit of 2 GiB")


def _recording(chunks: Iterable[str], path: Path) -> Workload:
    text = "".join(islice(chunks, recorded.LARGEST_FILE // _CHUNK + 1))
    return Workload(list(recorded.calls_in(text, path).items()))


def _log(chunks: Iterable[str], path: Path) -> Workload:
    tally = _Tally(path)
    for lines in _whole_lines(chunks):
        for library in (cublaslt, hipblaslt, onednn):
            for call, count in Counter(library.calls(lines)).items():
                tally.add(library.parse, call, count)
    return tally.workload()


def _whole_lines(chunks: Iterable[str]) -> Iterator[str]:
    rest = ""
    for chunk in chunks:
        lines, newline, rest = (rest + chunk).rpartition("\n")
        if not newline:  # a line as long as a chunk is let go, so that memory stays bounded
            lines, rest = rest, ""
        yield lines
    yield rest


def _trace(chunks: Iterable[str], path: Path) -> Workload:
    tally = _Tally(path)
    try:
        for call in profiler.calls(chunks):
            tally.add(profiler.parse, call, 1)
    except profiler.Broken:
        broken = f"{path} is cut short or stops being JSON"
        if not tally.used and not tally.unusable:
            raise ValueError(f"{broken} before its first GEMM") from None
        tally.notes.append(f"{broken}: only the events before that were read.")
    return tally.workload()


class _Tally:
    def __init__(self, path: Path) -> None:
        self.path, self.used = path, 0
        self.calls: Counter[Entry] = Counter()
        self.unusable: Counter[str] = Counter()
        self.notes: list[str] = []
        self._parsed = lru_cache(MOST_PRODUCTS)(_parsed)

    def add(self, parse: Parse, call: str, count: int) -> None:
        entries, reason = self._parsed(parse, call)
        if reason:
            has_room = reason in self.unusable or len(self.unusable) < _MOST_REASONS
            self.unusable[reason if has_room else "other reasons"] += count
            return
        self.used += count
        for entry in entries:
            self.calls[entry] += count
        if len(self.calls) > MOST_PRODUCTS:
            raise ValueError(f"{self.path} is past the limit of {MOST_PRODUCTS:,} distinct GEMMs")

    def workload(self) -> Workload:
        commonest = self.unusable.most_common(_REASONS_TOLD)
        reasons = [f"{reason} ({count:,})" for reason, count in commonest]
        if rest := self.unusable.total() - sum(count for _, count in commonest):
            reasons.append(f"other reasons ({rest:,})")
        told = "; ".join(reasons)
        if not self.used:
            why = f"has no GEMM that can be used: {told}" if told else _NOTHING
            raise ValueError(f"{self.path} {why}")
        if lost := self.unusable.total():
            self.notes.append(
                f"Left out: {lost:,} of the {lost + self.used:,} calls in {self.path}: {told}."
            )
        return Workload(list(self.calls.items()), self.notes)


def _parsed(parse: Parse, call: str) -> tuple[list[Entry], str]:
    """The products of a call, or why it has none."""
    try:
        entries = parse(call)
        # Negative strides and the like are refused as they are in a recording.
        entries = msgspec.json.decode(msgspec.json.encode(entries), type=list[Entry])
        for entry in entries:
            recorded.product_of(entry)
    except Unusable as reason:
        return [], "".join(filter(str.isprintable, str(reason)[:_LONGEST_REASON]))
    except recorded.TooLarge:
        return [], "an operand is past the limit of 2^28 elements"
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return [], CUT_SHORT
    return entries, ""
