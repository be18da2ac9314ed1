"""Calls a traced operator again on the meta device, so that `record_gemms` says what it is."""

import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from xconform.devices.logs.products import Unusable
from xconform.devices.torch_recorder import record_gemms
from xconform.kernels import recorded

Input = tuple[str, Any, Any, str]
"""The type, shape, strides and value of an argument, as the profiler writes them."""

_NOT_TENSORS = ("", "Scalar", "ScalarList", "GenericList", "TensorList")
_C_TYPES = {
    "signed char": "int8",
    "unsigned char": "uint8",
    "long int": "int64",
    "complex<float>": "complex64",
    "complex<double>": "complex128",
}


def replayed(name: str, inputs: Sequence[Input]) -> list[recorded.Entry]:
    values = [_value(*one) for one in inputs]
    operator = _overload(name, values)
    pairs = list(zip(operator._schema.arguments, values, strict=True))
    with TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        file = Path(folder, "call.json")
        try:
            with record_gemms(file):
                operator(
                    *(value for argument, value in pairs if not argument.kwarg_only),
                    **{argument.name: value for argument, value in pairs if argument.kwarg_only},
                )
        except Exception:  # torch raises every kind for arguments that it does not take
            dtype = next((str(x.dtype) for x in values if isinstance(x, torch.Tensor)), "")
            raise Unusable(f"{name} of {dtype} cannot be recorded") from None
        return list(recorded.calls_in(file.read_text(), file).elements())


def _overload(name: str, values: Sequence[Any]) -> Any:
    """The trace does not say which it was, but they differ in where they take tensors."""
    packet = getattr(torch.ops.aten, name.removeprefix("aten::"), None)
    for operator in (getattr(packet, x) for x in packet.overloads()) if packet else ():
        types = [str(argument.type) for argument in operator._schema.arguments]
        if len(types) == len(values) and all(
            value is None or isinstance(value, torch.Tensor) == ("Tensor" in kind)
            for kind, value in zip(types, values, strict=True)
            if not kind.startswith("List")
        ):
            return operator
    raise Unusable(f"this version of torch has no such {name}")


def _value(kind: str, shape: Any, strides: Any, text: str) -> Any:
    if kind == "TensorList":  # of scales, whose type the trace leaves out
        return [_tensor("float", *pair) for pair in zip(shape, strides, strict=True)]
    if kind not in _NOT_TENSORS:
        return _tensor(kind, shape, strides)
    if not text:
        return None
    try:
        return json.loads(text.lower())
    except ValueError:
        return float(text)  # such as "1." and "inf"


def _tensor(kind: str, shape: Sequence[int], strides: Sequence[int]) -> torch.Tensor:
    name = kind.rpartition("c10::")[2].lower()
    dtype = getattr(torch, _C_TYPES.get(name, name), None)
    if not isinstance(dtype, torch.dtype):
        raise Unusable(f"the type {kind} is not read")
    if len(shape) != len(strides):
        raise Unusable("an operand is sparse or opaque")
    try:
        return torch.empty_strided(shape, strides, dtype=dtype, device="meta")
    except RuntimeError as error:
        raise ValueError(str(error)) from None
