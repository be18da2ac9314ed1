"""The least ratio that each requirement accepts, and the TOML file that changes them."""

import difflib
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xconform.devices import registry
from xconform.reports.model import files, toml

# docs/performance.md gives the reason for each.
DEFAULTS = {
    "ceiling": 0.2,
    "reference": 0.5,
    "reduced-precision": 1.25,
    "tf32": 0.9,
    "fast-path": 1.0,
    "equivalent": 0.6,
    "similar": 0.45,
    "way-round": 0.25,
    "bandwidth": 0.02,
    "launch": 0.15,
    "parts": 0.2,
}
_LARGEST_FILE = 2**20


@dataclass(frozen=True)
class Thresholds:
    """What a file sets."""

    general: Mapping[str, float]
    by_device: Mapping[str, Mapping[str, float]]


def threshold(name: str, device_type: str, path: Path | None) -> float:
    given = read_thresholds(path) if path else Thresholds({}, {})
    return {**DEFAULTS, **given.general, **given.by_device.get(device_type, {})}[name]


def read_thresholds(path: Path) -> Thresholds:
    """Raises `BadInput`."""
    path = Path(os.path.expanduser(path))
    text = files.read(path, _LARGEST_FILE)
    with files.blaming(path, "is not a thresholds file"):
        if not path.is_file():
            raise ValueError("each worker reads it again, so it cannot be a pipe")
        found = toml.loads(text)
        tables = {name: table for name, table in found.items() if isinstance(table, dict)}
        general = {key: value for key, value in found.items() if key not in tables}
        _refuse_duplicates(tables, str.lower)
        by_device = {name.lower(): _checked(table) for name, table in tables.items()}
        return Thresholds(_checked(general), by_device)


def check_devices(path: Path, in_run: Iterable[str]) -> None:
    """Raises `BadInput` for a table that is for no device. `in_run` are the run's device types."""
    tables = read_thresholds(path).by_device
    known = {*in_run, *registry.BUILT_IN, *registry.OTHER_TORCH_TYPES}
    if not known.issuperset(tables):  # only then, since this imports torch and every plugin
        known.update(registry.installed_types())
    for name in tables:
        if name not in known:
            (nearest,) = difflib.get_close_matches(name[:40], known, n=1, cutoff=0)
            raise files.BadInput(
                f"{path} has a table for the unknown device {name[:40]!r}; "
                f"the nearest is {nearest!r}, of {', '.join(sorted(known))}"
            )


def _checked(table: Mapping[str, Any]) -> dict[str, float]:
    _refuse_duplicates(table, _threshold_name)
    checked = {}
    for key, value in table.items():
        name = _threshold_name(key)
        if name not in DEFAULTS:
            raise ValueError(f"unknown threshold {key!r}; choose from {', '.join(DEFAULTS)}")
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        if not (is_number and 0 <= value <= sys.float_info.max):
            raise ValueError(f"{key} must be a number, 0 or more")
        checked[name] = float(value)
    return checked


def _threshold_name(key: str) -> str:
    return key.lower().replace("_", "-")


def _refuse_duplicates(keys: Iterable[str], normalised: Callable[[str], str]) -> None:
    """TOML takes two spellings of a name for two keys, of which one would be lost here."""
    spellings: dict[str, str] = {}
    for key in keys:
        first = spellings.setdefault(normalised(key), key)
        if first != key:
            raise ValueError(f"{first!r} and {key!r} are the same name; keep one of them")
