"""Asks a library which options it takes, where a plugin has left that open.

An option is declined if every problem that has it, at every size tried, raises an error before
anything is launched, and the device is still sound. Any other error is a fault.

Each option and each pair of calls is asked about before a plan is drawn, so that the plan
wastes nothing on them and is the same in every process. A rarer combination is asked about when a
problem meets it.
"""

import re
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain, combinations, islice, product
from types import ModuleType
from weakref import WeakKeyDictionary

from xconform.conformance.engine.examining import Examiner
from xconform.conformance.engine.explain.witnessing import explains, witnessed
from xconform.conformance.engine.faults import Fault
from xconform.conformance.engine.run.staging import Staged
from xconform.conformance.engine.space.axes import axes_of
from xconform.conformance.engine.space.fitting import Fit, fit
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.space.traits import dropped, likeness
from xconform.conformance.engine.verdicts import Failure, Unsupported, portable
from xconform.conformance.known import KnownBug
from xconform.kernels.capability import OPERANDS
from xconform.kernels.operation import Recipe, defaults_of
from xconform.kernels.options import Declined, call_options, is_core, options_of
from xconform.reports.model.effects import ERROR, SLOW

# Round, tiny, ragged, tall, deep, and whole tiles. Four are aligned in every order, and none has a
# side of 1, whose strides can be read both ways.
_SIZES = ((32, 64, 128), (2, 2, 2), (37, 51, 259), (512, 256, 64), (48, 272, 1536), (256,) * 3)
_FEWEST_SIZES = 3  # a plugin's limits may leave too few for "at every size" to mean anything
_REFUSALS = (RuntimeError, ValueError, TypeError)
"""What a check of arguments raises."""
_BROKEN = re.compile(
    r"internal.?(assert|error)|assertion|report a bug|execution.?failed|invalid configuration"
    r"|NoneType",
    re.I,
)
_LONGEST_WORDS, _TELLING = 200, 30  # characters of an error: to show, and to tell it from another
_FOUND: WeakKeyDictionary[Fit, list[Declined]] = WeakKeyDictionary()
"""What one case has found out, the next need not ask."""


def is_asked(listed: Fit) -> bool:
    """A user's kernel declares what it takes, and each question to a compiler takes seconds."""
    kernel = listed.kernel
    is_open = listed.capability.asked and kernel.origin == "vendor"
    return is_open and not kernel.pace(listed.dtype).compile


