"""Opens the devices that a run names, and lists the cases of each requirement on them."""

import platform
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import pytest

from xconform.conformance.engine.effort import is_second
from xconform.conformance.engine.requirement import Requirement
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.space.fitting import fit
from xconform.conformance.engine.subject import Spec
from xconform.conformance.engine.verdicts import portable
from xconform.conformance.harness.options import Options
from xconform.devices import Device, Unavailable, Unsupported, registry
from xconform.devices.files import LoadError, names_code
from xconform.devices.user_kernel import WrongDevice, load_kernel
from xconform.kernels import DType, Kernel
from xconform.kernels.dtypes import MOST_USED
from xconform.kernels.operations.layer import Composed
from xconform.reports.model.results import DeviceRecord, KernelRecord

_SAMPLE = ("gemm.plain", "gemm.combined", "tolerance.bound.random", ".sizes")
"""The ends of the ids of the rows that an interpreted reference kernel gets."""


@dataclass(frozen=True)
class Target:
    """An open device and the kernels of it that the run tests."""

    id: str
    named: str
    """What `--device` opens it again."""
    device: Device
    kernels: Sequence[Kernel]

    def specs(self, requirement: Requirement, options: Options) -> Iterator[Spec]:
        if not _belongs(requirement, options.settings):
            return
        if requirement.per == "device":
            if not options.kernels or not all(map(names_code, options.kernels)):
                yield Spec(requirement, self.device, self.id)
            return
        dtypes = _dtypes(requirement, options)
        for kernel in self.kernels:
            if requirement.kernels not in ("all", "compiling" if _compiles(kernel) else "ready"):
                continue
            if requirement.per == "kernel":
                # A user's kernel may not even run in the dtypes that were left out.
                own = replace(requirement, dtypes=dtypes) if dtypes else requirement
                chosen = own if kernel.origin == "user" else requirement
                yield Spec(chosen, self.device, self.id, kernel)
                continue
            for dtype in dtypes:
                if not options.cases and _says_nothing(requirement, kernel, dtype):
                    continue
                _announce(requirement, kernel, dtype, options)
                yield Spec(requirement, self.device, self.id, kernel, dtype)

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
            untried=facts.untried,
            versions={"python": platform.python_version(), **facts.versions},
            details=dict(facts.details),
            kernels={
                kernel.name: KernelRecord(origin=kernel.origin, interpreted=kernel.interpreted)
                for kernel in self.kernels
            },
        )


def _belongs(requirement: Requirement, settings: Settings) -> bool:
    """Whether the level and the sizes of the run include `requirement`."""
    if requirement.level == "full" and settings.level == "quick":
        return False
    if requirement.sizes == "problem":
        return bool(settings.given)
    if requirement.sizes == "recorded" or (requirement.sizes == "model" and settings.recorded):
        return bool(settings.recorded)
    if settings.shapes or (settings.recorded and requirement.chapter == "performance"):
        return requirement.sizes != "own"
    return not (settings.recorded or settings.given) and requirement.sizes != "given"


def _says_nothing(requirement: Requirement, kernel: Kernel, dtype: DType) -> bool:
    """There are dozens of formats, and one row is enough to say that a kernel lacks one."""
    operation = requirement.operation
    if not issubclass(operation, Composed) or requirement.sizes in ("problem", "recorded"):
        return False
    is_first = requirement.id.endswith((".sizes", ".compiled"))
    return not (is_first or kernel.capability_for(operation.operation, dtype))


def _dtypes(requirement: Requirement, options: Options) -> list[DType]:
    dtypes = [d for d in requirement.dtypes if d in options.dtypes or not options.dtypes]
    settings = options.settings
    if requirement.sizes == "problem":
        lines = settings.given
    elif requirement.sizes == "recorded" or (settings.recorded and not settings.shapes):
        lines = settings.recorded
    else:
        return dtypes
    named = {x.product.dtype for x in lines if type(x.product) is requirement.operation}
    return [dtype for dtype in dtypes if dtype in named]


