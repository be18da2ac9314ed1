"""Inductor's GEMM templates: `torch.compile` with max-autotune held to one backend."""

import re
from collections.abc import Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal
from unittest import mock
from zlib import crc32

import torch

from xconform.devices.pytorch.backend import TorchBackend
from xconform.devices.pytorch.inductor.compiled import (
    IMPORTS,
    SIDES_APART,
    Compiled,
    inputs_of,
    launches_of,
    structure,
)
from xconform.devices.pytorch.inductor.cutlass import cutlass_checkout, cutlass_missing
from xconform.devices.pytorch.inductor.plain import CompiledKernel
from xconform.devices.pytorch.inductor.precompile import precompile
from xconform.devices.pytorch.operators import Source
from xconform.devices.pytorch.tensors import TORCH_DTYPES
from xconform.devices.pytorch.toolchain import cpp_fault, triton_dot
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
    """To compile one graph."""
    dynamic: Literal["", "rows", "all"] = ""
    """Which sizes can change without another compile. `rows` are M and the batch."""


TEMPLATES = (
    Template(
        "TRITON",
        ("cuda", "xpu"),
        (DType.F32, DType.TF32, *_HALVES, DType.I8),
        r"triton_tem_\w+(?=\.run\()",
        3,
        "all",
    ),
    Template("CUTLASS", ("cuda", "xpu"), _HALVES, r"(?<=\.)(?:cutlass|cuda)_\w+(?=\()", 80),
    Template(
        "CPP", ("cpu",), (DType.F32, *_HALVES), r"(?<=\s)cpp_fused_\w*bmm\w*(?=\()", 8, "rows"
    ),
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


_CANDIDATE, _MOST_CANDIDATES = "candidate-", 64  # they are counted round Inductor's list
_TUNED_AT = (1024, 1536, 2048)  # at smaller sizes Inductor shrinks its tiles, and fewer differ
_WITH_ONE_CANDIDATE = """def product({names}):
{marks}    selector = torch._inductor.select_algorithm.get_algorithm_selector_cache()
    filters = selector.preprocessing_fns
    filters.append(lambda choices: choices and [choices[{number} % len(choices)]])
    tag, torch.compiler.config.cache_key_tag = torch.compiler.config.cache_key_tag, "{number}"
    try:
        return compiled({names})
    finally:
        filters.pop()
        torch.compiler.config.cache_key_tag = tag"""


class FellBack(Exception):
    """The generated code does not compute the product with the template."""


class InductorKernel(Compiled):
    def __init__(self, device: TorchBackend, template: Template) -> None:
        super().__init__(device)
        self.template, self.name = template, f"inductor-{template.backend.lower()}"
        self._proved: dict[Hashable, str] = {}
        """The template's kernel in each graph's generated code."""
        self._candidates: dict[DType, int] = {}
        self._options = cache(lambda tuned: self.options(tuned))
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
        return replace(
            super().pace(dtype), compile=self.template.seconds, dynamic=bool(self.template.dynamic)
        )

    def route(self, problem: Problem) -> Route | None:
        variant = next(iter(self.variants(problem)), "")
        name = self._proved.get(self.graph(problem, variant)) or self._proved.get(problem)
        if not name:
            return None
        fast = problem.dtype in self.device.facts.matrix_units
        if fast and self.template.backend == "TRITON":
            fast = triton_dot(self.device.place, problem.dtype).on_matrix_units
        return Route(name, fast)

    def capability_for(self, operation: str, dtype: DType) -> Capability | None:
        if operation != Problem.operation or dtype not in self.template.dtypes:
            return None
        if dtype is DType.I8:
            return Capability(name="_int_mm", calls=(), multiples=(1, 8, 8), least=(17, 8, 8))
        graph = replace(_GRAPH, least=_LEAST_FOR_TF32) if dtype is DType.TF32 else _GRAPH
        return replace(graph, outputs=dtype.outputs[:1], **_LIMITS.get(self.template.backend, {}))

    def refuses(self, problem: Problem) -> str | None:
        if reason := super().refuses(problem) or self._missing(problem.dtype):
            return reason
        if problem.c and not (problem.alpha and problem.beta):
            return "Inductor drops a term whose scalar is 0"
        by_row = not problem.c or (not problem.batch and problem.c.shape[-1:] == (problem.n,))
        if self.template.backend == "CUTLASS" and not by_row:
            return "the CUTLASS template adds only a row or a matrix, and not to a batch"
        return None

    def _missing(self, dtype: DType) -> str | None:
        """What this machine lacks for the template."""
        if self.template.backend == "CPP":
            return cpp_fault()
        from torch._inductor.utils import is_big_gpu

        if not is_big_gpu(self.device.place):
            return "Inductor uses no template on a GPU with so few cores"
        if self.template.backend == "TRITON":
            return triton_dot(self.device.place, dtype).fault
        return "ROCm has no CUTLASS" if torch.version.hip else cutlass_missing(self.device.type)

    def variants(self, problem: Problem) -> Sequence[str]:
        """A candidate costs a compile, so each graph has one. The plain product has each too."""
        if not self.template.dynamic:
            return []
        graph = repr((self.expression(problem), self._operands(problem)))
        return [f"{_CANDIDATE}{crc32(graph.encode()) % _MOST_CANDIDATES}"]

    def compiled_variants(self, operation: str, dtype: DType) -> Mapping[str, Mapping[str, Any]]:
        if not self.template.dynamic:
            return {}
        if dtype not in self._candidates:
            self._candidates[dtype] = self._count_candidates(dtype)
        needs = {"sizes": ("M >= 17", "N >= 17", "K >= 17")}
        names = (f"{_CANDIDATE}{number}" for number in range(self._candidates[dtype]))
        return dict.fromkeys((*names, "static"), needs)

    def _count_candidates(self, dtype: DType) -> int:
        """Inductor tells them only while it compiles, which its caches would spare it."""
        from torch._inductor.select_algorithm import get_algorithm_selector_cache

        counts, filters = [0], get_algorithm_selector_cache().preprocessing_fns

        def count(choices: list[Any]) -> list[Any]:
            counts.append(len(choices))
            return choices[:1]

        problem = Problem.build(dtype, {"size": _TUNED_AT, "allocate": True})
        call = problem.unguarded_call(self.device.allocate)
        call.variant = f"{_CANDIDATE}0"
        filters.append(count)
        try:
            with torch._inductor.config.patch(force_disable_caches=True):
                type(self)(self.device, self.template).launch(call)
        finally:
            filters.remove(count)
        return max(counts)

    def graph(self, problem: Problem, variant: str) -> Hashable:
        if not variant.startswith(_CANDIDATE):
            return problem
        return variant, problem.dtype, self.expression(problem), self._operands(problem)

    def _operands(self, problem: Problem) -> Hashable:
        fixed = (problem.n, problem.k) if self.template.dynamic == "rows" else ()
        return structure(problem), fixed

    def compute(self, call: Call) -> torch.Tensor:
        if self.expected:
            precompile(str(self.device.place), self.name, self.expected)
            self.expected = []
        with _one_build() if self.template.backend == "CUTLASS" else nullcontext():
            return super().compute(call)

    def verify(self, problem: Problem, variant: str, code: str) -> None:
        self._proved.pop(graph := self.graph(problem, variant), None)
        self._proved[graph] = launched_template(self.template, code, problem.dtype)

    def source(self, problem: Problem, variant: str) -> Source:
        names, is_candidate = inputs_of(problem), variant.startswith(_CANDIDATE)
        options = self._options(problem.flops >= _WORTH_TUNING or is_candidate)
        dynamic = is_candidate and self.template.dynamic == "all"
        compiled = (
            f"@torch.compile(fullgraph=True, dynamic={dynamic}, options={options})\n"
            f"def compiled({names}):\n    return {self.expression(problem)}"
        )
        if not is_candidate:
            return Source(f"compiled({names})", setup=(compiled,))
        marks = [] if dynamic else _marks_of_rows(problem)
        number = variant.removeprefix(_CANDIDATE)
        product = _WITH_ONE_CANDIDATE.format(names=names, marks="".join(marks), number=number)
        setup = [IMPORTS, SIDES_APART, compiled, product]
        if dynamic and not problem.calls and structure(problem) == _plain_structure(problem.dtype):
            m, n, k = _TUNED_AT
            ones = f"dtype={TORCH_DTYPES[problem.dtype]}, device=DEVICE"
            setup.append(f"product(torch.ones({m}, {k}, {ones}), torch.ones({k}, {n}, {ones}))")
        return Source(f"product({names})", setup=tuple(setup))

    def expression(self, problem: Problem) -> str:
        """The graph to compile, as source."""
        if self.template.backend == "CPP":  # its template for mm takes only a constant B
            plain = "torch.bmm(a, b)" if problem.batch else "torch.bmm(a[None], b[None])[0]"
            return f"{problem.alpha} * {plain} + {problem.beta} * c" if problem.c else plain
        if problem.c:
            return f"torch.{problem.form}(c, a, b, alpha={problem.alpha}, beta={problem.beta})"
        return f"torch.{'_int_mm' if problem.dtype is DType.I8 else problem.form}(a, b)"

    def options(self, tuned: bool) -> dict[str, Any]:
        """Inductor's settings, less those that this version of torch does not have."""
        from torch._inductor import config
        from torch._inductor.runtime.cache_dir_utils import cache_dir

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


def _marks_of_rows(problem: Problem) -> list[str]:
    return [
        f"    torch._dynamo.maybe_mark_dynamic({name}, {axis})\n"
        for name, labels in problem.dimensions.items()
        for axis, label in enumerate(labels)
        if name != "out" and label not in ("n", "k") and problem.layouts[name].shape[axis] > 1
    ]


def _plain_structure(dtype: DType) -> Hashable:
    return structure(Problem.build(dtype, {"size": _TUNED_AT}))


def _one_build() -> AbstractContextManager[object]:
    """Keeps a CUTLASS kernel's name as it was when tuned: a new one means another run of nvcc."""
    try:
        from torch._inductor.codegen.cutlass import scheduling
    except ImportError:  # before torch 2.11
        return nullcontext()
    return mock.patch.object(scheduling, "get_fused_kernel_name", return_value="fused")


def launched_template(template: Template, code: str, dtype: DType = DType.F32) -> str:
    """The name of the template's kernel that `code` launches. Raises `FellBack` otherwise."""
    body = launches_of(code)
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
