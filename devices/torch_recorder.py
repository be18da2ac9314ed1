"""Records the GEMMs that a PyTorch program issues. `record_gemms` is public."""

import json
import os
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any

import torch

from xconform.devices.pytorch.calls import Arguments, by_name
from xconform.devices.pytorch.recognizing import recognized
from xconform.devices.pytorch.tensors import DTYPES_OF_TORCH
from xconform.devices.pytorch.watching.operators import attention_of, flops_of
from xconform.devices.pytorch.watching.watch import Watch, abridged, grouped
from xconform.kernels import recorded
from xconform.kernels.dtypes import BASIC, FNUZ
from xconform.kernels.recorded import Gemm, Operand

_PRODUCTS = ("mm", "bmm", "mv", "dot", "_int_mm", "_scaled_mm", "_scaled_mm_v2")
_SUMS = ("addmm", "baddbmm", "addmv", "_addmm_activation")
_ALIGNED = 256  # elements; of an offset only the alignment matters


@contextmanager
def record_gemms(path: str | os.PathLike[str]) -> Iterator[None]:
    """Write the distinct GEMMs of the block, forward and backward, for `--shape=FILE.json`.

    Only sizes, strides, dtypes and scalars are kept, so the model may be on the meta device. Fused
    attention is recorded as its plain products. It warns of each kind that it leaves out.
    """
    file = Path(os.path.expanduser(path))
    file.parent.mkdir(parents=True, exist_ok=True)
    # nn.Transformer's fast path would issue its products inside one operator.
    fused, recorder = torch.backends.mha.get_fastpath_enabled(), _Recorder()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with recorder.watching():
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)
    total = recorder.flops + sum(one.flops for one in recorder.unseen)
    for what, places, flops in grouped(recorder.unseen):
        share = f" ({flops / total:.1%} of the flops)" if flops else ""
        warnings.warn(f"not recorded{share}: {what}, in {abridged(places)}", stacklevel=3)
    if not recorder.calls:
        raise RuntimeError(f"no GEMM was recorded, so {file} was not written")
    recorded.save(recorder.calls, file)


class _Recorder(Watch):
    def __init__(self) -> None:
        super().__init__()
        self.calls: Counter[Gemm | str] = Counter()

    def take(self, func: Any, args: Sequence[Any], kwargs: Arguments) -> tuple[Any, int | str]:
        name, given = func.overloadpacket.__name__.removesuffix("_"), by_name(func, args, kwargs)
        result = func(*args, **kwargs)
        if other := recognized(name, given):
            self.calls[json.dumps(other)] += 1
            if name != "_addmm_activation":  # which is timed and bounded as a dense product too
                return result, flops_of(func, given, result) or 1
        try:
            gemms = _gemms(name, args, given, result)
            flops = sum(gemm.problem().flops for gemm in gemms)
        except ValueError as reason:
            return result, str(reason)
        self.calls.update(gemms)
        return result, flops


def _gemms(name: str, args: Sequence[Any], given: Arguments, result: Any) -> list[Gemm]:
    if name in _PRODUCTS + _SUMS:
        return [_gemm(name, args, given, result)]
    if not (name.startswith("_scaled_dot_product") and (attention := attention_of(given))):
        raise ValueError("")
    query, key, value = attention
    heads, tokens, keys = prod(query.shape[:2]), query.shape[2], key.shape[2]
    q, k, v, scores, out = (
        torch.empty(heads, *sides, dtype=query.dtype, device="meta")
        for sides in (
            *((tokens, query.shape[3]), (keys, key.shape[3]), (keys, value.shape[3])),
            *((tokens, keys), (tokens, value.shape[3])),
        )
    )
    pairs = [(q, k.mT), (scores, v)]
    if name.endswith("backward"):  # each gradient has the shape of what it is the gradient of
        pairs = [(scores.mT, out), (out, v.mT), (scores, k), (scores.mT, q)]
    return [_gemm("bmm", pair, {}, query) for pair in pairs]


def _gemm(name: str, args: Sequence[Any], given: Arguments, result: Any) -> Gemm:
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
