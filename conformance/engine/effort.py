"""How much of a run's time each kernel, operation and dtype gets."""

from xconform.conformance.engine.subject import Spec, Subject
from xconform.kernels import DType, Kernel, Problem
from xconform.kernels.dtypes import MOST_USED, SCHEMES
from xconform.kernels.operation import Product
from xconform.kernels.operations import FAMILIES, Backward, BlockScaled, Complex

SECONDS_A_SHARE = 0.1
"""Nominal seconds. Most requirements have one share."""
_DEAREST_SECONDS, _DEAREST_IF_SAMPLED = 0.25, 0.08
# A quick run of a CPU's library has a dozen dtypes to get through on a few cores. So only one dtype
# of each operation gets what its coverage takes, as benchmarks/coverage.py measures it.
_IN_DEPTH_ON_CPU = {DType.F32: 1.15, DType.C64: 1.0, DType.W4A16: 1.8, DType.W8A16: 1.0}
_SHARED_ON_CPU = {DType.W8A8: 0.15}  # which five of torch's kernels have
# A GPU has the time for more, and spends it on what models are trained and served in.
_SERVED = (DType.BF16, *(dtype for dtype in SCHEMES if dtype is not DType.SPARSE24))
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
    if _is_quick_on_cpu(subject):
        sampled = _SHARED_ON_CPU.get(dtype, 0.3 if dtype in MOST_USED else 0.5)
        share *= _IN_DEPTH_ON_CPU.get(dtype, sampled)
    is_served = dtype in _SERVED or (subject.fit.operation, dtype) == (Complex, DType.C64)
    if subject.screens_on_device and kernel.origin == "vendor" and is_served:
        share *= _MORE_IF_SERVED.get(subject.fit.operation, 3)
    return share * settings.effort * (2.5 if settings.level == "full" else 1)


def dearest(subject: Subject) -> float:
    """The nominal seconds that one drawn problem may take."""
    is_sampled = _is_quick_on_cpu(subject) and subject.dtype not in _IN_DEPTH_ON_CPU
    return _DEAREST_IF_SAMPLED if is_sampled else _DEAREST_SECONDS * max(effort(subject), 1)


def _is_quick_on_cpu(subject: Subject) -> bool:
    is_library = subject.kernel.origin == "vendor" and subject.device.facts.kind == "cpu"
    return is_library and subject.settings.level == "quick"


def is_second(spec: Spec, kernel: Kernel) -> bool:
    """Whether it is a reference kernel beside a library that has the same operation."""
    library, operation = spec.device.kernels()[0], spec.requirement.operation
    # Whether a library has block scales is known only once it is asked, and few have them all.
    alone = operation is BlockScaled
    if not alone and spec.dtype and spec.dtype in SCHEMES:
        alone = not library.capability_for(operation.operation, spec.dtype)
    return kernel.origin == "reference" and library.origin == "vendor" and not alone
