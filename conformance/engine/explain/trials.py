"""Asks of other problems whether they fail as one did, within a budget."""

from dataclasses import replace
from time import monotonic

from xconform.conformance.engine.examining import Examiner
from xconform.conformance.engine.explain.witnessing import explains
from xconform.conformance.engine.faults import Fault
from xconform.conformance.engine.judge.expected import TURNS
from xconform.conformance.engine.space.axes import EXACT_KINDS, RANGE_KINDS, HistoryKind, ValueKind
from xconform.conformance.engine.space.line import Line
from xconform.conformance.known import KnownBug
from xconform.kernels.operation import Recipe
from xconform.reports.model.effects import ERROR, IMPRECISE, WRONG, family

# For one cause. Nominal seconds keep its rule the same in every run, and only deaths, a busy
# machine and kernels that are tuned at each size use up the real ones.
_NOMINAL_SECONDS, _REAL_SECONDS = 9.0, 40.0
_MOST_TRIALS = 1400  # the smallest take longer than their price; a usual rule needs about 400
_CHEAP_SECONDS = 0.05
_MOST_GRAPHS = 14  # that are compiled for one cause
_MOST_HANGS = 6  # each is waited out
_FEW_OUTPUTS = 16  # may all be right by luck, so such a problem gets more draws
_MANY_OUTPUTS = 2**14  # are chances enough to break a bound, in one draw
_LUCKY_DRAWS = 4
MANY_DRAWS = 12  # a fault that rests on one sign gets through them once in 4,000 times


