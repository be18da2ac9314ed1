"""For the witnesses of slow paths. They are run with one thread."""

from collections.abc import Callable
from time import perf_counter
from typing import Any


def is_slower(what: str, slow: Callable[[], Any], quick: Callable[[], Any], most: float) -> bool:
    """Compares the best times of two calls that return tensors, taken in turn."""

    def seconds(call: Callable[[], Any]) -> float:
        began = perf_counter()
        call().ravel()[0].item()  # which waits for the device
        return perf_counter() - began

    times = [(seconds(slow), seconds(quick)) for _ in range(7)]
    ratio = min(one for one, _ in times) / min(other for _, other in times)
    print(f"the time of {what}\n  right: at most {most} times\n  got:   {ratio:.2f} times")
    return ratio > most
