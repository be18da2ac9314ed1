"""A stream program as a function for `torch.compile`."""

from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from typing import Any

import torch

from xconform.devices.files import describe
from xconform.devices.pytorch.backend import TorchBackend
from xconform.devices.pytorch.tensors import tensor
from xconform.devices.streams import Action, CompiledProgram, Stream, Unsupported
from xconform.kernels import View
from xconform.kernels.dtypes import Array


def compiled_program(device: TorchBackend, program: Sequence[Action]) -> CompiledProgram:
    names: dict[str, Any] = {"torch": torch, "module": device.module}
    exec(compile("\n".join(_lines(program)), __file__, "exec"), names)
    function = torch.compile(names["program"])

    def run(streams: Sequence[Stream], inputs: Sequence[View], identity: View) -> dict[int, Array]:
        on_host = torch.eye(identity.shape[0], dtype=identity.buffer.dtype, device="cpu")
        try:
            values = function(list(streams), list(map(tensor, inputs)), tensor(identity), on_host)
        except Exception as error:
            if find_spec("torch._inductor.stream_utils"):  # it came with Inductor's streams
                raise
            raise Unsupported(f"this torch does not compile streams: {describe(error)}") from None
        device.synchronize()
        return {place: x.cpu().double().numpy() for place, x in values.items()}

    return run


def _lines(program: Sequence[Action]) -> Iterator[str]:
    """With one stream, the program runs on the current one and never names it."""
    is_alone = not any(x.stream or (x.kind == "wait_stream" and x.other) for x in program)
    yield "def program(streams, inputs, identity, on_host):"
    yield "    values = {}"
    for place, (kind, number, other) in enumerate(program):
        stream = "module.current_stream()" if is_alone else f"streams[{number}]"
        source = f"inputs[{number}]" if other is None else f"values[{other}]"
        guard = "" if is_alone else f"with module.stream({stream}): "
        yield (
            "    "
            + {
                "multiply": f"{guard}values[{place}] = {source} @ identity",
                "download": f"{guard}values[{place}] = {source}.to('cpu', non_blocking=True)",
                "use": f"values[{place}] = {source}.cpu() @ on_host",
                "new_event": f"event{other} = torch.Event()",
                "record": f"event{other}.record({'' if is_alone else stream})",
                "wait_event": f"{stream}.wait_event(event{other})",
                "wait_stream": f"{stream}.wait_stream(streams[{other}])",
                "sync": f"{stream}.synchronize()",
                "sync_event": f"event{other}.synchronize()",
            }[kind]
        )
    yield "    return values"