class Trials:
    def __init__(
        self, examiner: Examiner, like: Fault, bug: KnownBug | None = None, share: float = 1.0
    ) -> None:
        """`bug` is the known bug that `like` is put down to, and `share` that of the budget."""
        assert like.line is not None
        self.bug, self._share = bug, share
        self.examiner, self.like, self.fit = examiner, like, examiner.subject.fit
        self.prices = examiner.subject.prices
        self.manner = like.line.manner
        self.faults: dict[Line, Fault] = {like.line: like}
        """Of each line that failed, on whichever data it did."""
        self.shows = set(like.shows)
        self.least: dict[str, int] = {}
        """For a fault that rests on the data: by operand, the elements without which it may well
        hide. That a smaller problem passes then tells nothing."""
        self._graphs = {self.fit.graphs(like.line)} if examiner.subject.pace.compile else None
        self._results: dict[Line, bool | None] = {like.line: True}
        # Where like failures have had no rule, this one seldom has.
        again = any(x.rule is None and x.attempts and x.is_like(like) for x in examiner.causes)
        self._count, self._most = 0, _MOST_TRIALS // 2 if again else _MOST_TRIALS
        self._seconds, self._deadline = 0.0, monotonic() + _REAL_SECONDS
        self._dearest = max(3 * self._price(like.line), _CHEAP_SECONDS)
        # Each draw of these is another neighbour, or another chance to break a bound.
        varies = like.line.history is HistoryKind.AFTER_NEIGHBOUR
        self._draws = MANY_DRAWS if varies else 1 if like.line.values in EXACT_KINDS else 2
        if like.line.values in RANGE_KINDS:  # its few extreme values may fall where none is read
            self._draws = max(self._draws, _LUCKY_DRAWS)

    @property
    def spent(self) -> bool:
        allowed = self._share * _NOMINAL_SECONDS * self.examiner.subject.settings.explaining
        too_much = self._seconds > allowed or self._count > self._most
        return too_much or monotonic() > self._deadline

    @property
    def draws_many(self) -> bool:
        return self._draws == MANY_DRAWS

    def is_telling(self, line: Line) -> bool:
        """Whether a pass would count. One with no output does only against a failure with none."""
        return bool(line.product.out.size or not self.like.problem.out.size)

    def is_dear(self, line: Line) -> bool:
        return self._price(line) > _CHEAP_SECONDS

    def line(self, recipe: Recipe) -> Line | None:
        """With the values, memory and history of the failure, if the kernel takes it."""
        line = self.fit.line(recipe, **{**self.manner, "picked": False})
        if line and line.fenced and line.fenced not in line.product.operands:
            return None
        return line and self.prices.economical(line)

    def fails(self, line: Line | None) -> bool | None:
        """None for a problem that tells nothing: it is too dear, or fails for another reason."""
        if line is None:
            return None
        if line not in self._results:
            if self.spent:
                return None
            self._results[line] = self._tried(line)
        return self._results[line]

    def passed_at_other_sizes(self, line: Line) -> list[Line]:
        """Those so far that differ from `line` in nothing but their size."""

        def choices(one: Line) -> Recipe:
            return {**(one.recipe or {}), "size": None}

        passed = (x for x, failed in self._results.items() if failed is False)
        return [x for x in passed if self.is_telling(x) and choices(x) == choices(line)]

    def failing_share(self, line: Line) -> float:
        """On how many of several draws of data it fails."""
        if self.like.fatal or MANY_DRAWS * self._price(line) > _NOMINAL_SECONDS / 8:
            return 1.0
        share = sum(bool(self._fault(line, draw)) for draw in range(MANY_DRAWS)) / MANY_DRAWS
        if share < 1 and line.values is not ValueKind.WHOLE:
            self._draws = MANY_DRAWS
        return share

    def rests_on_data(self, smallest: Line) -> None:
        """From now on each problem gets many draws, and must be several times `smallest`."""
        self._draws = MANY_DRAWS
        self._results = {line: True for line, failed in self._results.items() if failed}
        sizes = {name: layout.size for name, layout in smallest.product.layouts.items()}
        self.least = {name: 3 * size for name, size in sizes.items() if size > 1}

    def _price(self, line: Line) -> float:
        return self.prices.of(line, screened=False)

    def _tried(self, line: Line) -> bool | None:
        like, product = self.like, line.product
        needs_no_output = like.fatal or like.effect == ERROR
        if self._price(line) > self._dearest or (self.bug and not self.bug.covers(product)):
            return None
        if not (self.is_telling(line) or needs_no_output):
            return None
        if any(cause.is_like(like) and cause.covers(line) for cause in self.examiner.causes):
            return None
        if self._graphs is not None and (graphs := self.fit.graphs(line)) not in self._graphs:
            if len(self._graphs) > _MOST_GRAPHS:
                return None
            self._graphs.add(graphs)
        is_small = product.out.size < _FEW_OUTPUTS or product.depth < 3
        draws = max(self._draws, _LUCKY_DRAWS if is_small and not needs_no_output else 1)
        if product.out.size > _MANY_OUTPUTS and draws == 2:
            draws = 1
        if not (fault := next(filter(None, (self._fault(line, x) for x in range(draws))), None)):
            hides = any(x.size < self.least.get(name, 0) for name, x in product.layouts.items())
            return None if hides else False
        if family(fault.effect) != family(like.effect):
            # A call that got as far as a wrong result has not raised.
            returned = family(fault.effect) in (WRONG, IMPRECISE)
            is_single = line.history is HistoryKind.FRESH
            return False if like.effect == ERROR and returned and is_single else None
        bugs = [self.bug] if self.bug else self.examiner.bugs
        if any(explains(self.examiner, bug, fault) for bug in bugs) != bool(self.bug):
            return None
        # Operands hold device memory, and so do the frames of an exception.
        self.faults[line] = replace(fault, staged=None, error=None)
        self.shows |= fault.shows
        return True

    def _fault(self, line: Line, draw: int) -> Fault | None:
        line = replace(line, data=line.data + draw * TURNS)
        self._seconds, self._count = self._seconds + self._price(line), self._count + 1
        if not self.like.fatal:
            fault = self.examiner.quietly(line)
            # An intermittent fault strikes any problem now and then, but seldom thrice in a row.
            is_doubtful = fault and any(cause.minimal.flaky for cause in self.examiner.causes)
            return (
                None if is_doubtful and not all(map(self.examiner.quietly, [line] * 2)) else fault
            )
        hangs = self.like.status == "timeout"
        death = self.examiner.death(line, may_hang=hangs)
        if death and hangs:
            self._seconds += _NOMINAL_SECONDS / _MOST_HANGS
        return death
