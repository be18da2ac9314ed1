"""The host's cores: how many a library would use, and whether anything else is using them."""

from time import perf_counter, process_time

import psutil

from xconform.devices.sharing import usable_cores

# A thread that shares its core holds up all the others at each barrier, so hardly any may be
# taken. The system counts idle time in ticks of 10 ms, which is a tenth of the shortest watch.
_MOST_TAKEN = 0.25


def own_threads() -> int:
    """One for each physical core that this process may use, as libraries choose by default."""
    allowed = len(usable_cores())
    return min(allowed, psutil.cpu_count(logical=False) or allowed)


class Watch:
    """Of what other processes take of the cores, from when it is made."""

    def __init__(self) -> None:
        self._cores, self._began = usable_cores(), perf_counter()
        self._before = self._ours_or_idle()

    def _ours_or_idle(self) -> float:
        times = dict(enumerate(psutil.cpu_times(percpu=True)))
        return process_time() + float(sum(times[x].idle for x in self._cores if x in times))

    def was_quiet(self) -> bool:
        free = (self._ours_or_idle() - self._before) / (perf_counter() - self._began)
        return len(self._cores) - free <= _MOST_TAKEN
