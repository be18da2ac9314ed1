"""The smallest problem of each known bug, so that no verdict on one rests on the seed."""

from contextlib import suppress

from xconform.conformance.engine.case import Case, with_draws
from xconform.conformance.engine.space.axes import ValueKind
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.verdicts import Unsupported
from xconform.reports.model.effects import SLOW

# The example of a slow path gives right answers, so it is worth only a little time.
_DEAREST_SECONDS, _DEAREST_IF_SLOW = 3.0, 0.02


def check_listed_bugs(case: Case) -> None:
    """Those of the device's bugs in this operation and dtype, in whichever kernel they are."""
    for bug in case.ledger.examiner.bugs:
        dearest = _DEAREST_IF_SLOW if bug.effect == SLOW else _DEAREST_SECONDS
        for line in map(Line.parse, bug.examples):
            if (type(line.product), line.product.dtype) == (case.fit.operation, case.dtype):
                with suppress(Unsupported):
                    _check(case, case.fit.adopt(line), dearest)


def _check(case: Case, example: Line, dearest: float) -> None:
    """Where NaN or zeros lie is a matter of the draw, so such an example gets several."""
    if case.subject.nominal_prices.of(case.subject.prices.economical(example)) <= dearest:
        draws = list(with_draws(case.subject, example))
        all(map(case.ledger.attempt, draws[:1] if example.values is ValueKind.WHOLE else draws))
