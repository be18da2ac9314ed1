"""Each listed bug has small problems of its own, so that no verdict on it rests on the seed."""

import pytest

from xconform.conformance.engine.space.line import Line
from xconform.conformance.known import known_bugs
from xconform.kernels.operations import FAMILIES
from xconform.reports.model.effects import SLOW


@pytest.mark.parametrize("bug", known_bugs(), ids=lambda bug: bug.id)
def test_its_examples_parse_and_meet_its_trigger(bug):
    lines = [Line.parse(text) for text in bug.examples]
    # No line can spell these checks, and their requirements make them whatever the seed.
    has_own_check = bug.context in ("operands that do not match", "compared with eager mode")
    assert bool(lines) == (bool(bug.trigger) and not has_own_check)
    assert [str(line) for line in lines] == list(bug.examples)
    assert len({line.product.dtype for line in lines}) == len(lines)
    for line in lines:
        assert line.product.operation in bug.operations
        assert bug.covers(line.product)
        assert bug.effect == SLOW or bug.context in ("*", line.context)


@pytest.mark.parametrize("operation", FAMILIES, ids=lambda x: x.operation)
def test_each_trigger_can_judge_every_format(operation):
    products = [operation.build(dtype, {"size": (8, 16, 256)}) for dtype in operation.dtypes]
    covered = [bug.covers(product) for bug in known_bugs() for product in products]
    assert not all(covered)
