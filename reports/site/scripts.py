"""What a finding's script needs, and so what a page may promise of it."""

import re
import shlex

_LONGEST = 2**18
_IMPORTS_XCONFORM = re.compile(r"^[ \t]*(from|import) xconform\b", re.MULTILINE)


def runs_as_copied(script: str) -> bool:
    """Earlier releases stored a bare function, or a script that reads a file beside it."""
    is_whole = not script.startswith("def witness") and "np.load(__file__" not in script
    return is_whole and 0 < len(script) <= _LONGEST


def needs_xconform(script: str) -> bool:
    return bool(_IMPORTS_XCONFORM.search(script))


def command(reproducer: str) -> str:
    """The command that runs a finding's reproducer, or nothing if it says why there is none."""
    if reproducer.startswith("python -m "):
        return reproducer
    path = f"./{reproducer}" if reproducer.startswith("-") else reproducer
    return shlex.join(["python", path]) if path.endswith(".py") else ""
