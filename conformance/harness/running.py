"""The hooks of the process that has the devices open: an xdist worker, or pytest under -n0."""

from __future__ import annotations

import difflib
import os
import zlib
from collections.abc import Generator
from dataclasses import asdict
from typing import Any

import msgspec
import pytest
from threadpoolctl import ThreadpoolController

from xconform.conformance.harness.case import Spec
from xconform.conformance.harness.judging import Outcome, planned
from xconform.conformance.harness.messages import Plan, Verdict
from xconform.conformance.harness.options import Options, portable, repeat_command
from xconform.conformance.harness.planning import Target, open_targets
from xconform.conformance.harness.reproducer import write_reproducer
from xconform.conformance.harness.requirement import catalogue, requirement_of
from xconform.conformance.harness.verdicts import Failure
from xconform.kernels.kernel import KernelUnusable

VERDICT = pytest.StashKey[Verdict]()


def spec_of(item: pytest.Item) -> Spec | None:
    found = getattr(item, "callspec", None)
    spec = found.params.get("case") if found else None
    return spec if isinstance(spec, Spec) else None


def share_cores() -> None:
    """Keep NumPy's BLAS to half the cores: its idle threads spin, and starve a CPU backend."""
    for library in ThreadpoolController().select(user_api="blas").lib_controllers:
        if "numpy" in library.filepath:
            library.set_num_threads(max(min(library.num_threads, (os.cpu_count() or 1) // 2), 1))


class Runner:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.targets: list[Target] = []
        self.plan_sent = False
        self.unusable: dict[tuple[str, ...], str] = {}
        """For a kernel and dtype that cannot run at all, the case that says why."""

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        # A usage error raised any later in collection would give exit 1 and not 4.
        share_cores()
        self.targets = open_targets(self.options)
        return (yield)

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if requirement := requirement_of(metafunc.function):
            specs = [s for target in self.targets for s in target.specs(requirement, self.options)]
            metafunc.parametrize("case", specs, ids=["-".join(spec.parts) for spec in specs])

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        specs = {item: spec for item in items if (spec := spec_of(item))}
        ids = [spec.id for spec in specs.values()]
        for wanted in self.options.cases:
            if wanted not in ids:
                near = ", ".join(difflib.get_close_matches(wanted, ids, cutoff=0))
                raise pytest.UsageError(f"this selection has no case {wanted!r}; nearest: {near}")
        order = list(catalogue())
        items[:] = sorted(
            (item for item, spec in specs.items() if self.selects(spec)),
            key=lambda item: order.index(specs[item].requirement.id),
        )

    def selects(self, spec: Spec) -> bool:
        part, parts = self.options.shard or (1, 1)
        in_shard = zlib.crc32(spec.id.encode()) % parts == part - 1
        return in_shard and (not self.options.cases or spec.id in self.options.cases)

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool:
        spec = spec_of(pyfuncitem)
        assert spec is not None
        verdict = pyfuncitem.stash[VERDICT] = self.run(spec)
        record = verdict.record
        if record.status == "pass":
            return True
        if record.known:
            pytest.xfail(record.known)
        if record.status in ("fail", "flaky"):
            raise Failure(record.message)
        pytest.skip(f"{record.status}: {record.message}")

    def run(self, spec: Spec) -> Verdict:
        if first := self.unusable.get(tuple(spec.parts)):
            record = planned(spec)
            record.message = f"the kernel cannot run: see {first}"
            return Verdict(record)
        outcome = Outcome(spec, self.options.settings)
        record = outcome.record
        write_reproducer(outcome, self.options)
        record.message = portable(record.message)
        if isinstance(outcome.fatal, KernelUnusable):
            self.unusable[tuple(spec.parts)] = spec.id
        if record.status in ("fail", "flaky"):
            record.repeat = self.repeat(spec)
        if spec.kernel and spec.dtype and record.status != "unsupported":
            return Verdict(record, asdict(spec.kernel.arithmetic(spec.dtype)))
        return Verdict(record)

    def repeat(self, spec: Spec) -> str:
        # The id of a second device of one type depends on the first being named too.
        upto = [target.id for target in self.targets].index(spec.device_id) + 1
        named = [t.named for t in self.targets[:upto] if t.device.type == spec.device.type]
        return repeat_command(self.options, planned(spec), ",".join(named))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        # xdist passes a report's extra attributes on, also from other hosts. Setup never touches
        # the device, so the plan arrives before anything can crash.
        extras: dict[str, Any] = report.__dict__
        if not self.plan_sent:
            extras["xconform_plan"] = msgspec.json.encode(self.plan(item.session)).decode()
            self.plan_sent = True
        if report.when == "call" and (verdict := item.stash.get(VERDICT, None)):
            extras["xconform_verdict"] = msgspec.json.encode(verdict).decode()
            if report.failed:
                report.longrepr = f"{verdict.record.message}\n  repeat: {verdict.record.repeat}"
        return report

    def plan(self, session: pytest.Session) -> Plan:
        specs = {item.nodeid: spec for item in session.items if (spec := spec_of(item))}
        return Plan(
            devices=[target.record() for target in self.targets],
            requirements={s.requirement.id: s.requirement.sentence for s in specs.values()},
            cases={node: planned(spec) for node, spec in specs.items()},
        )

    def pytest_unconfigure(self) -> None:
        for target in self.targets:
            target.device.close()
