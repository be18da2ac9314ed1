"""What checking a problem costs, in nominal seconds.

Plans are made from these and never from the clock, so one seed gives the same problems everywhere.
The figures were measured on two Zen 3 cores.
"""

from dataclasses import dataclass, replace

from xconform.conformance.engine.space.axes import EXACT_KINDS, LAUNCHES, MemoryKind
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.space.meaning import OF_WHOLE_RESULTS
from xconform.kernels import Pace
from xconform.kernels.layout import round_up
from xconform.kernels.operation import Size
from xconform.kernels.picking import is_pickable

OVERHEAD = 0.9e-3
"""Of the smallest problem, apart from its launch."""
_GUARDED_ELEMENT = 8e-9  # to make, upload, read back and compare
_REAL_VALUES = 4  # times that, to draw real numbers and to work out their bound
_DEVICE_ELEMENT = 5e-11  # to pick and compare it on a GPU that other workers use too
_HOST_GFLOPS = 30
_PICKED_LINES = 26  # of the small problem, each as long as the sum
# Up to this price a problem keeps its guard bands and its own random data.
_WORTH_PICKING = 3 * OVERHEAD
_MOST_ON_HOST = 2**29  # elements in all operands


def is_screened(line: Line) -> bool:
    """Whether the workbench can run it, with no guard bands and no operand on the host."""
    return line.picked and line.memory is MemoryKind.GUARDED and LAUNCHES[line.history] <= 2


def is_huge(line: Line) -> bool:
    """Whether its operands are too large to be held on the host as well."""
    return line.picked and line.product.extent > _MOST_ON_HOST


def can_be_picked(line: Line) -> bool:
    if line.memory is not MemoryKind.GUARDED or line.values in OF_WHOLE_RESULTS:
        return False
    return is_pickable(line.product)


@dataclass(frozen=True)
class Prices:
    pace: Pace
    screened_element: float | None
    """As `Workbench.seconds_per_element`."""

    @property
    def _spreading(self) -> float:
        return self.screened_element or _DEVICE_ELEMENT

    def of(self, line: Line, screened: bool = True) -> float:
        """Unless `screened`, its price inside guard bands, as when it has failed."""
        product = line.product
        element = _GUARDED_ELEMENT * (1 if line.values in EXACT_KINDS else _REAL_VALUES)
        if not line.picked:
            products = 1 if line.values in EXACT_KINDS else _REAL_VALUES
            host = product.extent * element + products * 1e-9 * product.flops / _HOST_GFLOPS
        else:
            is_quick = screened and is_screened(line)
            host = product.extent * (self._spreading if is_quick else _GUARDED_ELEMENT)
            small = _PICKED_LINES * product.depth * min(product.batches, 5) * product.whole_matrices
            host += min(small, product.extent) * element
        return LAUNCHES[line.history] * (OVERHEAD + self.pace.seconds(product) + host)

    def of_size(self, size: Size) -> float:
        """About that of a plain dense product, without building one."""
        m, n, k = size
        tile, elements = self.pace.tile, m * n + m * k + k * n
        flops = 2 * round_up(m, tile) * round_up(n, tile) * round_up(k, tile)
        picked = elements * self._spreading
        picked += min(_PICKED_LINES * k, elements) * _GUARDED_ELEMENT
        return OVERHEAD + self.pace.launch + 1e-9 * flops / self.pace.gflops + picked

    def economical(self, line: Line) -> Line:
        """`line` with its rows picked if it is large enough to gain by that, and else without."""
        whole = replace(line, picked=False) if line.picked else line
        host = self.of(whole) / LAUNCHES[line.history] - self.pace.seconds(line.product)
        if host > _WORTH_PICKING and can_be_picked(line):
            return replace(line, picked=True)
        return whole
