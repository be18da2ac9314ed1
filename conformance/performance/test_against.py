"""`--against`: the selected kernels beside another."""

from dataclasses import replace
from functools import partial

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.requirement import requirement
from xconform.conformance.engine.verdicts import Unsupported
from xconform.conformance.performance import sizing
from xconform.conformance.performance.trial import timing
from xconform.conformance.performance.yardsticks import AGAINST, named_kernel
from xconform.devices.files import LoadError


@requirement(AGAINST, sizes="any", kernels="all")
def test_against(case: Case) -> None:
    """On each shape, the kernel has at least `--min-ratio` of the speed of `--against`."""
    if case.settings.against is None:
        raise Unsupported("the run names no kernel with --against")
    try:
        rival = named_kernel(case.device, case.settings.against)
    except LoadError as error:
        raise Unsupported(str(error)) from None
    case.ask(rival)
    with timing(case, polish=0.5) as trial:
        trial.bench.watches |= rival.origin == "user"
        refusal = None
        for problem in sizing.problems(case):
            # One of them may allocate its result where the other writes to `out`.
            forms = (problem, replace(problem, output="fresh"), replace(problem, output="given"))
            if theirs := next((form for form in forms if not rival.refuses(form)), None):
                job = partial(trial.bench.job, rival, theirs)
                trial.against(problem, job, case.settings.min_ratio or 0)
            else:
                refusal = rival.refuses(problem)
        if not case.problems:
            raise Unsupported(f"{rival.name} takes none of these problems: {refusal}")
