"""A pin: one failure that a baseline has accepted, as a line of that file."""

from typing import NamedTuple, Self

_ARROW = " -> "
_WHOLE_CASE = "the case"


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

    def __str__(self) -> str:
        problem = self.problem or _WHOLE_CASE
        return f"{problem}{_ARROW}{self.answer}" if self.answer else problem
