"""The smallest problem of each known bug, so that no verdict on one rests on the seed."""

from contextlib import suppress

from xconform.conformance.engine.case import Case, with_draws
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.verdicts import Unsupported

_DEAREST_SECONDS = 3.0


def check_listed_bugs(case: Case) -> None:
    """Those of the device's bugs in this operation and dtype, in whichever kernel they are."""
    for text in (text for bug in case.ledger.examiner.bugs for text in bug.examples):
        line = Line.parse(text)
        if (type(line.product), line.product.dtype) == (case.fit.operation, case.dtype):
            with suppress(Unsupported):
                line = next(with_draws(case.subject, case.fit.adopt(line)))
                if case.subject.prices.of(line) <= _DEAREST_SECONDS:
                    case.ledger.attempt(line)
