"""A user's function or `nn.Module` over torch tensors, as a kernel."""

import inspect
import sys
import traceback
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from xconform.devices.pytorch.backend import TorchBackend
from xconform.devices.pytorch.kernel import TorchKernel
from xconform.devices.pytorch.operators import Source, source_of
from xconform.devices.pytorch.tensors import DTYPES_OF_TORCH, TORCH_DTYPES, tensor
from xconform.devices.pytorch.user import programs
from xconform.devices.pytorch.user.calling import parameters, user_call
from xconform.devices.pytorch.user.memory import SLACK, Allocator, Site
from xconform.devices.pytorch.user.storing import Storing
from xconform.kernels import Arithmetic, Call, Capability, DType, Pace, Problem
from xconform.kernels.arrangement import COLUMN, ROW
from xconform.kernels.declaration import Declaration, declaration_line, declared
from xconform.kernels.dtypes import FLOATS, MOST_USED
from xconform.kernels.kernel import KernelUnusable
from xconform.kernels.layout import round_up
from xconform.kernels.operation import Size
from xconform.kernels.operations import Backward

# The second suits a kernel that takes only whole tiles. Neither is square: a transpose shows.
_PLAINEST = ((64, 128, 96), (256, 512, 256))
_SLOW_GFLOPS = 0.2  # keeps M x N x K within memory
_INTERPRETED = Pace(gflops=1, launch=0.005, tile=128)
_NARROW_FLOATS = set(FLOATS) - {DType.F64}
_DECLARE = "If it takes less than this, say so with --dtype or @xconform.kernels.declare."


class BadResult(Exception):
    """The kernel returned something that is not the product's tensor."""


