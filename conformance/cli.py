"""The `xconform` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from xconform.reports import files
from xconform.reports.files import BadInput

USAGE_ERROR = 4  # pytest's


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(USAGE_ERROR, f"{self.format_usage()}{self.prog}: error: {message}\n")


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if words[:1] == ["run"]:
        return run(words[1:])
    parser = Parser(prog="xconform", description="Can this device's GEMM and streams be trusted?")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("run", help="run the suite; takes pytest's options (xconform run --help)")
    commands.add_parser("devices", help="what is here, and why the rest is not").set_defaults(
        command=devices
    )
    publish = commands.add_parser("report", help="write index.html, matrix.md and badges")
    publish.add_argument("results", nargs="+", type=Path, metavar="RESULTS")
    publish.add_argument("--out", required=True, type=Path, metavar="DIR")
    publish.set_defaults(command=report)
    arguments = parser.parse_args(words)
    try:
        status: int = arguments.command(arguments)
    except BadInput as error:
        print(f"xconform: error: {error}", file=sys.stderr)
        return USAGE_ERROR
    return status


def run(words: Sequence[str]) -> int:
    """pytest on the installed suite, with the checkout's node ids and none of the user's setup."""
    import pytest

    suite = Path(__file__).parent
    return pytest.main(
        [
            *("-p", "xconform.conformance.harness.plugin", "--noconftest"),
            *("-c", str(suite / "harness" / "installed.ini"), f"--rootdir={suite.parent}"),
            str(suite),
            *words,
        ]
    )


def report(arguments: argparse.Namespace) -> int:
    from xconform.reports.site import build

    build([files.load(path) for path in arguments.results], arguments.out)
    print(f"wrote {arguments.out / 'index.html'}")
    return 0


def devices(arguments: argparse.Namespace) -> int:
    from tabulate import tabulate

    from xconform.devices import Unavailable, registry

    rows = []
    for name in registry.names():
        try:
            device = registry.open_device(name)
        except Unavailable as reason:
            rows.append([name, "no", str(reason)])
            continue
        facts, kernels = device.facts, ", ".join(kernel.name for kernel in device.kernels())
        about = (
            f"{facts.name} ({facts.driver}), {facts.cores} cores, {facts.memory / 2**30:.0f} GiB"
        )
        rows.append([name, "yes", f"{about}; kernels: {kernels}"])
        device.close()
    print(tabulate(rows, ["device", "here", ""], maxcolwidths=[None, None, 78]))
    return 0


if __name__ == "__main__":
    sys.exit(main())
