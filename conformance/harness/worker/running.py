"""The hooks of the process that has the devices open: an xdist worker, or pytest under -n0."""

import difflib
import os
import time
from collections.abc import Generator
from dataclasses import replace
from math import inf
from pathlib import Path

import pytest
from threadpoolctl import ThreadpoolController

from xconform.conformance.catalogue import LIKELIEST, catalogue, likelihood
from xconform.conformance.engine.causes import WorkerState
from xconform.conformance.engine.explain.reproducer import write_reproducers
from xconform.conformance.engine.explain.surveying import survey
from xconform.conformance.engine.faults import death_of
from xconform.conformance.engine.outcome import Deaths, Outcome, run_case
from xconform.conformance.engine.requirement import requirement_of
from xconform.conformance.engine.run.blackbox import Remains
from xconform.conformance.engine.run.sandbox import warm_up
from xconform.conformance.engine.subject import Spec
from xconform.conformance.engine.verdicts import DeviceLost, Failure
from xconform.conformance.harness.importing import long_lived
from xconform.conformance.harness.messages import VERDICT, Answer, Plan, notes
from xconform.conformance.harness.options import Options, repeat_command
from xconform.conformance.harness.worker.hosting import Host
from xconform.conformance.harness.worker.kept import unchecked
from xconform.conformance.harness.worker.planning import Target, open_targets, spared
from xconform.conformance.records import coverage_of, encode, planned, verdict_of
from xconform.devices.files import names_file
from xconform.devices.sharing import usable_cores, workers
from xconform.kernels.kernel import KernelUnusable
from xconform.reports.model.files import Verdict
from xconform.reports.model.results import FAILURES
from xconform.reports.model.rounds import TIME_IS_UP
from xconform.reports.model.shards import in_shard

_SENT = pytest.StashKey[str]()


def spec_of(item: pytest.Item) -> Spec | None:
    found = getattr(item, "callspec", None)
    spec = found.params.get("case") if found else None
    return spec if isinstance(spec, Spec) else None


def share_cores() -> None:
    """All workers' BLAS together get half the cores: idle threads spin, and starve the rest."""
    share = len(usable_cores()) // (2 * workers())
    for library in ThreadpoolController().select(user_api="blas").lib_controllers:
        if "numpy" in library.filepath:
            library.set_num_threads(max(min(library.num_threads, share), 1))


