"""A kernel's call as Python source, over tensors named as the problem's operands are."""

import inspect
import operator
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch

from xconform.devices.files import names_file
from xconform.devices.pytorch.backend import TorchBackend
from xconform.devices.pytorch.inductor.compiled import Compiled
from xconform.devices.pytorch.int8 import QuantizedEngine
from xconform.devices.pytorch.native import NativeKernel
from xconform.devices.pytorch.operators import Source
from xconform.devices.pytorch.user.function import UserFunction
from xconform.devices.pytorch.user.programs import config_number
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
    device: TorchBackend, kernel: Kernel, problem: Problem, named: tuple[str, str], variant: str
) -> Source:
    """`named` is what `--device` and `--kernel` call them, for a kernel that needs the suite."""
    with device.precision(problem):
        paths = _FLAGS.get(device.type, ())
        flags = [f"torch.{path} = {operator.attrgetter(path)(torch)}" for path in paths]
    if isinstance(kernel, UserFunction):
        own = kernel.source_of(problem)
        call = own.call + ".float()" * (kernel.widens and problem.dtype is not DType.F64)
        if problem.dtype is DType.CUSTOM:  # the right answer is that of the weight as it is stored
            stored = "b = declaration_of(kernel).dequantize(*packed)"
            own = replace(own, prepare=(*own.prepare, stored + ".mT" * kernel.declaration.linear))
        return replace(own, call=call, setup=(*flags, *_loading(kernel, variant, named[1])))
    if type(kernel) is NativeKernel:
        return replace(device.native_source(problem), setup=tuple(flags))
    if isinstance(kernel, QuantizedEngine):
        return kernel.source(problem)
    if isinstance(kernel, Compiled):
        own = kernel.source(problem, variant)
        return replace(own, setup=(*flags, *own.setup))
    return _through_the_suite(problem, variant, *named)


def _loading(kernel: UserFunction, variant: str, text: str) -> Iterator[str]:
    assert kernel.module is not None
    file = Path(kernel.module.__file__ or "")
    root = next(folder for folder in file.parents if not (folder / "__init__.py").exists())
    alone = names_file(text) and root == file.parent
    yield "import os, runpy, sys" if alone else "import os, pkgutil, sys"
    if kernel.interpreted:
        yield 'os.environ["TRITON_INTERPRET"] = "1"'
    if names_file(text):
        yield f"FILE = {str(file)!r}"
        yield "sys.path.insert(0, os.path.dirname(FILE))"
    if alone:
        yield "names = runpy.run_path(FILE)"
    else:
        yield f"sys.path.insert(0, {str(root)!r})"
        module = ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        yield f"names = vars(pkgutil.resolve_name({module + ':'!r}))"
    names = vars(kernel.module)
    for name, value in names.items():
        if variant and any(value is tuner for tuner in kernel.tuners):
            turn = config_number(variant) % len(value.configs)
            yield f"# The config that it had, if that fits: {value.configs[turn].kwargs}"
            yield f"names[{name!r}].configs = names[{name!r}].configs[{turn}:{turn + 1}]"
    symbol = next((n for n, v in names.items() if v is kernel.source), kernel.symbol)
    first, dot, rest = symbol.partition(".")
    found = f"torch.ops.{kernel.source}" if "torch.ops" in text else f"names[{first!r}]{dot}{rest}"
    made = found + "()" * inspect.isclass(kernel.source)
    yield f"kernel = {made}" + ".to(DEVICE).eval()" * isinstance(kernel.function, torch.nn.Module)
    if kernel.declaration.pack:
        yield "from xconform.kernels.declaration import declaration_of"
        yield "pack = declaration_of(kernel).pack"


def _through_the_suite(problem: Problem, variant: str, device: str, kernel: str) -> Source:
    """A kernel written against the suite's interface cannot be called without it."""
    views = ", ".join(f"{name}=view_of({name})" for name in problem.layouts)
    found = f"next(kernel for kernel in device.kernels() if kernel.name == {kernel!r})"
    setup = [
        "from xconform.devices import registry, user_kernel",
        "from xconform.devices.pytorch.tensors import tensor, view_of",
        "from xconform.kernels import DType, Layout, Problem",
        "from xconform.kernels.formats import *",
        "from xconform.kernels.operations import *",
        f"device = registry.open_device({device!r})",
        f"kernel = {f'user_kernel.load_kernel(device, {kernel!r})' if ':' in kernel else found}",
        "problem = " + re.sub(r"<(DType\.\w+): '[\w-]+'>", r"\1", repr(problem)),
        "def launched(call):",
        *([f"    call.variant = {variant!r}"] if variant else []),
        "    kernel.launch(call)",
        "    device.synchronize()",
        "    return tensor(call.result or call.out)",
    ]
    return Source(f"launched(problem.call(dict({views})))", setup=tuple(setup), takes_out=True)
