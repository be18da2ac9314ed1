"""A file for each operation."""

from xconform.kernels.operation import Product
from xconform.kernels.operations.backward import Backward, GroupedBackward
from xconform.kernels.operations.block_scaled import BlockScaled
from xconform.kernels.operations.complex import Complex
from xconform.kernels.operations.fused import Fused
from xconform.kernels.operations.grouped import Grouped
from xconform.kernels.operations.quantized import Quantized
from xconform.kernels.operations.routed import Routed

__all__ = [
    "Backward",
    "BlockScaled",
    "Complex",
    "Fused",
    "Grouped",
    "GroupedBackward",
    "Quantized",
    "Routed",
]

FAMILIES: dict[type[Product], str] = {
    Quantized: "Products with quantised weights",
    BlockScaled: "Block-scaled products",
    Grouped: "Grouped products",
    Routed: "Products with routed experts",
    Fused: "Products with a fused activation",
    Backward: "Gradients",
    GroupedBackward: "Gradients of grouped products",
    Complex: "Complex products",
}
"""All but the dense one, each as the subject of a sentence."""
