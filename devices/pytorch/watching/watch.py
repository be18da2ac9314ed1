"""Sees each product that a program asks torch for, with its layer, and lists what is hidden."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    _get_current_dispatch_mode_stack,
)

from xconform.devices.pytorch.calls import (
    Arguments,
    by_name,
    has_subclass,
    is_composite,
    run_inside,
)
from xconform.devices.pytorch.watching.layers import (
    features_of,
    is_ordinary,
    own_matrices,
    storage_of,
)
from xconform.devices.pytorch.watching.operators import flops_of, multiplies

_NOT_LINEAR = re.compile("convolution|attention|rnn")


class Unseen(NamedTuple):
    """Products that were made, and could not be looked at."""

    place: str
    what: str
    flops: int
    """0 if they are not known."""


@dataclass
class _Frame:
    """A module whose forward call has begun."""

    module: nn.Module
    name: str
    flops_before: int
    unseen_before: int
    read: set[int] = field(default_factory=set)
    """The addresses of the memory that torch's operators have read in it."""


class Watch(TorchDispatchMode):
    """A subclass says what to do with a product."""

    def __init__(self, model: nn.Module | None = None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.flops = 0
        """Of the products that were taken."""
        self.unseen: list[Unseen] = []
        self._names = (
            {id(x): name for name, x in model.named_modules()} if model is not None else {}
        )
        self._frames: list[_Frame] = []
        # Autograd numbers its nodes as it makes them. These say where each run of numbers was made.
        self._starts, self._makers = [0], [""]

    def take(self, func: Any, args: Sequence[Any], kwargs: Arguments) -> tuple[Any, int | str]:
        """Run an operator that multiplies. Gives its result, and its flops or why it is unseen."""
        raise NotImplementedError

    def take_layer(self, module: nn.Module, x: Tensor, y: Tensor) -> str | None:
        """A linear layer whose product was hidden. Returns why it stays unseen, if it does."""
        return f"the product of a {type(module).__name__}"

    @contextmanager
    def watching(self) -> Iterator[None]:
        """The hooks are global, since one on a module would turn off its fused path.

        Dynamo must not meet them or the mode: it would give up compiling that code for good.
        """
        with (
            torch.compiler.set_stance("force_eager"),
            register_module_forward_pre_hook(self._enter),
            register_module_forward_hook(self._leave, with_kwargs=True, always_call=True) as hook,
            self,
        ):
            try:
                yield
            finally:  # torch forgets to, and would warn of global hooks ever after
                nn.modules.module._global_forward_hooks_with_kwargs.pop(hook.id, None)

    @property
    def place(self) -> str:
        if self._frames:
            return self._frames[-1].name
        if node := torch._C._current_autograd_node():
            maker = self._makers[bisect_right(self._starts, node._sequence_nr()) - 1]
            return f"{maker or 'outside any layer'}, backward"
        return "outside any layer"

    def __torch_dispatch__(
        self,
        func: Any,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Arguments | None = None,
    ) -> Any:
        if has_subclass(types):
            return NotImplemented
        kwargs, before = kwargs or {}, (self.flops, len(self.unseen))
        if self._frames and not func.is_view:
            self._frames[-1].read.update(map(storage_of, _tensors([*args, *kwargs.values()])))
        if func.namespace == "aten" and not is_composite(func) and multiplies(func):
            result, outcome = self.take(func, args, kwargs)
        else:
            result, outcome = run_inside(self, func, args, kwargs), 0
            is_opaque = func.namespace != "aten" and before == (self.flops, len(self.unseen))
            if is_opaque and multiplies(func):
                outcome = ""
        if isinstance(outcome, str):
            what = ", ".join(filter(None, [func._schema.name.removeprefix("aten::"), outcome]))
            flops = flops_of(func, by_name(func, args, kwargs), result)
            self.unseen.append(Unseen(self.place, what, flops))
        else:
            self.flops += outcome
        return result

    @property
    def _is_on_this_thread(self) -> bool:
        return self in _get_current_dispatch_mode_stack()

    def _enter(self, module: nn.Module, inputs: Any) -> None:
        if self._is_on_this_thread:
            name = self._names.get(id(module)) or type(module).__name__
            self._frames.append(_Frame(module, name, self.flops, len(self.unseen)))
            self._note_maker()

    def _leave(self, module: nn.Module, args: Any, kwargs: Any, output: Any = None) -> None:
        """After an exception, torch passes no `kwargs`, and so there is no `output`."""
        if not (self._is_on_this_thread and self._frames and self._frames[-1].module is module):
            return
        frame = self._frames[-1]
        if output is not None:
            frame.read.update(map(storage_of, _tensors([output])))  # it may hand out a view
            with _disable_current_modes(), torch.no_grad():
                self._account_for(frame, next(_tensors([*args, *kwargs.values()]), None), output)
        self._frames.pop()
        if self._frames:
            self._frames[-1].read |= frame.read
        self._note_maker()

    def _note_maker(self) -> None:
        self._starts.append(torch.autograd._get_sequence_nr())  # type: ignore[attr-defined]
        self._makers.append(self._frames[-1].name if self._frames else "")

    def _account_for(self, frame: _Frame, x: Tensor | None, output: Any) -> None:
        """A kernel that is launched past torch's dispatcher shows only by what is missing."""
        y, features = next(_tensors([output]), None), features_of(frame.module)
        if x is None or y is None or not (is_ordinary(x) and is_ordinary(y)):
            return
        seen, inside = self.flops - frame.flops_before, self.unseen[frame.unseen_before :]
        others = [one for one in inside if _NOT_LINEAR.search(one.what)]
        is_linear = features and y.shape == (*x.shape[:-1], features[1])
        if is_linear and not others and (inside or not seen):
            del self.unseen[frame.unseen_before :]  # the layer's own sizes say more than names do
            missing = 2 * x.numel() * y.shape[-1] - seen
            if missing <= 0:
                return
            reason: str | None = f"a part of what a {type(frame.module).__name__} computes"
            if not seen and y is output:  # or it is more than a weight and a bias
                reason = self.take_layer(frame.module, x, y)
            if reason:
                self.unseen.append(Unseen(frame.name, reason, missing))
            else:
                self.flops += missing
        elif not (seen and not x.is_meta and torch.is_autocast_enabled(x.device.type)):
            for name, weight in own_matrices(frame.module):  # autocast would read copies of them
                if x.shape[-1] in weight.shape[-2:] and storage_of(weight) not in frame.read:
                    what = f"any use of its parameter {name}, which none of torch's operators read"
                    self.unseen.append(Unseen(frame.name, what, 0))


def _tensors(values: Sequence[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def grouped(unseen: Sequence[Unseen]) -> list[tuple[str, list[str], int]]:
    """Each kind with its places and its flops, the largest first."""
    kinds: dict[str, list[Unseen]] = {}
    for one in unseen:
        kinds.setdefault(one.what, []).append(one)
    found = [
        (what, list(dict.fromkeys(x.place for x in some)), sum(x.flops for x in some))
        for what, some in kinds.items()
    ]
    return sorted(found, key=lambda kind: -kind[2])


def abridged(places: Sequence[str]) -> str:
    """Names that differ only in their numbers are written once, with a star for those."""
    alike: dict[str, list[str]] = {}
    for place in places:
        alike.setdefault(re.sub(r"\b\d+\b", "*", place), []).append(place)
    return "; ".join(x[0] if len(x) == 1 else f"{form} ({len(x)})" for form, x in alike.items())
