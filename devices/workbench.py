"""Makes operands from small tables and compares results with them, in bulk and with no GEMM."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any, NamedTuple

import numpy as np

from xconform.kernels import DType, Layout, View
from xconform.kernels.dtypes import Array, bits, widen
from xconform.kernels.numbers import poison
from xconform.kernels.operation import OUTPUT, Product, Values
from xconform.kernels.picking import Picked, Picks

_SLACK = 1 << 16  # elements after an operand, where a stray write harms nothing
# A larger buffer is allocated anew each time, so that one huge problem does not hold the memory.
_LARGEST_KEPT_BYTES = 1 << 26

Part = tuple[slice, ...]
"""A range of each of the first few dimensions of an array."""


class _Selection(NamedTuple):
    """A large array as picks from small tables, with its dimensions in the order of its memory."""

    layout: Layout
    tables: Sequence[Any]
    picks: Sequence[Any]


class Workbench:
    """This one works on the host, and uploads. An array is a NumPy array, or the backend's own."""

    seconds_per_element: float | None = 4e-9
    """Its nominal cost. None if that is nothing beside the cost of a launch."""

    piece = 1 << 18
    """Elements that are gathered or compared at a time, so that they stay in the cache. On Zen 3,
    pieces of 2^16 took half as long again."""

    def __init__(self, device: Any) -> None:
        self.device = device
        self._held: tuple[object, object, Callable[..., Any], _Selection] | None = None
        self._buffers: dict[tuple[str, DType], tuple[Any, int]] = {}

    def stage(self, problem: Product, picked: Picked, values: Values) -> Any:
        """The call of `problem` on `values`, which are the inputs of `picked.small`, spread.

        The output, a band after it, unread operands and the gaps within each operand hold
        `poison`. The next call that is staged takes over the buffers.
        """
        operands, self._held = problem.operands, None
        in_output = next((name for name, x in operands.items() if x.in_output), OUTPUT)
        views, selections = {}, {}
        for name, operand in operands.items():
            if operand.in_output:
                continue
            layout, dtype = operand.layout, operand.dtype
            source = in_output if name == OUTPUT else name
            views[name] = self._view(name, layout, dtype)
            if operands[source].unread or layout.span > _stored_size(layout):
                self._poison(views[name])
            if not operands[source].unread:
                table, picks = _table(picked, source, values[source])
                selections[name] = _in_memory_order(layout, [table], picks)
        self._poison(_band_after(views[OUTPUT]))
        for name, selection in zip(selections, self._sent(*selections.values()), strict=True):
            for part, layout, (table,), picks in self._pieces(selection):
                self._write(views[name], layout, table, picks, part)
        return problem.call(views | {in_output: views[OUTPUT]})

    def restage(self, call: Any, picked: Picked, values: Values) -> Any:
        """The call that was staged last, as it was before its launch."""
        if any(operand.in_output for operand in call.problem.operands.values()):
            return self.stage(call.problem, picked, values)
        self._poison(call.out)
        call.result = None
        return call

    def compare(self, result: View, picked: Picked, expected: Array, allowed: Array | float) -> Any:
        """Whether `result` is wrong, as `answers` takes it. A wrong shape or type is wrong.

        `expected` and `allowed` are of the output of `picked.small`. An element is right if it is
        equal to the expected one, or within `allowed` of it, or if both are NaN.
        """
        small = picked.small
        if (result.shape, result.dtype) != (picked.shape(OUTPUT), small.out_dtype):
            return self._send([np.array(True)])[0]
        # The results of a problem's variants come in a row, and share what they are held against.
        sources = picked, expected, allowed
        key = (*map(id, sources), result.shape, result.strides, result.offset)
        if not (self._held and self._held[0] == key):
            test, tables = _acceptance(small, expected, allowed)
            (selection,) = self._sent(_in_memory_order(result, tables, picked.picks[OUTPUT]))
            if result.size <= self.piece:
                whole = [self._gather(x, selection.picks, ()) for x in selection.tables]
                selection = _Selection(selection.layout, whole, [None] * len(selection.picks))
            self._held = key, sources, test, selection  # the sources keep their ids
        *_, test, selection = self._held
        self._wait()
        wrong = None
        with np.errstate(invalid="ignore", over="ignore"):
            for part, layout, tables, picks in self._pieces(selection):
                limits = (self._gather(table, picks, part) for table in tables)
                here = self._any_false(test(self._read(result, layout), *limits))
                wrong = here if wrong is None else wrong | here
        return wrong

    def overran(self, out: View) -> Any:
        """Whether a launch wrote just past a staged output or its lines, as `answers` takes it."""
        self._wait()
        wrong, is_integer = None, out.dtype.is_integer
        for band in (_band_after(out), *_ends_of_lines(out)):
            found = self._read(out, band)
            is_poison = found == int(poison(out.dtype)[0]) if is_integer else found != found
            here = self._any_false(is_poison)
            wrong = here if wrong is None else wrong | here
        return wrong

    def _view(self, name: str, layout: Layout, dtype: DType) -> View:
        needed = layout.offset + layout.span + _SLACK
        buffer, count = self._buffers.get((name, dtype), (None, 0))
        if needed * dtype.itemsize > _LARGEST_KEPT_BYTES:
            buffer = self.device.allocate(dtype, needed)
        elif count < needed:
            count = 1 << (needed - 1).bit_length()
            buffer = self.device.allocate(dtype, count)
            self._buffers[name, dtype] = buffer, count
        return View(layout.shape, layout.strides, layout.offset, buffer=buffer, dtype=dtype)

    def _sent(self, *selections: _Selection) -> list[_Selection]:
        """The same, with their tables and picks on the device after one upload."""
        arrays = [x for one in selections for x in (*one.tables, *one.picks) if x is not None]
        sent = iter(self._send(arrays))
        return [
            _Selection(
                one.layout,
                [next(sent) for _ in one.tables],
                [None if pick is None else next(sent) for pick in one.picks],
            )
            for one in selections
        ]

    def _pieces(self, selection: _Selection) -> Iterator[tuple[Part, Layout, Any, Any]]:
        """For each piece: which part it is, where it lies, and the tables and picks to gather."""
        layout, tables, picks = selection
        if layout.size > self.piece and picks[-1] is not None:
            # Picking single elements is ten times slower than picking runs of them. So where
            # several pieces would pick the same ones, that is done once for all.
            lines = prod(tables[0].shape[:-1])
            if 2 * lines * layout.shape[-1] <= min(layout.size, _LARGEST_KEPT_BYTES):
                tables = [self._take(table, len(picks) - 1, picks[-1]) for table in tables]
                picks = [*picks[:-1], None]
        for part, where in _parts(layout, self.piece):
            yield part, where, tables, picks

    def _gather(self, table: Any, picks: Sequence[Any], part: Part, out: Any = None) -> Any:
        """`part` of the large array. It is made in `out`, if that is given and a pick is left."""
        if part:
            ranges = list(zip(picks, part, strict=False))
            table = table[tuple(own if pick is None else slice(None) for pick, own in ranges)]
            cut = [None if pick is None else pick[own] for pick, own in ranges]
            picks = [*cut, *picks[len(part) :]]
        # Picks that shrink the table come first. Outer ones come last, since they copy long runs.
        axes = [axis for axis in reversed(range(len(picks))) if picks[axis] is not None]
        axes.sort(key=lambda axis: picks[axis].shape[0] >= table.shape[axis])
        for axis in axes:
            table = self._take(table, axis, picks[axis], out if axis == axes[-1] else None)
        return table

    # The steps from here to `_any_false` are those that a backend does in its own way.

    def _send(self, arrays: Sequence[Array]) -> Sequence[Any]:
        return arrays

    def _take(self, table: Any, axis: int, indices: Any, out: Any = None) -> Any:
        return table.take(indices, axis, out, "clip")  # the default mode copies `out` twice

    def _poison(self, view: View) -> None:
        """Fill `view` from its first element to its last, gaps included."""
        flat = _poisoned(view.dtype, min(view.span, self.piece))
        for start in range(0, view.span, self.piece):
            self.device.upload(view.buffer, flat[: view.span - start], view.offset + start)

    def _write(
        self, view: View, layout: Layout, table: Any, picks: Sequence[Any], part: Part
    ) -> None:
        """Gather `part` into the elements of `view`'s buffer that `layout` names."""
        elements = self._gather(table, picks, part)
        if layout.span == layout.size:
            flat = elements.ravel().view(view.dtype.numpy)
        else:
            flat = _poisoned(view.dtype, layout.span)
            Layout(layout.shape, layout.strides).over(flat.view(elements.dtype))[...] = elements
        self.device.upload(view.buffer, flat, layout.offset)

    def _wait(self) -> None:
        """Wait until `_read` would see what was launched."""
        self.device.synchronize()

    def _read(self, view: View, layout: Layout) -> Any:
        """The elements of `view`'s buffer that `layout` names, in f32 if they are narrower."""
        flat = np.empty(layout.span, view.dtype.numpy)
        self.device.download(view.buffer, flat, layout.offset)
        elements = Layout(layout.shape, layout.strides).over(flat)
        return widen(elements, np.float32) if is_narrow(view.dtype) else elements

    def _any_false(self, flags: Any) -> Any:
        return not flags.all()

    def answers(self, pending: Sequence[Any]) -> list[bool]:
        return list(map(bool, pending))

    @contextmanager
    def tracing(self, names: list[set[str]]) -> Iterator[Callable[[], None]]:
        """Call what it gives before each launch.

        When it ends, `names` has the names of the kernels of each, if the device can tell.
        """
        yield lambda: None


