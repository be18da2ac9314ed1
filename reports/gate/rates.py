"""Whether an intermittent fault has become more frequent."""

from math import exp, lgamma, log

_FALSE_ALARMS = 1e-4
"""The chance that a fault whose rate has not changed is called worse: once in 10,000 runs."""


def fits(now: tuple[int, int], then: tuple[int, int]) -> bool:
    """Each is a count of failures and one of launches.

    At one rate, the failures of both runs fall to each in proportion to its launches. So this is
    the binomial test of whether too many have fallen to the new run.
    """
    total, share = now[0] + then[0], max(now[1], 1) / (max(now[1], 1) + then[1])
    if now[0] <= total * share:
        return True
    tail = (
        lgamma(total + 1)
        - lgamma(count + 1)
        - lgamma(total - count + 1)
        + count * log(share)
        + (total - count) * log(1 - share)
        # Past the mean the terms fall off quickly.
        for count in range(now[0], min(total, now[0] + 10_000) + 1)
    )
    return sum(map(exp, tail)) >= _FALSE_ALARMS
