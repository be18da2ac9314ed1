"""What every torch backend shares, and what its kernels and streams ask of it."""

import site
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from xconform.devices.device import Device, Facts, LibraryCall, Unavailable
from xconform.devices.pytorch.dispatch import missing_operator
from xconform.devices.pytorch.intercepting import intercept
from xconform.devices.pytorch.limits import usual_operation
from xconform.devices.pytorch.operators import Source, native_call, source_of
from xconform.devices.pytorch.tensors import TORCH_DTYPES, host_tensor
from xconform.kernels import Arithmetic, Capability, DType, Pace, Problem
from xconform.kernels.dtypes import Array
from xconform.kernels.operation import Product

# All of these install the package `triton`. A vendor's build is installed over the plain one.
_TRITON_BUILDS = (
    "triton-ascend",
    "triton-xpu",
    "pytorch-triton-xpu",
    "triton-rocm",
    "pytorch-triton-rocm",
    "triton-windows",
    "pytorch-triton",
    "triton",
)


class TorchBackend(Device):
    """`TorchDevice`, less its kernels and streams."""

    how_to_get = "install a build of torch that has it"
    """The end of the message when there is no such device."""

    def __init__(self, index: int = 0) -> None:
        super().__init__(index)
        self.module: Any = getattr(torch, self.type, None)
        """`torch.cuda`, `torch.xpu` and so on."""
        count = self.module.device_count() if self.module and self.module.is_available() else 0
        if not count:
            raise Unavailable(
                f"torch {torch.__version__} finds no {self.type} device: {self.how_to_get}"
            )
        if index >= count:
            raise Unavailable(
                f"there is no {self.type}:{index}; the last is {self.type}:{count - 1}"
            )
        self.place = torch.device(self.type, index)
        if set_device := getattr(self.module, "set_device", None):
            set_device(index)
        facts = self.read_facts()
        self.facts = replace(
            facts,
            versions={**facts.versions, **_triton_version()},
            stand_in=facts.stand_in or not self._has_memory(),
        )

    def _has_memory(self) -> bool:
        """False where Python objects play the tensors, whatever the backend says it is."""
        probe = torch.empty(1, device=self.place)
        return probe.__class__ is torch.Tensor and probe.data_ptr() != 0

    def read_facts(self) -> Facts:
        properties = ask(self.module, "get_device_properties", self.index)
        return Facts(
            name=getattr(properties, "name", self.type),
            driver=str(getattr(properties, "driver_version", "")),
            kind="unknown",
            cores=getattr(properties, "multi_processor_count", 0) or 1,
            memory=getattr(properties, "total_memory", 0) or 2**30,
            versions={"torch": str(torch.__version__)},
        )

    def allocate(self, dtype: DType, count: int) -> torch.Tensor:
        return torch.empty(count, dtype=TORCH_DTYPES[dtype], device=self.place)

    def upload(self, buffer: torch.Tensor, data: Array, start: int = 0) -> None:
        buffer[start : start + data.size].copy_(host_tensor(data, buffer.dtype))

    def download(self, buffer: torch.Tensor, data: Array, start: int = 0) -> None:
        host_tensor(data, buffer.dtype).copy_(buffer[start : start + data.size])

    def copy(self, target: torch.Tensor, source: torch.Tensor) -> None:
        target.copy_(source)

    def synchronize(self) -> None:
        self.module.synchronize(self.index)

    def free_memory(self, release: bool = False) -> int | None:
        if release:
            ask(self.module, "empty_cache")
        free_and_total = ask(self.module, "mem_get_info", self.index)
        return int(free_and_total[0]) if free_and_total else None

    def intercept(
        self, problem: Product, chosen: Callable[[Product], bool], mend: bool
    ) -> AbstractContextManager[list[LibraryCall]]:
        return intercept(problem, chosen, mend)

    def libraries(self) -> Sequence[Path]:
        """On Windows torch also loads from Library/bin, where pip puts oneMKL and SYCL."""
        prefixes = dict.fromkeys((sys.exec_prefix, sys.base_exec_prefix, site.getuserbase()))
        shared = (Path(prefix, "Library", "bin") for prefix in prefixes)
        return [Path(torch.__file__).parent / "lib", *filter(Path.is_dir, shared)]

    def run_on(self, stream: Any, work: Callable[[], None]) -> None:
        """Call `work`, which issues torch operations, so that they go to `stream`."""
        assert self.streams
        with self.streams.use(stream):
            work()

    def lacks(self, dtype: DType) -> str | None:
        """Why no kernel can take `dtype` on this device, or None."""
        return "the backend has no reduced f32 mode" if dtype is DType.TF32 else None

    def native_capability(self, dtype: DType, usual: Capability) -> Capability:
        """What its library may be given of the dense product, from what torch's operators may.

        The library is asked which options it takes. So narrow this only to the sizes that it takes,
        and to keep out what it would get silently wrong or crash on.
        """
        return usual

    def native_operation(self, operation: str, dtype: DType) -> Capability | None:
        """The same for any other operation."""
        return usual_operation(operation, dtype)

    def native_source(self, problem: Product) -> Source:
        """The call of its library. Override it where that is not torch's usual operator."""
        return source_of(problem, native_call)

    def native_refuses(self, problem: Problem) -> str | None:
        """Those of its limits on a dense product that a `Capability` cannot express."""
        return None

    def operation_refuses(self, problem: Product) -> str | None:
        """The same for any other operation. What is left to a CPU fallback would pass untested."""
        return missing_operator(self.type, problem)

    def arithmetic(self, dtype: DType) -> Arithmetic:
        """What the hardware gives every kernel."""
        return Arithmetic.standard(dtype)

    def native_arithmetic(self, dtype: DType) -> Arithmetic:
        return self.arithmetic(dtype)

    def pace(self, dtype: DType) -> Pace:
        """The nominal speed of compiled code on this device."""
        return Pace(gflops=4, launch=0.002) if self.facts.stand_in else Pace()

    def precision(self, problem: Problem) -> AbstractContextManager[object]:
        """Turns on the backend's reduced mode for a tf32 or relaxed problem."""
        return nullcontext()


def _triton_version() -> dict[str, str]:
    """Read from the metadata, since importing Triton fixes whether it interprets."""
    for name in _TRITON_BUILDS:
        with suppress(metadata.PackageNotFoundError):
            return dict.fromkeys(("triton", name), metadata.version(name))
    return {}


def ask(owner: object, function: str, *arguments: object) -> Any:
    """The answer, or None from a backend that does not have `function`."""
    with suppress(AttributeError, NotImplementedError):
        return getattr(owner, function)(*arguments)
    return None


@contextmanager
def setting(owner: object, name: str, value: object) -> Iterator[None]:
    """Change one of torch's process-wide flags for a while."""
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)
