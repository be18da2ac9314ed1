"""Opens the devices that a run names, and lists the cases of each requirement on them."""

from __future__ import annotations

import platform
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pytest

from xconform.conformance.harness.case import Spec
from xconform.conformance.harness.options import Options
from xconform.conformance.harness.requirement import Requirement
from xconform.devices import Device, Unavailable, registry
from xconform.kernels import DType, Kernel
from xconform.reports.results import DeviceRecord, KernelRecord


@dataclass(frozen=True)
class Target:
    """An open device and the kernels of it that the run tests."""

    id: str
    named: str
    """What `--device` opens it again."""
    device: Device
    kernels: Sequence[Kernel]

    def specs(self, requirement: Requirement, options: Options) -> Iterator[Spec]:
        if requirement.level == "full" and options.settings.level == "quick":
            return
        if requirement.sizes == ("own" if options.shapes else "given"):
            return
        if requirement.per == "device":
            yield Spec(requirement, self.device, self.id)
            return
        dtypes = [d for d in requirement.dtypes if d in options.dtypes or not options.dtypes]
        for kernel in self.kernels:
            if _compiles(kernel) and not requirement.core:
                continue
            if requirement.per == "kernel":
                yield Spec(requirement, self.device, self.id, kernel)
            else:
                yield from (Spec(requirement, self.device, self.id, kernel, d) for d in dtypes)

    def record(self) -> DeviceRecord:
        device, facts = self.device, self.device.facts
        return DeviceRecord(
            id=self.id,
            name=facts.name,
            type=device.type,
            index=device.index,
            driver=facts.driver,
            os=f"{platform.system()} {platform.machine()}",
            kind=facts.kind,
            cores=facts.cores,
            memory=facts.memory,
            matrix_units=[str(dtype) for dtype in facts.matrix_units],
            streams="none"
            if not device.streams
            else "emulated"
            if device.streams.emulated
            else "real",
            stand_in=facts.stand_in,
            versions={"python": platform.python_version(), **facts.versions},
            details=dict(facts.details),
            kernels={
                kernel.name: KernelRecord(origin=kernel.origin, interpreted=kernel.interpreted)
                for kernel in self.kernels
            },
        )


def open_targets(options: Options) -> list[Target]:
    """Raises `pytest.UsageError` for a device or kernel that is not there."""
    devices = _open_devices(options.devices)
    offered = {named: device.kernels() for named, device in devices.items()}
    names = dict.fromkeys(kernel.name for kernels in offered.values() for kernel in kernels)
    for name in options.kernels:
        if name.lower() not in names:
            raise pytest.UsageError(
                f"unknown kernel {name!r} on {', '.join(devices)}; "
                f"choose from {', '.join(names)} or FILE.py:NAME"
            )
    targets = []
    seen: Counter[str] = Counter()
    for named, device in devices.items():
        # Ids hold no index, so that one baseline serves whichever card a job is given.
        seen[device.type] += 1
        id = device.type if seen[device.type] == 1 else f"{device.type}-{seen[device.type]}"
        targets.append(Target(id, named, device, _selected(offered[named], options)))
    return targets


def _open_devices(wanted: Sequence[str]) -> dict[str, Device]:
    opened: dict[str, Device] = {}
    for text in wanted:
        for named in registry.names() if text.lower() == "all" else [text]:
            try:
                device = registry.open_device(named)
            except Unavailable as reason:
                if named == text:
                    raise pytest.UsageError(str(reason)) from None
                continue
            if any(
                (type(d), d.type, d.index) == (type(device), device.type, device.index)
                for d in opened.values()
            ):
                device.close()
            else:
                opened[named] = device
    return opened


def _selected(kernels: Sequence[Kernel], options: Options) -> list[Kernel]:
    if options.kernels:
        return [kernel for kernel in kernels if kernel.name in map(str.lower, options.kernels)]
    return [
        kernel for kernel in kernels if options.settings.level == "full" or not _compiles(kernel)
    ]


def _compiles(kernel: Kernel) -> bool:
    return kernel.pace(DType.F32).compile > 0
