"""Sees the products that a kernel leaves to torch, and can give right answers in their place."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from xconform.devices.device import LibraryCall
from xconform.devices.pytorch.calls import has_subclass, on_host, recognized, run_inside
from xconform.kernels.operation import Product
from xconform.kernels.operations import Backward


@contextmanager
def intercept(
    problem: Product, chosen: Callable[[Product], bool], mend: bool
) -> Iterator[list[LibraryCall]]:
    """As `Device.intercept`."""
    # Autograd splits `matmul` and `linear` before a dispatch mode sees them, and some bugs are
    # in that splitting. Only a gradient cannot do without autograd.
    needs_autograd = isinstance(problem, Backward)
    interceptor = _Interceptor(chosen, mend)
    with nullcontext() if needs_autograd else torch._C._AutoDispatchBelowAutograd(), interceptor:
        yield interceptor.calls
    if interceptor.own_error:
        raise interceptor.own_error


class _Interceptor(TorchDispatchMode):
    def __init__(self, chosen: Callable[[Product], bool], mend: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.chosen, self.mend = chosen, mend
        self.calls: list[LibraryCall] = []
        self.own_error: Exception | None = None

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise torch.compile would run the eager function, which is another kernel."""
        return True

    def __torch_dispatch__(
        self,
        func: Any,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if has_subclass(types):
            return NotImplemented
        kwargs = kwargs or {}
        with self._own_work():
            found = recognized(func, args, kwargs)
            if found is None or not self.chosen(found.problem):
                found = None
            elif self.mend:
                return found.right_answer()
            else:
                self.calls.append(call := LibraryCall(found.problem, found.values()))
        result = run_inside(self, func, args, kwargs)
        if found:
            with self._own_work():
                call.result = on_host(result).reshape(found.problem.out.shape)
        return result

    @contextmanager
    def _own_work(self) -> Iterator[None]:
        """Keeps an error of the interceptor's, which would otherwise pass for the kernel's."""
        try:
            yield
        except Exception as error:
            self.own_error = error
            raise