class UserFunction(TorchKernel):
    """It is first called when a case asks what it takes, so a crash costs only that case."""

    def __init__(
        self,
        device: TorchBackend,
        source: Any,
        declaration: Declaration,
        module: ModuleType | None = None,
        symbol: str = "",
    ) -> None:
        """`module` is where `source` was found, as `symbol`."""
        super().__init__(device)
        self.source, self.module, self.symbol = source, module, symbol
        self.declaration = declaration
        self._find_programs()
        self._outputs: dict[DType, DType | KernelUnusable] = {}
        self._causes: dict[object, KernelUnusable] = {}
        self._sites: set[Site] = set()
        self._bad_start: str | None = None
        self.widens = False
        """Whether it returns f64 for narrower inputs. That is checked as f32."""
        self._holds_all_terms = False
        """Whether it makes a tensor of M x N x K elements, as a broadcast product does."""

    def _find_programs(self) -> None:
        found, self._modules = programs.programs_of(self.source, self.module), len(sys.modules)
        self.interpreted = programs.interprets(found)
        self.tuners = programs.tuners_of(found)
        programs.report_compiles()

    @cached_property
    def function(self) -> Any:
        made: Any = self.source() if inspect.isclass(self.source) else self.source
        return made.to(self.device.place).eval() if isinstance(made, torch.nn.Module) else made

    def arithmetic(self, dtype: DType) -> Arithmetic:
        return self.declaration.arithmetic_of(dtype)

    def pace(self, dtype: DType) -> Pace:
        """It may widen its inputs, where the device's library is slow in their type."""
        paces = super().pace(dtype), super().pace(DType.F32 if dtype.itemsize < 4 else dtype)
        nominal = _INTERPRETED if self.interpreted else max(paces, key=lambda pace: pace.gflops)
        gflops = _SLOW_GFLOPS if self._holds_all_terms else nominal.gflops
        return replace(nominal, gflops=gflops, assumed=True)

    def variants(self, problem: Any) -> Sequence[str]:
        return programs.config_variants(self.tuners, problem, self.interpreted)

    def capability_for(self, operation: str, dtype: DType) -> Capability | None:
        return self.declaration.capability_for(operation, dtype)

    def bound(self, problem: Any) -> Any:
        if problem.dtype is not DType.CUSTOM:
            return problem
        return replace(problem, storing=self._storing[problem.out_dtype])

    @cached_property
    def _storing(self) -> dict[DType, Storing]:
        place = self.device.place
        return {x: Storing(self.declaration, TORCH_DTYPES[x], place) for x in MOST_USED}

    def refuses(self, problem: Problem) -> str | None:
        if reason := super().refuses(problem):
            return reason
        if self.interpreted and self.device.type != "cpu":
            return "Triton's interpreter runs on the CPU: unset TRITON_INTERPRET"
        if self.interpreted and DType.BF16 in (problem.dtype, problem.dtype_of("a")):
            return "Triton's interpreter multiplies and rounds bf16 wrongly"
        product = getattr(problem, "forward", problem)
        if self.declaration.linear and isinstance(product, Problem) and len(product.b.shape) > 2:
            return "a linear layer's weight has no batch"
        if problem.operation != Problem.operation:
            return _unfit(self.declaration, problem)
        if self.declaration.out and (
            problem.allocates or problem.out_dtype is not problem.dtype.outputs[0]
        ):
            return "it is given its output, in the usual type"
        if problem.dtype not in self._outputs:
            self._outputs[problem.dtype] = self._first_calls(problem)
        if isinstance(returned := self._outputs[problem.dtype], KernelUnusable):
            raise returned.with_traceback(None)
        return None if problem.out_dtype is returned else f"it returns {returned}"

    def compute(self, call: Call) -> torch.Tensor:
        if call.result is not None:  # launched again as it stands, which is how calls are timed
            return self._checked(call, programs.TUNING if self.tuners else nullcontext())
        if told := self._bad_start:
            self._bad_start = None
            raise BadResult(told)
        return self._guarded(call, trial=False)

    def _guarded(self, call: Call, trial: bool) -> torch.Tensor:
        allocator = Allocator(
            tensor(call.out), set() if self.declaration.out else None if trial else self._sites
        )
        with programs.with_config(self.tuners, call.variant):
            result = self._checked(call, allocator)
        if len(sys.modules) != self._modules:  # many import their programs at the first call
            self._find_programs()
        self._sites |= allocator.sites_of(result)
        self._holds_all_terms |= trial and 2 * allocator.largest >= call.problem.flops > 2**20
        return result

    def _checked(self, call: Call, guard: AbstractContextManager[object]) -> torch.Tensor:
        try:
            with torch.no_grad():
                names = {"kernel": self.function, "pack": self.declaration.pack}
                run = self.source_of(call.problem).ready(call, **names)
                with guard:
                    result = run()
        except SystemExit as error:
            raise BadResult(f"it called sys.exit({error.code!r})") from None
        except Exception as error:
            if call.problem.operation != Problem.operation:  # which has had no trial
                self._check_usable(call.problem, error)
            raise
        if not isinstance(result, torch.Tensor):
            kind = "None" if result is None else f"a {type(result).__name__}"
            raise BadResult(f"it returned {kind}, not a torch.Tensor")
        if result.device.type != self.device.type:
            raise BadResult(f"it returned a tensor on {result.device}, not on {self.device.type}")
        if result.layout is not torch.strided or result.dtype not in DTYPES_OF_TORCH:
            raise BadResult(f"it returned a {result.layout} tensor of {result.dtype}")
        if result.dtype is torch.float64 and call.problem.dtype in _NARROW_FLOATS:
            result, self.widens = result.float(), True
        wanted = TORCH_DTYPES[call.problem.out_dtype]
        if call.problem.operation != Problem.operation and result.dtype is torch.float32:
            result = result.to(wanted) if wanted.is_floating_point else result
        # An empty slice may start past the end of its storage.
        return result.resolve_neg() if result.numel() else result.new_empty(result.shape)

    def _check_usable(self, problem: Problem, error: Exception) -> None:
        if "active drivers" in str(error):
            raise KernelUnusable(programs.advice(error, self.device.type) or error) from None
        at_the_call = traceback.extract_tb(error.__traceback__)[-1].filename == "torch"
        if isinstance(error, TypeError) and at_the_call and "argument" in str(error):
            forward = self.source_of(getattr(problem, "forward", problem))
            told = "; ".join([*forward.prepare[:1], forward.call])
            raise KernelUnusable(f"as declared, it is called as {told}: {error}") from None

    def source_of(self, problem: Problem) -> Source:
        return source_of(problem, partial(user_call, self.declaration, self._parameters))

    @cached_property
    def _parameters(self) -> Collection[str]:
        return parameters(self.function)

    def _first_calls(self, like: Problem) -> DType | KernelUnusable:
        """The type that it returns for a plain product, or why it gives none."""
        errors = []
        for size in _PLAINEST:
            call = self._trial(like, size)
            try:
                result = self._tried(call)
            except Exception as error:
                errors.append((call.problem, error))
                continue
            returned = DTYPES_OF_TORCH[result.dtype]
            self._compare_with_second(self._trial(like, size), result.cpu().double())
            return returned
        problem, first = errors[0]
        frames = traceback.extract_tb(first.__traceback__)
        # A cause that another dtype has met is told in the same words, and so only once.
        cause = (type(first), *((frame.filename, frame.lineno) for frame in frames))
        unusable = KernelUnusable(
            f"the kernel cannot run a plain {problem.m}x{problem.n}x{problem.k} product in "
            f"{problem.dtype}: {self._explained(first, like)}"
        )
        return self._causes.setdefault(cause, unusable)

    def _compare_with_second(self, call: Call, first: torch.Tensor) -> None:
        """No case sees the very first call, so the next one is told if that went wrong."""
        before = first.clone()
        with suppress(Exception):
            if not before.allclose(self._tried(call).cpu().double(), equal_nan=True):
                self._bad_start = "its first call, on matrices of ones, differs from its second"

    def _tried(self, call: Call) -> torch.Tensor:
        problem = call.problem
        with self.device.precision(problem):
            result = self._guarded(call, trial=True)
        self.device.synchronize()
        if result.shape != problem.out.shape:
            raise BadResult(
                f"it returned shape {tuple(result.shape)} for {problem.a.shape} @ "
                f"{problem.b.shape}, expected {problem.out.shape}"
            )
        if (returned := DTYPES_OF_TORCH[result.dtype]) not in problem.dtype.outputs:
            usual = " or ".join(problem.dtype.outputs)
            raise BadResult(f"it returned {returned}, not {usual}\n{_DECLARE}")
        return result

    def _trial(self, like: Problem, size: Size) -> Call:
        """A product of ones, in the order of rows and columns that `like` has."""
        orders = {name: ROW if like.layouts[name].is_dense else COLUMN for name in "ab"}
        sides = tuple(map(round_up, size, self.declaration.capability.multiples))
        problem = Problem.build(like.dtype, {"size": sides, **orders})
        call: Call = replace(problem, out_dtype=like.out_dtype).unguarded_call(
            lambda dtype, count: self.device.allocate(dtype, count + SLACK).fill_(1)
        )
        return call

    def _explained(self, error: Exception, like: Problem) -> str:
        advice = self._declaration_that_works(like) or programs.advice(error, self.device.type)
        if isinstance(error, BadResult):
            return "\n".join(filter(None, [str(error), advice]))
        frames = traceback.extract_tb(error.__traceback__)
        homes = {
            getattr(x, "__file__", None) for x in (self.module, inspect.getmodule(self.source))
        }
        own = [frame for frame in frames if frame.filename in homes]
        where = f" at {Path(own[-1].filename).name}:{own[-1].lineno}" if own else ""
        lines = [line for line in str(error).splitlines() if line.strip()]
        told = "\n".join(lines if len(lines) <= 8 else [*lines[:2], "...", *lines[-5:]])[:1000]
        text = f"{type(error).__name__}{where}: {told or (own[-1].line if own else '')}"
        return f"{text}\n{advice or _DECLARE}"

    def _declaration_that_works(self, like: Problem) -> str | None:
        others = [str(dtype) for dtype in MOST_USED if dtype is not like.dtype]
        tries: list[dict[str, Any]] = [{"call": "linear"}, {"layouts": {"b": "column-major"}}]
        tries += [{"out": True}, *({"dtypes": [name]} for name in others)]
        works = []
        for options in () if self.declaration.given else tries:
            twin = UserFunction(self.device, self.function, declared(**options))
            dtype = DType(options.get("dtypes", [like.dtype])[0])
            order = COLUMN if "column-major" in twin.declaration.capability.layouts["b"] else ROW
            problem = Problem.build(dtype, {"size": _PLAINEST[0], "b": order})
            with suppress(Exception):
                if twin._tried(twin._trial(problem, _PLAINEST[1])).eq(_PLAINEST[1][2]).all():
                    works.append(options)
        if not works:
            return None
        if "dtypes" in works[0]:
            works[0] = {"dtypes": [one["dtypes"][0] for one in works]}
        return f"It does run as this declares it: {declaration_line(**works[0])}"


def _unfit(own: Declaration, problem: Any) -> str | None:
    if own.out and isinstance(problem, Backward):
        return "a function that is given its output has no gradients"
    if own.pack and isinstance(problem, Backward) and not (problem.alone and problem.of != "b"):
        return "a packed weight has no gradient"
    return "it takes no conjugate output" if "out" in getattr(problem, "conjugated", ()) else None
