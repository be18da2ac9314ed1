"""What the tests of the three runtimes share."""

import json
import os
import subprocess
import sys

import pytest

from tests.plugins.outcomes import Run, environment


def need(found, how):
    """CI must test the real thing; elsewhere it is optional."""
    if not found:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(how)


def without(folder, *modules, **variables):
    """An environment in which importing one of `modules` is an error that nothing swallows."""
    (folder / "blocked").mkdir()
    for name in modules:
        (folder / "blocked" / f"{name}.py").write_text("import os; os._exit(9)")
    return environment(folder / "blocked", **variables)


def new_findings(folder):
    findings = json.loads((folder / "results.json").read_text())["findings"]
    return [finding for finding in findings if not finding["known"]]


def caught(folder, *words, sound, faulty):
    """The one finding of a run with a planted fault, whose reproducer must follow that fault."""
    run = Run(folder, *words, env=faulty)
    assert run.done.returncode == 1, run.done.stdout
    (finding,) = new_findings(folder)
    script = folder / finding["reproducer"]
    assert "xconform" not in script.read_text().partition("\nimport ")[2]
    broken, mended = (
        subprocess.run([sys.executable, script], env=env, capture_output=True, text=True)
        for env in (faulty, sound)
    )
    assert mended.returncode == 0, mended.stderr
    assert broken.returncode != 0
    return finding, broken.stderr
