"""A few layers of real models, timed in every kernel and dtype so that runs can be ranked."""

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.requirement import in_each_family, requirement
from xconform.conformance.performance import sizing
from xconform.conformance.performance.survey import Survey
from xconform.conformance.performance.trial import timing


@requirement("performance.layers", kernels="all")
def test_layers(case: Case) -> None:
    """A decoding step, a small batch and a prefill are right, and their times are recorded."""
    with timing(case):
        Survey(case).run()


@in_each_family("performance.layers.{}", but=sizing.COUNTED_ELSEWHERE, kernels="all")
def test_layers_family(case: Case) -> None:
    """{} are right at the sizes of real layers, and their times are recorded."""
    with timing(case):
        Survey(case).run()
