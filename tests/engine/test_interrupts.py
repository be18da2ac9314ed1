"""Ctrl-C reaches every process of a terminal's job. Those that the suite starts keep quiet."""

import subprocess
import sys

import pytest

from tests.plugins.outcomes import environment

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork server")

# The interrupt comes from within an import, so it cannot be early or late.
INTERRUPTING = """
import os, signal
if os.getpid() != int(os.environ.setdefault("FIRST_PROCESS", str(os.getpid()))):
    signal.raise_signal(signal.SIGINT)
"""
SCRIPT = """
import signal
import interrupting
from xconform.conformance.engine.run import sandbox

sandbox._SLOW_IMPORTS = ("interrupting",)
box = sandbox.Sandbox(interrupting.opener, inherits=False)
print("survives work:", box.run(60, lambda: None, interrupting.work, False) is None)
print("survives Ctrl-C:", box.run(60, lambda: None, interrupting.work, True) is None)
box.close()
print("blocked here:", signal.SIGINT in signal.pthread_sigmask(signal.SIG_BLOCK, []))
"""
WORK = """
def opener():
    from tests.doubles import NumpyDevice
    return NumpyDevice(), None

def work(device, kernel, interrupted):
    if interrupted:
        signal.raise_signal(signal.SIGINT)
"""


def test_the_fork_server_takes_no_notice_while_it_imports_and_a_sandbox_ends(tmp_path):
    (tmp_path / "interrupting.py").write_text(INTERRUPTING + WORK)
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], env=environment(tmp_path), capture_output=True, text=True
    )
    assert done.stderr == ""
    assert done.stdout.splitlines() == [
        "survives work: True",
        "survives Ctrl-C: False",
        "blocked here: False",
    ]
