"""How the cores are shared among workers."""

from types import SimpleNamespace

import pytest

from xconform.conformance.harness.worker import running


@pytest.mark.parametrize(("cores", "workers", "threads"), [(16, 1, 8), (16, 12, 1), (64, 2, 16)])
def test_the_workers_blas_threads_fit_in_half_the_cores(monkeypatch, cores, workers, threads):
    given = []
    blas = SimpleNamespace(filepath="numpy.libs", num_threads=cores, set_num_threads=given.append)
    found = SimpleNamespace(lib_controllers=[blas])
    monkeypatch.setattr(running.ThreadpoolController, "select", lambda self, user_api: found)
    monkeypatch.setattr(running, "usable_cores", lambda: range(cores))
    monkeypatch.setenv("PYTEST_XDIST_WORKER_COUNT", str(workers))
    running.share_cores()
    assert given == [threads]
