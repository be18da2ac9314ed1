"""Keeps a call that failed: its data, and a script that makes and judges it again."""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from xconform.devices.pytorch.calls import ALIGNED
from xconform.devices.pytorch.settings import settings_of
from xconform.kernels import Layout

_SCRIPT = """\
{told}
#
# This script makes the call again on the data beside it, and exits nonzero while it is wrong.
import torch

from xconform.conformance import check_gemms

{settings}
file = __file__.removesuffix(".py") + ".pt"
{names} = torch.load(file, map_location={place!r}, weights_only={is_data})
with torch.no_grad(), check_gemms(arithmetic={promises!r}, reproducers=None):
    {call}
"""


def save_call(func: Any, args: Any, kwargs: Mapping[str, Any], **about: Any) -> Path:
    """An operator's. `about` is as `_save` takes it."""
    data = [_compact(x) for x in args], {name: _compact(x) for name, x in kwargs.items()}
    return _save(data, "args, kwargs", f"torch.ops.{func}(*args, **kwargs)", True, **about)


def save_layer(module: torch.nn.Module, x: Tensor, **about: Any) -> Path:
    """A layer's, which is pickled whole: loading it needs its class."""
    return _save((module, _compact(x)), "layer, x", "layer(x)", False, **about)


def _save(
    data: Any,
    names: str,
    call: str,
    is_data: bool,
    *,
    folder: Path,
    place: str,
    told: str,
    device: torch.device,
    promises: Mapping[str, Any],
) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    prefix = re.sub(r"\W+", "_", place, flags=re.ASCII)[:80] + "_"
    with tempfile.NamedTemporaryFile(suffix=".pt", prefix=prefix, dir=folder, delete=False) as file:
        stored = Path(file.name)
    try:
        torch.save(data, stored)
    except Exception:
        stored.unlink()
        raise
    lines = ("".join(filter(str.isprintable, line)) for line in told.splitlines())
    settings = (f"torch.{path} = {x!r}" for path, x in settings_of(device.type).items())
    text = _SCRIPT.format(
        told="\n".join(f"# {line}" for line in lines),
        settings="\n".join(settings),
        names=names,
        place=str(device),
        is_data=is_data,
        promises=promises,
        call=call,
    )
    (script := stored.with_suffix(".py")).write_text(text, "utf-8")
    return script


def _compact(x: Any) -> Any:
    """With its strides and alignment, and without the rest of the memory that it is a view of."""
    if isinstance(x, list):
        return list(map(_compact, x))
    if not isinstance(x, Tensor) or x.is_quantized or not x.numel():
        return x
    start, span = int(x.storage_offset()), Layout(tuple(x.shape), x.stride()).span
    offset = start % ALIGNED
    flat = x.detach().as_strided((offset + span,), (1,), start - offset).clone()
    return flat.as_strided(x.shape, x.stride(), offset)
