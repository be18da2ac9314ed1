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
    names, shapes = list(operands), {name: [None] * x.ndim for name, x in operands.items()}
    if op == "MatMulNBits" and "c" in operands:  # its sixth input, whose length must be stated
        names[-1:] = [""] * (6 - len(names)) + ["c"]
        shapes["c"] = [given["N"]]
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
        [helper.make_tensor_value_info(n, kind(x), shapes[n]) for n, x in operands.items()],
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
    vars(run).update(operands, threads=threads)  # a binding keeps only their addresses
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


def blocks(
    k: int, width: int, group: int, q: Any, scales: Any, zeros: Any = None, c: Any = None
) -> Any:
    """Weights, scales and zero points as MatMulNBits stores them: unsigned, in whole groups."""
    if width != 4:  # codes of 4 bits come packed
        q = in_bytes(q, width)
    size = group * width // 8
    q = np.pad(q, [(0, 0), (0, -q.shape[1] % size)]).reshape(len(q), -(-k // group), size)
    packed = {"b": q, "scales": scales.T}
    if zeros is not None:
        packed["zeros"] = in_bytes(zeros.T, width)
    packed = {name: np.ascontiguousarray(x) for name, x in packed.items()}
    return packed if c is None else {**packed, "c": c}


def in_bytes(codes: Any, width: int) -> Any:
    """Each row fills its own bytes, from their low bits. Codes of 8 bits are given signed."""
    if width == 8:
        return (codes.astype(np.int16) + 128).astype(np.uint8)
    share = 8 // width
    codes = np.pad(codes.astype(np.uint8), [(0, 0), (0, -codes.shape[1] % share)])
    return sum(codes[:, place::share] << place * width for place in range(share))
