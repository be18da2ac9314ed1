from typing import Any

import numpy as np

from xconform.conformance.known import KnownBug, index_of, is_vendors, shows
from xconform.kernels import DType
from xconform.reports.model.effects import WRONG


def witness(device: Any) -> bool:
    import onnxruntime
    from onnx import parser

    model = parser.parse_model("""<ir_version: 10, opset_import: ["" : 21]>
        product (int8[1, 0] a, int8[0, 1] b) => (int32[1, 1] out) { out = MatMulInteger(a, b) }""")
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), None, ["CPUExecutionProvider"]
    )
    binding, out = session.io_binding(), np.full((1, 1), 7, np.int32)
    binding.bind_cpu_input("a", np.ones((1, 0), np.int8))
    binding.bind_cpu_input("b", np.ones((0, 1), np.int8))
    binding.bind_output("out", "cpu", 0, np.int32, out.shape, out.ctypes.data)
    session.run_with_iobinding(binding)
    return shows("a sum of no terms", int(out[0, 0]), right=0, wrong=7) and not index_of(device)


BUG = KnownBug(
    title="ONNX Runtime's MatMulInteger leaves its output unwritten when K = 0",
    package="onnxruntime",
    backends=("onnxruntime",),
    kernel=is_vendors,
    effect=WRONG,
    when="i8 with K = 0",
    trigger=lambda problem: problem.dtype is DType.I8 and not problem.k,
    examples=["i8 2x2x0"],
    witness=witness,
)
