"""A few of the random pairs of faults: each kind is the first of one, and the second of another."""

import pytest

from tests.gate.pairs import trial


@pytest.mark.parametrize("number", [10, 16, 22, 3, 9])
def test_an_accepted_fault_is_green_and_anything_worse_is_red(tmp_path, number):
    verdicts = dict(trial(number, tmp_path))
    assert len(verdicts) >= 4
    assert [text for wrong in verdicts.values() for text in wrong] == []
