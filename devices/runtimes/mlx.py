"""MLX. On a Mac, index 0 is the GPU and 1 is the CPU. Elsewhere there is only the CPU."""

import sys
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlx.core as mx

from xconform.devices import Unavailable, Unsupported
from xconform.devices.runtimes.alone import mlx as alone
from xconform.devices.runtimes.host import HostDevice, HostKernel, host_facts
from xconform.kernels import Capability, DType, Pace, Problem
from xconform.kernels.dtypes import MOST_USED, SCHEMES, Array
from xconform.kernels.operations import BlockScaled, Quantized
from xconform.kernels.operations.quantized import ANY_SCALES

_PLACES = ("gpu", "cpu") if sys.platform == "darwin" else ("cpu",)
_DENSE = Capability(name="MLX", calls=("batch", "broadcast", "bias", "addmm", "matmul", "linear"))
_ACTIVATIONS = tuple(f"{dtype} activations" for dtype in MOST_USED)
_AFFINE = Capability(
    name="MLX's affine mode",
    calls=(
        *(f"groups of {size}" for size in (32, 64, 128)),
        *("minimum zero points", *_ACTIVATIONS, *ANY_SCALES),
    ),
    tries=tuple(f"groups of {size}" for size in (16, 256)),
)
_SCALES = ("unswizzled scales", "odd scale strides")
# The activations have the result's type, and f16 does not hold A times a scale of e8m0.
_MX = Capability(
    name="MLX's mx modes", calls=("1x32 by 1x32 blocks", *_SCALES), outputs=(DType.BF16, DType.F32)
)
_NV = Capability(name="MLX's nvfp4", calls=("1x16 by 1x16 blocks", "no global scales", *_SCALES))
_WEIGHTS = {DType(f"w{bits}a16"): _AFFINE for bits in (2, 3, 4, 5, 6, 8)}
_BLOCKS = {DType.MXFP4: _MX, DType.MXFP8: _MX, DType.NVFP4: _NV}
_FLOATS = dict.fromkeys(MOST_USED, Capability(name="gather_mm", calls=_ACTIVATIONS))
_ROUTING = (
    *(f"top-{count} routing" for count in (1, 2, 3, 4, 8)),
    *("rows sorted by expert", "repeated ids", "no routing weights", "a result for each expert"),
    *("an input for each expert", "one input for all experts"),
)


class MlxDevice(HostDevice):
    """Its buffers are NumPy's views of MLX's own arrays, so guard bands are where MLX works."""

    type = "mlx"

    def __init__(self, index: int = 0) -> None:
        super().__init__(index)
        if index >= len(_PLACES):
            raise Unavailable(f"there is no mlx:{index}, only the {' and the '.join(_PLACES)}")
        place, self.variants = _PLACES[index], len(_PLACES)
        self.facts = host_facts(place, {"mlx": version("mlx")})
        if place == "gpu":
            if not mx.metal.is_available():
                raise Unavailable("MLX finds no Metal device; mlx:1 is the CPU")
            name = str(mx.device_info(mx.gpu)["device_name"])
            self.facts = replace(
                self.facts, name=name, driver="Metal", kind="integrated", untried="Metal"
            )
        self.paths = [Operators(place)]

    def allocate(self, dtype: DType, count: int) -> Array:
        zeros = mx.zeros(max(count, 1), alone.mlx_type(dtype.numpy), stream=mx.cpu)
        buffer: Array = alone.numpy_view(zeros, dtype.numpy)
        return buffer[:count]

    def allocate_fenced(self, dtype: DType, count: int) -> Array:
        raise Unsupported("MLX copies memory that it did not allocate")

    def libraries(self) -> list[Path]:
        return [Path(mx.__file__).parent]


class Operators(HostKernel):
    """One call for each problem. The kernel is named after where it runs."""

    alone, validates, has_forms = alone, True, True

    def __init__(self, place: str) -> None:
        self.name = place

    def capability_for(self, operation: str, dtype: DType) -> Capability | None:
        if operation == "routed" and (layer := (_FLOATS | _WEIGHTS | _BLOCKS).get(dtype)):
            outputs = (dtype,) if dtype in _FLOATS else layer.outputs
            return replace(layer, calls=(*(layer.calls or ()), *_ROUTING), outputs=outputs)
        is_float = dtype in MOST_USED or (dtype is DType.F64 and self.name == "cpu")
        if operation == "dense" and is_float:
            return replace(_DENSE, outputs=(dtype,), promotes=True)
        if operation == "complex" and dtype is DType.C64:
            return _DENSE
        return {"quantized": _WEIGHTS, "block-scaled": _BLOCKS}.get(operation, {}).get(dtype)

    def refuses(self, problem: Problem) -> str | None:
        if isinstance(problem, Problem) and (problem.alpha.imag or problem.beta.imag):
            return "addmm's alpha and beta are real"
        return super().refuses(problem)

    def options(self, problem: Any) -> dict[str, Any]:
        layer, found = getattr(problem, "layer", problem), dict[str, Any](device=self.name)
        if isinstance(layer, BlockScaled):
            found |= {"mode": str(layer.dtype), "group_size": layer.block}
        elif isinstance(layer, Quantized) and layer.dtype in _WEIGHTS:
            found |= {"mode": "affine", "group_size": layer.group, "bits": layer.width}
        elif isinstance(layer, Problem):
            found["vectors"] = {"vecmat": "a", "matvec": "b"}.get(layer.form, layer.vectors)
            if layer.c:
                found |= {"alpha": layer.alpha, "beta": layer.beta}
        return found

    def pace(self, dtype: DType) -> Pace:
        if self.name == "gpu":
            return Pace(assumed=True)
        # Linux's wheel has the reference BLAS, and scalar loops for quantised weights.
        return Pace(gflops=0.4, launch=0.004) if dtype in SCHEMES else Pace(gflops=2, launch=0.002)
