"""What a case runs on, and what is measured of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from xconform.conformance.engine.plan.prices import Prices
from xconform.conformance.engine.requirement import Requirement
from xconform.conformance.engine.run.pacing import pace_of
from xconform.conformance.engine.run.staging import workbench_of
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.space.fitting import Fit, fit
from xconform.devices import Device, Unsupported
from xconform.kernels import DType, Kernel, Pace

Value = bool | int | float | str


@dataclass(frozen=True)
class Spec:
    """Names a case. `kernel` and `dtype` are None where its requirement is not per each."""

    requirement: Requirement
    device: Device
    device_id: str
    kernel: Kernel | None = None
    dtype: DType | None = None
    named: tuple[str, str] | None = None
    """The `--device` and `--kernel` that open both again, from any folder."""

    @property
    def parts(self) -> list[str]:
        named = (self.device_id, self.kernel and self.kernel.name, self.dtype)
        return [str(part) for part in named if part]

    @property
    def id(self) -> str:
        return "/".join([self.requirement.id, *self.parts])


@dataclass
class Subject:
    """One kernel in one operation and dtype. It is all that the engine's steps know of a case."""

    spec: Spec
    settings: Settings
    note: Callable[[str], None] = lambda doing: None
    """Told what is about to run, so that a crash can name it."""
    measurements: dict[str, Value] = field(default_factory=dict)
    series: dict[str, list[dict[str, Value]]] = field(default_factory=dict)
    launches: int = 0
    """How many results have been checked."""

    @property
    def device(self) -> Device:
        return self.spec.device

    @property
    def kernel(self) -> Kernel:
        return self.fit.kernel

    @property
    def dtype(self) -> DType:
        return self.fit.dtype

    @cached_property
    def fit(self) -> Fit:
        """Makes problems that the kernel takes. Raises `Unsupported` if it takes none."""
        requirement, reasons = self.spec.requirement, []
        dtypes = sorted(requirement.dtypes, key=lambda dtype: dtype is not DType.F32)
        for kernel in [self.spec.kernel] if self.spec.kernel else self.device.kernels():
            for dtype in [self.spec.dtype] if self.spec.dtype else dtypes:
                try:
                    found = fit(kernel, dtype, requirement.operation)
                    return found.beyond() if requirement.beyond else found
                except Unsupported as reason:
                    reasons.append(reason)
        raise reasons[0]

    def refit(self) -> None:
        """Take in what the kernel's library has declined."""
        vars(self).pop("fit", None)

    @property
    def pace(self) -> Pace:
        """The one that the kernel states, or else a measured one."""
        return pace_of(self.device, self.kernel, self.dtype, self.fit.operation)

    @cached_property
    def prices(self) -> Prices:
        """At that pace."""
        return Prices(self.pace, workbench_of(self.device).seconds_per_element)

    @cached_property
    def nominal_prices(self) -> Prices:
        """At the stated or assumed pace, which is the same on every machine."""
        return Prices(self.kernel.pace(self.dtype), workbench_of(self.device).seconds_per_element)

    @property
    def screens_on_device(self) -> bool:
        """Whether the device makes operands and compares results itself, so size costs little."""
        return self.nominal_prices.screened_element is None

    def count_variants(self, variants: Sequence[str]) -> None:
        """Of one call, which counts as one of the `launches` however many it has."""
        if any(variants):
            before = int(self.measurements.get("launches of variants", 0))
            self.measurements["launches of variants"] = before + len(variants)

    def record_most(self, name: str, value: float) -> None:
        """Keep the largest value of a measurement."""
        self.measurements[name] = max(value, float(self.measurements.get(name, value)))

    def record_least(self, name: str, value: float) -> None:
        before = self.measurements.get(name, value)
        self.measurements[name] = value if value < float(before) else before