def is_narrow(dtype: DType) -> bool:
    """Whether it is a float type that is compared in f32, for lack of operators of its own."""
    return dtype.itemsize < 4 and not dtype.is_integer


def _band_after(out: View) -> View:
    """Long enough for a row or column too many to land in it."""
    length = min(max(out.strides[-2:], default=0) + 1, _SLACK)
    return View((length,), (1,), out.offset + out.span, buffer=out.buffer, dtype=out.dtype)


def _ends_of_lines(out: View) -> list[Layout]:
    """The element after each row or column of one matrix, if there is a gap there."""
    if len(out.shape) != 2 or min(out.shape) < 2:
        return []
    (step, length), (pitch, lines) = sorted(zip(out.strides, out.shape, strict=True))
    has_gaps = 0 < step * length < pitch
    return [Layout((lines - 1,), (pitch,), out.offset + step * length)] if has_gaps else []


def _as_integers(array: Array) -> Array:
    """The same bits in a type that every backend can index and copy. c128 has none but its own."""
    return array if array.itemsize > 8 else array.view(f"i{array.itemsize}")


def _poisoned(dtype: DType, count: int) -> Array:
    return np.full(count, bits(poison(dtype))[0]).view(dtype.numpy)


def _stored_size(layout: Layout) -> int:
    """The elements that it has in memory, where an expanded batch has those of one matrix."""
    return prod(n for n, stride in zip(layout.shape, layout.strides, strict=True) if stride)


