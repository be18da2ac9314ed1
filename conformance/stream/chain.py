"""The hold of a backend that cannot sleep: a calibrated chain of GEMMs."""

import time
from dataclasses import replace
from math import ceil

from xconform.conformance.stream.cells import Cells
from xconform.devices import Stream, Unsupported
from xconform.kernels import Call, View

# Short enough for other streams to get their turn, and long enough that the longest hold does not
# fill the driver's queue, which would block the host.
_LINK_SECONDS = 0.002
_SIDES = (1, 2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)  # in cells


class Chain:
    def __init__(self, cells: Cells, stream: Stream) -> None:
        self.cells = cells
        self.link = self._link(cells.side)
        self.link_seconds = self._time(stream)
        launch_seconds = self.link_seconds  # so small a product takes no time of its own
        for side in (cells.side * times for times in _SIDES[1:]):
            too_large = side * side * cells.fit.dtype.itemsize > cells.device.facts.memory / 32
            if too_large or self.link_seconds > max(_LINK_SECONDS, 4 * launch_seconds):
                break
            try:
                self.link = self._link(side)
            except Unsupported:
                break
            self.link_seconds = self._time(stream)

    def _link(self, side: int) -> Call:
        problem = self.cells.fit.plain(side, side, side)
        zeros, out = self.cells.make(0, problem.a), self.cells.make(0, problem.out)
        return Call(problem, zeros, replace(zeros, strides=problem.b.strides), out)

    def _time(self, stream: Stream) -> float:
        """The best of a few tries, since load only ever adds. The first warms the kernel."""
        times = []
        for links in (1, 2, 4):
            began = time.perf_counter()
            self.queue(stream, links)
            stream.synchronize()
            self.cells.device.synchronize()
            times.append((time.perf_counter() - began) / links)
        return min(times)

    def queue(self, stream: Stream, links: int) -> None:
        for _ in range(links):
            self.cells.fit.kernel.launch(self.link, stream)

    def hold(self, stream: Stream, seconds: float) -> None:
        self.queue(stream, ceil(seconds / self.link_seconds))

    @property
    def tail(self) -> View:
        """The end of a link's output as a cell. Each link writes zeros there."""
        out, cell = self.link.out, self.cells.problem.a
        return replace(out, shape=cell.shape, strides=cell.strides, offset=out.span - cell.span)
