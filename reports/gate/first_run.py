"""The last lines of a run on hardware that its plugin has never run on."""

from collections.abc import Iterator
from pathlib import Path

from xconform.reports.gate.baseline import Baseline
from xconform.reports.gate.changes import Judgement, Kind, counted
from xconform.reports.gate.terminal import wrap
from xconform.reports.model.effects import ERROR, IMPRECISE, SLOW
from xconform.reports.model.results import DeviceRecord, Results


def untried(results: Results, baseline: Baseline) -> list[DeviceRecord]:
    """A device of which the baseline has a record has run before, and so has a repeated case."""
    if "case" in results.selection:
        return []
    return [x for x in results.devices if x.untried and not baseline.record_for(x)[1]]


def lines(devices: list[DeviceRecord], found: Judgement, file: Path | None) -> Iterator[str]:
    """They tell what is surely the backend's fault from what may be the plugin's."""
    findings = [x.finding for x in found.changes if x.kind is Kind.FAILURE and x.finding]
    for device in devices:
        effects = [finding.effect for finding in findings if finding.device == device.id]
        unfit, slow = sum(x in (ERROR, IMPRECISE) for x in effects), effects.count(SLOW)
        declined = sum(len(x) for one in device.kernels.values() for x in one.declined.values())
        yield wrap(f"First run: the {device.type} plugin has never run on {device.untried}.")
        told = [
            f"{counted(len(effects) - unfit - slow, 'new finding')} of wrong answers or crashes.",
            f"{counted(unfit, 'new finding')} of errors or lost precision. There the limits or the "
            "arithmetic that the plugin declares may not fit this hardware.",
            f"{counted(slow, 'new finding')} of slow paths." * bool(slow),
            f"{counted(declined, 'option')} that the library declined, which is no failure.",
        ]
        yield from (wrap(text, "  ") for text in told if text)
    if devices and file:
        yield f"Please send this file to xconform's maintainers, who need no other:\n  {file}"
