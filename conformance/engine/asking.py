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
from itertools import combinations, islice

from xconform.conformance.engine.examining import Examiner
from xconform.conformance.engine.explain.witnessing import explains
from xconform.conformance.engine.faults import Fault
from xconform.conformance.engine.run.staging import Staged
from xconform.conformance.engine.space.axes import axes_of
from xconform.conformance.engine.space.fitting import Fit, fit
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.space.traits import likeness
from xconform.conformance.engine.verdicts import Failure, Unsupported, portable
from xconform.kernels.operation import Recipe, defaults_of
from xconform.kernels.options import Declined, call_options, is_core, options_of
from xconform.reports.model.effects import ERROR

# Round, tiny, ragged, tall and deep. Three are aligned in every order, and none has a side of 1,
# whose strides can be read both ways.
_SIZES = ((32, 64, 128), (2, 2, 2), (37, 51, 259), (512, 256, 64), (48, 272, 1536))
_FEWEST_SIZES = 3  # a plugin's limits may leave too few for "at every size" to mean anything
_REFUSALS = (RuntimeError, ValueError, TypeError, AttributeError)
"""What a check of arguments raises, or a release that lacks the function."""
_BROKEN = re.compile(
    r"internal.?(assert|error)|assertion|report a bug|execution.?failed|invalid configuration", re.I
)
_LONGEST_WORDS = 200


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
        self.found: list[Declined] = []
        self.wrong: list[Fault] = []
        """The wrong answers that came on the way."""
        self._refusals: dict[Line, str | None] = {}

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
            words = Counter(self._refusal(next(self._lines(x))) for x in plain)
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

    def about(self, line: Line) -> Declined | None:
        """What it declines in a problem on which it has raised an error."""
        if not (alike := line if line.recipe is not None else likeness(self.fit, line)):
            return None
        assert alike.recipe is not None
        choices = {axis: x for axis, x in alike.recipe.items() if axis != "size"}
        # At a side of 1, a problem does not show all the options that it was made with.
        usual = self.fit.build({**choices, "size": self.fit.snap(_SIZES[0])})
        known = (*self.fit.declines, *self.found)
        if earlier := next((x for x in known if x.covers(usual)), None):
            return earlier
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
            product = self.fit.takes({**choices, **size})
            if not product or is_core(product) or options_of(product) in asked:
                return False
            asked.add(options_of(product))
            return self._is_taken(choices)

        def is_call(choices: Recipe) -> bool:
            return call_options(self.fit.build({**choices, **size})) != call_options(first.product)

        singles = ({axis: choice} for axis in axes for choice in dict.fromkeys(axes[axis]))
        calls = list(filter(is_call, filter(takes_new, singles)))
        for one, other in combinations(calls, 2):
            takes_new({**one, **other})

    def _is_taken(self, choices: Recipe) -> bool:
        line = next(self._lines(choices), None)
        if not line or any(one.covers(line.product) for one in self.found):
            return False
        return not self._declined(choices)

    def _declined(self, choices: Recipe) -> Declined | None:
        """The options among `choices` that it declines, which it remembers."""
        if not (words := self._first_refusal(choices)):
            return None
        for axis in list(choices):
            fewer = {name: x for name, x in choices.items() if name != axis}
            if told := self._first_refusal(fewer):
                choices, words = fewer, told
        options = self._options(choices) - self._options({})
        if not (options and self._is_refused_at_every_size(choices)):
            return None
        # A batch of 17 is a batch, so a library that takes one of 2 does not decline batches.
        axes = axes_of(self.fit.operation)
        others = ({**choices, axis: x} for axis in choices for x in dict.fromkeys(axes[axis]))
        alike = (x for x in others if options <= self._options(x))
        if not all(map(self._first_refusal, alike)):
            return None
        # Row scales may be declined only beside a row-major B, which the plain problem has.
        plain = dict.fromkeys(x for one in self._plain_problems for x in one.items())
        others = ({**choices, axis: x} for axis, x in plain if axis not in choices)
        taken = (x for x in others if options <= self._options(x) and not self._first_refusal(x))
        needed = [self._options(choices) - self._options(x) for x in taken]
        self.found.append(declined := Declined(options.union(*needed), words))
        return declined

    def _options(self, choices: Recipe) -> frozenset[str]:
        """Those that it has at every size."""
        each = [options_of(line.product) for line in self._lines(choices)]
        return frozenset.intersection(*each) if each else frozenset()

    def _lines(self, choices: Recipe) -> Iterator[Line]:
        """At each size that the plugin allows, and where no crash is to be expected."""
        for size in dict.fromkeys(map(self.fit.snap, _SIZES)):
            line = self.fit.line({**choices, "size": size})
            if line and not self.examiner.is_suspect(line):
                yield line

    def _first_refusal(self, choices: Recipe) -> str | None:
        line = next(self._lines(choices), None)
        return self._refusal(line) if line else None

    def _is_refused_at_every_size(self, choices: Recipe) -> bool:
        lines = list(self._lines(choices))
        return len(lines) >= _FEWEST_SIZES and all(map(self._refusal, lines))

    def _refusal(self, line: Line) -> str | None:
        """The library's words, if it refuses this problem in an orderly way."""
        if is_core(line.product):
            return None
        if line not in self._refusals:
            fault = self.examiner.quietly(line)
            self._refusals[line] = fault and self._words_of(fault)
            if fault and isinstance(fault.error, Failure):
                self.wrong.append(fault)
        return self._refusals[line]

    def _words_of(self, fault: Fault) -> str | None:
        error, examiner = fault.error, self.examiner
        if not (is_orderly(fault) and fault.staged and fault.staged.is_untouched()):
            return None
        if any(explains(examiner, bug, fault) for bug in examiner.bugs):
            return None
        sentence = re.split(r"(?<=[a-z]\.) (?=[A-Z])|\n", str(error).strip())[0]
        return portable(f"{type(error).__name__}: {sentence}")[:_LONGEST_WORDS]


def is_orderly(fault: Fault) -> bool:
    """Whether it is the error of a check, which `launch` raised itself."""
    error = fault.error
    if fault.effect != ERROR or not isinstance(error, _REFUSALS) or _BROKEN.search(str(error)):
        return False
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(frame.f_code is Staged.launch.__code__ for frame in frames)
