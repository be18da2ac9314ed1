"""A problem as one line, such as `f16 257x64x33 a=column-major bias=row values=normal data=17`.

It has the operation unless that is the dense product, the dtype, MxNxK, and then `axis=choice` for
whatever is not plain. It prints, parses and hashes, and is all that a launch depends on.
"""

import re
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

from xconform.conformance.engine.space.axes import (
    AFTER_OTHER_CALLS,
    EXACT_KINDS,
    FENCES,
    TRAITS,
    HistoryKind,
    MemoryKind,
    ValueKind,
    axes_of,
)
from xconform.conformance.engine.space.spelling import (
    axis_word,
    choice_word,
    parse_choice,
    unknown,
)
from xconform.kernels import DType, Problem
from xconform.kernels.dtypes import BASIC, FNUZ
from xconform.kernels.operation import OPERATIONS, Product, Recipe
from xconform.kernels.operations import FAMILIES

_LARGEST_OPERAND = 2**33  # elements; the huge problems are past 2^31
_LONGEST_LINE = 2000
_MANNER = ("values", "memory", "fenced", "history", "variant", "picked", "data")
_KINDS: dict[str, type[StrEnum]] = {
    "values": ValueKind,
    "memory": MemoryKind,
    "history": HistoryKind,
}


@dataclass(frozen=True)
class Line:
    product: Product
    recipe: Recipe | None = field(default=None, compare=False)
    """The size and the choices that make `product`. None for one that was given whole, as a model's
    are: such a line can be printed and run, but not parsed or varied."""
    values: ValueKind = ValueKind.WHOLE
    memory: MemoryKind = MemoryKind.GUARDED
    fenced: str = ""
    """The only operand that lies at the fence. By default all do."""
    history: HistoryKind = HistoryKind.FRESH
    variant: str = ""
    """The only one of the kernel's variants that is launched. By default each is."""
    picked: bool = False
    """Whether its rows and columns are picked from those of a small problem, as `rows=picked`."""
    data: int = 0
    """The seed of its values."""

    @property
    def manner(self) -> dict[str, Any]:
        """All but the product, as keywords for another line."""
        return {name: getattr(self, name) for name in _MANNER}

    @property
    def traits(self) -> list[str]:
        """Its values, memory, history and variant in words, where they are not plain."""
        kinds = (self.values, self.memory, self.history)
        found = [TRAITS[kind] for kind in kinds if kind in TRAITS]
        if self.memory in FENCES:
            found = [self.context]
        return [*found, f"variant {self.variant}"] if self.variant else found

    @property
    def context(self) -> str:
        """What it needs beyond one call on ordinary numbers, in the terms of known bugs."""
        if self.memory in FENCES:
            name = self.fenced.upper() if len(self.fenced) == 1 else self.fenced or "an operand"
            return f"unmapped memory {self.memory.removeprefix('fence-')} {name}"
        if self.variant:
            return f"variant {self.variant}"
        if self.memory is MemoryKind.SHARED:
            return TRAITS[self.memory]
        if self.values in EXACT_KINDS[1:]:
            return TRAITS[self.values]
        return "" if self.history is HistoryKind.FRESH else AFTER_OTHER_CALLS

    def __str__(self) -> str:
        product, words = self.product, []
        if self.recipe is None:
            words.append(f"{product.dtype} {product}")
        else:
            if product.operation != Problem.operation:
                words.append(product.operation)
            words += [product.dtype, "x".join(map(str, product.size))]
            for axis in (axis for axis in axes_of(type(product)) if axis in self.recipe):
                choice = choice_word(axis, self.recipe[axis], product.dtype)
                words.append(f"{axis_word(axis)}={choice}")
        for name, chosen in self.manner.items():
            if chosen != getattr(Line, name):
                words.append("rows=picked" if name == "picked" else f"{name}={chosen}")
        return " ".join(words)

    @classmethod
    def parse(cls, text: str) -> Self:
        """In any letter case, with spaces or commas between the words. Raises `ValueError`."""
        if len(text) > _LONGEST_LINE:
            raise ValueError(f"a problem is a line of at most {_LONGEST_LINE} characters")
        tidy = re.sub("(?<=\\d) ?[x*\N{MULTIPLICATION SIGN}] ?(?=\\d)", "x", text.lower())
        words = re.sub(r" ?= ?", "=", " ".join(tidy.replace(",", " ").split())).split()
        operation, dtype, size = _heading([word for word in words if "=" not in word])
        axes = {axis_word(axis): axis for axis in axes_of(operation)}
        recipe: dict[str, Any] = {"size": size}
        manner: dict[str, Any] = {}
        named = [(axis_word(x), y) for x, _, y in (w.partition("=") for w in words if "=" in w)]
        for name, word in named:
            if dict(named)[name] != word:
                raise ValueError(f"{name} is given twice")
            if axis := axes.get(name):
                recipe[axis] = parse_choice(axis, word, axes_of(operation)[axis], dtype)
            else:
                manner |= _manner(name, word, list(axes))
        line = cls(_built(operation, dtype, recipe), recipe, **manner)
        if line.fenced and line.fenced not in line.product.operands:
            raise unknown("operand", line.fenced, line.product.operands)
        return line


