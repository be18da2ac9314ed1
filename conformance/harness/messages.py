"""What the process that runs the cases tells the one that records them."""

from __future__ import annotations

from msgspec import Struct

from xconform.reports.results import CaseRecord, DeviceRecord


class Plan(Struct):
    devices: list[DeviceRecord]
    requirements: dict[str, str]
    cases: dict[str, CaseRecord]
    """By pytest's node id."""


class Verdict(Struct):
    record: CaseRecord
    arithmetic: dict[str, bool | int] | None = None
    """What the case's kernel declares for its dtype."""
