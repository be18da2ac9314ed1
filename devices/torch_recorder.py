"""Records the GEMMs that a PyTorch program issues. `record_gemms` is public."""

import json
import os
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from xconform.devices.pytorch.recognizing import recognized
from xconform.devices.pytorch.tensors import DTYPES_OF_TORCH
from xconform.kernels import recorded
from xconform.kernels.dtypes import BASIC, FNUZ
from xconform.kernels.recorded import Gemm, Operand

_PRODUCTS = ("mm", "bmm", "mv", "dot", "_int_mm", "_scaled_mm", "_scaled_mm_v2")
_SUMS = ("addmm", "baddbmm", "addmv", "_addmm_activation")
_ALIGNED = 256  # elements; of an offset only the alignment matters


@contextmanager
def record_gemms(path: str | os.PathLike[str]) -> Iterator[None]:
    """Write the distinct GEMMs of the block, forward and backward, for `--shape=FILE.json`.

    Only sizes, strides, dtypes and scalars are kept, so the model may be on the meta device.
    """
    file = Path(os.path.expanduser(path))
    file.parent.mkdir(parents=True, exist_ok=True)
    # nn.Transformer's fast path would issue its products inside one operator.
    fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with _Recorder() as recorder:
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)
    for reason in recorder.left_out:
        warnings.warn(f"a GEMM was not recorded: {reason}", stacklevel=3)
    if not recorder.calls:
        raise RuntimeError(f"no GEMM was recorded, so {file} was not written")
    recorded.save(recorder.calls, file)


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: Counter[Gemm | str] = Counter()
        self.left_out: set[str] = set()

    def __torch_dispatch__(
        self,
        func: Any,
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__.removesuffix("_")
        given = dict(zip((x.name for x in func._schema.arguments), args, strict=False), **kwargs)
        if other := func.namespace == "aten" and recognized(name, given):
            self.calls[json.dumps(other)] += 1
            if name != "_addmm_activation":  # which is timed and bounded as a dense product too
                return func(*args, **kwargs)
        if func.namespace != "aten" or name not in _PRODUCTS + _SUMS:
            # In inference mode `linear` and `matmul` arrive whole, and hold the products inside.
            if func.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd):
                with self:
                    return func.decompose(*args, **kwargs)
            return func(*args, **kwargs)
        result = func(*args, **kwargs)
        try:
            gemm = _gemm(name, args, given, result)
            gemm.problem()
        except ValueError as reason:
            self.left_out.add(str(reason))
        else:
            self.calls[gemm] += 1
        return result


def _gemm(name: str, args: Sequence[Any], given: Mapping[str, Any], result: Any) -> Gemm:
    a, b = args[1:3] if name in _SUMS else args[:2]
    c = args[0] if name in _SUMS else None
    if scale := "scale_a" in given and [given["scale_a"]]:
        c, scale = given.get("bias"), scale[0] if isinstance(scale[0], list) else scale
    if any(x.layout is not torch.strided or x.is_nested for x in (a, b, c) if x is not None):
        raise ValueError("an operand is sparse or nested")
    if a.dtype != b.dtype or DTYPES_OF_TORCH.get(a.dtype) not in (*BASIC, *FNUZ):
        raise ValueError(f"the suite has no product of {a.dtype} and {b.dtype}")
    if b.dim() == 1:
        a, b, c = torch.atleast_2d(a), b[:, None], None if c is None else c.reshape(-1, 1)
    dtype, out_dtype = DTYPES_OF_TORCH[a.dtype], DTYPES_OF_TORCH[result.dtype]
    return Gemm(
        dtype.value,
        _operand(a),
        _operand(b),
        None if c is None else _operand(c),
        alpha=float(given.get("alpha", 1)),
        beta=float(given.get("beta", 1)),
        out_dtype=None if out_dtype is dtype.outputs[0] else out_dtype.value,
        row_scales=bool(scale and scale[0].numel() > 1),
    )


def _operand(x: torch.Tensor) -> Operand:
    return Operand(tuple(x.shape), x.stride(), int(x.storage_offset()) % _ALIGNED)
