"""Runs a bug's witness: python -m xconform.conformance.known ID [DEVICE]"""

import argparse

from xconform.conformance.known import known_bugs

if __name__ == "__main__":
    bugs = {bug.id: bug for bug in known_bugs()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("id", choices=bugs, metavar="ID")
    parser.add_argument("device", nargs="?", default="cpu", metavar="DEVICE")
    arguments = parser.parse_args()
    bug = bugs[arguments.id]
    if not (shown := bug.witness(arguments.device)):
        parser.exit(0, "the bug is not there\n")
    errors = "".join(f"\n{error!r}" for error in shown) if isinstance(shown, list) else ""
    parser.exit(1, f"the bug is there: {bug.title}{errors}\n")
