"""`check_gemms`: which product of a model is wrong, and what could not be seen."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from textwrap import fill, indent
from typing import Any, NamedTuple

from torch import Tensor, nn

from xconform.conformance.live.judging import judge_call, judge_layer
from xconform.conformance.live.saving import save_call, save_layer
from xconform.devices.files import describe
from xconform.devices.pytorch.calls import Arguments, recognized
from xconform.devices.pytorch.watching.layers import weight_and_bias
from xconform.devices.pytorch.watching.watch import Unseen, Watch, abridged, grouped
from xconform.kernels import Arithmetic, DType
from xconform.kernels.declaration import Promise, promised

_SAVED, _SHOWN = 3, 5  # failures that get a script, and that are told in full
_FROM_OUTSIDE = "from outside, which shows only errors larger than those of 8-bit activations"
_COMPILED = "Its compiled parts ran in eager mode, so the compiler's kernels were not checked."


class Wrong(NamedTuple):
    place: str
    message: str


@dataclass
class Report:
    """What `check_gemms` has seen. It is whole once the block has ended."""

    checked: Counter[str] = field(default_factory=Counter)
    """By layer, how many products were judged. Its gradients count as "LAYER, backward"."""
    from_outside: set[str] = field(default_factory=set)
    """The layers of `checked` that were judged by their weights, input and output alone."""
    wrong: list[Wrong] = field(default_factory=list)
    unseen: list[Unseen] = field(default_factory=list)
    flops: int = 0
    """Of the products that were judged."""
    is_compiled: bool = False

    def __str__(self) -> str:
        total = max(self.flops + sum(one.flops for one in self.unseen), 1)
        layers = {place.removesuffix(", backward") for place in self.checked}
        count = f"products: {self.checked.total():,}, layers: {len(layers):,}"
        counted = "" if all(one.flops for one in self.unseen) else " that could be counted"
        lines = [f"Checked {self.flops / total:.1%} of the flops{counted} ({count})."]
        if self.from_outside:
            lines.append(f"  {_FROM_OUTSIDE}: {abridged(sorted(self.from_outside))}")
        if self.unseen:
            lines.append("Could not see:")
        for what, places, flops in grouped(self.unseen):
            share = f"{flops / total:.1%} of the flops" if flops else "flops not known"
            lines.append(f"  {what} ({share}), in {abridged(places)}")
        if self.is_compiled:
            lines.append(_COMPILED)
        return "\n".join(fill(line, 100, subsequent_indent=" " * 6) for line in lines)

    def failures(self) -> str:
        firsts: dict[str, str] = {}
        for place, message in self.wrong:
            firsts.setdefault(place, message)
        lines = [f"{len(self.wrong):,} of {self.checked.total():,} products are wrong."]
        lines += list(firsts.values())[:_SHOWN]
        if rest := list(firsts)[_SHOWN:]:
            lines.append(fill(f"Also in {'; '.join(rest)}", 100, break_on_hyphens=False))
        return "\n".join(lines)


@contextmanager
def check_gemms(
    model: nn.Module | None = None,
    *,
    arithmetic: Mapping[str, Promise] | None = None,
    reproducers: str | os.PathLike[str] | None = "xconform-reproducers",
) -> Iterator[Report]:
    """Judge each product of the block, forward and backward, on the values that it has.

    `model` gives the layers their names. Each product is held to what torch's settings allow, or to
    `arithmetic`, which is by dtype as in `declare`. The first failures are saved in `reproducers`,
    each as its data and a script.

    On leaving, it prints what it checked and what it could not see. It raises `AssertionError` with
    the layers that are wrong, and `ValueError` if the block made no product.
    """
    __tracebackhide__ = True
    if not isinstance(model, nn.Module | None):
        raise TypeError(f"check_gemms takes an nn.Module, not a {type(model).__name__}")
    folder = None if reproducers is None else Path(os.path.expanduser(reproducers))
    checker = _Checker(model, arithmetic or {}, folder)
    report = checker.report
    try:
        with checker.watching():
            yield report
    except Exception as error:
        if report.wrong:  # which may well be the cause
            error.add_note(report.failures())
        raise
    finally:
        report.flops = checker.flops
    if report.wrong:
        raise AssertionError(f"{report.failures()}\n{report}")
    if not (report.checked or report.unseen):
        raise ValueError("no product was made inside check_gemms, so nothing was checked")
    print(report)


class _Checker(Watch):
    def __init__(
        self, model: nn.Module | None, promises: Mapping[str, Promise], folder: Path | None
    ) -> None:
        super().__init__(model)
        self.promises = {DType.parse(str(name)): x for name, x in promises.items()}
        for dtype, promise in self.promises.items():
            promised(dtype, promise)  # a bad one is refused now, and not inside the model
        self.folder, self.report = folder, Report(unseen=self.unseen)
        modules = () if model is None else model.modules()
        self.report.is_compiled = any(
            hasattr(x, "_orig_mod") or x._compiled_call_impl for x in modules
        )

    def take(self, func: Any, args: Sequence[Any], kwargs: Arguments) -> tuple[Any, int | str]:
        before = list(args)
        if func.overloadpacket.__name__.endswith("_"):  # it overwrites what it adds to
            before[0] = args[0].clone()
        call, result = recognized(func, before, kwargs), func(*args, **kwargs)
        if call is None or call.sound or "scale_out" in call.inputs:
            is_meta = any(isinstance(x, Tensor) and x.is_meta for x in args)
            return result, "on the meta device" if is_meta else ""
        if any(result.is_set_to(x) for x in call.inputs.values() if x.numel()):
            return result, "whose output is one of its inputs"
        what = f"{func.overloadpacket.__name__}: {call.problem.dtype} {call.problem}"
        judge = partial(judge_call, call, result, self.promises)
        self._judge(judge, what, partial(save_call, func, before, kwargs), result)
        return result, call.problem.flops

    def take_layer(self, module: nn.Module, x: Tensor, y: Tensor) -> str | None:
        kind = type(module).__name__
        if x.is_meta or not (x.is_floating_point() or x.is_quantized):
            return f"the product of a {kind}, on {x.dtype} on the device {x.device}"
        try:
            weight, bias = weight_and_bias(module)
        except Exception as error:  # of a library's own code
            return f"the product of a {kind}: {str(error).partition(chr(10))[0]}"
        self.report.from_outside.add(self.place)
        what = f"a {kind} on {tuple(x.shape)}, judged from outside"
        judge = partial(judge_layer, x, y, weight, bias)
        self._judge(judge, what, partial(save_layer, module, x), y)
        return None

    def _judge(
        self, judge: Callable[[], None], what: str, save: Callable[..., Path], result: Tensor
    ) -> None:
        place, report = self.place, self.report
        report.checked[place] += 1
        try:
            judge()
        except AssertionError as error:
            told = f"{place}, product {report.checked[place]}, {what}\n{indent(str(error), '  ')}"
            places = {one.place for one in report.wrong}
            if self.folder and place not in places and len(places) < _SAVED:
                told += f"\n  {self._saved(save, place, told, result)}"
            report.wrong.append(Wrong(place, told))

    def _saved(self, save: Callable[..., Path], place: str, told: str, result: Tensor) -> str:
        promises = {
            str(dtype): asdict(x) if isinstance(x, Arithmetic) else x
            for dtype, x in self.promises.items()
        }
        about = {"place": place, "told": told, "device": result.device, "promises": promises}
        try:
            return f"its data, and a script that repeats it: {save(folder=self.folder, **about)}"
        except Exception as error:  # the verdict matters more
            return f"it could not be saved: {describe(error)}"
