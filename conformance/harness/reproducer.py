from xconform.conformance.harness.judging import Outcome
from xconform.conformance.harness.options import Options


def write_reproducer(outcome: Outcome, options: Options) -> None:
    pass
