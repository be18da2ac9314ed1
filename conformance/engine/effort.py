"""How much of a run's time each kernel, operation and dtype gets."""

from xconform.conformance.engine.subject import Spec, Subject
from xconform.kernels import DType, Kernel, Problem
from xconform.kernels.dtypes import MOST_USED, SCHEMES
from xconform.kernels.operation import Product
from xconform.kernels.operations import FAMILIES, Backward, Complex

SECONDS_A_SHARE = 0.1
"""Nominal seconds. Most requirements have one share."""
DEAREST_SECONDS = 0.25
"""Of one drawn problem."""
# A GPU has the time for more, and spends it on what models are trained and served in.
_SERVED = (DType.BF16, *SCHEMES)
_MORE_IF_SERVED: dict[type[Product], int] = {Backward: 6, Complex: 5}
"""Times the usual work, where 3 would not meet 90% of the triggers with four conditions."""


def effort(subject: Subject) -> float:
    """How many times the usual work a case gets."""
    kernel, settings, share = subject.kernel, subject.settings, 1.0
    if kernel.origin == "user":  # it is alone in its run
        share = 2
    elif is_second(subject.spec, kernel) or (kernel.origin == "reference" and kernel.interpreted):
        share = 0.04 if kernel.interpreted else 0.3  # it says less of the device than its library
    is_family, dtype = subject.fit.operation in FAMILIES, subject.dtype
    if is_family:
        dense = kernel.capability_for(Problem.operation, dtype)
        share *= 1 if dtype in SCHEMES or (kernel.origin == "user" and not dense) else 0.55
    if dtype not in (*MOST_USED, *SCHEMES, DType.C64):
        share *= 0.5 if is_family else 0.25
    is_served = dtype in _SERVED or (subject.fit.operation, dtype) == (Complex, DType.C64)
    if subject.screens_on_device and kernel.origin == "vendor" and is_served:
        share *= _MORE_IF_SERVED.get(subject.fit.operation, 3)
    return share * settings.effort * (2.5 if settings.level == "full" else 1)


def is_second(spec: Spec, kernel: Kernel) -> bool:
    """Whether it is a reference kernel beside a library that has the same operation."""
    library, operation = spec.device.kernels()[0], spec.requirement.operation
    alone = (
        spec.dtype
        and spec.dtype in SCHEMES
        and not library.capability_for(operation.operation, spec.dtype)
    )
    return kernel.origin == "reference" and library.origin == "vendor" and not alone
