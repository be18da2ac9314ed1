"""Runs each FOLDER/*.py as a program that cannot import xconform, and prints how each ended.

Each is a fork of this process, so torch is imported once.
"""

import json
import os
import runpy
import sys
from pathlib import Path

import torch  # noqa: F401

# With None in its place, importing a package raises. The suite's own dependencies go too.
for name in ("xconform", "threadpoolctl", "msgspec", "psutil", "pytest"):
    sys.modules[name] = None


def run(file):
    try:
        runpy.run_path(str(file), run_name="__main__")
    except SystemExit as end:
        if isinstance(end.code, int):
            return end.code
        print(end.code)
        return 1
    return 0


statuses = {}
for file in sorted(Path(sys.argv[1]).glob("*.py")):
    if not (child := os.fork()):
        output = os.open(file.with_suffix(".txt"), os.O_WRONLY | os.O_CREAT)
        os.dup2(output, 1)
        os.dup2(output, 2)
        sys.argv = [str(file)]
        status = run(file)
        sys.stdout.flush()
        os._exit(status)  # unloading torch would take longer than most scripts do
    statuses[file.stem] = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
print(json.dumps(statuses))
