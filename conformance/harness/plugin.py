"""The pytest plugin: registers the parts of the harness that each process needs."""

from __future__ import annotations

from collections.abc import Generator

import pytest

from xconform.conformance.harness.options import add_options, read_options
from xconform.conformance.harness.recording import Recorder
from xconform.conformance.harness.requirement import CHAPTERS
from xconform.conformance.harness.running import Runner

pytest_plugins = ["xconform.conformance.performance.plugin"]


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser)


def _runs_suite(config: pytest.Config) -> bool:
    """False for the project's own tests, which share the checkout's conftest.py."""
    paths = (config.invocation_params.dir / arg.partition("::")[0] for arg in config.args)
    return not any(path.resolve().is_relative_to(config.rootpath / "tests") for path in paths)


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    """Cases run in one worker unless told otherwise, so that a crash costs only its case."""
    option = config.option
    chosen = option.numprocesses is not None or option.tx or option.usepdb or option.trace
    if _runs_suite(config) and not chosen and not hasattr(config, "workerinput"):
        option.numprocesses = 1
    return (yield)


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    for chapter in CHAPTERS:
        config.addinivalue_line("markers", f"{chapter}: the {chapter} chapter of the suite")
    if not _runs_suite(config) or config.option.help:
        return
    options = read_options(config)
    is_worker = hasattr(config, "workerinput")
    if is_worker or config.option.collectonly or not config.option.tx:
        config.pluginmanager.register(Runner(options), "xconform-runner")
    if not is_worker:
        config.pluginmanager.register(Recorder(config, options), "xconform-recorder")
        # The summary tells each failure once, in place of pytest's two lists.
        if config.option.tbstyle == "auto":
            config.option.tbstyle = "no"
        reporter = config.pluginmanager.get_plugin("terminalreporter")
        if reporter and config.option.reportchars == "fE":
            reporter.reportchars = "E"
