"""For the witnesses of slow paths."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

from threadpoolctl import threadpool_limits


def slowdown(slow: Callable[[], Any], quick: Callable[[], Any]) -> float:
    """The ratio of the best times of two calls that return tensors, taken in turn."""

    def seconds(call: Callable[[], Any]) -> float:
        began = perf_counter()
        call().ravel()[0].item()  # which waits for the device
        return perf_counter() - began

    with threadpool_limits(1):  # on a busy machine, threads stall at their barriers
        times = [(seconds(slow), seconds(quick)) for _ in range(7)]
    return min(one for one, _ in times) / min(other for _, other in times)
