"""Says which elements of a result are wrong, and how."""

from collections.abc import Sequence

import numpy as np

from xconform.conformance.engine.verdicts import Failure
from xconform.kernels import DType
from xconform.kernels.dtypes import Array, bits, widen
from xconform.kernels.numbers import poison
from xconform.reports.model.effects import ANYWHERE


def assert_equal(got: Array, expected: Array, allowed: Array | float = 0.0) -> None:
    """Every element is the expected one, or within `allowed`. NaN equals NaN, and -0 equals 0."""
    if np.any(allowed):
        with np.errstate(invalid="ignore"):
            is_near = np.abs(expected - widen(got)) <= allowed
        is_near |= np.isinf(allowed) & np.isfinite(expected)
        expected = np.where(is_near, widen(got), expected)
    wide = got if got.itemsize > 2 else widen(got, expected.dtype.type)
    wrong = wide != expected
    if wrong.any() and (wrong := wrong & ~(np.isnan(wide) & np.isnan(expected))).any():
        first = first_of(wrong)
        limit = np.broadcast_to(allowed, wrong.shape)[first]
        how = f"within {limit:.2g}" if limit else "exactly"
        raise Failure(
            f"{where_wrong(got, wrong)}\n"
            f"out{list(first)} = {wide[first]:.17g}, expected {expected[first]:.17g} {how}",
            widen(expected),
            shows=_symptoms(got, wrong),
        )


def _symptoms(got: Array, wrong: Array) -> list[str]:
    values, grid = got[wrong], wrong.reshape(-1, *np.atleast_2d(wrong).shape[-2:])
    unwritten, nan = _is_poison(values), np.isnan(widen(values))
    places = (grid[:, -1], grid[:, :-1], grid[..., -1], grid[..., :-1])
    kinds = {"unwritten": unwritten, "NaN": nan & ~unwritten, "wrong numbers": ~(nan | unwritten)}
    kinds |= zip(ANYWHERE, places, strict=True)
    return [kind for kind, elements in kinds.items() if elements.any()]


def _is_poison(values: Array) -> Array:
    dtype = next(dtype for dtype in DType if dtype.numpy == values.dtype)
    return np.asarray(bits(values) == bits(poison(dtype)))


def first_of(mask: Array) -> tuple[int, ...]:
    """The index of the first largest element."""
    return tuple(int(i) for i in np.unravel_index(mask.argmax(), mask.shape))


def where_wrong(got: Array, wrong: Array) -> str:
    """Such as "64 of 16448 elements wrong, all in row 256 (the last)"."""
    others = (tuple(i for i in range(wrong.ndim) if i != axis) for axis in range(wrong.ndim))
    where = places([np.asarray(wrong.any(axis=axes)) for axes in others])
    return f"{np.count_nonzero(wrong)} of {wrong.size} elements wrong{where}{_what(got[wrong])}"


def places(marks: Sequence[Array]) -> str:
    """Where the wrong elements lie, given for each axis which of its indices have any."""
    found = []
    for name, marked in zip(["batch"] * (len(marks) - 2) + ["row", "column"], marks, strict=True):
        hit, size = np.flatnonzero(marked), len(marked)
        last = " (the last)" if hit[-1] == size - 1 else ""
        if hit.size == 1 and size > 1:
            found.append(f"{name} {hit[0]}{last}")
        elif hit[-1] - hit[0] + 1 < size and hit[-1] - hit[0] < 2 * hit.size:
            plural = "batches" if name == "batch" else f"{name}s"
            found.append(f"{plural} {hit[0]} to {hit[-1]}{last}")
    return f", all in {' and '.join(found)}" if found else ""


def _what(values: Array) -> str:
    if _is_poison(values).all():
        return "; they still hold the poison value"
    if np.isnan(widen(values)).all():
        return "; they are NaN"
    return "" if widen(values).any() else "; they are zero"
