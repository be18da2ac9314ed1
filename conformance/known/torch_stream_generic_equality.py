from typing import Any

from xconform.conformance.known import EVERY_BACKEND, KnownBug, shows
from xconform.reports.model.effects import WRONG


def witness(device: Any) -> bool:
    import torch

    own = getattr(torch, torch.device(device).type).Stream()
    names = ("stream_id", "device_index", "device_type")
    generic = torch.Stream(**{name: getattr(own, name) for name in names})
    got = [a == b or a != b for a, b in ((own, generic), (generic, own))]
    return shows("a == b or a != b, each way round", got, right=[True, True])


BUG = KnownBug(
    title="torch.Stream and a vendor's Stream of one id are neither equal nor unequal",
    package="torch",
    backends=EVERY_BACKEND,
    effect=WRONG,
    when="comparing a torch.Stream with the vendor's own class",
    link="https://github.com/pytorch/pytorch/issues/188033",
    context="in stream.identity",
    kernel=lambda kernel: True,
    shows=["a generic and a vendor's object for one stream: == and != are both False"],
    witness=witness,
    witness_device="cuda",
)