def spared(spec: Spec, options: Options) -> bool:
    """Whether a run leaves the case out because it did not name the kernel.

    One that has a `sample` gets only that. A reference kernel says little of a device that has a
    library of its own, so a quick run takes only its usual dtypes, and none of its cliffs. If it
    is interpreted, it gets only a few rows, and none of the problems that a user has named.
    """
    settings, kernel = options.settings, spec.kernel
    if options.kernels or options.cases or not kernel:
        return False
    if kernel.sample is not None and settings.level == "quick":
        return spec.dtype not in kernel.sample.get(spec.requirement.id, ())
    if kernel.origin != "reference":
        return False
    if kernel.interpreted and (settings.shapes or settings.recorded or settings.given):
        return is_second(spec, kernel)
    if settings.level == "full" or not is_second(spec, kernel):
        return False
    if kernel.interpreted and not spec.requirement.id.endswith(_SAMPLE):
        return True
    return not options.dtypes and (
        spec.dtype not in (None, *MOST_USED) or spec.requirement.skips_reference
    )


def _announce(requirement: Requirement, kernel: Kernel, dtype: DType, options: Options) -> None:
    """Tell a kernel that can compile ahead of the problems to come."""
    expect = getattr(kernel, "expect", None)
    if requirement.ahead and expect and not options.cases:
        with suppress(Unsupported):
            lines = requirement.ahead(fit(kernel, dtype, requirement.operation))
            expect([line.product for line in lines])


def open_targets(options: Options, notes: list[str] | None = None) -> list[Target]:
    """Raises `pytest.UsageError` for a device or kernel that is not there.

    What `--device=all` leaves out is added to `notes`.
    """
    devices = _open_devices(options.devices, [] if notes is None else notes)
    names = dict.fromkeys(k.name for device in devices.values() for k in device.kernels())
    for name in options.kernels:
        if name.lower() not in names and not names_code(name):
            raise pytest.UsageError(
                f"unknown kernel {name!r} on {', '.join(devices)}; "
                f"choose from {', '.join(names)} or FILE.py:NAME"
            )
    loaded = _load_kernels(devices, [text for text in options.kernels if names_code(text)])
    targets = []
    seen: Counter[str] = Counter()
    for named, device in devices.items():
        # Ids hold no index, so that one baseline serves whichever card a job is given.
        seen[device.type] += 1
        id = device.type if seen[device.type] == 1 else f"{device.type}-{seen[device.type]}"
        targets.append(
            Target(id, named, device, _selected(device.kernels(), options) + loaded[named])
        )
    return targets


def _open_devices(wanted: Sequence[str], notes: list[str]) -> dict[str, Device]:
    opened: dict[str, Device] = {}
    for text in wanted:
        for named in registry.names() if text.lower() == "all" else [text]:
            try:
                device = registry.open_device(named)
            except Unavailable as reason:
                if named == text:
                    raise pytest.UsageError(str(reason)) from None
                notes.append(portable(f"--device=all leaves out {named}: {reason}"))
                continue
            if any(
                (type(d), d.type, d.index) == (type(device), device.type, device.index)
                for d in opened.values()
            ):
                device.close()
            else:
                opened[named] = device
    return opened


def _load_kernels(devices: Mapping[str, Device], texts: Sequence[str]) -> dict[str, list[Kernel]]:
    """Users' kernels by device. Each must suit at least one."""
    loaded: dict[str, list[Kernel]] = {named: [] for named in devices}
    for text in texts:
        misfits = []
        for named, device in devices.items():
            try:
                kernel = load_kernel(device, text)
            except WrongDevice as reason:
                misfits.append(reason)
                continue
            except LoadError as reason:
                raise pytest.UsageError(str(reason)) from None
            if any(other.name == kernel.name for other in loaded[named]):
                raise pytest.UsageError(
                    f"two kernels would be called {kernel.name} in the results; rename one file"
                )
            loaded[named].append(kernel)
        if len(misfits) == len(devices):
            raise pytest.UsageError(str(misfits[0]))
    return loaded


def _selected(kernels: Sequence[Kernel], options: Options) -> list[Kernel]:
    if options.kernels:
        return [kernel for kernel in kernels if kernel.name in map(str.lower, options.kernels)]
    full = options.settings.level == "full"
    quick = (x for x in kernels if x.in_quick_runs or x.sample is not None or not _compiles(x))
    return list(kernels if full else quick)


def _compiles(kernel: Kernel) -> bool:
    return kernel.pace(DType.F32).compile > 0
