"""Stands in for the allocator of a user's kernel, so that memory faults show every time."""

import sys
from collections.abc import Callable, Mapping, Sequence
from types import CodeType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

Site = tuple[CodeType, int]
"""A place in the kernel's code."""

SLACK = 2**19
"""Elements after a tensor, where whole tiles stored without a mask land, and not in the heap."""
_EMPTY = (torch.empty, torch.empty_like, torch.empty_strided, torch.Tensor.new_empty)
_ZEROS = (torch.zeros, torch.zeros_like, torch.Tensor.new_zeros)


class Allocator(TorchFunctionMode):
    """Hands the kernel `out` for its result, and fills its other empty tensors with poison.

    `out` goes only to the `sites` that have allocated a result before, if any are given: a
    workspace that the kernel keeps must not be one that the suite poisons again.
    """

    def __init__(self, out: torch.Tensor, sites: set[Site] | None) -> None:
        super().__init__()
        self.out: torch.Tensor | None = _rebased(out)
        self.sites = sites
        self.largest = 0
        """The most elements in a tensor that the kernel has made."""
        self._like_out, self._elements = _kind(out), out.numel()
        self._candidates: list[tuple[Site, torch.Tensor]] = []

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        made = func(*args, **(kwargs or {}))
        if torch.compiler.is_compiling() or type(made) is not torch.Tensor:
            return made
        self.largest = max(self.largest, made.numel())
        if func not in _EMPTY + _ZEROS:
            return made
        if made.layout is not torch.strided or "out" in (kwargs or {}) or made.is_meta:
            return made
        if _kind(made) == self._like_out:
            caller = sys._getframe(1)
            site = (caller.f_code, caller.f_lasti)
            if self.out is not None and (self.sites is None or site in self.sites):
                made, self.out = self.out, None
                self._candidates.append((site, made))
                return made.zero_() if func in _ZEROS else made
            self._candidates.append((site, made))
        if func in _EMPTY:
            made.untyped_storage().fill_(0xFF)  # type: ignore[attr-defined]  # NaN in all floats
        if made.numel() == self._elements > 0:  # perhaps the result, in another type or shape
            storage = made.untyped_storage()
            storage.resize_(storage.nbytes() + SLACK * made.element_size())
        return made

    def sites_of(self, result: torch.Tensor) -> set[Site]:
        """Where the kernel allocated `result`, if that was seen."""
        return {site for site, made in self._candidates if made.data_ptr() == result.data_ptr()}


def _kind(tensor: torch.Tensor) -> object:
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.device.type


def _rebased(view: torch.Tensor) -> torch.Tensor:
    """The same memory at the start of a storage of its own, as a new tensor is."""
    start = int(view.storage_offset()) * view.element_size()
    storage = view.untyped_storage()[start : start + view.nbytes]
    return view.new_empty(0).set_(storage, 0, view.shape, view.stride())
