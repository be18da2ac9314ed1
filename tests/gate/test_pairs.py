"""A few of the pairs. Their first faults are of state, of values, of chance and of sizes."""

import pytest

from tests.gate.pairs import trial


@pytest.mark.parametrize("number", [pytest.param(3, marks=pytest.mark.slow), 7, 9, 10])
def test_an_accepted_fault_is_green_and_anything_worse_is_red(tmp_path, number):
    verdicts = dict(trial(number, tmp_path))
    assert len(verdicts) >= 4
    assert [text for wrong in verdicts.values() for text in wrong] == []
