"""What a finding can say beyond where it fails: the library's kernel, and a likely cause."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from xconform.conformance.engine.examining import Examiner
from xconform.conformance.engine.explain.blaming import likely_cause
from xconform.conformance.engine.faults import Fault
from xconform.conformance.engine.plan.sizes import PLAIN_SIZE
from xconform.conformance.engine.run.staging import Staged, workbench_of
from xconform.conformance.engine.space.axes import ValueKind
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.space.meaning import meaningless
from xconform.conformance.engine.verdicts import Failure
from xconform.kernels.dtypes import widen
from xconform.reports.model.effects import IMPRECISE, WRONG

# A cause needs a few dozen wrong elements to stand out from chance. More only cost time.
_ENOUGH_ELEMENTS, _DEAREST_SECONDS = 256, 1.0
# In a shorter sum, causes coincide: with one term, a lost K tail is also a lost product.
_ENOUGH_TERMS = 8
_LONGEST_NAME = 200


def library_kernels(examiner: Examiner, line: Line | None, launch: bool) -> frozenset[str]:
    """The names of those that a problem goes to. Tracing them takes a `launch`."""
    subject = examiner.subject
    if not line or (subject.pace.compile and not launch):
        return frozenset()
    names: list[set[str]] = []
    with suppress(Exception, SystemExit):  # the failure itself has been told
        if route := subject.kernel.route(line.product):  # type: ignore[arg-type]
            return frozenset([route.name])
        is_cheap = subject.prices.of(line, screened=False) <= _DEAREST_SECONDS
        if launch and is_cheap and subject.screens_on_device and not examiner.may_die(line):
            numbers = line.product.whole_numbers(np.random.default_rng(0), subject.fit.arithmetic)
            staged = Staged(subject.device, line.product, numbers, line.variant)
            examiner.announce(line)
            with workbench_of(subject.device).tracing(names) as mark:
                mark()
                staged.launch(subject.kernel)
    examiner.running = None
    return frozenset().union(*names)


def is_special(examiner: Examiner, kernels: frozenset[str]) -> bool:
    """Unless a plain product goes to them too. A kernel that takes all tells no faults apart."""
    if not kernels:
        return False
    fit = examiner.subject.fit
    plain = fit.line({"size": fit.snap(PLAIN_SIZE)})
    return plain is not None and library_kernels(examiner, plain, launch=True) != kernels


def with_kernels(fault: Fault, kernels: frozenset[str]) -> Fault:
    if not kernels:
        return fault
    names = ", ".join(name[:_LONGEST_NAME] for name in sorted(kernels))
    return replace(fault, message=f"{fault.message}\nthe library's kernel: {names}")


def with_likely_cause(examiner: Examiner, minimal: Fault, failing: Iterable[Line]) -> Fault:
    """Its own problem has too few wrong elements, so a roomier one that fails is asked."""
    subject = examiner.subject
    if (
        minimal.effect not in (WRONG, IMPRECISE)
        or minimal.flaky
        or minimal.check
        or not minimal.line
    ):
        return minimal
    if subject.pace.each_compile:
        return minimal
    cheap = [x for x in failing if subject.prices.of(x, screened=False) <= _DEAREST_SECONDS]
    for line in sorted(cheap, key=_how_telling, reverse=True)[:1]:
        # Whole numbers lie on a coarse grid, where a wrong hypothesis is often met by chance.
        for one in dict.fromkeys([replace(line, values=ValueKind.NORMAL), line]):
            fault = None if meaningless(one, subject.fit.arithmetic) else examiner.quietly(one)
            if fault and (cause := _cause(fault)):
                return replace(
                    minimal, message=f"{minimal.message}\nlikely cause, in {one}: {cause}"
                )
    return minimal


def _how_telling(line: Line) -> tuple[int, int, float]:
    product = line.product
    elements, terms = min(product.out.size, _ENOUGH_ELEMENTS), min(product.depth, _ENOUGH_TERMS)
    return elements, terms, -product.flops


def _cause(fault: Fault) -> str | None:
    """Only for an output that is a multiple of a plain product, and an addend."""
    staged, error = fault.staged, fault.error
    if not (staged and isinstance(error, Failure)) or staged.got is None or error.expected is None:
        return None
    product, values, got = staged.problem, staged.values, widen(staged.got)
    names = {operand.along: name for name, operand in product.operands.items()}
    if not {"mk", "kn"} <= names.keys():
        return None
    a, b, factor = values[names["mk"]], values[names["kn"]], getattr(product, "alpha", 1.0)
    with np.errstate(all="ignore"), suppress(ValueError):  # its factors may not fit each other
        scaled, addend = product.terms(values)
        plain = factor * (a @ b)
        if plain.shape == scaled.shape == got.shape and np.allclose(plain, scaled, atol=0):
            wrong = ~(abs(got - error.expected) <= error.allowed)
            types = product.dtype, product.out_dtype
            return likely_cause(got, wrong, a, b, *types, factor=factor, addend=addend)
    return None