def _table(picked: Picked, name: str, value: Array) -> tuple[Array, Picks]:
    """The bits from which an input is gathered, and the picks that do so."""
    operand, table = picked.small.operands[name], np.asarray(value)
    if table.dtype != operand.dtype.numpy:
        table = table.astype(np.float32) if is_narrow(operand.dtype) else table
        table = table.astype(operand.dtype.numpy)
    table = _as_integers(table)
    if name in picked.encoders:
        return picked.spread(name, table), (None,) * len(operand.layout.shape)
    if table.shape != operand.layout.shape:
        table = np.broadcast_to(table, operand.layout.shape)
    return table, picked.picks[name]


def _in_memory_order(layout: Layout, tables: Sequence[Array], picks: Picks) -> _Selection:
    """The longest stride comes first, so that a range of the first dimension is a range of memory.

    Where a table has one line for an expanded dimension, only that line is kept.
    """
    if not layout.shape:
        return _Selection(Layout((1,), (1,), layout.offset), [x.reshape(1) for x in tables], [None])
    shape, strides, own = list(layout.shape), layout.strides, list(picks)
    for axis, stride in enumerate(strides):
        if not stride and tables[0].shape[axis] == 1:
            shape[axis], own[axis] = 1, None
    order = sorted(range(len(shape)), key=lambda axis: (shape[axis] > 1, -strides[axis]))
    return _Selection(
        Layout(tuple(shape[i] for i in order), tuple(strides[i] for i in order), layout.offset),
        [np.ascontiguousarray(table.transpose(order)) for table in tables],
        [own[i] for i in order],
    )


