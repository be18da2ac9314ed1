from functools import partial
from typing import Any

import numpy as np

from xconform.conformance.known import index_of, is_vendors
from xconform.conformance.known._timing import is_slower
from xconform.conformance.known._ways_round import slow_type
from xconform.kernels import DType


def witness(device: Any) -> bool:
    import onnxruntime
    from onnx import parser

    def product(operator: str, factor: str, out: str, dtype: Any) -> Any:
        model = parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 21]>
            product ({factor}[256, 256] a, {factor}[256, 256] b) => ({out}[256, 256] out)
            {{ out = {operator}(a, b) }}""")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
        run = partial(session.run, None, dict.fromkeys("ab", np.ones((256, 256), dtype)))
        return lambda: run()[0]

    narrow = product("MatMulInteger", "int8", "int32", np.int8)
    wide = product("MatMul", "float", "float", np.float32)
    return is_slower("int8, against f32", narrow, wide, 2) and not index_of(device)


BUG = slow_type(
    (DType.I8,),
    witness,
    title="ONNX Runtime's MatMulInteger in int8 is several times slower than f32",
    kernel=is_vendors,
    package="onnxruntime",
    backends=("onnxruntime",),
    examples=["i8 256x256x256"],
)
