"""What a GEMM is, and the interface of a kernel. The names listed here are public."""

from xconform.kernels.arithmetic import Arithmetic
from xconform.kernels.capability import Capability
from xconform.kernels.declaration import declare
from xconform.kernels.dtypes import DType
from xconform.kernels.kernel import Kernel, Pace, Route
from xconform.kernels.layout import Layout, View
from xconform.kernels.operations.dense import Call, Problem

__all__ = [
    "Arithmetic",
    "Call",
    "Capability",
    "DType",
    "Kernel",
    "Layout",
    "Pace",
    "Problem",
    "Route",
    "View",
    "declare",
]
