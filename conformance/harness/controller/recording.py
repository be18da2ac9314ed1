"""The hooks of the controller: gathers the verdicts, writes the results, and ends the run."""

import os
import shlex
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from xconform.conformance.engine.verdicts import portable
from xconform.conformance.harness.messages import RERUN, VERDICT, Plan, notes
from xconform.conformance.harness.options import Options
from xconform.reports.gate import first_run, judging, markdown, terminal
from xconform.reports.gate.baseline import Baseline
from xconform.reports.gate.changes import Judgement, Kind, headline
from xconform.reports.gate.expecting import Expectations
from xconform.reports.model import files
from xconform.reports.model.files import BadInput, Journal, Verdict
from xconform.reports.model.findings import gathered, title
from xconform.reports.model.results import FAILURES, FORMAT, CaseRecord, Finding, Results

_GATE = "conformance::gate"
_NARROWING = ("lf", "stepwise", "deselect", "ignore", "ignore_glob")


class Recorder:
    def __init__(self, config: pytest.Config, options: Options) -> None:
        self.config, self.options = config, options
        self.baseline = Baseline.named(config.option.baseline)
        self.expected: dict[str, Expectations] = {}
        self.findings: dict[str, list[Finding]] = {}
        """By pytest's node id, as each case reported them."""
        given: Path | None = config.option.results
        self.path = given and Path(os.path.expanduser(given)).absolute()
        if self.path:
            set_aside(self.path)
        self.plan: Plan | None = None
        self.cases: dict[str, CaseRecord] = {}
        """By pytest's node id."""
        self.journal: Journal | None = None
        self.trouble: list[str] = []
        """Why the run is not whole."""
        self.unwritten: dict[str, None] = {}
        self.told: set[str] = set()
        self.summary = ""
        self.failed = False
        """Whether pytest has been told of a case that failed."""
        self.results = Results(
            format=FORMAT,
            complete=False,
            version=version("xconform"),
            date=datetime.now(UTC).isoformat(timespec="seconds"),
            label=config.option.label,
            seed=options.settings.seed,
            level=options.settings.level,
            against=options.settings.against,
            selection=_selection(config, options),
            shard=options.shard,
            all_devices="all" in map(str.lower, options.devices),
            devices=[],
            cases=[],
        )

    def begin(self, plan: Plan) -> None:
        self.plan, self.cases = plan, dict(plan.cases)
        self.results = replace(
            self.results,
            devices=plan.devices,
            requirements=plan.requirements,
            unselected=plan.unselected,
            notes=list(dict.fromkeys([*notes(self.config), *plan.notes])),
            cases=list(plan.cases.values()),
        )
        for device in plan.devices:
            ids = (case.id for case in plan.cases.values() if case.device == device.id)
            self.expected[device.id] = Expectations(self.baseline, device, ids)
        if self.path:
            with self.writing():
                self.journal = Journal(self.results, self.path)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """A disk that fills makes the run red, but does not cost its summary."""
        try:
            yield
        except BadInput as error:
            self.unwritten[str(error)] = None

    def cut_short(self, reason: str) -> None:
        self.trouble.append(reason)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.cut_short(portable(f"{report.nodeid} cannot be collected: {_last_words(report)}"))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None]:
        if self.plan and report.nodeid in self.cases and (verdict := self.verdict_in(report)):
            case = self.cases[report.nodeid] = verdict.record
            verdict.declare(self.results.devices)
            if case.status in FAILURES:
                pin = f" --problems={verdict.prefix}" if verdict.prefix else ""
                if needed := [f"--case={id}" for id in dict.fromkeys(verdict.after)]:
                    pin += " " + shlex.join([*needed, "-n1"])
                case.repeat = self.plan.repeats[report.nodeid] + pin
            self.findings[report.nodeid] = verdict.findings
            for finding in verdict.findings:
                finding.repeat = case.repeat
            self.expected[case.device].mark(case, {one.id: one for one in verdict.findings})
            if report.outcome != RERUN:
                _tell_pytest(report, case, verdict.findings)
                self.failed |= report.failed
                self.announce(case, verdict.findings)
            if self.journal:
                with self.writing():
                    self.journal.add(verdict)
        return (yield)

    def announce(self, case: CaseRecord, findings: list[Finding]) -> None:
        """Tell of each new finding as soon as it is found."""
        reporter = self.config.pluginmanager.get_plugin("terminalreporter")
        for one in (x for x in findings if not (case.known or x.upstream or x.id in self.told)):
            self.told.add(one.id)
            if reporter and self.config.option.verbose >= 0:
                named = replace(one, title=title(one.dtypes, one.when))
                proof = ": ".join(filter(None, [one.problem, one.message.partition("\n")[0]]))
                reporter.write(
                    "\n" + terminal.wrap(f"found  {headline(named)}\n  {proof}") + "\n", flush=True
                )

    def verdict_in(self, report: pytest.TestReport) -> Verdict | None:
        if sent := getattr(report, VERDICT, None):
            return msgspec.json.decode(sent, type=Verdict)
        if not report.failed:
            return None
        case = self.cases[report.nodeid]
        message = portable(f"{case.id}\n  error in {report.when}: {_last_words(report)}")
        return Verdict(replace(case, status="fail", known=None, message=message))

    # First, because xdist waits for its workers, and a second Ctrl-C may come meanwhile.
    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.exitstatus == pytest.ExitCode.USAGE_ERROR:
            return
        results = self.results
        results.cases = list(self.cases.values())
        results.notes += dict.fromkeys(self.trouble)
        answered = all(case.status != "not-run" or case.message for case in results.cases)
        results.complete = bool(self.plan) and answered and not self.trouble
        reported = (finding for some in self.findings.values() for finding in some)
        results.findings = gathered(reported, results.cases)
        found = judging.judge([results], self.baseline)
        if self.path:
            with self.writing():
                files.save(results, self.path)
                files.journal_of(self.path).unlink(missing_ok=True)
                if results.complete and results.cases:
                    files.earlier_of(self.path).unlink(missing_ok=True)
        found.objections += self.unwritten
        try:
            markdown.add_to_step_summary(found, results.cases)
        except BadInput as error:
            found.remarks.append(str(error))
        option = self.config.option
        untried = first_run.untried(results, self.baseline)
        file = option.results if self.path else self.save_unasked() if untried else None
        advice = [
            *terminal.next_steps(found, [file] if file else [], option.baseline),
            *first_run.lines(untried, found, file),
        ]
        self.summary = terminal.verdict(found, results.cases, advice, option.verbose > 0)
        self.conclude(session, found)

    def save_unasked(self) -> Path | None:
        """Beside the reproducers, so that a first run need not be repeated to be sent."""
        began = datetime.fromisoformat(self.results.date)
        file = self.options.reproducers / f"results-{began:%Y%m%d-%H%M%S}.json"
        with suppress(OSError, BadInput):
            file.parent.mkdir(parents=True, exist_ok=True)
            files.save(self.results, file)
            return file
        return None

    def conclude(self, session: pytest.Session, found: Judgement) -> None:
        """Make the exit code, JUnit and pytest's last line agree with the gate."""
        stopped = (
            found.reasons() and 0 < (self.config.option.maxfail or 0) <= session.testsfailed
        )  # xdist says 2
        if stopped or (found.reasons() and session.exitstatus == pytest.ExitCode.OK):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        # Only the whole run can tell that an intermittent fault has come too often.
        untold = found.reasons() and not self.failed
        if (
            untold
            or found.objections
            or any(c.kind.red and c.kind is not Kind.FAILURE for c in found.changes)
        ):
            place = ("conformance", None, "gate")
            report = pytest.TestReport(_GATE, place, {}, "failed", self.summary, "call")
            self.config.hook.pytest_runtest_logreport(report=report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        """The last line counts only cases as failed, and names a red gate if none is.

        An unsupported case gets no letter in the line of progress.
        """
        if report.nodeid == _GATE:
            return "" if self.failed else "red verdict", "", ""
        if report.outcome == RERUN:
            return "", "", ""
        case = self.cases.get(report.nodeid)
        silent = report.skipped and case and case.status == "unsupported"  # half of all cases
        return ("skipped", "", "SKIPPED") if silent else None

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self.summary:
            if (verbose := self.config.option.verbose) >= 0:
                show = terminal.matrices if verbose else terminal.overview
                terminalreporter.write_line("\n" + show(self.results))
            terminalreporter.write_line("\n" + self.summary)


def set_aside(path: Path) -> None:
    files.set_aside(path, Results(format=FORMAT, complete=False, devices=[], cases=[]))


def _tell_pytest(report: pytest.TestReport, case: CaseRecord, findings: list[Finding]) -> None:
    """Make the report say what the record says, for the progress line, JUnit, -x and --lf."""
    if case.status not in FAILURES:
        return
    titled = (x if x.upstream else replace(x, title=title(x.dtypes, x.when)) for x in findings)
    lines = [headline(x) for x in sorted(titled, key=lambda finding: finding.upstream)]
    report.longrepr = "\n".join([*lines, case.message, f"  repeat: {case.repeat}"])
    report.outcome = "skipped" if case.known else "failed"
    if case.known:
        report.wasxfail = f"{case.status}: {case.known}"


def _last_words(report: pytest.TestReport | pytest.CollectReport) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    return str(crash.message) if crash else report.longreprtext.strip().rpartition("\n")[2]


def _selection(config: pytest.Config, options: Options) -> dict[str, list[str]]:
    chosen = {
        "kernel": options.kernels,
        "dtype": options.dtypes,
        "shape": options.shapes,
        "problem": options.settings.given,
        "case": options.cases,
        "marker": [config.option.markexpr],
        "keyword": [config.option.keyword],
        "path": [a for a in config.args if Path(a).name not in ("conformance", "")],
        "pytest": [f"--{name}" for name in _NARROWING if config.getoption(name, None)],
    }
    return {
        name: [portable(str(v)) for v in values] for name, values in chosen.items() if any(values)
    }
