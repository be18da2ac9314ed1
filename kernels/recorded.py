"""The file of the GEMMs that a model issues, which `--shape=FILE.json` reads."""

import json
from collections import Counter
from collections.abc import Mapping
from math import isfinite
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from xconform.kernels.dtypes import BASIC, FNUZ, DType
from xconform.kernels.layout import Layout
from xconform.kernels.operation import Recipe
from xconform.kernels.operations.dense import Form, Problem
from xconform.kernels.recipes import problem_of

LARGEST_OPERAND = 2**28  # elements; the host holds each several times over in float64
LARGEST_FILE = 2**24  # characters
_FORMS: Mapping[tuple[int, bool], Form] = {
    (2, False): "mm",
    (2, True): "addmm",
    (3, False): "bmm",
    (3, True): "baddbmm",
}

Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
Counts = Annotated[tuple[Count, ...], msgspec.Meta(max_length=3)]


class TooLarge(ValueError):
    """A product that is sound, but that the host could not check."""


class Operand(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    shape: Counts
    strides: Counts
    offset: Count = 0

    def layout(self) -> Layout:
        if len(self.shape) != len(self.strides):
            raise ValueError(f"shape {self.shape} and strides {self.strides} differ in length")
        layout = Layout(self.shape, self.strides, self.offset)
        if max(layout.offset + layout.span, layout.size, *layout.shape) > LARGEST_OPERAND:
            raise TooLarge(f"an operand of shape {self.shape} is past the limit of 2^28 elements")
        return layout


class Gemm(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """alpha * (a @ b) + beta * c, in two dimensions or three."""

    dtype: str
    a: Operand
    b: Operand
    c: Operand | None = None
    alpha: float = 1.0
    beta: float = 1.0
    out_dtype: str | None = None
    row_scales: bool = False
    calls: Count = 1

    def problem(self) -> Problem:
        dtype, a, b = DType.parse(self.dtype), self.a.layout(), self.b.layout()
        if dtype not in (*BASIC, *FNUZ):
            raise ValueError(f"there is no dense product in {dtype}")
        form = _FORMS.get((len(a.shape), self.c is not None))
        if not form or b.shape[:-1] != (*a.shape[:-2], a.shape[-1]):
            raise ValueError(f"{a.shape} cannot be multiplied by {b.shape}")
        dense = Layout.dense(*a.shape[:-1], b.shape[-1])
        out, c = Operand(dense.shape, dense.strides).layout(), self.c.layout() if self.c else None
        if c and not _broadcasts(c.shape, out.shape):
            raise ValueError(f"c of shape {c.shape} cannot be added to {out.shape}")
        out_dtype = DType.parse(self.out_dtype) if self.out_dtype else dtype.outputs[0]
        if out_dtype not in dtype.outputs:
            raise ValueError(f"a product in {dtype} cannot give {out_dtype}")
        if not (isfinite(self.alpha) and isfinite(self.beta)):
            raise ValueError("alpha and beta must be finite")
        alpha, beta = (self.alpha, self.beta) if c else (1.0, 0.0)
        shapes = ((out.shape[-2], 1), (1, out.shape[-1])) if self.row_scales else ((), ())
        scale_a, scale_b = (Layout.dense(*shape) if dtype.is_fp8 else None for shape in shapes)
        return Problem(
            dtype, out_dtype, a, b, out, c, alpha, beta, scale_a, scale_b, form=form, output="fresh"
        )


Entry = Gemm | str
"""A dense product, or the recipe of another as JSON."""


class _File(msgspec.Struct, forbid_unknown_fields=True):
    format: Literal[1, 2]
    gemms: list[Gemm]
    others: list[dict[str, Any]] = []
    """Since format 2: the recipes of products that are not dense, each with its `calls`."""


def _broadcasts(shape: tuple[int, ...], onto: tuple[int, ...]) -> bool:
    try:
        return np.broadcast_shapes(shape, onto) == onto
    except ValueError:
        return False


def save(calls: Mapping[Gemm | str, int], path: Path) -> None:
    """One line for each product, so that one is easily left out. A string is a recipe's JSON."""
    gemms = [msgspec.structs.replace(x, calls=n) for x, n in calls.items() if isinstance(x, Gemm)]
    others = [json.loads(x) | {"calls": n} for x, n in calls.items() if isinstance(x, str)]
    first, second = (b",\n".join(map(msgspec.json.encode, some)) for some in (gemms, others))
    more = b', "others": [\n' + second + b"\n]" if others else b""
    path.write_bytes(b'{"format": %d, "gemms": [\n%b\n]%b}\n' % (1 + bool(others), first, more))


def product_of(entry: Entry) -> tuple[Any, Recipe | None]:
    """With its recipe, unless it is dense. Raises `ValueError`."""
    return (entry.problem(), None) if isinstance(entry, Gemm) else problem_of(json.loads(entry))


def calls_in(text: str, path: Path) -> Counter[Entry]:
    """What `save` was given. A `ValueError` names the file."""
    try:
        if len(text) > LARGEST_FILE:
            raise ValueError("it is past the limit of 16 MiB")
        held = msgspec.json.decode(text, type=_File)
        pairs: list[tuple[Entry, int]] = [
            (msgspec.structs.replace(gemm, calls=1), gemm.calls) for gemm in held.gemms
        ]
        for other in held.others:
            count = msgspec.convert(other.pop("calls", 1), Count)
            pairs.append((json.dumps(other), count))
        if not pairs:
            raise ValueError("its `gemms` are empty")
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise ValueError(f"{path} is not a recording of GEMMs: {error}") from None
    calls: Counter[Entry] = Counter()
    for number, (entry, count) in enumerate(pairs, 1):
        try:
            product_of(entry)
        except ValueError as error:
            raise ValueError(f"{path}, GEMM {number}: {error}") from None
        calls[entry] += count
    return calls


def load(path: Path) -> list[tuple[Any, Recipe | None]]:
    """Each product of a recording, as `product_of` gives it."""
    return list(map(product_of, calls_in(path.read_text("utf-8-sig", "replace"), path)))
