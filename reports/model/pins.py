"""A pin: one failure that a baseline has accepted, as a line of that file."""

from contextlib import suppress
from math import isclose
from typing import NamedTuple, Self

_ARROW = " -> "
_WHOLE_CASE = "the case"
_SAME_ERROR = 0.25  # another order of summation moves the worst error by far less


class Pin(NamedTuple):
    case: str
    """The id of the case that met it, and that checks it first in every run."""
    problem: str
    """Its line. Empty for a failure of the case as a whole."""
    answer: str = ""
    """As in `FailedProblem`, if the same wrong answer came twice."""

    @classmethod
    def parse(cls, case: str, text: str) -> Self:
        problem, _, answer = " ".join(text.split()).partition(_ARROW)
        return cls(case, "" if problem == _WHOLE_CASE else problem, answer)

    def contradicts(self, answer: str) -> bool:
        """Whether that is the answer of another call, or another answer to the same inputs.

        For real values, whose last bits may differ in any run, an answer is the size of its error.
        """
        (inputs, then, call), (own_inputs, now, own_call) = _parts(self.answer), _parts(answer)
        if call and own_call and call != own_call:
            return True
        if not then or inputs != own_inputs:
            return False
        with suppress(ValueError):
            if then.startswith("~") and now.startswith("~"):
                return not isclose(float(then[1:]), float(now[1:]), rel_tol=_SAME_ERROR)
        return then != now

    def __str__(self) -> str:
        problem = self.problem or _WHOLE_CASE
        return f"{problem}{_ARROW}{self.answer}" if self.answer else problem


def _parts(answer: str) -> tuple[str, str, str]:
    digests, _, call = answer.partition("@")
    inputs, _, wrong = digests.partition("-")
    return inputs, wrong, call
