"""The kernel `inductor`: `torch.compile` as a model would use it, with all its rewrites."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from xconform.devices.pytorch.backend import TorchBackend
from xconform.devices.pytorch.inductor.compiled import (
    IMPORTS,
    SIDES_APART,
    Compiled,
    inputs_of,
    launches_of,
    structure,
)
from xconform.devices.pytorch.operators import Source, dense_call, native_call, source_of, unfused
from xconform.devices.pytorch.toolchain import cpp_fault, triton_fault
from xconform.devices.streams import Unsupported
from xconform.kernels import Arithmetic, Capability, DType, Pace, Problem
from xconform.kernels.dtypes import MOST_USED
from xconform.kernels.operations import Backward, Fused


@dataclass(frozen=True)
class Way:
    """One way to compile a product: a variant of the kernel."""

    needs: Mapping[str, Any]
    """As `Kernel.compiled_variants` has them."""
    dynamic: bool | None = False
    """As `torch.compile` takes it. With None, what has changed once becomes dynamic."""
    options: Mapping[str, Any] = field(default_factory=dict)
    expression: str = ""
    """The product, where it is not written as its own operator."""
    rewrites: str = ""
    """Matches the generated code only if the rewrite was applied."""
    on_cpu: bool = True


_ODD = ("M >= 9", "N >= 9", "K >= 9", "M % 8 != 0", "N % 8 != 0", "K % 8 != 0")
_SCALARS = {"history": "after-other-scalars", "bias": "full", "alpha": 0.5, "beta": 2.0}
_SCALARS |= {"sizes": ("M >= 17", "N >= 17", "K >= 17", "M <= 64", "N <= 64", "K <= 64")}
_WAYS = {
    "dynamic": Way({}, dynamic=True),
    "static": Way({"sizes": ("M >= 1", "N >= 1", "K >= 1")}),
    "padded": Way(
        {"sizes": _ODD}, options={"force_shape_pad": True}, rewrites="triton_poi", on_cpu=False
    ),
    "split-k": Way(
        {"sizes": ("M >= 2", "N >= 2", "M <= 32", "N <= 32", "K >= 4096", "K % 64 = 0")},
        options={
            "max_autotune_gemm": True,
            "test_configs.autotune_choice_name_regex": "decompose|^bmm",  # each split is a bmm
        },
        rewrites="decompose|bmm",
        on_cpu=False,
    ),
    "folded-bias": Way(
        {"sizes": ("M >= 17", "N >= 17", "K >= 17"), "bias": ["row", "full", "Mx1"]},
        expression="a @ b + c",
        rewrites="addmm",
    ),
    "scalar-arguments": Way(
        _SCALARS, None, expression="torch.{form}(c, a, b, alpha=scalar * {ratio}, beta=scalar)"
    ),
    "scalar-used-twice": Way(
        _SCALARS, None, expression="torch.{form}(c * scalar, a, b, alpha=scalar * {ratio})"
    ),
}
# A compiled function allocates its own result.
_DENSE = Capability(
    name="a compiled function", calls=("batch", "broadcast", "bias", "addmm", "matmul", "linear")
)


class CompiledKernel(Compiled):
    name = "inductor"
    has_forms = validates = calls_library = True

    def __init__(self, device: TorchBackend) -> None:
        super().__init__(device)
        usual = [DType.F32 if device.type == "cpu" else DType.BF16]
        self.sample = dict.fromkeys(("gemm.compiled.epilogue", "gemm.state.scalars"), usual)

    def capability_for(self, operation: str, dtype: DType) -> Capability | None:
        if operation == "fused" and dtype is DType.I8 and self.device.type == "cpu":
            return Capability()
        if dtype not in MOST_USED:
            return None
        if operation == Problem.operation:
            return replace(_DENSE, outputs=(dtype,))
        return Capability() if operation in ("fused", "backward") else None

    def refuses(self, problem: Problem) -> str | None:
        if reason := super().refuses(problem):
            return reason
        return cpp_fault() if self.device.type == "cpu" else triton_fault(self.device.place)

    def arithmetic(self, dtype: DType) -> Arithmetic:
        """It may take an epilogue out of the library's call, and so round twice."""
        return replace(self.device.native_arithmetic(dtype), rounds_once=False)

    def pace(self, dtype: DType) -> Pace:
        return replace(super().pace(dtype), compile=2, dynamic=True)

    def variants(self, problem: Any) -> Sequence[str]:
        return ["dynamic"] if type(problem) is Problem else []

    def compiled_variants(self, operation: str, dtype: DType) -> Mapping[str, Mapping[str, Any]]:
        if operation != Problem.operation:
            return {"dynamic": {}}
        here = {name: way for name, way in _WAYS.items() if way.on_cpu or self.device.type != "cpu"}
        return {name: way.needs for name, way in here.items() if name != "dynamic"}

    def graph(self, problem: Any, variant: str) -> Hashable:
        source, way = self.source(problem, variant), _way(variant)
        operands = _sizes(problem) if way.dynamic is False else structure(problem)
        return source.setup, source.prepare, operands

    def source(self, problem: Any, variant: str) -> Source:
        way = _way(variant)
        options = f", options={dict(way.options)}" if way.options else ""
        decorator = f"@torch.compile(fullgraph=True, dynamic={way.dynamic}{options})"
        setup = (IMPORTS, SIDES_APART)
        if isinstance(problem, Backward):
            return replace(source_of(problem, native_call, decorator), setup=setup)
        names = arguments = inputs_of(problem)
        expression = unfused(problem) if isinstance(problem, Fused) else _expression(problem, way)
        if "scalar" in expression:
            names, arguments = f"{names}, scalar", f"{names}, {problem.beta}"
        function = f"{decorator}\ndef product({names}):\n    return {expression}"
        return Source(f"product({arguments})", setup=(*setup, function))

    def compile_error(self, variant: str, error: Exception) -> Exception:
        is_held = variant == "split-k" and "NoValidChoices" in str(error)
        return Unsupported("Inductor does not split this product") if is_held else error

    def verify(self, problem: Any, variant: str, code: str) -> None:
        if not re.search(_way(variant).rewrites, launches_of(code)):
            raise Unsupported("Inductor did not rewrite the product")


def _way(variant: str) -> Way:
    return _WAYS[variant or "static"]


def _expression(problem: Problem, way: Way) -> str:
    """Its own operator, unless it is a problem that the way has an expression for."""
    fits = "scalar" in way.expression or problem.alpha == problem.beta == 1
    if way.expression and fits and problem.form in ("addmm", "baddbmm") and problem.beta:
        return way.expression.format(form=problem.form, ratio=problem.alpha / problem.beta)
    return dense_call(problem)


def _sizes(problem: Any) -> Hashable:
    """All that a static graph takes for granted of its operands."""
    return tuple((x.dtype, x.layout.shape, x.layout.strides) for x in problem.operands.values())
