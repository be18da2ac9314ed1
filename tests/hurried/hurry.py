"""A pytest plugin under which a finding is minimised briefly, and gets no rule."""

VARIABLE = "XCONFORM_TESTS_HURRY"


def patch(setattr):
    from xconform.conformance.engine.explain import attribution, probing, repeating, trials

    setattr(trials, "_NOMINAL_SECONDS", 1.0)
    setattr(repeating, "_MOST_TRIES", 12)
    setattr(probing.Probe, "around", lambda self, line: self.failed.append(line))
    setattr(attribution, "confirmed_rule", lambda probe: None)


def pytest_collection():
    from xconform.conformance import records

    patch(setattr)
    records._TRIGGERS = 10  # drawing them takes a third of a second for each dtype
