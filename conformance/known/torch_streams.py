"""Bugs in torch's stream classes, which every backend inherits."""

from xconform.conformance.known import KnownBug

BUGS = [
    KnownBug(
        id="torch-stream-not-none",
        reason="a torch stream is neither equal nor unequal to None",
        link="https://github.com/pytorch/pytorch/issues/188033",
        cases="stream.identity.other-objects/*",
        package="torch",
        versions=">=2.11,<2.14",
        symptom=r"^a (generic )?stream and None: == and != are both False$",
        sporadic=True,  # the streams of cpu are not torch's
    ),
    KnownBug(
        id="torch-stream-generic-equality",
        reason="torch.Stream and a vendor's Stream of one id are neither equal nor unequal",
        link="https://github.com/pytorch/pytorch/issues/188033",
        cases="stream.identity.generic/*",
        package="torch",
        versions=">=2.11,<2.14",
        symptom=r"^a generic and a vendor's object for one stream: == and != are both False$",
    ),
]