def _parts(layout: Layout, most: int, part: Part = ()) -> Iterator[tuple[Part, Layout]]:
    """`layout`, cut along its first dimensions into parts of at most `most` elements."""
    if layout.size <= most:
        yield part, layout
        return
    axis, shape = len(part), list(layout.shape)
    length = shape[axis]
    step = max(most // (layout.size // length), 1)
    for start in range(0, length, step):
        shape[axis] = min(step, length - start)
        inner = Layout(tuple(shape), layout.strides, layout.offset + start * layout.strides[axis])
        yield from _parts(inner, most, (*part, slice(start, start + step)))


def _acceptance(
    small: Product, expected: Array, allowed: Array | float
) -> tuple[Callable[..., Any], list[Array]]:
    """A test of elements, `test(got, *tables)`, and its tables for the output of `small`.

    The tables are worked out here in f64, so that the test loses nothing in the result's own type,
    or in f32 if that is wider. It uses only operators that NumPy and every backend share.
    """
    dtype, shape = small.out_dtype, small.out.shape
    kind = np.dtype(np.float32) if is_narrow(dtype) else dtype.numpy
    centre = np.empty(shape, np.complex128 if dtype.is_complex else np.float64)
    radius = np.empty(shape)
    centre[...], radius[...] = expected, np.fmax(allowed, 0)
    may_be_nan = np.isnan(centre) | (np.isinf(radius) & np.isfinite(centre))
    if small.undefined:
        centre[small.undefined], radius[small.undefined] = 0, np.inf
        may_be_nan[small.undefined] = True
    test: Callable[..., Any]
    with np.errstate(invalid="ignore", over="ignore"):
        nearest = centre.astype(kind)
        if not radius.any() and (nearest == centre).all():
            test, tables = _is_equal, [nearest]
        elif dtype.is_complex:
            rest = np.where(np.isfinite(centre), centre - nearest, 0).astype(kind)
            test, tables = _is_in_disc, [nearest, rest, radius.astype(nearest.real.dtype)]
        elif dtype.is_integer:
            test, tables = _is_between, _whole_interval(centre, radius, kind)
        else:
            test, tables = _is_between, _interval(centre, radius, kind)
    if not may_be_nan.any():
        return test, tables
    return lambda got, nan, *rest: test(got, *rest) | (nan & (got != got)), [may_be_nan, *tables]


def _is_equal(got: Any, expected: Any) -> Any:
    return got == expected


def _is_between(got: Any, low: Any, high: Any) -> Any:
    return (got >= low) & (got <= high)


def _is_in_disc(got: Any, nearest: Any, rest: Any, radius: Any) -> Any:
    """The centre is `nearest + rest`, which has twice the bits of the result's type."""
    return (abs(got - nearest - rest) <= radius) | ((got == nearest) & (rest == 0))


def _interval(centre: Array, radius: Array, kind: np.dtype[Any]) -> list[Array]:
    """The least and the greatest float of that kind within `radius` of `centre`."""
    ends = []
    for side in (-1, 1):
        end = (centre + side * radius).astype(kind)
        np.nextafter(end, kind.type(-side * np.inf), out=end, where=side * (end - centre) > radius)
        end[np.isinf(radius) & np.isinf(centre)] = side * np.inf
        ends.append(end)
    return ends


def _whole_interval(centre: Array, radius: Array, kind: np.dtype[Any]) -> list[Array]:
    """The least and the greatest integer of that kind within `radius`; 1 and 0 if there is none."""
    low = np.maximum(np.ceil(centre - radius), np.iinfo(kind).min)
    high = np.minimum(np.floor(centre + radius), np.iinfo(kind).max)
    some = low <= high
    return [np.where(some, low, 1).astype(kind), np.where(some, high, 0).astype(kind)]
