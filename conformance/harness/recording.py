"""The hooks of the controller: gathers the verdicts, writes the results, and ends the run."""

from __future__ import annotations

from collections.abc import Generator
from datetime import UTC, datetime
from importlib.metadata import version

import msgspec
import pytest
from msgspec.structs import replace

from xconform.conformance.harness.messages import VERDICT, Plan, notes
from xconform.conformance.harness.options import Options, portable
from xconform.reports import files, gate, terminal
from xconform.reports.files import BadInput, Journal, Verdict
from xconform.reports.results import FAILURES, FORMAT, CaseRecord, Results


class Recorder:
    def __init__(self, config: pytest.Config, options: Options) -> None:
        self.config = config
        self.path = config.option.results and config.option.results.expanduser().absolute()
        if self.path:
            files.check_writable(self.path)
        self.plan: Plan | None = None
        self.cases: dict[str, CaseRecord] = {}
        """By pytest's node id."""
        self.journal: Journal | None = None
        self.trouble: list[str] = []
        """Why the run is not whole."""
        self.summary = ""
        self.results = Results(
            format=FORMAT,
            complete=False,
            version=version("xconform"),
            date=datetime.now(UTC).isoformat(timespec="seconds"),
            label=config.option.label,
            seed=options.settings.seed,
            level=options.settings.level,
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
        if self.path:
            self.journal = Journal(self.results, self.path)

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
                case.repeat = self.plan.repeats[report.nodeid]
            _tell_pytest(report, case)
            if self.journal:
                self.journal.add(verdict)
        return (yield)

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
        if session.exitstatus == pytest.ExitCode.USAGE_ERROR or not (self.plan or self.trouble):
            return
        results = self.results
        results.cases = list(self.cases.values())
        results.notes += dict.fromkeys(self.trouble)
        answered = all(case.status != "not-run" or case.message for case in results.cases)
        results.complete = answered and not self.trouble
        red = bool(gate.objections(results))
        if self.path:
            try:
                files.save(results, self.path)
                files.journal_of(self.path).unlink(missing_ok=True)
            except BadInput as error:
                results.notes.append(str(error))
                red = True
        self.summary = terminal.summary(results)
        stopped = 0 < (self.config.option.maxfail or 0) <= session.testsfailed
        if stopped or (red and session.exitstatus == pytest.ExitCode.OK):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self.summary:
            terminalreporter.write_line("\n" + self.summary)


def _tell_pytest(report: pytest.TestReport, case: CaseRecord) -> None:
    """Make the report say what the record says, for the progress line, JUnit, -x and --lf."""
    if case.status not in FAILURES:
        return
    report.longrepr = f"{case.message}\n  repeat: {case.repeat}"
    report.outcome = "skipped" if case.known else "failed"
    if case.known:
        report.wasxfail = f"{case.status}: {case.known}"


def _last_words(report: pytest.TestReport | pytest.CollectReport) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    return str(crash.message) if crash else report.longreprtext.strip().rpartition("\n")[2]


def _selection(config: pytest.Config, options: Options) -> dict[str, list[str]]:
    given_paths = config.args_source is pytest.Config.ArgsSource.ARGS
    chosen = {
        "kernel": options.kernels,
        "dtype": options.dtypes,
        "shape": options.shapes,
        "case": options.cases,
        "marker": [config.option.markexpr],
        "keyword": [config.option.keyword],
        "path": [
            a for a in config.args if given_paths and not a.rstrip("/").endswith("conformance")
        ],
    }
    return {
        name: [portable(str(v)) for v in values] for name, values in chosen.items() if any(values)
    }
