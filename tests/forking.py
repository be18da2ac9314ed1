"""Runs the command in a fork of a process that has done its imports, which saves most of a second.

Run as a script, this file is that process. It says when it is ready, reads a request from a line of
its input, and answers with the exit status. The workers of a run start as they always do.
"""

import atexit
import json
import os
import runpy
import subprocess
import sys
import tempfile
from functools import cache
from importlib import import_module

from xconform.conformance.harness.importing import long_lived

COMMAND = "xconform.conformance.cli"
# Not xdist or the plugin itself: pytest warns of a plugin that it has not imported.
_IMPORTS = (
    "execnet",
    "xconform.conformance.harness.controller.recording",
    "xconform.conformance.harness.worker.running",
    "xconform.conformance.performance.yardsticks",
)
_READ_AT_START = ("PYTHON", "LD_", "DYLD_", "MALLOC_", "OMP_", "OPENBLAS_", "LANG", "LC_")


def can_fork(env, usual):
    """Whether Python and NumPy would start in `env` as they do in the `usual` environment."""
    names = (name for name in {*env, *usual} if name.startswith(_READ_AT_START))
    return sys.platform == "linux" and all(env.get(name) == usual.get(name) for name in names)


def forked(words, cwd, env):
    """As `subprocess.run` of the command, with stderr folded into stdout."""
    server = _server(frozenset(x for x in env.items() if x[0].startswith(_READ_AT_START)))
    with tempfile.TemporaryDirectory() as folder:
        os.mkfifo(pipe := os.path.join(folder, "output"))
        assert server.stdout.readline() == "ready\n"
        request = [words, os.path.abspath(cwd), {x: os.fspath(env[x]) for x in env}, pipe]
        print(json.dumps(request), file=server.stdin, flush=True)
        with open(pipe) as output:
            text = output.read()
    return subprocess.CompletedProcess(words, int(server.stdout.readline()), text)


@cache
def _server(variables):
    command, pipe = [sys.executable, "-P", __file__], subprocess.PIPE
    server = subprocess.Popen(command, env=dict(variables), stdin=pipe, stdout=pipe, text=True)
    atexit.register(_end, server)
    return server


def _end(server):
    server.kill()  # a fork of this process may hold its input open
    server.communicate()


def _serve():
    with long_lived():
        for name in _IMPORTS:
            import_module(name)
    print("ready", flush=True)
    for line in sys.stdin:
        if not (child := os.fork()):
            _become_the_command(*json.loads(line))
            return
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), "ready", sep="\n", flush=True)


def _become_the_command(words, cwd, env, pipe):
    with open(os.devnull) as nothing, open(pipe, "w") as output:
        for number, file in enumerate((nothing, output, output)):
            os.dup2(file.fileno(), number)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.path.insert(0, os.getcwd())  # as `python -m` does
    sys.argv[1:] = words
    runpy.run_module(COMMAND, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _serve()
