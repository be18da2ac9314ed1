"""Libraries switch kernels, and with them arithmetic, by size and layout."""

from xconform.conformance.engine import sizes
from xconform.conformance.engine.case import Case, Check
from xconform.conformance.engine.drawing import check_drawn
from xconform.kernels.arrangement import ALIASED
from xconform.kernels.operation import Axes
from xconform.kernels.operations.dense import AXES, TRANSPOSES

_LISTED = [(64, 64, 64), (256, 256, 256), (128, 128, 2048), (65, 72, 8200), (17, 16, 33000)]
_LISTED += [*sizes.skinny(2048), (1032, 1024, 24), (520, 512, 528)]
_LISTED += [(264, 256, 64), (4104, 24, 32), (24, 4104, 32)]
_LISTED += [(1024, 1024, 1024), (2048, 2048, 2048)]
_DECODE = [(m, 1024, 4096) for m in (1, 4, 16, 32)]
_TRANSPOSED = ((24, 16, 2056), (136, 128, 72))


def every_path(case: Case) -> Axes:
    """All axes but a relaxed reduction and an fp8 output, which promise no precision."""
    outputs = [i for i, dtype in enumerate(case.dtype.outputs) if not dtype.is_fp8]
    return {axis: AXES[axis] for axis in AXES if axis != "relaxed"} | {"out_dtype": outputs}


def on_every_path(case: Case, check: Check, probe: bool = False) -> None:
    """Run `check` at small, deep and large sizes, in all layouts, calls and output types.

    A probe sets each element by itself and reads the product unscaled, so it gets neither
    operands that share memory nor an alpha.
    """
    axes = dict(every_path(case))
    if probe:
        unfit = (*ALIASED, "expanded")
        axes = {axis: [c for c in axes[axis] if c not in unfit] for axis in axes if axis != "alpha"}
        axes["batch"] = [(a, b) for a, b in axes["batch"] if a == b]
    # A probe that is made smaller has fewer samples, and reads too high.
    check_drawn(case, check, sizes=_LISTED, shrink=not probe)
    if case.dtype.itemsize == 2:  # where split-K partial sums may be kept in the output's type
        check_drawn(case, check, sizes=_DECODE, shrink=not probe)
    some = case.random.sample(sizes.regimes(case.random)[:260], 260)
    check_drawn(case, check, sizes=some, seconds=0.1, shrink=not probe)
    for listed in _TRANSPOSED:
        check_drawn(case, check, *TRANSPOSES, sizes=[listed] * 3, seconds=0.1, shrink=not probe)
    check_drawn(case, check, sizes=sizes.filled, vary=axes, shrink=not probe)
