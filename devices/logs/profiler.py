"""The Chrome traces of `torch.profiler.profile(record_shapes=True)`."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec

from xconform.devices.logs.products import Unusable
from xconform.kernels.recorded import Entry

EVENTS = re.compile(r'"traceEvents"\s*:\s*\[')
_GAP = re.compile(r"[\s,]+")
_LONGEST_EVENT = 2**24  # characters
_PRODUCT = re.compile(
    r"aten::((add)?m[mv]_?|b(addb)?mm_?|dot|_int_mm|_addmm_activation|_scaled_mm(_v2)?"
    r"|_(scaled_)?grouped_mm(_v2)?|_weight_int[48]pack_mm\w*|mkldnn_linear(_backward)?"
    r"|_scaled_dot_product_(flash|efficient|cudnn|fused)_attention\w*)"
)
_INPUTS = ("Input type", "Input Dims", "Input Strides", "Concrete Inputs")


class _Event(msgspec.Struct):
    name: str
    ts: float
    dur: float
    pid: int | str = 0
    tid: int | str = 0
    args: Mapping[str, Any] = {}


class Broken(Exception):
    """The trace ends early, or stops being JSON."""


def calls(chunks: Iterable[str]) -> Iterator[str]:
    """Each call of a product, as text that `parse` takes. `Broken` comes after all that were read.

    A thread's events are in the order of their starts. A product inside another is only how torch
    computes that one. If it has the same name, it is that one with the operands that autocast made.
    """
    latest: dict[object, _Event] = {}
    try:
        for event in _products(chunks):
            outer = latest.get(thread := (event.pid, event.tid))
            is_inside = outer and outer.ts <= event.ts < outer.ts + outer.dur
            if outer and not is_inside:
                yield _text(outer)
            if not (outer and is_inside) or event.name == outer.name:
                latest[thread] = event
    except Broken:
        yield from map(_text, latest.values())
        raise
    yield from map(_text, latest.values())


def _products(chunks: Iterable[str]) -> Iterator[_Event]:
    """`chunks` are the text after `EVENTS`. A trace may be too large to hold whole."""
    decode, text, place = json.JSONDecoder(strict=False).raw_decode, "", 0
    for chunk in chunks:
        text, place = text[place:] + chunk, 0
        while True:
            if gap := _GAP.match(text, place):
                place = gap.end()
            if text.startswith("]", place):
                return
            try:
                event, place = decode(text, place)
            except (ValueError, RecursionError):  # its end may be in the next chunk
                break
            if isinstance(event, dict) and _PRODUCT.fullmatch(str(event.get("name"))):
                try:
                    yield msgspec.convert(event, _Event)
                except msgspec.ValidationError:
                    raise Broken from None
        if len(text) - place > _LONGEST_EVENT:
            break
    raise Broken


def _text(event: _Event) -> str:
    return json.dumps([event.name, *map(event.args.get, _INPUTS)])


def parse(text: str) -> list[Entry]:
    name, types, shapes, strides, values = json.loads(text)
    if not (types and shapes):
        raise Unusable("it was traced without record_shapes=True")
    if not (strides and values):
        raise Unusable("this version of torch traces no strides")
    # Only a trace needs torch, which takes seconds to import.
    from xconform.devices.logs.replaying import replayed

    return replayed(name, list(zip(types, shapes, strides, values, strict=True)))