class Inquiry:
    """Questions to one kernel about one operation and dtype.

    A question is some choices, which are made on top of the defaults of its `Fit`.
    """

    def __init__(self, examiner: Examiner, listed: Fit) -> None:
        self.examiner, self.fit = examiner, listed
        self.found = _FOUND.setdefault(listed, [])
        self.wrong: list[Fault] = []
        """The wrong answers that came on the way, where no listed bug would spoil them."""
        self._refusals: dict[Line, str | None] = {}
        self._known_options: dict[frozenset[object], frozenset[str]] = {}

    def ask_ahead(self) -> None:
        """Fill in the kernel's `declines`, from its plain problems, single options and pairs."""
        plain = self._plain_problems
        taken = next((x for x in plain if not self._is_refused_at_every_size(x)), None)
        if taken is not None:
            self._ask_beside(taken)
            usual = defaults_of(self.fit.operation.axes)
            for refused in plain[: plain.index(taken)]:
                self._is_taken({x: refused.get(x, usual[x]) for x in (*taken, *refused)})
        elif plain:
            # The most frequent error says why. Others may be about an option of one problem.
            words = Counter(self._refusal(line) for x in plain for line in self._lines(x))
            self.found.append(Declined(frozenset(), str(words.most_common(1)[0][0])))
        self._tell_kernel()
        # With those answers, another plain problem may leave more options open.
        with suppress(Unsupported):
            defaults = fit(self.fit.kernel, self.fit.dtype, self.fit.operation).defaults
            if self.found and defaults != self.fit.defaults:
                self._ask_beside(defaults)
                self._tell_kernel()

    def _tell_kernel(self) -> None:
        widest = (x for x in self.found if not any(y.options < x.options for y in self.found))
        self.fit.kernel.declines[self.fit.operation.operation, self.fit.dtype] = tuple(widest)

    def about(self, line: Line, fault: Fault) -> Declined | None:
        """What it declines in a problem on which it has raised the error of `fault`."""
        if is_core(line.product):
            return None
        if not (alike := line if line.recipe is not None else likeness(self.fit, line)):
            return None
        assert alike.recipe is not None
        choices = {axis: x for axis, x in alike.recipe.items() if axis != "size"}
        # At a side of 1, a problem does not show all the options that it was made with. Nor does it
        # at a round size, if its lines are padded to a round length.
        m, n, k = (max(side, 2) for side in line.product.size)
        sizes = map(self.fit.snap, (_SIZES[0], (m, n, k)))
        usual = [self.fit.build({**choices, "size": size}) for size in sizes]
        known = (*self.fit.declines, *self.found)
        if earlier := next((x for x in known if any(map(x.covers, usual))), None):
            return earlier
        examiner = self.examiner
        is_found = any(x.is_like(fault) and x.covers(line) for x in examiner.causes)
        if is_found or any(explains(examiner, bug, fault) for bug in examiner.bugs):
            return None
        return self._declined(choices)

    @cached_property
    def _plain_problems(self) -> list[Recipe]:
        """The choices that might be the kernel's defaults, one for each set of options."""
        found: dict[frozenset[str], Recipe] = {}
        axes = self.fit.operation.axes
        for candidate in self.fit.operation.default_candidates(self.fit.dtype):
            choices = {**self.fit.defaults, **{x: candidate[x] for x in candidate if x in axes}}
            if len(lines := list(islice(self._lines(choices), _FEWEST_SIZES))) == _FEWEST_SIZES:
                found.setdefault(options_of(lines[0].product), choices)
        return list(found.values())

    def _ask_beside(self, defaults: Recipe) -> None:
        """Layouts seldom depend on other options, so only calls are asked about in pairs."""
        self.fit = replace(self.fit, defaults=defaults)
        if not (first := next(self._lines({}), None)):
            return
        axes = self.fit.operation.axes
        size, asked = {"size": first.product.size}, {options_of(first.product)}

        def takes_new(choices: Recipe) -> bool:
            problem = self.fit.takes({**choices, **size})
            if not problem or is_core(problem) or options_of(problem) in asked:
                return False
            asked.add(options_of(problem))
            return self._is_taken(choices)

        def is_call(choices: Recipe) -> bool:
            return call_options(self.fit.build({**choices, **size})) != call_options(first.product)

        def is_idle(choices: Recipe) -> bool:
            """As an update in place is, until there is a C."""
            is_layout = any(map(_is_layout, choices))
            return not is_layout and self.fit.build({**choices, **size}) == first.product

        singles = [{axis: choice} for axis in axes for choice in dict.fromkeys(axes[axis])]
        calls = list(filter(is_call, filter(takes_new, singles)))
        idle = list(filter(is_idle, singles)) if calls else []
        for one, other in chain(combinations(calls, 2), product(calls, idle)):
            takes_new({**other, **one})

    def _is_taken(self, choices: Recipe) -> bool:
        line = next(self._lines(choices), None)
        if not line or any(one.covers(line.product) for one in self.found):
            return False
        return not self._declined(choices)

    def _declined(self, choices: Recipe) -> Declined | None:
        """The options among `choices` that it declines, which it remembers."""
        if not self._first_refusal(choices):
            return None
        choices = self._fewest(choices)
        if not (options := self._gained(choices)) or not self._is_refused_at_every_size(choices):
            return None
        # A batch of 17 is a batch, so a library that takes one of 2 does not decline batches.
        alike = (x for x in self._changed(choices) if options <= self._options(x))
        if not all(map(self._first_refusal, alike)):
            return None
        # Row scales may be declined only beside a row-major B, which the plain problem has.
        plain = dict.fromkeys(x for one in self._plain_problems for x in one.items())
        others = ({**choices, axis: x} for axis, x in plain if axis not in choices)
        taken = (x for x in others if options <= self._options(x) and self._is_right(x))
        needed = [self._options(choices) - self._options(x) for x in taken]
        declined = Declined(options.union(*needed), str(self._first_refusal(choices)))
        self.found.append(declined)
        return declined

    def _fewest(self, choices: Recipe) -> Recipe:
        """Choices that it still refuses, with as few axes and options as that takes."""
        options = self._gained(choices)
        changed = self._changed(choices) if len(options) > 1 else ()
        plainer = (x for x in changed if self._gained(x) < options)
        others = filter(self._first_refusal, chain(dropped(choices), plainer))
        return choices if (other := next(others, None)) is None else self._fewest(other)

    def _changed(self, choices: Recipe) -> Iterator[Recipe]:
        axes = axes_of(self.fit.operation)
        return ({**choices, axis: x} for axis in choices for x in dict.fromkeys(axes[axis]))

    def _gained(self, choices: Recipe) -> frozenset[str]:
        """Its options beyond the plain problem's. A new operand's plain layout is none of them."""
        if not (line := next(self._lines(choices), None)):
            return frozenset()
        calls = {axis: x for axis, x in choices.items() if not _is_layout(axis)}
        incidental = self._options(calls) - call_options(line.product)
        return self._options(choices) - self._options({}) - incidental

    def _options(self, choices: Recipe) -> frozenset[str]:
        """Those that it has at every size."""
        key = frozenset({**self.fit.defaults, **choices}.items())
        if key not in self._known_options:
            each = [options_of(line.product) for line in self._lines(choices)] or [frozenset()]
            self._known_options[key] = frozenset.intersection(*each)
        return self._known_options[key]

    def _lines(self, choices: Recipe) -> Iterator[Line]:
        """At each size that the plugin allows, and where no crash is to be expected."""
        for size in dict.fromkeys(map(self.fit.snap, _SIZES)):
            line = self.fit.line({**choices, "size": size})
            if line and not self.examiner.is_suspect(line):
                yield line

    def _first_refusal(self, choices: Recipe) -> str | None:
        line = next(self._lines(choices), None)
        return self._refusal(line) if line else None

    def _is_right(self, choices: Recipe) -> bool:
        line = next(self._lines(choices), None)
        return bool(line and not self._refusal(line) and line not in self.examiner.failed)

    def _is_refused_at_every_size(self, choices: Recipe) -> bool:
        """And may be: nothing in the core may."""
        lines = list(self._lines(choices))
        is_open = len(lines) >= _FEWEST_SIZES and not is_core(lines[0].product)
        return is_open and all(map(self._refusal, lines))

    def _refusal(self, line: Line) -> str | None:
        """The library's words, if it refuses this problem in an orderly way."""
        if line not in self._refusals:
            fault = self.examiner.quietly(line)
            self._refusals[line] = self._words_of(fault) if fault else None
            if fault and isinstance(fault.error, Failure) and not self._is_listed(line):
                self.wrong.append(fault)
        return self._refusals[line]

    def _is_listed(self, line: Line) -> bool:
        """Whether a listed bug that this machine has gives wrong answers there."""
        bugs = (x for x in self.examiner.bugs if x.trigger and x.effect not in (SLOW, ERROR))
        own = (x for x in bugs if x.kernel(self.fit.kernel) and x.covers(line.product))
        return any(witnessed(self.examiner, bug) for bug in own)

    def _words_of(self, fault: Fault) -> str | None:
        error, examiner = fault.error, self.examiner
        if not (is_orderly(fault) and fault.staged and fault.staged.is_untouched()):
            return None
        if any(_is_error_of(examiner, bug, fault) for bug in examiner.bugs):
            return None
        sentence = re.split(r"(?<=[a-z]\.) (?=[A-Z])|\n", str(error).strip())[0]
        return portable(f"{type(error).__name__}: {sentence}")[:_LONGEST_WORDS]


def _is_layout(axis: str) -> bool:
    return axis.partition(".")[0] in OPERANDS


def _is_error_of(examiner: Examiner, bug: KnownBug, fault: Fault) -> bool:
    """A listed bug's trigger may cover a problem that the library declines in other words."""
    shown = explains(examiner, bug, fault) and witnessed(examiner, bug)
    own = _without_numbers(fault.error)
    return isinstance(shown, list) and any(_without_numbers(error) == own for error in shown)


def _without_numbers(error: BaseException | None) -> str:
    return re.sub(r"[\d\s,]+", "", str(error))[:_TELLING]


def is_orderly(fault: Fault) -> bool:
    """Whether it is the error of a check, which `launch` raised itself."""
    error = fault.error
    lacks_function = isinstance(error, AttributeError) and isinstance(error.obj, ModuleType)
    if not (error and fault.effect == ERROR and (isinstance(error, _REFUSALS) or lacks_function)):
        return False
    if _BROKEN.search(str(error)):
        return False
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(frame.f_code is Staged.launch.__code__ for frame in frames)