def _heading(words: list[str]) -> tuple[type[Product], DType, tuple[int, ...]]:
    sizes = [word for word in words if re.fullmatch(r"\d{1,12}x\d{1,12}x\d{1,12}", word)]
    others = [word for word in words if word not in sizes]
    if len(sizes) != 1 or len(others) not in (1, 2):
        raise ValueError("a problem is [OPERATION] DTYPE MxNxK [AXIS=CHOICE ...]")
    *named, dtype_word = sorted(others, key=lambda word: word not in OPERATIONS)
    dtype = DType.parse(dtype_word)
    if named and named[0] not in OPERATIONS:
        raise unknown("operation", named[0], OPERATIONS)
    if named:
        operation = OPERATIONS[named[0]]
    elif dtype in (*BASIC, *FNUZ):
        operation = Problem
    else:  # the operation whose own dtype it is
        operation = min(FAMILIES, key=lambda x: x.dtypes.index(dtype) if dtype in x.dtypes else 99)
    if dtype not in (operation.dtypes or (*BASIC, *FNUZ)):
        having = [x.operation for x in FAMILIES if dtype in x.dtypes]
        hint = f"; there is {' and '.join(having)}" if having else ""
        raise ValueError(f"there is no {operation.operation} product in {dtype}{hint}")
    return operation, dtype, tuple(map(int, sizes[0].split("x")))


def _manner(name: str, word: str, own_axes: list[str]) -> dict[str, Any]:
    if kinds := _KINDS.get(name):
        if word not in list(kinds):
            raise unknown(f"choice for {name}", word, map(str, kinds))
        return {name: kinds(word)}
    if name == "rows" and word != "picked":
        raise unknown("choice for rows", word, ["picked"])
    if name == "data" and not re.fullmatch(r"\d{1,18}", word):
        raise ValueError(f"data={word} is not a seed, such as data=17")
    others: dict[str, dict[str, Any]] = {"rows": {"picked": True}}
    others |= {axis: {axis: word} for axis in ("fenced", "variant")}
    if name == "data":
        return {"data": int(word)}
    if name not in others:
        raise unknown("axis", name, [*own_axes, *_KINDS, *others, "data"])
    return others[name]


def _built(operation: type[Product], dtype: DType, recipe: Recipe) -> Product:
    try:
        product = operation.build(dtype, recipe)
    except (ArithmeticError, LookupError) as error:
        raise ValueError(f"its choices do not go together: {error}") from None
    if max(max(x.offset + x.span, x.size, *x.shape, 0) for x in product.layouts.values()) > (
        _LARGEST_OPERAND
    ):
        raise ValueError("an operand is past the limit of 2^33 elements")
    return product
