"""One launch of a Triton kernel, and a cheap way to make it again for other operands."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True)
class Launch:
    kernel: Any
    grid: tuple[int, int, int]
    arguments: Sequence[Any]
    options: Mapping[str, Any]
    """The constants that follow the arguments, and the compiler's options."""

    def run(self) -> Any:
        """Returns the binary."""
        return self.kernel[self.grid](*self.arguments, **self.options, enable_fp_fusion=True)


class _Address(int):
    """All that Triton's launcher asks of the tensor under a descriptor."""

    def data_ptr(self) -> int:
        return int(self)


class Repeat:
    """Choosing a kernel and binding its arguments takes longer than a short product runs.

    It holds no tensor, and serves operands with the same layouts and alignments.
    """

    def __init__(self, launch: Launch, binary: Any, addresses: Sequence[int]) -> None:
        """Raises `ValueError` if the launch uses other memory, such as a packed copy."""
        constants = launch.kernel.arg_names[len(launch.arguments) :]
        self._arguments = [*launch.arguments, *(launch.options[name] for name in constants)]
        self._pointers, self._descriptors = [], []
        for place, argument in enumerate(launch.arguments):
            if isinstance(argument, torch.Tensor):
                self._pointers.append((place, addresses.index(argument.data_ptr())))
            elif hasattr(argument, "block_shape"):
                operand, fields = addresses.index(argument.base.data_ptr()), dict(vars(argument))
                del fields["base"]
                self._descriptors.append((place, operand, type(argument), fields))
            else:
                continue
            self._arguments[place] = None
        self._run = binary[launch.grid]

    def __call__(self, addresses: Sequence[int]) -> None:
        arguments = self._arguments.copy()
        for place, operand in self._pointers:
            arguments[place] = addresses[operand]
        for place, operand, kind, fields in self._descriptors:
            arguments[place] = descriptor = object.__new__(kind)  # its checks have passed
            vars(descriptor).update(fields, base=_Address(addresses[operand]))
        self._run(*arguments)
