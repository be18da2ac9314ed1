"""The plugin's packing and the suite's formulas, each held to the `gguf` package's reading."""

import gguf
import numpy as np
import pytest

from xconform.devices.runtimes.alone.ggml import TYPES
from xconform.devices.runtimes.ggml_kernel import block_type, packed
from xconform.kernels import Arithmetic, DType
from xconform.kernels.operations import Quantized, Routed

FORMATS = [
    ("Q4_0", "w4a16", ""),
    ("Q4_1", "w4a16", "minimum"),
    ("Q4_1", "w4a16", "added"),
    ("Q5_0", "w5a16", ""),
    ("Q5_1", "w5a16", "minimum"),
    ("Q5_1", "w5a16", "added"),
    ("Q8_0", "w8a16", ""),
    *((f"Q{bits}_K", f"q{bits}_k", "") for bits in range(2, 7)),
]
N, K = 24, 768


@pytest.mark.parametrize("numbers", ["whole_numbers", "real_numbers"])
@pytest.mark.parametrize("operation", [Quantized, Routed])
@pytest.mark.parametrize(("kind", "dtype", "zero_points"), FORMATS)
def test_gguf_unpacks_the_weights_that_the_suite_means(
    kind, dtype, zero_points, operation, numbers
):
    recipe = {"size": (1, N, K), "activations": "f32", "scale type": "f16"}
    recipe |= {"scale values": "negative", "zero points": zero_points}
    problem = operation.build(DType(dtype), recipe)
    layer = getattr(problem, "layer", problem)
    drawn = getattr(problem, numbers)(np.random.default_rng(0), Arithmetic.standard(problem.dtype))
    held = {x: drawn[x].astype(problem.dtype_of(x).numpy) for x in layer.weights.operands}

    named = gguf.GGMLQuantizationType[block_type(problem)]
    assert (named.name, TYPES[kind]) == (kind, (named.value, *gguf.GGML_QUANT_SIZES[named]))
    unpacked = gguf.dequantize(packed(problem, held), named)

    # The minimum that "added" zero points come to is rounded to f16. The rest is gguf's f32.
    bits = 11 if zero_points == "added" and numbers == "real_numbers" else 22
    for expert in np.ndindex(unpacked.shape[:-2]):
        values = {name: x[expert].astype(float) for name, x in held.items()} | {"a": np.eye(K)}
        error = np.abs(unpacked[expert].T - layer.reference(values))
        assert (error <= 2.0**-bits * layer.magnitude(values)).all()
