"""What a fault can do."""

WRONG = "wrong answer"
BOUNDS = "out of bounds"
CRASH = "crash or hang"
ERROR = "spurious error"
IMPRECISE = "less precise than declared"
SLOW = "slow"
EFFECTS = (WRONG, BOUNDS, CRASH, ERROR, IMPRECISE, SLOW)


WAY_ROUND = "against another way to get the result"
"""The condition of a path that is slow at every size."""


def family(effect: str) -> str:
    """One wrong index spoils the answer in some layouts, and the memory around it in others."""
    return WRONG if effect == BOUNDS else effect


ANYWHERE = ("last row", "other rows", "last column", "other columns")
"""The symptoms that say where wrong elements lie."""
WRONG_NUMBERS = "wrong numbers"
"""The symptom of wrong elements that are neither NaN nor unwritten."""
