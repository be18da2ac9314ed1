import os

import hypothesis
import pytest

from xconform.conformance.engine.explain import trials
from xconform.conformance.harness.worker.running import share_cores
from xconform.devices.sharing import malloc_settings

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")
share_cores()
os.environ["OMP_WAIT_POLICY"] = "passive"  # tests run side by side, so spinning only steals time
os.environ.update(malloc_settings())  # for the workers, which are yet to start


@pytest.fixture
def few_trials(monkeypatch):
    """For a test of a verdict, which need not wait for the rule of its finding."""
    monkeypatch.setattr(trials, "_NOMINAL_SECONDS", 0.15)
