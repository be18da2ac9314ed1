"""The pytest plugin: registers the parts of the harness that each process needs."""

import argparse
import os
import signal
import sys
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NoReturn

import pytest

from xconform.conformance.harness.controller.recording import Recorder, set_aside
from xconform.conformance.harness.controller.supervising import Supervisor
from xconform.conformance.harness.options import Options, add_options, listed, read_options
from xconform.conformance.harness.worker.hosting import OwnProcess, Worker
from xconform.conformance.harness.worker.running import Runner
from xconform.devices.sharing import malloc_settings, usual_workers
from xconform.reports.gate.terminal import inert
from xconform.reports.model.files import BadInput
from xconform.reports.model.results import CHAPTERS

pytest_plugins = ["xconform.conformance.harness.timing"]

_SUITE = Path(__file__).parent.parent
_PATH_OPTIONS = (
    "--results",
    "--baseline",
    "--keep",
    "--thresholds",
    "--shape",
    "--reproducers",
    "--junitxml",
    "--junit-xml",
)
_LONGEST_TIMEOUT = 10**6


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    add_options(parser)
    # This is the only hook that comes before a bad option ends the run.
    config = pluginmanager.get_plugin("pytestconfig")
    assert isinstance(config, pytest.Config)
    config.add_cleanup(partial(_unless_begun, config))


def _unless_begun(config: pytest.Config) -> None:
    """After a run that never began, the results of an earlier one must not pass for its own."""
    plugins = config.pluginmanager.get_plugins()
    if any(isinstance(plugin, Recorder | Runner) for plugin in plugins):
        return
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--results")
    parser.add_argument("--help", "--markers", "--version", "--co", "--collect-only", nargs="*")
    words = [*os.environ.get("PYTEST_ADDOPTS", "").split(), *config.invocation_params.args]
    with suppress(argparse.ArgumentError, BadInput):
        given = parser.parse_known_args(words)[0]
        if given.results and given.help is None and "-h" not in words:
            set_aside(config.invocation_params.dir / os.path.expanduser(given.results))


def _paths(config: pytest.Config) -> list[Path]:
    return [(config.invocation_params.dir / a.partition("::")[0]).resolve() for a in config.args]


def _runs_suite(config: pytest.Config) -> bool:
    """False for the project's own tests, which share the checkout's conftest.py."""
    own = any(path.is_relative_to(config.rootpath / "tests") for path in _paths(config))
    return config.option.noconftest or not own


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    if _runs_suite(config):
        named = config.args_source is pytest.Config.ArgsSource.ARGS
        if not named and not all(p.is_relative_to(_SUITE.resolve()) for p in _paths(config)):
            config.args = [str(config.rootpath / _SUITE.name)]
        if not hasattr(config, "workerinput"):
            _choose_workers(config)
    try:
        return (yield)
    except pytest.UsageError as error:  # it may quote a driver or a kernel
        error.args = tuple(inert(str(part)) for part in error.args)
        raise


def _choose_workers(config: pytest.Config) -> None:
    """Cases run in workers unless told otherwise, so that a crash costs only its case."""
    option = config.option
    if option.dist not in ("no", "load"):
        raise pytest.UsageError(f"--dist={option.dist} could run a case twice; leave it out")
    if option.tx:
        option.dist = "load"
    elif option.numprocesses is None and not (option.usepdb or option.trace):
        option.numprocesses = _usual_workers(config)
    if option.numprocesses not in (None, 0, 1):  # or idle threads spin on another worker's core
        os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    if option.maxworkerrestart is None:
        option.maxworkerrestart = sys.maxsize  # the supervisor decides when to give up
    for name, value in malloc_settings().items():
        os.environ.setdefault(name, value)
    given = config.invocation_params
    config.invocation_params = replace(given, args=tuple(_joined(given.args)))


def _usual_workers(config: pytest.Config) -> int:
    """One for a short run, for a user's code, and where `gemm.huge` needs the memory."""
    option, devices = config.option, listed(config, "device") or ("cpu",)
    narrow = option.keyword or option.case or option.shape or option.problem
    narrow = narrow or option.markexpr in CHAPTERS[2:]
    own = any(":" in name for name in option.kernel)
    return 1 if narrow or own or option.level == "full" else min(map(usual_workers, devices))


def _joined(words: Iterable[str]) -> Iterator[str]:
    """A worker would take the FILE of `--results FILE` for a test path once it exists."""
    rest = iter(words)
    for word in rest:
        yield f"{word}={next(rest, '')}" if word in _PATH_OPTIONS else word


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    for chapter in CHAPTERS:
        config.addinivalue_line("markers", f"{chapter}: the {chapter} chapter of the suite")
    if not _runs_suite(config) or config.option.help or config.option.markers:
        return
    timeout = config.option.case_timeout
    if timeout is not None and not 0 < timeout <= _LONGEST_TIMEOUT:
        raise pytest.UsageError(f"--case-timeout must be over 0 and at most {_LONGEST_TIMEOUT}")
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler and not config.option.usepdb:
        with suppress(ValueError):  # off the main thread
            before = signal.signal(signal.SIGINT, _interrupt)
            config.add_cleanup(partial(signal.signal, signal.SIGINT, before))  # type: ignore[arg-type]
    options, register = read_options(config), config.pluginmanager.register
    if workerinput := getattr(config, "workerinput", None):
        config.option.maxfail = 0  # only the controller knows which failures are known
        register(Runner(options, Worker(workerinput, options.settings.level, timeout)))
    elif config.option.collectonly:
        register(Runner(options, OwnProcess(lambda plan: None, None)))
    else:
        _control(config, options)
    # The summary tells each failure once, in place of pytest's two lists.
    if config.option.tbstyle == "auto" and not (config.option.usepdb or config.option.collectonly):
        config.option.tbstyle = "no"
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter:  # all that pytest prints passes here, captured output too
        writer = config.get_terminal_writer()
        write = writer.write
        writer.write = lambda text, **markup: write(inert(text), **markup)  # type: ignore[method-assign]
    if reporter and config.option.reportchars == "fE":
        reporter.reportchars = ""


def _interrupt(*_: object) -> NoReturn:
    """A second Ctrl-C ends the process at once. The journal has all that was finished."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    raise KeyboardInterrupt


def _control(config: pytest.Config, options: Options) -> None:
    try:
        recorder = Recorder(config, options)
    except BadInput as error:
        raise pytest.UsageError(str(error)) from None
    config.pluginmanager.register(recorder)
    if config.option.tx:
        config.pluginmanager.register(Supervisor(config, recorder))
    else:
        timeout = (
            None if config.option.usepdb or config.option.trace else config.option.case_timeout
        )
        config.pluginmanager.register(Runner(options, OwnProcess(recorder.begin, timeout)))
