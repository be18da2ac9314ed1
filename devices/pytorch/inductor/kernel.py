"""Inductor's GEMM templates: `torch.compile` with max-autotune held to one backend."""

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from xconform.devices.pytorch.backend import TorchBackend
from xconform.devices.pytorch.inductor.cutlass import cutlass_checkout, cutlass_missing
from xconform.devices.pytorch.inductor.plain import CompiledKernel
from xconform.devices.pytorch.inductor.precompile import precompile
from xconform.devices.pytorch.kernel import TorchKernel
from xconform.devices.pytorch.tensors import tensor
from xconform.devices.pytorch.toolchain import cpp_fault, triton_fault
from xconform.devices.streams import Unsupported
from xconform.kernels import (
    Arithmetic,
    Call,
    Capability,
    DType,
    Kernel,
    Pace,
    Problem,
    Route,
)
from xconform.kernels.capability import ROWS

_HALVES = (DType.F16, DType.BF16)
_WORTH_TUNING = 2**30  # flops; a smaller problem is only checked, so few configs are compiled


@dataclass(frozen=True)
class Template:
    backend: str
    """Its name in `max_autotune_gemm_backends`."""
    device_types: Sequence[str]
    dtypes: Sequence[DType]
    launch: str
    """Matches the name of its kernel where the generated code launches it."""
    seconds: float
    """To compile one problem."""


TEMPLATES = (
    Template(
        "TRITON",
        ("cuda", "xpu"),
        (DType.F32, DType.TF32, *_HALVES, DType.I8),
        r"triton_tem_\w+(?=\.run\()",
        7,
    ),
    Template("CUTLASS", ("cuda", "xpu"), _HALVES, r"(?<=\.)(?:cutlass|cuda)_\w+(?=\()", 80),
    Template("CPP", ("cpu",), (DType.F32, *_HALVES), r"(?<=\s)cpp_fused_\w*bmm\w*(?=\()", 8),
)
# A compiled graph allocates its own result, and uses no template for a vector.
_GRAPH = Capability(name="the template", calls=("batch", "bias", "addmm"), least=(2, 2, 2))
_LEAST_FOR_TF32 = (16, 512, 512)  # under that, torch's template heuristics keep to plain f32
_TF32_ON = re.compile(r"ALLOW_TF32 ?: tl.constexpr = True")
_LIMITS: dict[str, dict[str, Any]] = {
    "CPP": {"layouts": dict.fromkeys("ab", ("row-major", "offset"))},
    "CUTLASS": {
        "layouts": dict.fromkeys("abc", (*ROWS, "column-major")),
        "aligned": dict.fromkeys(("a", "b", "c", "out"), 8),
    },
}
# Each of these would put another kernel in the template's place, or hide its edges from it.
_NO_DETOURS = {
    "shape_padding": False,
    "triton.num_decompose_k_splits": 0,
    "autotune_fallback_to_aten": False,
}


class FellBack(Exception):
    """The generated code does not compute the product with the template."""


