"""The hooks of the controller: gathers the verdicts, writes the results, and ends the run."""

from __future__ import annotations

from datetime import UTC, datetime
from importlib.metadata import version

import msgspec
import pytest

from xconform.conformance.harness.messages import Plan, Verdict
from xconform.conformance.harness.options import Options, portable
from xconform.reports import files, gate, terminal
from xconform.reports.results import FORMAT, CaseRecord, Results


class Recorder:
    def __init__(self, config: pytest.Config, options: Options) -> None:
        self.config = config
        self.cases: dict[str, CaseRecord] = {}
        """By pytest's node id."""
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
            devices=[],
            cases=[],
        )

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not self.cases and (sent := getattr(report, "xconform_plan", None)):
            plan = msgspec.json.decode(sent, type=Plan)
            self.results.devices, self.results.requirements = plan.devices, plan.requirements
            self.cases = plan.cases
        if sent := getattr(report, "xconform_verdict", None):
            self.take(report.nodeid, msgspec.json.decode(sent, type=Verdict))

    def take(self, node: str, verdict: Verdict) -> None:
        record = self.cases[node] = verdict.record
        if verdict.arithmetic and record.kernel and record.dtype:
            device = next(d for d in self.results.devices if d.id == record.device)
            device.kernels[record.kernel].arithmetic[record.dtype] = verdict.arithmetic

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self.cases:
            return
        self.results.cases = list(self.cases.values())
        self.results.complete = all(c.status != "not-run" or c.message for c in self.results.cases)
        if self.config.option.results:
            files.save(self.results, self.config.option.results)
        if session.exitstatus == pytest.ExitCode.OK and gate.objections(self.results):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self.cases:
            terminalreporter.write_line("\n" + terminal.summary(self.results))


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
