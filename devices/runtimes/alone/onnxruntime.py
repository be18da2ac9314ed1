"""One product on one execution provider of ONNX Runtime."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

NO_KERNEL = ("NOT_IMPLEMENTED", "fallback to CPU EP", "does not load")
"""In the error of a session whose provider has no kernel for a node."""


def prepare(
    provider: str, threads: int, constant: bool, op: str, a: Any, out: Any, **given: Any
) -> Callable[[], None]:
    """`given` has the other operands and the node's attributes. They are bound where they lie."""
    operands = {name: given.pop(name) for name in list(given) if hasattr(given[name], "shape")}
    if op == "MatMulNBits":
        operands = blocks(given["K"], given["bits"], given["block_size"], **operands)
        given["domain"] = "com.microsoft"
    operands, nodes = {"a": a, **operands}, []
    names = list(operands)
    for place, name in enumerate("ab"):
        if not operands[name].flags.c_contiguous:
            operands[name] = operands[name].swapaxes(-1, -2)
            if op == "Gemm":
                given[f"trans{name.upper()}"] = 1
            else:
                names[place], rank = f"{name}.T", operands[name].ndim
                order = [*range(rank - 2), rank - 1, rank - 2]
                nodes.append(helper.make_node("Transpose", [name], [names[place]], perm=order))
    if not all(x.flags.c_contiguous for x in (*operands.values(), out)):
        raise ValueError("a tensor of ONNX Runtime has no strides")
    nodes.append(helper.make_node(op, names, ["out"], **given))
    weights = {name: operands.pop(name) for name in list(operands)[1:] if constant}
    graph = helper.make_graph(
        nodes,
        op,
        [helper.make_tensor_value_info(n, kind(x), [None] * x.ndim) for n, x in operands.items()],
        [helper.make_tensor_value_info("out", kind(out), None)],
        [numpy_helper.from_array(x, name) for name, x in weights.items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
    session = (open_session if constant else shared_session)(model, provider, threads)
    binding = session.io_binding()
    for name, x in {**operands, "out": out}.items():
        bind = binding.bind_output if name == "out" else binding.bind_input
        bind(name, "cpu", 0, kind(x), x.shape, x.ctypes.data)
    run = partial(session.run_with_iobinding, binding)
    vars(run).update(operands)  # a binding keeps only their addresses
    return run


def kind(array: Any) -> Any:
    return helper.np_dtype_to_tensor_dtype(array.dtype)


def open_session(model: bytes, provider: str, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if provider != "CPUExecutionProvider":
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    session = onnxruntime.InferenceSession(model, options, [provider], enable_fallback=0)
    if session.get_providers()[0] != provider:
        raise RuntimeError(f"{provider} does not load")
    return session


shared_session = lru_cache(32)(open_session)


def blocks(k: int, width: int, group: int, q: Any, scales: Any, zeros: Any = None) -> Any:
    """Weights, scales and zero points as MatMulNBits stores them: unsigned, in whole groups."""
    q, size = q if width == 4 else q.view(np.uint8) ^ 128, group * width // 8
    q = np.pad(q, [(0, 0), (0, -q.shape[1] % size)]).reshape(len(q), -(-k // group), size)
    packed = {"b": q, "scales": scales.T}
    if zeros is not None and width == 8:
        packed["zeros"] = (zeros.T.astype(int) + 128).astype(np.uint8)
    elif zeros is not None:
        pairs = np.pad(zeros.T.astype(np.uint8), [(0, 0), (0, len(zeros) % 2)])
        packed["zeros"] = pairs[:, ::2] + 16 * pairs[:, 1::2]
    return {name: np.ascontiguousarray(x) for name, x in packed.items()}
