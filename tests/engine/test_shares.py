"""How the time of a case is shared among its problems, and the cores among workers."""

from types import SimpleNamespace

import pytest

from tests.doubles import NumpyDevice
from tests.running import make_case
from xconform.conformance.engine.effort import check_drawn
from xconform.conformance.engine.judge.exact import exact
from xconform.conformance.engine.settings import Settings
from xconform.conformance.harness.worker import running


@pytest.mark.parametrize("seed", range(3))
def test_large_draws_leave_a_case_half_as_many_problems_as_small_ones_do(seed):
    def drawn(*choices):
        case = make_case("gemm.combined", NumpyDevice(), settings=Settings(seed=seed))
        check_drawn(case, exact, sizes=lambda random: random.choice(choices), seconds=0.3)
        return len(case.drawn)

    assert drawn((2, 2, 2), (512, 512, 256)) >= drawn((2, 2, 2)) // 2 - 1


@pytest.mark.parametrize(("cores", "workers", "threads"), [(16, 1, 8), (16, 12, 1), (64, 2, 16)])
def test_the_workers_blas_threads_fit_in_half_the_cores(monkeypatch, cores, workers, threads):
    given = []
    blas = SimpleNamespace(filepath="numpy.libs", num_threads=cores, set_num_threads=given.append)
    found = SimpleNamespace(lib_controllers=[blas])
    monkeypatch.setattr(running.ThreadpoolController, "select", lambda self, user_api: found)
    monkeypatch.setattr(running.os, "cpu_count", lambda: cores)
    monkeypatch.setenv("PYTEST_XDIST_WORKER_COUNT", str(workers))
    running.share_cores()
    assert given == [threads]
