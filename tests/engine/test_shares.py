"""How the time of a case is shared among its problems, and the cores among workers."""

from types import SimpleNamespace

import pytest

from tests.doubles import NumpyDevice
from tests.running import make_case
from xconform.conformance.engine.settings import Settings
from xconform.conformance.harness.worker import running


def test_a_seed_that_draws_large_problems_gets_as_many_as_any_other():
    def drawn(seed):
        case = make_case("gemm.batch.dense", NumpyDevice(), settings=Settings(seed=seed))
        case.requirement.test(case)
        return len(case.drawn)

    counts = list(map(drawn, range(12)))
    assert min(counts) > 0.85 * max(counts)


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
