from typing import Any

from xconform.conformance.known import KnownBug, distinct, shows
from xconform.reports.model.effects import WRONG


def witness(device: Any) -> bool:
    import torch

    @torch.compile
    def through_the_host(a: Any, identity: Any, on_host: Any) -> Any:
        copy = (a @ identity).to("cpu", non_blocking=True)
        event = torch.Event()
        event.record()
        event.synchronize()
        return copy @ on_host

    a, identity, on_host = torch.ones(32, 32, device=device), torch.eye(32), torch.eye(32)
    identity = identity.to(device)
    for _ in range(2):
        through_the_host(a, identity, on_host)
        torch.cuda.synchronize(device)
    torch.cuda._sleep(10**8)
    got = distinct(through_the_host(a.fill_(2), identity, on_host))
    torch.cuda.synchronize(device)
    return shows("the copy, after the event has been waited for", got, right=[2])


BUG = KnownBug(
    title="torch.compile drops the host's wait for a copy from the GPU, and reads stale data",
    link="https://github.com/pytorch/pytorch/issues/174695",
    package="torch",
    backends=("cuda",),
    kernel=lambda kernel: True,
    effect=WRONG,
    context="in stream.compiled",
    when="a non-blocking copy to the host, a wait and a use of the copy, in one compiled function",
    shows=["stream.compiled.current"],
    ordinary=True,
    witness=witness,
)
