"""A kernel's call as Python source, over tensors named as the problem's operands are."""

import inspect
import operator
import re
from collections.abc import Iterator
from dataclasses import replace

import torch

from xconform.devices.pytorch.device import TorchDevice
from xconform.devices.pytorch.inductor.kernel import InductorKernel
from xconform.devices.pytorch.inductor.plain import CompiledKernel
from xconform.devices.pytorch.native import NativeKernel
from xconform.devices.pytorch.operators import Source
from xconform.devices.pytorch.user.function import UserFunction
from xconform.devices.pytorch.user.programs import favourite
from xconform.kernels import DType, Kernel, Problem

# The flags under `torch` that change a device's arithmetic.
_FLAGS = {
    "cuda": (
        "backends.cuda.matmul.allow_tf32",
        "backends.cuda.matmul.allow_fp16_reduced_precision_reduction",
        "backends.cuda.matmul.allow_bf16_reduced_precision_reduction",
    ),
    "xpu": ("backends.mkldnn.allow_tf32",),
    "npu": ("npu.matmul.allow_hf32",),
}


def script_source(
    device: TorchDevice, kernel: Kernel, problem: Problem, named: tuple[str, str]
) -> Source:
    """`named` is what `--device` and `--kernel` call them, for a kernel that needs the suite."""
    with device.precision(problem):
        paths = _FLAGS.get(device.type, ())
        flags = [f"torch.{path} = {operator.attrgetter(path)(torch)}" for path in paths]
    if isinstance(kernel, UserFunction):
        return Source(_user_call(kernel, problem), setup=(*flags, *_loading(kernel, problem)))
    if isinstance(kernel, InductorKernel):
        operands = "a, b, c" if problem.c else "a, b"
        setup = [
            f"options = {kernel.options(problem)!r}",
            f"product = lambda {operands}: {kernel.expression(problem)}",
            "kernel = torch.compile(product, options=options, dynamic=False)",
        ]
        return Source(f"kernel({operands})", setup=(*flags, *setup))
    if type(kernel) is NativeKernel:
        return replace(device.native_source(problem), setup=tuple(flags))
    if isinstance(kernel, CompiledKernel):
        return replace(kernel.source(problem), setup=tuple(flags))
    return _through_the_suite(problem, *named)


def _loading(kernel: UserFunction, problem: Problem) -> Iterator[str]:
    file = kernel.file
    root = next(folder for folder in file.parents if not (folder / "__init__.py").exists())
    yield "import os, pkgutil, runpy, sys" if root != file.parent else "import os, runpy, sys"
    if kernel.interpreted:
        yield 'os.environ["TRITON_INTERPRET"] = "1"'
    yield f"FILE = {str(file)!r}"
    yield "sys.path.insert(0, os.path.dirname(FILE))"
    if root == file.parent:
        yield "names = runpy.run_path(FILE)"
    else:
        yield f"sys.path.insert(0, {str(root)!r})"
        module = ".".join(file.relative_to(root).with_suffix("").parts)
        yield f"names = vars(pkgutil.resolve_name({module + ':'!r}))"
    names = vars(kernel.module)
    for name, value in names.items():
        if any(value is tuner for tuner in kernel.tuners):
            turn = favourite(problem) % len(value.configs)
            yield f"# The config that it had, if that fits: {value.configs[turn].kwargs}"
            yield f"names[{name!r}].configs = names[{name!r}].configs[{turn}:{turn + 1}]"
    symbol = next((n for n, v in names.items() if v is kernel.source), kernel.symbol)
    made = f"names[{symbol!r}]" + "()" * inspect.isclass(kernel.source)
    yield f"kernel = {made}" + ".to(DEVICE).eval()" * isinstance(kernel.function, torch.nn.Module)


def _user_call(kernel: UserFunction, problem: Problem) -> str:
    names, options = kernel.arguments(problem)
    words = [*names, *(f"{name}={value}" for name, value in options.items())]
    widens = kernel.widens and problem.dtype is not DType.F64
    return f"kernel({', '.join(words)})" + ".float()" * widens


def _through_the_suite(problem: Problem, device: str, kernel: str) -> Source:
    """A kernel written against the suite's interface cannot be called without it."""
    views = ", ".join(f"{name}=view_of({name})" for name in problem.layouts)
    found = f"next(kernel for kernel in device.kernels() if kernel.name == {kernel!r})"
    setup = [
        "from xconform.devices import registry, user_kernel",
        "from xconform.devices.pytorch.tensors import tensor, view_of",
        "from xconform.kernels import DType, Layout, Problem",
        "from xconform.kernels.operations import *",
        f"device = registry.open_device({device!r})",
        f"kernel = {f'user_kernel.load_kernel(device, {kernel!r})' if ':' in kernel else found}",
        "problem = " + re.sub(r"<(DType\.\w+): '[\w-]+'>", r"\1", repr(problem)),
        "def launched(call):",
        "    kernel.launch(call)",
        "    device.synchronize()",
        "    return tensor(call.result or call.out)",
    ]
    return Source(f"launched(problem.call(dict({views})))", setup=tuple(setup), takes_out=True)