class InductorKernel(TorchKernel):
    origin = "reference"  # a fault of the compiler is not held against the device

    def __init__(self, device: TorchBackend, template: Template) -> None:
        super().__init__(device)
        self.template, self.name = template, f"inductor-{template.backend.lower()}"
        self._compiled: dict[Problem, Callable[..., torch.Tensor]] = {}
        self._proved: dict[Problem, str] = {}
        """The template's kernel in each problem's generated code."""
        self._errors: dict[Problem, Exception] = {}
        self.expected: list[Problem] = []

    def expect(self, problems: Sequence[Problem]) -> None:
        """Be told of problems to come. Only CUTLASS is slow enough to compile them ahead."""
        if self.template.backend == "CUTLASS":
            self.expected += problems

    def arithmetic(self, dtype: DType) -> Arithmetic:
        standard = super().arithmetic(dtype)
        # On the CPU the epilogue is an operation of its own, which Inductor may or may not fuse.
        return replace(standard, rounds_once=self.template.backend != "CPP")

    def pace(self, dtype: DType) -> Pace:
        return replace(super().pace(dtype), compile=self.template.seconds)

    def route(self, problem: Problem) -> Route | None:
        name = self._proved.get(problem)
        return Route(name, fast=problem.dtype in self.device.facts.matrix_units) if name else None

    def capability_for(self, operation: str, dtype: DType) -> Capability | None:
        if operation != Problem.operation or dtype not in self.template.dtypes:
            return None
        if dtype is DType.I8:
            return Capability(name="_int_mm", calls=(), multiples=(1, 8, 8), least=(17, 8, 8))
        graph = replace(_GRAPH, least=_LEAST_FOR_TF32) if dtype is DType.TF32 else _GRAPH
        return replace(graph, outputs=dtype.outputs[:1], **_LIMITS.get(self.template.backend, {}))

    def refuses(self, problem: Problem) -> str | None:
        if reason := super().refuses(problem) or self._missing():
            return reason
        if problem.c and not (problem.alpha and problem.beta):
            return "Inductor drops a term whose scalar is 0"
        by_row = not problem.c or (not problem.batch and problem.c.shape[-1:] == (problem.n,))
        if self.template.backend == "CUTLASS" and not by_row:
            return "the CUTLASS template adds only a row or a matrix, and not to a batch"
        return None

    def _missing(self) -> str | None:
        """What this machine lacks for the template."""
        if self.template.backend == "CPP":
            return cpp_fault()
        from torch._inductor.utils import is_big_gpu

        if not is_big_gpu(self.device.place):
            return "Inductor uses no template on a GPU with so few cores"
        if self.template.backend == "TRITON":
            return triton_fault(self.device.place)
        return "ROCm has no CUTLASS" if torch.version.hip else cutlass_missing(self.device.type)

    def compute(self, call: Call) -> torch.Tensor:
        problem = call.problem
        if problem in self._errors:  # a compile is too slow to fail twice
            raise self._errors[problem]
        if self.expected:
            precompile(str(self.device.place), self.name, self.expected)
            self.expected = []
        if problem not in self._compiled:
            self._compiled[problem] = self._compile(problem)
        operands = [tensor(view).detach() for view in (call.a, call.b, call.c) if view]
        try:
            return self._compiled[problem](*operands)
        except Exception as error:
            if problem in self._proved:
                raise
            self._errors[problem] = getattr(error, "inner_exception", error)
            raise self._errors[problem] from None

    def _compile(self, problem: Problem) -> Callable[..., torch.Tensor]:
        from torch._inductor.compile_fx import compile_fx
        from torch._inductor.graph import GraphLowering

        # As a backend this sees every compile, also one that a failed guard causes later on.
        def inductor(graph: torch.fx.GraphModule, inputs: list[Any]) -> Any:
            code: list[str] = []
            self._proved.pop(problem, None)
            with mock.patch.object(GraphLowering, "save_output_code", code.append), _one_build():
                compiled = compile_fx(graph, inputs, config_patches=self.options(problem))
            self._proved[problem] = launched_template(self.template, "\n".join(code), problem.dtype)
            return compiled

        # From source, so that each problem has a code object of its own: Dynamo keeps its
        # compiles there, and only eight for each. It wraps code that has no file in a shared one.
        source = f"lambda a, b, c=None: {self.expression(problem)}"
        product = eval(compile(source, __file__, "eval"), {"torch": torch})
        return torch.compile(product, backend=inductor, fullgraph=True, dynamic=False)

    def expression(self, problem: Problem) -> str:
        """The graph to compile, as source."""
        if self.template.backend == "CPP":  # its template for mm takes only a constant B
            plain = "torch.bmm(a, b)" if problem.batch else "torch.bmm(a[None], b[None])[0]"
            return f"{problem.alpha} * {plain} + {problem.beta} * c" if problem.c else plain
        if problem.c:
            return f"torch.{problem.form}(c, a, b, alpha={problem.alpha}, beta={problem.beta})"
        return f"torch.{'_int_mm' if problem.dtype is DType.I8 else problem.form}(a, b)"

    def options(self, problem: Problem) -> dict[str, Any]:
        """Inductor's settings, less those that this version of torch does not have."""
        from torch._inductor import config
        from torch._inductor.runtime.cache_dir_utils import cache_dir

        tuned = problem.flops >= _WORTH_TUNING
        wanted: dict[str, Any] = {
            "max_autotune_gemm": True,
            "max_autotune_gemm_backends": self.template.backend,
            "test_configs.max_mm_configs": None if tuned else 4,
            **_NO_DETOURS,
        }
        if self.template.backend == "CUTLASS":
            checkout = str(cutlass_checkout(Path(cache_dir())))
            for section in ("cutlass", self.device.type):
                wanted[f"{section}.cutlass_dir"] = checkout
                wanted[f"{section}.cutlass_max_profiling_configs"] = 4 if tuned else 1
                wanted[f"{section}.cutlass_max_profiling_swizzle_options"] = [2]
        known = config.get_config_copy()
        return {name: value for name, value in wanted.items() if name in known}


def _one_build() -> AbstractContextManager[object]:
    """Keeps a CUTLASS kernel's name as it was when tuned: a new one means another run of nvcc."""
    try:
        from torch._inductor.codegen.cutlass import scheduling
    except ImportError:  # before torch 2.11
        return nullcontext()
    return mock.patch.object(scheduling, "get_fused_kernel_name", return_value="fused")


def launched_template(template: Template, code: str, dtype: DType = DType.F32) -> str:
    """The name of the template's kernel that `code` launches. Raises `FellBack` otherwise."""
    # What comes before `call` defines kernels, and holds the code that tuned them.
    body = re.sub(r"#.*", "", code.rpartition("def call(")[2].partition("\ndef ")[0])
    if library := re.search(r"extern_kernels\.\w+|torch\.ops\.(?:aten|mkl\w*|onednn)\.\w+", body):
        raise FellBack(f"Inductor fell back to {library[0]} and ran no {template.backend} template")
    if not (launch := re.search(template.launch, body)):
        raise FellBack(f"the code that Inductor generated launches no {template.backend} template")
    if dtype is DType.TF32 and not _TF32_ON.search(code):  # as on xpu, whose switch it ignores
        raise Unsupported("Inductor leaves tf32 off in its template, although the mode is on")
    return launch[0]


def inductor_kernels(device: TorchBackend) -> list[Kernel]:
    found: list[Kernel] = [
        InductorKernel(device, t) for t in TEMPLATES if device.type in t.device_types
    ]
    return found and [*found, CompiledKernel(device)]
