"""A file in KernelBench's form, as a kernel.

`ModelNew` is the kernel, or else `Model`. `Model` and `get_inputs` say which product it is for.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import lcm
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from xconform.devices.files import LoadError, describe
from xconform.devices.pytorch.backend import TorchBackend
from xconform.devices.pytorch.operators import Source
from xconform.devices.pytorch.tensors import DTYPES_OF_TORCH
from xconform.devices.pytorch.user.function import UserFunction
from xconform.kernels import DType, Problem
from xconform.kernels.capability import UNLIMITED
from xconform.kernels.declaration import Declaration, declaration_of, declared
from xconform.kernels.operation import Size

_PROBE_SIDES = (16, 32, 48, 64, 80, 96)
_AGREEING = 0.75  # of the elements; a ReLU or a triangle leaves about half
_STRUCTURING = ("triu", "tril", "diag", "eye")
_LARGEST_PADDED = 2048


@dataclass(frozen=True)
class Task:
    """A product as the file's `forward` takes it."""

    a: tuple[int, ...] = (2, 3)
    b: tuple[int, ...] = (3, 4)
    """The shapes of its arguments."""
    transposed: str = ""
    """Which of them it transposes before it multiplies."""
    column_major: str = ""
    """Which of them come as transposed views."""
    dtype: DType = DType.F32
    given: bool = True
    """False for a file with no `get_inputs`, whose shapes here stand for any."""

    def __str__(self) -> str:
        a, b = (name.upper() + ".T" * (name in self.transposed) for name in "ab")
        return f"{a} @ {b}" + (f" for shapes like {self.a} and {self.b}" if self.given else "")

    def factors(self, a: torch.Tensor, b: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return a.mT if "a" in self.transposed else a, b.mT if "b" in self.transposed else b

    @property
    def batch(self) -> tuple[int, ...]:
        """Under a B that has none, the matrices of A are only more rows."""
        return self.b[:-2]

    @cached_property
    def size(self) -> Size:
        a, b = self.factors(*(torch.empty(x, device="meta") for x in (self.a, self.b)))
        rows = a.shape[len(self.batch) : -1].numel()
        return rows, b.shape[-1] if b.ndim > 1 else 1, a.shape[-1]

    @property
    def is_square(self) -> bool:
        return len(set(self.size)) == 1 and len(self.a) == len(self.b)

    @property
    def is_product(self) -> bool:
        """Whether its shapes fit together, in a way that `call` can give it problems."""
        a, b, turned = self.a, self.b, self.transposed
        if not (a and b) or len(b) > 3 or (len(b) == 3 and a[:-2] != b[:-2]):
            return False
        if ("a" in turned and len(a) not in (2, len(b))) or len(a) < 2 or 0 in a + b:
            return False
        if len(b) == 1:
            return "b" not in turned and a[-2 if "a" in turned else -1] == b[0]
        return a[-2 if "a" in turned else -1] == b[-1 if "b" in turned else -2]

    def call(self, problem: Problem) -> str:
        """Source that gives `kernel` the problem's `a` and `b` in this task's form."""
        (m, n, k), side = problem.size, max(problem.size)
        a, b = (name + ".mT" * (name in self.transposed) for name in "ab")
        end = ""
        if self.is_square and not m == n == k:
            a, b = self._padded("a", m, k, side), self._padded("b", k, n, side)
            end = f"[..., :{m}, :{n}]"
        if len(self.b) == 1:
            b, end = f"{b}[:, 0]", ".unsqueeze(-1)"
        if self.batch and not problem.batch:
            a, b, end = f"{a}[None]", f"{b}[None]", f".squeeze(0){end}"
        elif len(self.a) > 2 and not self.batch:
            a, end = f"a.unflatten(0, {_split(m, len(self.a) - 1)})", f"{end}.flatten(0, -2)"
        return f"kernel({a}, {b}){end}"

    def _padded(self, name: str, rows: int, columns: int, side: int) -> str:
        padded = f"torch.nn.functional.pad({name}, (0, {side - columns}, 0, {side - rows}))"
        padded += ".mT" * (name in self.transposed)
        return padded + (".mT.contiguous().mT" if name in self.column_major else ".contiguous()")


def _split(rows: int, count: int) -> tuple[int, ...]:
    """So many sides whose product is `rows`, and which are over 1 where that can be."""
    if count == 1:
        return (rows,)
    first = next((x for x in (2, 3, 5, 7) if rows % x == 0 and rows > x), 1)
    return first, *_split(rows // first, count - 1)


class TaskKernel(UserFunction):
    """It gets problems of any size that keep the task's form: its ranks, vectors and squares."""

    def __init__(self, device: TorchBackend, module: ModuleType) -> None:
        symbol = "ModelNew" if hasattr(module, "ModelNew") else "Model"
        source = getattr(module, symbol)
        try:
            self.task = _task_of(module, source, device.place)
            super().__init__(device, source, _declaration(self.task, source), module, symbol)
            self.function = _made(source, module, device.place)
        except LoadError:
            raise
        except (Exception, SystemExit) as error:
            told = describe(error, Path(module.__file__ or "").parent)
            raise LoadError(f"{symbol} or its inputs cannot be made: {told}") from error
        if hasattr(module, "get_init_inputs"):
            self.arguments = '*names["get_init_inputs"]()'

    def source_of(self, problem: Problem) -> Source:
        return Source(self.task.call(problem))


def _made(kind: Any, module: ModuleType, place: torch.device) -> Any:
    made = kind(*getattr(module, "get_init_inputs", list)())
    return made.to(place).eval() if isinstance(made, torch.nn.Module) else made


def _declaration(task: Task, source: Any) -> Declaration:
    """Of what the class declares itself, only its limits and arithmetic count."""
    kept = ("dtypes", "multiples", "arithmetic", "batch_invariant", "repeatable")
    own = {name: x for name, x in declaration_of(source).options.items() if name in kept}
    if not isinstance(own.get("dtypes"), str) and len(own.get("dtypes", ())) > 2:
        del own["dtypes"]  # the default of `declare`, which says nothing of this task
    turned = set(task.transposed) ^ set(task.column_major)
    layouts = dict.fromkeys(turned, "column-major")
    options = {"dtypes": task.dtype, **own, "layouts": layouts, "batch": bool(task.batch)}
    found = declared(**options, empty=False)
    steps, widest = found.capability.multiples, UNLIMITED
    if task.is_square:
        steps, widest = (lcm(*steps), lcm(*steps), lcm(*steps)), _LARGEST_PADDED
    m, n, k = (1 if side == 1 else max(widest, side) for side in task.size)
    steps = min(steps[0], m), min(steps[1], n), min(steps[2], k)
    return replace(found, capability=replace(found.capability, multiples=steps, most=(m, n, k)))


def _task_of(module: ModuleType, source: Any, place: torch.device) -> Task:
    if not hasattr(module, "get_inputs"):
        code = getattr(getattr(source, "forward", None), "__code__", None)
        if code and code.co_argcount in (1, 2):
            raise _no_product("its forward does not take two tensors")
        return Task(given=False)
    with _Shapes() as made:
        inputs = list(module.get_inputs())
    if len(inputs) != 2 or not all(isinstance(x, torch.Tensor) for x in inputs):
        kinds = ", ".join(type(x).__name__ for x in inputs) or "nothing"
        raise _no_product(f"get_inputs gives {kinds}, and not two tensors")
    a, b = inputs
    if a.dtype != b.dtype or not a.is_floating_point() or a.dtype.itemsize < 2:
        raise _no_product(f"its inputs are {a.dtype} and {b.dtype}")
    reference = getattr(module, "Model", None)
    if made.is_structured and source is not reference:
        raise _no_product(
            "its inputs have a structure, such as symmetry, that ModelNew may rely on"
        )
    views = "".join(name for name, x in zip("ab", inputs, strict=True) if not x.is_contiguous())
    plain = Task(tuple(a.shape), tuple(b.shape), "", views, DTYPES_OF_TORCH[a.dtype])
    forms = (replace(plain, transposed=x + y) for x, y in product(("", "a"), ("", "b")))
    if not (tasks := [task for task in forms if task.is_product]):
        raise _no_product(f"its inputs have the shapes {plain.a} and {plain.b}")
    if reference is None:
        return tasks[0]
    return _computed_by(_made(reference, module, place), tasks, a.dtype, place)


def _computed_by(model: Any, tasks: list[Task], dtype: torch.dtype, place: torch.device) -> Task:
    """Which of them `model` computes, on small inputs whose sides match as the task's do."""
    first, random = tasks[0], torch.Generator().manual_seed(0)
    sides = dict(zip(dict.fromkeys(first.a + first.b), _PROBE_SIDES, strict=False)) | {1: 1}
    shapes = ([sides.get(side, 2) for side in shape] for shape in (first.a, first.b))
    a, b = (torch.randn(shape, generator=random, device="cpu").to(place, dtype) for shape in shapes)
    try:
        with torch.no_grad():
            got = model(a.clone(), b.clone()).cpu().float()
    except Exception:  # it may take only the task's own sizes
        return first
    for task in tasks:
        right = torch.matmul(*task.factors(a.cpu().float(), b.cpu().float()))
        if got.shape == right.shape and got.isclose(right, 0.05, 0.2).float().mean() > _AGREEING:
            return task
    raise _no_product("Model does not give A @ B, with either or both transposed or neither")


def _no_product(why: str) -> LoadError:
    return LoadError(f"the task is no product that can be checked: {why}")


class _Shapes(TorchFunctionMode):
    """Makes tensors without memory, since a task's inputs may take gigabytes."""

    is_structured = False
    """Whether one was made a triangle or diagonal, or from two others, as A + A.T is."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        name, options = func.__name__, dict(kwargs or {})
        tensors = [x for x in args if isinstance(x, torch.Tensor)]
        if name in ("to", "cuda", "xpu", "npu", "cpu", "pin_memory"):
            dtypes = [x for x in (*args, *options.values()) if isinstance(x, torch.dtype)]
            return args[0].to(dtypes[0]) if dtypes else args[0]
        self.is_structured |= name.startswith(_STRUCTURING) or sum(x.ndim > 1 for x in tensors) > 1
        if "device" in options or name.startswith(("rand", "empty", "zeros", "ones", "full")):
            options |= {} if name.endswith("_") else {"device": "meta"}
        return func(*args, **options)
