"""Runs a bug's program: python -m xconform.conformance.known ID [DEVICE]"""

import argparse
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from xconform.conformance.known import known_bugs

if __name__ == "__main__":
    bugs = {bug.id: bug for bug in known_bugs()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("id", choices=bugs, metavar="ID")
    parser.add_argument("device", nargs="?", metavar="DEVICE", help="by default, the bug's own")
    parser.add_argument("--print", action="store_true", help="print the program instead")
    arguments = parser.parse_args()
    bug = bugs[arguments.id]
    if arguments.print:
        print(bug.script, end="")
        parser.exit()
    print(bug.title, flush=True)
    with TemporaryDirectory() as folder:
        (file := Path(folder, "witness.py")).write_text(bug.script, encoding="utf-8")
        status = subprocess.call([sys.executable, file, arguments.device or bug.default_device])
    if status not in (0, 1, 4):
        parser.exit(1, f"the bug is there: the program crashed, with status {status}\n")
    parser.exit(status)
