"""The least ratio that each requirement accepts, and the TOML file that changes them."""

import os
import tomllib
from collections.abc import Mapping
from math import inf
from pathlib import Path

from xconform.reports.model import files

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
_EVERY_DEVICE = ""
_LARGEST_FILE = 2**20


def threshold(name: str, device_type: str, path: Path | None) -> float:
    tables = read_thresholds(path) if path else {}
    return {**DEFAULTS, **tables.get(_EVERY_DEVICE, {}), **tables.get(device_type, {})}[name]


def read_thresholds(path: Path) -> dict[str, dict[str, float]]:
    """By device type, with the keys outside any table under "". Raises `BadInput`."""
    text = files.read(Path(os.path.expanduser(path)), _LARGEST_FILE)
    with files.blaming(path, "is not a thresholds file"):
        found = tomllib.loads(text)
        tables = {name.lower(): table for name, table in found.items() if isinstance(table, dict)}
        tables[_EVERY_DEVICE] = {k: v for k, v in found.items() if not isinstance(v, dict)}
        return {name: _checked(table) for name, table in tables.items()}


def _checked(table: Mapping[str, object]) -> dict[str, float]:
    checked = {}
    for key, value in table.items():
        name = key.lower().replace("_", "-")
        if name not in DEFAULTS:
            raise ValueError(f"unknown threshold {key!r}; choose from {', '.join(DEFAULTS)}")
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < inf:
            raise ValueError(f"{key} must be a number, 0 or more")
        checked[name] = float(value)
    return checked
