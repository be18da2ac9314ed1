"""Tells a kept finding that names no case through a slip from one that this run leaves out."""

import difflib
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

import pytest

from xconform.conformance.catalogue import catalogue
from xconform.conformance.engine.settings import Kept
from xconform.conformance.harness.worker.planning import Target
from xconform.devices import registry
from xconform.kernels import DType


def unchecked(kept: Sequence[Kept], chosen: Sequence[str], targets: Sequence[Target]) -> list[str]:
    """A note on each that is in none of the `chosen` cases.

    Raises `pytest.UsageError` for a pattern that no run could match.
    """
    notes = []
    for one in kept:
        for pattern in (x.strip().lower() for x in one.cases):
            if not any(fnmatchcase(id.lower(), pattern) for id in chosen):
                for slip in _slips(pattern, targets):
                    raise pytest.UsageError(f"{one.source} names no case: {slip}")
        if not any(map(one.is_for, chosen)):
            notes.append(f"Not checked: {one.source} is for {one.cases[0]}, which this run lacks.")
    return notes


def _slips(pattern: str, targets: Sequence[Target]) -> Iterator[str]:
    """A wildcard may span several parts of an id, so parts are told only up to the first `*`."""
    parts = pattern.split("/")
    own = [target for target in targets if parts[1:2] == [target.id]]
    kernels = [x.name for target in own for x in (*target.device.kernels(), *target.kernels)]
    devices = [*registry.names(), *(target.id for target in targets)]
    known = [
        ("requirement", list(catalogue())),
        ("device", [*devices, *(f"{name}-2" for name in devices)]),
        # Another job may have another user's kernel, and only its own device knows its kernels.
        ("kernel", kernels if own and ":" not in "".join(parts[2:3]) else None),
        ("dtype", list(map(str, DType))),
    ]
    if len(parts) > len(known) or (len(parts) < len(known) and "*" not in pattern):
        yield f"{pattern!r} is not REQUIREMENT/DEVICE/KERNEL/DTYPE"
    told = list(zip(parts, known, strict=False))
    if len(parts) < len(known):
        first = next((place for place, part in enumerate(parts) if "*" in part), 0)
        told = [*told[:first], (parts[first].partition("*")[0] + "*", known[first])]
    for part, (what, names) in told:
        if names is not None and not any(fnmatchcase(name.lower(), part) for name in names):
            nearest = difflib.get_close_matches(part, names, 1, cutoff=0)[0]
            yield f"there is no {what} {part!r}; the nearest is {nearest!r}"
