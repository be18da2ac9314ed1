"""Which worker gets which case."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from xdist.scheduler import LoadScheduling

from xconform.reports.model.results import CaseRecord

Worker = Any  # xdist's WorkerController
_ALONE = ("stream", "performance")


def needs_quiet(case: CaseRecord) -> bool:
    """Whether it measures time, and so must have the device to itself."""
    return case.requirement.partition(".")[0] in _ALONE


class Scheduler(LoadScheduling):  # type: ignore[misc]
    """A worker keeps to one kernel and dtype, whose code it has loaded and whose faults it knows.

    The cases that need quiet go last, and all to one worker.
    """

    collection: Any

    def __init__(self, config: Any, cases: Callable[[], dict[str, CaseRecord]]) -> None:
        super().__init__(config)
        self._cases, self._owners = cases, dict[object, Worker]()
        self.waiting: dict[Worker, Callable[[], None]] = {}
        """What lets a worker begin its case, once the others have ended theirs."""

    @cached_property
    def _groups(self) -> list[object]:
        cases = map(self._cases().get, self.collection)
        return [x and (_ALONE if needs_quiet(x) else (x.device, x.kernel, x.dtype)) for x in cases]

    def schedule(self) -> None:
        if self.collection is None:
            self.collection = next(iter(self.node2collection.values()))
            self.pending[:] = range(len(self.collection))
        for node in self.nodes:
            self.check_schedule(node, most=1)
        for node in self.nodes:
            self.check_schedule(node)

    def check_schedule(self, node: Worker, duration: float = 0, most: int = 2) -> None:
        """A worker begins a case only when it knows the next, or that there is none."""
        own = self.node2pending[node]
        while len(own) < most and node in self.node2collection and not node.shutting_down:
            if (index := self._next(node)) is None:
                node.shutdown()
            else:
                self.pending.remove(index)
                own.append(index)
                node.send_runtest_some([index])
        self.release()

    def _next(self, node: Worker) -> int | None:
        def is_free(index: int) -> bool:
            owner = self._owners.get(self._groups[index], node)
            return owner is node or owner not in self.node2pending

        shared = [index for index in self.pending if self._groups[index] is not _ALONE]
        own = (index for index in shared if self._owners.get(self._groups[index]) is node)
        if len(self.node2pending) == 1:
            own = (index for index in shared)
        found: int | None = next(own, next(filter(is_free, shared or self.pending), None))
        if found is not None:
            self._owners[self._groups[found]] = node
        return shared[-1] if found is None and shared else found

    def release(self) -> None:
        for node in list(self.waiting):
            others = (own for other, own in self.node2pending.items() if other is not node)
            due = (index for index in self.pending if self._groups[index] is not _ALONE)
            # After -x, no worker will take what is due.
            if not any(others) and (node.shutting_down or next(due, None) is None):
                self.waiting.pop(node)()
