"""What every witness's program has: ways to print what is right and what it got, and its `main`."""

import sys
from collections.abc import Callable
from typing import Any

Errors = list[BaseException]


def shows(what: str, got: object, right: object, wrong: object = None) -> bool:
    """Whether `got` is the bug's own `wrong` value or, if it has none, is not right."""
    print(f"{what}\n  right: {right}\n  got:   {got}")
    return bool(got != right if wrong is None else got == wrong)


def distinct(array: Any) -> list[Any]:
    """The different values in a tensor or an array, in order."""
    return sorted(set(array.flatten().tolist()))


def raised(*calls: Callable[[], object]) -> Errors:
    """The errors of calls that should each return."""
    errors: Errors = []
    for call in calls:
        try:
            call()
        except Exception as error:
            errors.append(error)
    print("the call\n  right: it returns")
    print("\n".join(f"  got:   {error!r}" for error in errors) or "  got:   it returns")
    return errors


def crashes(call: Callable[[], object]) -> bool:
    """False, if it returns at all."""
    print("the call\n  right: it returns", flush=True)
    call()
    print("  got:   it returns")
    return False


def index_of(device: int | str) -> int:
    """A witness is given an index, or from the command line NAME or NAME:INDEX."""
    last = str(device).rpartition(":")[2]
    return int(last) if last.isdecimal() else 0


def cannot_tell(reason: object) -> None:
    print("cannot tell:", str(reason).strip().partition("\n")[0], file=sys.stderr)
    sys.exit(4)


def torch_lacks(device: str) -> str:
    """Why torch cannot compute on the device, or nothing if it can."""
    import torch

    try:
        torch.ones(1, device=device).item()
    except Exception as error:
        return f"torch {torch.__version__} has no working device {device!r}: {error}"
    return ""


def main(
    witness: Callable[[str], object], device: str, lacks: Callable[[str], str] | None = None
) -> None:
    device = sys.argv[1] if len(sys.argv) > 1 else device
    if lacks and (reason := lacks(device)):
        cannot_tell(reason)
    try:
        shown = witness(device)
    except Exception as error:
        if not (lacks and lacks(device)):
            cannot_tell(f"{type(error).__name__}: {error}")
        print(f"  got:   {error!r}, and the device works no more")
        shown = True
    if shown:
        sys.exit("the bug is there")
    print("the bug is not there")
