"""The `xconform` command. Each subcommand imports what it needs, so that none waits for torch."""

import argparse
import errno
import gc
import io
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn, TextIO

from xconform.conformance.harness.importing import long_lived
from xconform.reports.gate import diff, judging, markdown, terminal
from xconform.reports.gate.baseline import Baseline
from xconform.reports.gate.changes import Judgement, counted
from xconform.reports.model import files, libraries, shards
from xconform.reports.model.files import BadInput
from xconform.reports.model.results import CaseRecord, Results

RED, INTERRUPTED, USAGE_ERROR = 1, 2, 4  # pytest's


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(USAGE_ERROR, f"{self.format_usage()}{self.prog}: error: {message}\n")


class _Output(io.FileIO):
    """Drops what is written once the reader of a pipe has gone, as `head` does.

    So the command still ends its work, writes its files, and exits with its verdict.
    """

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows gives the second
                raise
            return len(data)


def _outliving_its_reader(stream: TextIO) -> TextIO:
    is_own = stream in (sys.__stdout__, sys.__stderr__)  # and not a caller's capture
    if not (is_own and isinstance(stream, io.TextIOWrapper)) or stream.isatty():
        return stream
    stream.flush()
    output = io.BufferedWriter(_Output(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(output, stream.encoding, stream.errors, line_buffering=True)


def main(argv: Sequence[str] | None = None) -> int:
    sys.stdout, sys.stderr = map(_outliving_its_reader, (sys.stdout, sys.stderr))
    try:
        return _main(list(sys.argv[1:] if argv is None else argv))
    except BadInput as error:
        print(terminal.inert(f"xconform: error: {error}"), file=sys.stderr)
        return USAGE_ERROR
    except KeyboardInterrupt:
        return INTERRUPTED


def _main(words: list[str]) -> int:
    if words[:1] == ["run"]:
        return run(words[1:])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a Windows pipe cannot take every chip's name
    gc.set_threshold(200_000)  # by default, collecting takes a third of the time on large results
    parser = _parser()
    arguments, rest = parser.parse_known_args(words)
    arguments.rest = rest
    if rest and arguments.command is not _hunt:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    status: int = arguments.command(arguments)
    return status


def _parser() -> Parser:
    parser = Parser(prog="xconform", description="Can this device's GEMM and streams be trusted?")
    parser.add_argument("--version", action="version", version=f"xconform {version('xconform')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("run", help="run the suite; takes pytest's options (xconform run --help)")

    def add(name: str, command: Callable[[Namespace], int], text: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=text, description=text, allow_abbrev=name != "hunt")
        added.set_defaults(command=command)
        return added

    hunt = add("hunt", _hunt, "run with fresh seeds until the time is up; takes the options of run")
    hunt.add_argument("--minutes", type=float, required=True, metavar="N")
    hunt.add_argument("--seed", type=int, help="the first seed (default: a random one)")
    hunt.add_argument("--keep", type=_path, metavar="FILE", help="replay these, add new findings")
    hunt.add_argument("--results", type=_path, metavar="FILE.json")
    hunt.add_argument("--junitxml", "--junit-xml", type=_path, metavar="FILE.xml")
    hunt.add_argument("--baseline", action="append", default=[], metavar="FILE")
    hunt.add_argument("-v", "--verbose", action="store_true", help="tell every finding in full")
    judge = add(
        "judge", _judge, "a JSON line with the verdict on each file; exit 1 unless all pass"
    )
    judge.add_argument("files", nargs="+", metavar="FILE.py[:NAME]")
    judge.add_argument("--device", default="cpu", help="one device, as for run (default: cpu)")
    judge.add_argument("--dtype", action="append", default=[], help="default: each file's own")
    judge.add_argument("--against", metavar="KERNEL", help="time those that pass, as for run")
    judge.add_argument("--seed", type=int, default=0, help="draws other problems")
    judge.add_argument("-n", "--jobs", type=int, metavar="N", help="default: one for each core")
    judge.add_argument(
        "--timeout", type=float, default=60, metavar="SECONDS", help="for one call (default: 60)"
    )
    judge.add_argument("--reproducers", type=_path, default="xconform-reproducers", metavar="DIR")
    add("devices", _devices, "what is here, and why the rest is not")
    doctor = add("doctor", _doctor, "what will run on a device, and is its arithmetic as declared")
    report = add("report", _report, "write index.html, matrix.md and badges")
    compare = add("diff", _diff, "what changed between two runs; exit 1 on a regression")
    accept = add("baseline", _baseline, "write or update a baseline that expects these results")
    check = add("check", _check, "gate results afterwards; exit 1 if they are red")
    merge = add("merge", _merge, "make one results file of the shards of a run")
    footprint = add("footprint", _footprint, "size native libraries; exit 1 past the limit")

    for each in (report, accept, check, merge):
        each.add_argument("results", nargs="+", type=_path, metavar="RESULTS")
    for each, out in ((report, "DIR"), (accept, "FILE.toml"), (merge, "FILE.json")):
        each.add_argument("--out", required=True, type=_path, metavar=out)
    for each, text in ((check, "what is expected"), (accept, "write no entry for what this has")):
        each.add_argument("--baseline", action="append", default=[], metavar="FILE", help=text)
    for each in (check, compare):
        each.add_argument("-v", "--verbose", action="store_true", help="tell every finding in full")
        each.add_argument("--markdown", action="store_true", help="print it for a pull request")
        each.add_argument(
            "--whole", action="store_true", help="be red if the run's options left out a pass"
        )
    report.add_argument(
        "--site-url", default="", metavar="URL", help="where the site will be, for badges' Markdown"
    )
    report.add_argument(
        "--send-to", default="", metavar="ADDRESS", help="web or email address for others' results"
    )
    report.add_argument(
        "--project-url", default="", metavar="URL", help="where a reader can get xconform"
    )
    doctor.add_argument("--device", default="cpu", help="one device, as for run (default: cpu)")
    for option in ("--kernel", "--dtype"):
        doctor.add_argument(option, action="append", default=[], help="as for run (default: all)")
    compare.add_argument("old", type=_path, metavar="OLD.json")
    compare.add_argument("new", type=_path, metavar="NEW.json")
    compare.add_argument(
        "--speed-slack",
        type=float,
        metavar="SHARE",
        help="how far apart two speed intervals must be (default: the measured noise)",
    )
    footprint.add_argument("paths", nargs="+", type=_path, metavar="WHEEL|DIR")
    footprint.add_argument("--limit", metavar="SIZE", help="for each library (default: under 2GiB)")
    return parser


def _path(text: str) -> Path:
    if not text.strip():  # an unset variable in a CI script must not mean this folder
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(os.path.expanduser(text))


def run(words: Sequence[str]) -> int:
    """pytest on the installed suite, with the checkout's node ids and none of the user's setup."""
    with long_lived():
        import pytest

        import_module("xconform.conformance.harness.worker.running")  # most of the plugin

    suite = Path(__file__).parent
    return pytest.main(
        [
            *("--disable-plugin-autoload", "--noconftest", "-p", "xdist"),
            *("-p", "xconform.conformance.harness.plugin"),
            f"--config-file={suite / 'harness' / 'installed.ini'}",
            f"--rootdir={suite.parent}",
            f"--override-ini=cache_dir={Path.cwd() / '.pytest_cache'}",
            *words,
        ]
    )


def _hunt(arguments: Namespace) -> int:
    from xconform.conformance.hunt import Hunt

    return Hunt(arguments, arguments.rest).run()


def _judge(arguments: Namespace) -> int:
    from xconform.conformance.batch.command import judge

    if not arguments.timeout > 0:
        raise BadInput(f"--timeout={arguments.timeout:g} is not a positive number")
    if arguments.jobs is not None and arguments.jobs < 1:
        raise BadInput(f"--jobs={arguments.jobs} is not a positive number")
    if arguments.seed < 0:
        raise BadInput(f"--seed={arguments.seed} is negative")
    if arguments.against is not None and not arguments.against.strip():
        raise BadInput("--against is empty")
    return 0 if judge(arguments) else RED


def _devices(arguments: Namespace) -> int:
    from tabulate import tabulate

    from xconform.devices import Unavailable, registry

    rows, names = [], registry.names()
    for place, name in enumerate(names, 1):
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
        if not device.index:
            names[place:place] = (f"{name}:{index}" for index in range(1, device.variants))
        device.close()
    print(terminal.inert(tabulate(rows, ["device", "here", ""], maxcolwidths=[None, None, 78])))
    return 0


def _doctor(arguments: Namespace) -> int:
    from xconform.conformance.doctor import doctor

    if arguments.device.strip().lower() == "all":
        raise BadInput("doctor takes one device; xconform devices lists them")
    kernels, dtypes = (
        [name.strip() for text in given for name in text.split(",")]
        for given in (arguments.kernel, arguments.dtype)
    )
    return 0 if doctor(arguments.device, kernels, dtypes) else RED


def _report(arguments: Namespace) -> int:
    from xconform.reports.site import build

    with long_lived():  # or each collection walks every case again
        runs = [files.load(path) for path in arguments.results]
        build(runs, arguments.out, arguments.site_url, arguments.send_to, arguments.project_url)
    print(f"wrote {arguments.out / 'index.html'}")
    return 0


def _runs(arguments: Namespace) -> list[Results]:
    return shards.merge([files.load(path) for path in arguments.results])


def _diff(arguments: Namespace) -> int:
    if not 0 <= (arguments.speed_slack or 0) <= 1:
        raise BadInput(f"--speed-slack={arguments.speed_slack} is not a share from 0 to 1")
    old, new = files.load(arguments.old), files.load(arguments.new)
    found = diff.compare(old, new, arguments.whole, arguments.speed_slack)
    return _tell(found, new.cases, arguments)


def _check(arguments: Namespace) -> int:
    baseline, runs = Baseline.named(arguments.baseline), _runs(arguments)
    found = judging.judge(runs, baseline, arguments.whole)
    advice = terminal.next_steps(found, arguments.results, arguments.baseline)
    return _tell(found, [case for run in runs for case in run.cases], arguments, advice)


def _tell(
    found: Judgement, cases: Sequence[CaseRecord], arguments: Namespace, advice: Iterable[str] = ()
) -> int:
    if arguments.markdown:
        print(terminal.inert(markdown.verdict(found, cases)))
    else:
        print(terminal.verdict(found, cases, advice, arguments.verbose))
    markdown.add_to_step_summary(found, cases)
    return RED if found.reasons() else 0


def _baseline(arguments: Namespace) -> int:
    from xconform.reports.gate.accepting import accept

    runs, under = _runs(arguments), Baseline.named(arguments.baseline)
    changed = accept(runs, arguments.out, under)
    told = ", ".join(f"{what}: {count}" for what, count in changed.items())
    print(terminal.wrap(f"wrote {arguments.out} ({told or 'the same entries and passes'})"))
    written = Baseline([*under.layers, *Baseline.load([arguments.out]).layers])
    for reason in judging.judge(runs, written).reasons():
        print(terminal.inert(terminal.wrap(f"still red with it: {reason}")))
    return 0


def _merge(arguments: Namespace) -> int:
    merged, *others = _runs(arguments)
    if others:
        raise BadInput(
            f"these are {len(others) + 1} runs, not shards of one: "
            "shards agree in N, label, seed, level, selection, chip, OS and versions"
        )
    files.save(merged, arguments.out)
    print(f"wrote {arguments.out} ({counted(len(merged.cases), 'case')})")
    if not merged.complete:
        print(f"RED: {judging.objections(merged)[0]}")
    return 0 if merged.complete else RED


def _footprint(arguments: Namespace) -> int:
    given = arguments.limit
    limit = libraries.IMAGE_LIMIT if given is None else libraries.parse_size(given)
    listed = {path: libraries.libraries_in(path) for path in arguments.paths}
    if not any(listed.values()):
        raise BadInput("found no native library; for a wheel, name the .whl file itself")
    print("\n\n".join(libraries.listing(path, found, limit) for path, found in listed.items()))
    return RED if any(lib.bytes > limit for found in listed.values() for lib in found) else 0


if __name__ == "__main__":
    sys.exit(main())