class Runner:
    def __init__(self, options: Options, host: Host) -> None:
        self.options, self.host = options, host
        self.state = WorkerState()
        self.surveys = False
        """Only a report tells which sizes are safe, and a hunt has no time to spare for that."""
        self.targets: list[Target] = []
        self.offered: list[Spec] | None = None
        """The cases before -m, -k and the like chose among them."""
        self.unusable: dict[tuple[str, ...], str] = {}
        """For a kernel and dtype that cannot run at all, and for each cause, the case to see."""
        self.error: BaseException | None = None
        """What the last case's failure raised, so that --pdb stops there."""

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        self.surveys = bool(session.config.option.results and not self.options.settings.until)
        # A usage error raised any later in collection would give exit 1 and not 4.
        with self.host.opening(), long_lived():
            share_cores()
            self.targets = open_targets(self.options, notes(session.config))
            return (yield)

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if requirement := requirement_of(metafunc.function):
            specs = [s for target in self.targets for s in target.specs(requirement, self.options)]
            metafunc.parametrize("case", specs, ids=["-".join(spec.parts) for spec in specs])

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None]:
        if session.testsfailed:  # a chapter cannot be imported, so neither can the catalogue
            items.clear()
            return (yield)
        specs = {item: spec for item in items if (spec := spec_of(item))}
        for item, spec in specs.items():
            item.add_marker(spec.requirement.chapter)
            item.extra_keyword_matches.add(spec.id)
        ids = [spec.id for spec in specs.values()]
        for wanted in self.options.cases:
            if wanted not in ids:
                near = ", ".join(difflib.get_close_matches(wanted, ids, cutoff=0))
                raise pytest.UsageError(f"this selection has no case {wanted!r}; nearest: {near}")
        order = {id: place for place, id in enumerate(catalogue())}
        chosen = (item for item, spec in specs.items() if self.selects(spec))
        items[:] = sorted(
            (item for item in chosen if not spared(specs[item], self.options)),
            key=lambda item: (*self.urgency(specs[item]), order[specs[item].requirement.id]),
        )
        yield
        # Another shard checks what this one does not.
        running = ids if self.options.shard else [specs[item].id for item in items]
        notes(session.config).extend(unchecked(self.options.settings.kept, running, self.targets))
        self.offered = list(specs.values())  # not after another plugin's usage error

    def urgency(self, spec: Spec) -> tuple[bool, int]:
        """First come kept findings, a hunt's sweep, and what a user's kernel fails most often."""
        settings, id = self.options.settings, spec.requirement.id
        sweeps = bool(settings.until) and id == "gemm.sweep"
        own = spec.kernel and spec.kernel.origin == "user" and spec.requirement.chapter != "stream"
        urgent = sweeps or any(one.is_for(spec.id) for one in settings.kept)
        return not urgent, likelihood(id) if own else len(LIKELIEST)

    def selects(self, spec: Spec) -> bool:
        cases = self.options.cases
        return in_shard(spec.id, self.options.shard) and (not cases or spec.id in cases)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if sum("gemm" in item.keywords for item in session.items) > 100:  # there will be fences
            warm_up()
        self.host.announce(None if self.offered is None else self.plan(session))

    def plan(self, session: pytest.Session) -> Plan:
        specs = {item.nodeid: spec for item in session.items if (spec := spec_of(item))}
        return Plan(
            devices=[target.record() for target in self.targets],
            requirements={s.requirement.id: s.requirement.sentence for s in specs.values()},
            cases={node: planned(spec) for node, spec in specs.items()},
            repeats={node: self.repeat(spec) for node, spec in specs.items()},
            unselected=self.unselected({spec.id for spec in specs.values()}),
            notes=notes(session.config),
        )

    def unselected(self, chosen: set[str]) -> list[str]:
        """What tells a case that was left out from one that is no more.

        What --dtype, --kernel, --case and --shard leave out can be told from a case's id.
        """
        in_reach = [spec for spec in self.offered or () if self.selects(spec)]
        passed_over = [spec for spec in in_reach if spec.id not in chosen]
        in_use = {spec.requirement.id for spec in in_reach if spec.id in chosen}
        if self.options.shard:  # other shards have cases that this one's options would keep
            kept = {spec.requirement.id for spec in self.offered or ()}
            in_use |= kept - {spec.requirement.id for spec in passed_over}
        patterns = [id for id in catalogue() if id not in in_use]
        patterns += [spec.id for spec in passed_over if spec.requirement.id in in_use]
        for target in self.targets:
            for kernel in target.device.kernels():
                if kernel.name not in (other.name for other in target.kernels):
                    patterns.append(f"*/{target.id}/{kernel.name}")
        return patterns

    def repeat(self, spec: Spec) -> str:
        # The id of a second device of one type depends on the first being named too.
        upto = [target.id for target in self.targets].index(spec.device_id) + 1
        named = [t.named for t in self.targets[:upto] if t.device.type == spec.device.type]
        # Another device's kernel would be unknown to this one.
        own = {kernel.name for kernel in self.targets[upto - 1].kernels}
        kernels = tuple(k for k in self.options.kernels if k.lower() in own or Path(k).name in own)
        options = replace(self.options, kernels=kernels)
        return repeat_command(options, planned(spec), ",".join(named))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "setup" and report.passed:
            self.host.expect_answer()

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool:
        spec = spec_of(pyfuncitem)
        assert spec is not None
        answer = self.host.answer(spec)
        why_not = answer.why_not or self.unusable.get(tuple(spec.parts))
        if time.time() > (self.options.settings.until or inf):
            why_not = why_not or TIME_IS_UP * (not answer.deaths)
        verdict = Verdict(planned(spec, why_not)) if why_not else self.run(spec, answer)
        record = verdict.record
        pyfuncitem.stash[_SENT] = encode(verdict)
        if record.status in FAILURES:
            raise (pyfuncitem.config.option.usepdb and self.error) or Failure(record.message)
        if record.status != "pass":
            pytest.skip(f"{record.status}: {record.message}")
        return True

    def run(self, spec: Spec, answer: Answer) -> Verdict:
        self.error = None  # its frames hold device memory
        spec, deaths = replace(spec, named=self.named(spec)), self.deaths(answer)
        with self.host.running(spec, sandboxed=deaths.many or bool(deaths.own)):
            outcome = run_case(spec, self.options.settings, self.host.watch, self.state, deaths)
            self.error = outcome.fatal or (outcome.failed.fault.error if outcome.failed else None)
            if isinstance(outcome.fatal, DeviceLost):
                self.host.lose(spec, f"{outcome.fatal}\nafter this the device answered no more")
            if isinstance(outcome.fatal, KernelUnusable):
                see = f"the kernel cannot run: see {spec.id}"
                cause = (*spec.parts[:2], str(outcome.fatal))
                first = self.unusable[tuple(spec.parts)] = self.unusable.setdefault(cause, see)
                if first != see:
                    return Verdict(planned(spec, first))
            causes = [failed.cause for failed in outcome.new]
            if script := write_reproducers(outcome.case.subject, causes, self.options.reproducers):
                outcome.message += f"\n  reproducer: {script}"
            if self.surveys and not (outcome.fatal or deaths.own):
                self.survey(outcome)
            verdict = verdict_of(outcome)
            verdict.coverage = coverage_of(outcome)
            verdict.declined = outcome.declined
            return verdict

    def survey(self, outcome: Outcome) -> None:
        case = outcome.case
        try:
            survey(case.ledger.examiner, [failed.cause for failed in case.failures])
        except DeviceLost as lost:
            self.host.lose(case.spec, f"{lost}\nafter this the device answered no more")

    def deaths(self, answer: Answer) -> Deaths:
        if not (remains := [Remains(files) for files in answer.deaths]):
            return Deaths(answer.wary)
        death, failed = death_of(remains[-1]), any(one.note.failed for one in remains)
        # A case that has run out of its own time would only do so again.
        late = bool(death.status == "timeout" and self.host.timeout)
        overdue = remains[-1].overdue if late else ""
        return Deaths(answer.wary, death, failed, len(remains) == 1 and not late, overdue)

    def named(self, spec: Spec) -> tuple[str, str]:
        """What opens the case's device and kernel again, from any folder."""
        device = next(target.named for target in self.targets if target.id == spec.device_id)
        name = spec.kernel.name if spec.kernel else ""
        kernel = next((t for t in self.options.kernels if Path(t).name == name), name)
        device, kernel = (
            os.path.abspath(os.path.expanduser(x)) if names_file(x) else x for x in (device, kernel)
        )
        return device, kernel

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "call" and _SENT in item.stash:
            setattr(report, VERDICT, item.stash[_SENT])
        return report

    def pytest_unconfigure(self) -> None:
        self.state.close()
        self.host.close()
        for target in self.targets:
            if target.id not in self.host.lost:
                target.device.close()
