"""What the requirements of this chapter share."""

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.verdicts import Unsupported

LARGE = (
    *([f"{side} >= {least}" for side in "MNK"] for least in (513, 1024)),
    ["M <= 32", "N >= 1024", "K >= 4096"],
)
"""Prefills and a decoding step, for which libraries have their fastest and least exact kernels."""


def require_reading(case: Case, measurement: str, reason: str) -> None:
    """Check the drawn problems. They make no pass unless one of them gave this measurement."""
    case.finish()
    if not (case.failures or measurement in case.measurements):
        raise Unsupported(reason)
