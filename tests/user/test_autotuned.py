"""A kernel behind a stand-in for Triton's autotuner, whose real one needs a GPU."""

from contextlib import closing
from types import SimpleNamespace
from unittest.mock import Mock
from uuid import uuid4

import pytest

from tests.running import run_case
from xconform.conformance.engine.run import blackbox
from xconform.conformance.engine.settings import Settings

TUNED = """
import time
from types import SimpleNamespace

class Autotuner:
    __module__ = "triton.runtime.autotuner"

    def __init__(self):
        self.configs = [SimpleNamespace(kwargs={"TILE": tile}) for tile in (16, 32, 64)]

    def run(self, a, b):
        self.nargs = a, b  # as Triton's does
        time.sleep(0.001)
        (a, b), self.nargs = self.nargs, None
        return a @ b + (self.configs[0].kwargs["TILE"] == WRONG_TILE)

tuner = Autotuner()

def gemm(a, b):
    return tuner.run(a, b)
"""


def test_the_autotuner_is_never_entered_by_two_threads(cpu, load):
    record = run_case("stream.kernel.threads", cpu, kernel=load(TUNED + "WRONG_TILE = 0"))
    assert record.status in ("pass", "inconclusive"), record.message


@pytest.mark.parametrize(
    ("tile", "status"), [(0, "pass"), (16, "fail"), (32, "fail"), (64, "fail")]
)
@pytest.mark.parametrize("sizes", ["small", pytest.param("aligned", marks=pytest.mark.slow)])
@pytest.mark.usefixtures("few_trials")
def test_each_config_is_checked(cpu, load, tile, status, sizes):
    kernel = load(TUNED + f"WRONG_TILE = {tile}")
    record = run_case(f"gemm.shape.{sizes}", cpu, kernel=kernel, settings=Settings(effort=0.25))
    assert record.status == status
    assert not tile or f"variant config-{(16, 32, 64).index(tile)}:" in record.message


def test_each_compile_restarts_the_watchdog(load, monkeypatch):
    triton = pytest.importorskip("triton")
    monkeypatch.setattr(triton.knobs.compilation, "listener", None)
    load(TUNED)
    clock, armed = [0.0], []
    monkeypatch.setattr(blackbox, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(blackbox, "faulthandler", watchdog := Mock())
    with closing(blackbox.BlackBox(f"xconform-{uuid4()}")) as box:
        for per_problem in (True, False):
            watchdog.reset_mock()
            with box.watching(blackbox.Deadline(120, per_problem)):
                for _ in range(3):
                    clock[0] += 100
                    triton.knobs.compilation.listener(src=None, cache_hit=False)
            armed.append(watchdog.dump_traceback_later.call_count)
    assert armed == [4, 1]
