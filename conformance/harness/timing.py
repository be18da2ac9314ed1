"""The chapter's options: checks them, leaves out what cannot be timed, and prints its tables."""

from collections.abc import Generator
from math import inf

import pytest

from xconform.conformance.engine.subject import Spec
from xconform.conformance.harness.controller.recording import Recorder
from xconform.conformance.harness.worker.running import Runner, spec_of
from xconform.conformance.performance.sizing import COUNTED_ELSEWHERE
from xconform.conformance.performance.thresholds import check_devices, read_thresholds
from xconform.conformance.performance.yardsticks import AGAINST, named_kernel
from xconform.devices.files import LoadError
from xconform.reports.gate.against import against_table
from xconform.reports.gate.workload import workload_table
from xconform.reports.model.files import BadInput


def pytest_configure(config: pytest.Config) -> None:
    option = config.option
    if option.against is not None and not option.against.strip():
        raise pytest.UsageError("--against is empty")
    if option.min_ratio is not None and option.against is None:
        raise pytest.UsageError("--min-ratio needs --against=KERNEL, such as --against=native")
    if option.min_ratio is not None and not 0 < option.min_ratio < inf:
        raise pytest.UsageError("--min-ratio must be a number over 0, such as 0.95")
    if option.thresholds:
        try:
            read_thresholds(option.thresholds)
        except BadInput as error:
            raise pytest.UsageError(str(error)) from None


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.option.thresholds:
        _check_threshold_devices(config)
    specs = {item: spec_of(item) for item in items}
    compared = {item: s for item, s in specs.items() if s and s.requirement.id == AGAINST}
    if config.option.against is not None:
        _check_against(config, list(compared.values()))
    else:
        items[:] = [item for item in items if item not in compared]


def _check_threshold_devices(config: pytest.Config) -> None:
    """The type of a plugin in a file is known only once the devices are open."""
    for plugin in config.pluginmanager.get_plugins():
        if isinstance(plugin, Runner):
            try:
                check_devices(config.option.thresholds, (t.device.type for t in plugin.targets))
            except BadInput as error:
                raise pytest.UsageError(str(error)) from None


def _check_against(config: pytest.Config, specs: list[Spec]) -> None:
    if not specs and (config.option.case or config.option.shard):
        return  # a repeat command or a shard keeps the option, whichever cases it has
    if all(spec.kernel and spec.kernel.interpreted for spec in specs):
        why = "interpreted kernels are not timed" if specs else f"{AGAINST} is not selected"
        raise pytest.UsageError(f"--against has nothing to time: {why}")
    errors = []
    for device in dict.fromkeys(spec.device for spec in specs):
        try:
            named_kernel(device, config.option.against)
        except LoadError as error:
            errors.append(error)
        else:
            return
    raise pytest.UsageError(f"--against: {errors[0]}")


def _recorder(config: pytest.Config) -> Recorder | None:
    return next((p for p in config.pluginmanager.get_plugins() if isinstance(p, Recorder)), None)


@pytest.hookimpl(wrapper=True)
def pytest_sessionfinish(session: pytest.Session) -> Generator[None]:
    """A speed that was asked for and never measured is not green."""
    if recorder := _recorder(session.config):
        cases = [case for case in recorder.cases.values() if case.requirement == AGAINST]
        if {case.status for case in cases} == {"unsupported"} and not session.config.option.shard:
            recorder.cut_short(f"--against timed nothing: {cases[0].message}")
    return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    config = terminalreporter.config
    if recorder := _recorder(config):
        cases = [case for case in recorder.cases.values() if case.requirement == AGAINST]
        if table := against_table(cases, config.option.min_ratio):
            terminalreporter.write_line("\n" + table)
        lines = recorder.options.settings.recorded
        products = sum(not isinstance(line.product, COUNTED_ELSEWHERE) for line in lines)
        if table := workload_table(list(recorder.cases.values()), products):
            terminalreporter.write_line("\n" + table)
