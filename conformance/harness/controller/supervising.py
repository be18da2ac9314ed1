"""The controller's dealings with its workers: a death costs one case, and no more."""

import dataclasses
import shutil
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Generator
from contextlib import suppress
from functools import partial
from pathlib import Path
from textwrap import indent
from typing import Any, NoReturn, cast

import execnet
import msgspec
import pytest
from msgspec.structs import replace

from xconform.conformance.engine.causes import Cause
from xconform.conformance.engine.faults import death_of
from xconform.conformance.engine.ledger import Failed
from xconform.conformance.engine.run.blackbox import SALVAGE, Remains, folder_name
from xconform.conformance.engine.verdicts import portable
from xconform.conformance.harness.controller.recording import Recorder
from xconform.conformance.harness.controller.scheduling import Scheduler, Worker, needs_quiet
from xconform.conformance.harness.messages import LINE, RERUN, VERDICT, WORKLOADS, Answer, Plan
from xconform.conformance.records import report as enter
from xconform.reports.model.effects import WRONG
from xconform.reports.model.files import Verdict
from xconform.reports.model.results import CaseRecord, Status

_MOST_TRIES = 3  # the case; the case again, with a sandbox; only a look at its death


class Patience:
    """Gives up on a kernel that does nothing but die, since each death costs a new process."""

    UNPROVEN = 10
    """Deaths in a row for a kernel that has not yet got through a problem."""
    PROVEN = 50

    def __init__(self) -> None:
        self.proven: set[tuple[str, str | None]] = set()
        self.deaths: Counter[tuple[str, str | None]] = Counter()
        self.spent: Counter[tuple[str, str | None]] = Counter()

    def see(self, case: CaseRecord) -> None:
        key = case.device, case.kernel
        if case.status in ("crash", "timeout") or case.device_lost:
            if not case.known:
                self.deaths[key] += 1
                self.spent[key] += 1 + int(case.seconds // 60)
        elif case.problems or (case.status == "pass" and not case.kernel):
            self.proven.add(key)
            self.deaths[key] = self.spent[key] = 0

    def objection(self, case: CaseRecord) -> str:
        key = case.device, case.kernel
        if self.spent[key] < (self.PROVEN if key in self.proven else self.UNPROVEN):
            return ""
        who = " ".join(filter(None, key))
        return f"given up: {who} died in {self.deaths[key]} cases in a row"


class Supervisor:
    def __init__(self, config: pytest.Config, recorder: Recorder) -> None:
        self.config, self.recorder = config, recorder
        self.patience = Patience()
        self.ready: set[Worker] = set()
        self.began: dict[Worker, float] = {}
        self.remains = Remains({})
        """Of the worker that died last."""
        self.deaths: dict[str, list[dict[str, str]]] = defaultdict(list)
        """By node id, the black boxes of the workers that the case has ended."""
        self.killers: Counter[tuple[str, str | None]] = Counter()
        self.first: dict[str, Worker] = {}
        self.failures = 0
        self.boxes: list[str] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config) -> Scheduler:
        self.scheduler = Scheduler(config, lambda: self.recorder.cases)
        return self.scheduler

    def pytest_configure_node(self, node: Worker) -> None:
        node.workerinput[LINE] = node.gateway.newchannel()
        node.workerinput[WORKLOADS] = msgspec.json.encode(self.recorder.options.workloads)
        self.boxes.append(folder_name(node.workerinput))

    def pytest_xdist_node_collection_finished(self, node: Worker) -> None:
        sent = node.workerinput[LINE].receive()
        if sent is None:  # its usage error follows
            return
        self.ready.add(node)
        plan, first = msgspec.json.decode(sent, type=Plan), self.recorder.plan
        if first is None:
            self.recorder.begin(plan)
            return
        chips = [", ".join(device.name for device in p.devices) for p in (first, plan)]
        if chips[0] != chips[1]:
            self.refuse(f"one worker has {chips[0]} and another {chips[1]}: run each on its own")
        if list(plan.cases) != list(first.cases):
            self.refuse(f"worker {node.gateway.id} found other cases than the first worker did")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None]:
        # JUnit keeps a test apart for each worker, and would list one that ran again twice.
        node: Worker = getattr(report, "node", None)
        if node:
            vars(report)["node"] = self.first.setdefault(report.nodeid, node)
        yield
        if (case := self.recorder.cases.get(report.nodeid)) is None or report.outcome == RERUN:
            return
        self.failures += report.failed
        if report.when == "call":
            self.patience.see(case)
        elif report.when == "setup" and report.passed:
            if needs_quiet(case):
                self.scheduler.waiting[node] = partial(self.answer, node, report.nodeid)
                self.scheduler.release()
            else:
                self.answer(node, report.nodeid)

    def answer(self, node: Worker, nodeid: str) -> None:
        case, deaths = self.recorder.cases[nodeid], self.deaths.get(nodeid, [])
        self.began[node] = time.monotonic()
        stopping = 0 < (self.config.option.maxfail or 0) <= self.failures
        why_not = "stopped by -x or --maxfail" if stopping else self.patience.objection(case)
        if why_not := "" if deaths else why_not:
            self.recorder.cut_short(why_not)
        answer = Answer(why_not, self.killers[case.device, case.kernel] > 1, deaths)
        with suppress(OSError):  # it has died, and xdist is about to say so
            node.workerinput[LINE].send(msgspec.json.encode(answer))

    def pytest_testnodedown(self, node: Worker, error: object) -> None:
        output = getattr(node, "workeroutput", {})
        if output.get("exitstatus") == pytest.ExitCode.INTERRUPTED:
            pytest.exit("interrupted", pytest.ExitCode.INTERRUPTED)
        if self.began and output.get("usage_error"):
            self.stop("a new worker could not start: " + " ".join(output["usage_error"]))
        if not error:
            return
        self.remains = _salvage(node)
        if node not in self.ready:
            # Without a black box the worker never got as far as our plugin, and xdist knows why.
            lines = self.remains.account() if self.remains.files else str(error).splitlines()[-3:]
            self.stop("\n  ".join(["a worker died while it opened the devices", *lines]))

    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport, sched: Any) -> None:
        case, deaths = self.recorder.cases[crashitem], self.deaths[crashitem]
        seconds = time.monotonic() - self.began.get(report.node, time.monotonic())
        # This verdict stands unless a new worker gives a better one.
        setattr(report, VERDICT, msgspec.json.encode(_death(case, self.remains, seconds)).decode())
        report.when, report.duration = "call", seconds  # JUnit counts any other as an error
        deaths.append(dict(self.remains.files))
        self.killers[case.device, case.kernel] += not self.remains.overdue
        if (self.remains.note.running or case.kernel) and len(deaths) < _MOST_TRIES:
            report.outcome = RERUN  # type: ignore[assignment]
            sched.pending.append(sched.collection.index(crashitem))
        # xdist puts the dead worker's next case last, which can hide a kernel's every pass.
        sched.pending.sort()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        try:
            return (yield)
        except (OSError, EOFError, execnet.HostNotFound) as error:
            self.stop(f"a worker could not be replaced: {error}")

    def pytest_unconfigure(self) -> None:
        for folder in self.boxes:  # of workers that were killed at the end of the run
            shutil.rmtree(Path(tempfile.gettempdir(), folder), ignore_errors=True)

    def refuse(self, reason: str) -> NoReturn:
        if self.began:
            self.stop(reason)
        raise pytest.UsageError(reason)

    def stop(self, reason: str) -> NoReturn:
        self.recorder.cut_short(portable(reason))
        pytest.exit(reason.partition("\n")[0], pytest.ExitCode.TESTS_FAILED)


