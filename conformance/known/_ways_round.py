"""For the bugs by which a product on the CPU loses to the same product in f32."""

from collections.abc import Callable
from typing import Any

from xconform.conformance.known import KnownBug
from xconform.conformance.known._timing import is_slower
from xconform.kernels import DType
from xconform.reports.model.effects import SLOW, WAY_ROUND


def loses_to_f32(multiply: Callable[[Any, Any], Any], dtype: Any, device: Any) -> bool:
    """Libraries choose their paths by the size, and by whether it is aligned."""
    import torch

    def loses(side: int) -> bool:
        a = torch.ones(side, side, device=device).to(dtype)
        b = a.T if a.itemsize == 1 else a
        what = f"{side}x{side}x{side} in {dtype}, against widening and multiplying in f32"
        return is_slower(what, lambda: multiply(a, b), lambda: a.float() @ a.float(), 2)

    return any(map(loses, (64, 63, 128, 127)))


def slow_type(
    dtypes: tuple[DType, ...], witness: Any, package: str = "torch", **told: Any
) -> KnownBug:
    return KnownBug(
        package=package,
        effect=SLOW,
        context=WAY_ROUND,
        when=" or ".join(dtypes),
        ordinary=True,
        trigger=lambda problem: problem.dtype in dtypes,
        witness=witness,
        **told,
    )
