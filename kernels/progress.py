"""Signs of life from work that is slow but gets on, such as a run of compiles: it is no hang."""

from collections.abc import Callable

WATCHDOGS: list[Callable[[], None]] = []


def progress(**_: object) -> None:
    for restart in WATCHDOGS:
        restart()