def _death(case: CaseRecord, remains: Remains, seconds: float) -> Verdict:
    note, parts = remains.note, " ".join(filter(None, (case.device, case.kernel, case.dtype)))
    fault = dataclasses.replace(death_of(remains), context=f"in {case.requirement}")
    title = f"{case.requirement} [{parts}] {fault.line or note.doing}".strip()
    record = replace(
        case,
        status=cast(Status, fault.status),
        known=None,
        link=None,
        baselined=False,
        device_lost=fault.lost,
        failed=note.failed,
        message=portable(title + "\n" + indent(fault.message, "  ")),
        seconds=round(seconds, 3),
    )
    earlier = dataclasses.replace(fault, effect=WRONG, message="a problem had failed before that")
    faults = [fault, *(earlier for _ in note.failed)]
    findings = enter(record, [Failed(one, Cause(one), one) for one in faults], case.kernel)
    return Verdict(record, prefix=note.prefix, findings=findings)


def _salvage(node: Worker) -> Remains:
    """Fetch and remove a black box, through a new gateway to its host."""
    spec = execnet.XSpec(str(node.gateway.spec))
    spec.id = f"salvage-{node.gateway.id}"
    try:
        gateway = node.nodemanager.group.makegateway(spec)
        channel = gateway.remote_exec(SALVAGE)
        channel.send(folder_name(node.workerinput))
        files = channel.receive(60)
        gateway.exit()
    except (OSError, EOFError, execnet.HostNotFound, execnet.RemoteError):
        return Remains({})
    return Remains(files)
