from typing import Any

from xconform.conformance.known import KnownBug, distinct, shows
from xconform.reports.model.effects import WRONG


def witness(device: Any) -> bool:
    import torch

    @torch.compile
    def on_stream(stream: Any, a: Any, identity: Any) -> Any:
        with torch.cuda.stream(stream):
            return a @ identity

    stream = torch.cuda.Stream(device)
    a, identity = torch.ones(32, 32, device=device), torch.eye(32, device=device)
    torch.cuda.synchronize(device)
    for value in (1, 1, 2):
        with torch.cuda.stream(stream):
            torch.cuda._sleep(10**8)
            a.fill_(value)
        product = on_stream(stream, a, identity)
        torch.cuda.synchronize(device)
    return shows("A, after that stream has filled it with 2", distinct(product), [2], wrong=[1])


BUG = KnownBug(
    title="torch.compile runs a product on the current stream, and not on the one that it names",
    package="torch",
    backends=("cuda",),
    kernel=lambda kernel: True,
    effect=WRONG,
    context="in stream.compiled",
    when="a stream's guard inside a compiled function",
    shows=["stream.compiled.several"],
    ordinary=True,
    witness=witness,
)
