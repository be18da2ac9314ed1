import gc
import os

import hypothesis
import psutil
import pytest

from tests.hurried import hurry
from xconform.conformance.harness.importing import long_lived
from xconform.conformance.harness.worker.running import share_cores

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")
share_cores()
# Tests run side by side, so threads that spin only steal time.
os.environ.update(OMP_WAIT_POLICY="passive", OPENBLAS_NUM_THREADS="1")
# For the workers, which are yet to start. They then keep the small blocks that they free.
os.environ.update(MALLOC_MMAP_THRESHOLD_=str(2**25), MALLOC_TRIM_THRESHOLD_=str(2**28))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with long_lived():
        return (yield)


@pytest.fixture
def few_trials(monkeypatch):
    """For a test of a verdict, which need not wait for the rule of its finding."""
    hurry.patch(monkeypatch.setattr)
    monkeypatch.setenv(hurry.VARIABLE, "1")  # for `tests.running.xconform`


@pytest.fixture(autouse=True)
def _free_large_garbage():
    """Failures hold their operands in cycles, which Python is in no hurry to collect."""
    before = psutil.Process().memory_info().rss
    yield
    if psutil.Process().memory_info().rss - before > 2**27:
        gc.collect()
