"""What becomes of a weight in a format that only the user's `pack` and `dequantize` know."""

from typing import Any

import numpy as np
import torch

from xconform.kernels.declaration import Declaration
from xconform.kernels.dtypes import Array
from xconform.kernels.kernel import KernelUnusable


class Storing:
    """The `storing` of a problem. A check asks several times for the same weight."""

    def __init__(self, declaration: Declaration, dtype: torch.dtype, place: torch.device) -> None:
        self._declaration, self._dtype, self._place = declaration, dtype, place
        self._last: tuple[Array, Array] | None = None

    def __call__(self, b: Array) -> Array:
        last = self._last
        if last is None or not np.array_equal(last[0], b):
            stored = self._round_trip(b)
            if last is None and not np.array_equal(stored, self._round_trip(b), equal_nan=True):
                raise KernelUnusable("pack and dequantize give another weight each time")
            last = self._last = b.copy(), stored
        return last[1].astype(b.dtype, copy=False)

    def _round_trip(self, b: Array) -> Array:
        own = self._declaration
        assert own.pack
        assert own.dequantize
        given = b.swapaxes(-1, -2) if own.linear else b
        weight = torch.tensor(np.ascontiguousarray(given), dtype=self._dtype, device=self._place)
        with torch.no_grad():
            packed = own.pack(weight)
            stored = own.dequantize(*(packed if isinstance(packed, tuple) else (packed,)))
        if not isinstance(stored, torch.Tensor) or stored.shape != given.shape:
            got = tuple(stored.shape) if isinstance(stored, torch.Tensor) else type(stored).__name__
            raise KernelUnusable(f"dequantize gives {got} for a weight of shape {given.shape}")
        numbers: Array = stored.cpu().double().numpy()
        return numbers.swapaxes(-1, -2) if own.linear else numbers

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets None, and has its own kernel bind the problem."""
        return type(None), ()
