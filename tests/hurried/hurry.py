"""A pytest plugin for the runs that tests start: it scores their coverage on a few triggers.

If `VARIABLE` is set, a finding is also minimised briefly, and gets no rule.
"""

import os
from pathlib import Path

VARIABLE = "XCONFORM_TESTS_HURRY"


def patch(setattr):
    from xconform.conformance.engine.explain import attribution, probing, repeating, trials

    setattr(trials, "_NOMINAL_SECONDS", 1.0)
    setattr(repeating, "_MOST_TRIES", 12)
    setattr(probing.Probe, "around", lambda self, line: self.failed.append(line))
    setattr(attribution, "confirmed_rule", lambda probe: None)


def loaded_in(env):
    """That environment, with what makes pytest load this plugin."""
    path = filter(None, [env.get("PYTHONPATH"), str(Path(__file__).parent)])
    return {**env, "PYTHONPATH": os.pathsep.join(path), "PYTEST_PLUGINS": "hurry"}


def pytest_collection_finish():
    from xconform.conformance import records

    records._TRIGGERS = 10  # drawing them takes a third of a second for each dtype
    if VARIABLE in os.environ:
        patch(setattr)
