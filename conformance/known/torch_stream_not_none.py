from typing import Any

from xconform.conformance.known import EVERY_BACKEND, KnownBug, shows
from xconform.reports.model.effects import WRONG


def witness(device: Any) -> bool:
    import torch

    stream = torch.Stream(device)
    got = stream == None, stream != None  # noqa: E711
    return shows("stream == None, stream != None", got, right=(False, True), wrong=(False, False))


BUG = KnownBug(
    title="a torch stream is neither equal nor unequal to None",
    package="torch",
    backends=EVERY_BACKEND,
    effect=WRONG,
    when="comparing a stream with None",
    link="https://github.com/pytorch/pytorch/issues/188033",
    context="in stream.identity",
    kernel=lambda kernel: True,
    shows=[f"a {kind}stream and None: == and != are both False" for kind in ("", "generic ")],
    witness=witness,
)
