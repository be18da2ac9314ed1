"""What the process that runs the cases tells the one that records them."""

import pytest
from msgspec import Struct

from xconform.reports.model.results import CaseRecord, DeviceRecord

LINE = "xconform_line"
"""The key in `workerinput` of an execnet channel. The plan goes up it. Before each case an answer
comes down."""
WORKLOADS = "xconform_workloads"
"""The key in `workerinput` of what the files of `--shape` hold. A log may take seconds to read."""
VERDICT = "xconform_verdict"
"""The attribute of a test report that holds the verdict. xdist passes it on, from any host."""
RERUN: str = "rerun"
"""The outcome of a report whose case ended its worker, and is about to run in another."""
_NOTES = pytest.StashKey[list[str]]()


class Plan(Struct):
    devices: list[DeviceRecord]
    requirements: dict[str, str]
    cases: dict[str, CaseRecord]
    """By pytest's node id."""
    repeats: dict[str, str]
    """By node id too: a case that crashes cannot tell its own."""
    unselected: list[str]
    notes: list[str]


class Answer(Struct):
    why_not: str = ""
    """Empty if the case is to run."""
    wary: bool = False
    """Its kernel has ended several workers."""
    deaths: list[dict[str, str]] = []
    """The black boxes of the workers that this very case has ended."""


def notes(config: pytest.Config) -> list[str]:
    """What the run leaves out, and why. A plugin appends to it, until collection has ended."""
    return config.stash.setdefault(_NOTES, [])
