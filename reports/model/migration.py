"""Brings what earlier releases stored up to today's format, as it is loaded.

Nothing else knows of formats 1 and 2. Format 1 told a failure by its number among a case's
problems. Format 2 told it by conditions that nobody had confirmed, and kept one problem as JSON.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from xconform.reports.model.conditions import SOME_VALUES, VAGUE
from xconform.reports.model.pins import Pin
from xconform.reports.model.results import FAILURES, CaseRecord, FailedProblem, Results, Sighting

RETIRED_KEYS = ("draw", "problems", "device_lost", "seen_in", "recipe")
"""Of a baseline's entries."""

# A problem of format 2 only said that it needed its requirement's own check. This is that check,
# by the beginning of the requirement's id.
_OWN_CHECKS = {
    "gemm.epilogue.result-scale": "values=result-scale",
    "gemm.fence": "memory=fence-after",
    "gemm.state.repeats": "history=repeated",
    "gemm.state.sequence": "history=queued",
    "gemm.state.shared-input": "memory=shared",
    "gemm.state.": "history=same-buffers",
    "gemm.values.int8": "values=int8-range",
    "gemm.values.nonfinite": "values=nan-and-inf",
    "gemm.values.zeros": "values=zeros",
    "tolerance.bound.correlated": "values=constant",
    "tolerance.bound.mixed-scales": "values=mixed-scales",
    "tolerance.bound.same-sign": "values=same-sign",
    "tolerance.normwise": "values=normwise",
    "tolerance.probe.accumulator": "values=accumulator",
    "tolerance.probe.input-bits": "values=input-bits",
    "tolerance.probe.rounding": "values=rounding",
    "tolerance.range.inputs": "values=input-range",
    "tolerance.range.results": "values=result-range",
    "tolerance.range.subnormals": "values=subnormals",
    "tolerance.rounded": "values=rounded",
    "tolerance.": "values=normal",
}


def migrate_results(results: Results) -> None:
    """Give each failing case the failures that the gate compares."""
    for finding in results.findings:
        if finding.recipe.startswith("{"):
            first = finding.cases[0] if finding.cases else ""
            finding.recipe = migrated_problem(json.loads(finding.recipe), first)
    lines = {(finding.device, finding.id): finding.recipe for finding in results.findings}
    for case in (case for case in results.cases if case.status in FAILURES):
        if not case.findings:
            case.findings = [_numbered(case)]
        for place, one in enumerate(case.findings):
            if not (one.upstream or one.failures):
                line = _in_dtype(lines.get((case.device, one.finding), ""), case.dtype)
                failure = FailedProblem(problem=line, shows=one.shows, planned=False)
                trusted = bool(line) and not _is_vague(one.when)
                case.findings[place] = replace(one, failures=(failure,), confirmed=trusted)


def _numbered(case: CaseRecord) -> Sighting:
    """A failure of format 1."""
    if case.known and not case.baselined:
        return Sighting(finding="", effect="", upstream=True)
    shows = ("lost device",) if case.device_lost else ()
    names = _names(case.failed, case.draw)
    if case.status in ("crash", "timeout") and "" not in names:
        names.append("")
    failures = (FailedProblem(problem=name, shows=shows) for name in names)
    return Sighting(finding="", effect="", shows=shows, failures=tuple(failures))


def _names(numbers: Sequence[int], draw: str) -> list[str]:
    """What stands for the lines of format 1, which had none. No run can draw them again."""
    return [f"problem {number} of {draw}" if number >= 0 else "" for number in numbers] or [""]


def migrate_baseline(document: dict[str, Any]) -> None:
    """Make each entry that has no rule mean its own problems."""
    entries, records = document.get("expect", []), document.get("record", [])
    for entry in entries if isinstance(entries, list) else ():
        try:
            if "problems" in entry:
                _pin_numbered(entry, records)
            vague = _is_vague(entry.get("when", ()))
            if vague or "seen_in" in entry:
                entry["pinned"] = {**_pins(entry), **entry.get("pinned", {})}
                entry["when"] = None if vague else entry.get("when", [])
            for key in RETIRED_KEYS:
                entry.pop(key, None)
        except (AttributeError, KeyError, TypeError):
            name = entry.get("id") if isinstance(entry, dict) else entry
            raise ValueError(f"the entry for {name!r} has a key of the wrong type") from None


def _pin_numbered(entry: dict[str, Any], records: Sequence[dict[str, Any]]) -> None:
    """An entry of format 1. In a run that draws other problems, it holds their share."""
    id, draw = entry["id"], entry.get("draw", "")
    entry["pinned"] = {id: "".join(f"{Pin(id, x)}\n" for x in _names(entry["problems"], draw))}
    if numbers := [number for number in entry["problems"] if number >= 0]:
        entry["rate"] = [len(numbers), max(numbers) + 1]
    for record in records if draw else ():
        if f"/{record['device']}/" in f"{id}/" and record.get("chip") == entry.get("chip"):
            record["plans"] = f"{record.get('plans', '')}\n{id} {draw}"


def _pins(entry: Mapping[str, Any]) -> dict[str, str]:
    if not (requirement := entry.get("seen_in")):
        return {}
    recipe, where = entry.get("recipe"), f"{requirement}/{entry['id'].partition('/')[2]}"
    line = migrated_problem(json.loads(recipe), requirement) if recipe else ""
    cases = {f"{where}/{dtype}": dtype for dtype in entry.get("dtypes", ())} or {where: None}
    return {case: f"{Pin(case, _in_dtype(line, dtype))}\n" for case, dtype in cases.items()}


def _is_vague(when: Any) -> bool:
    return any(one.strip().lower() in (*VAGUE, SOME_VALUES) for one in when)


def _in_dtype(line: str, dtype: str | None) -> str:
    """One problem stood for all the dtypes of its finding."""
    words = line.split()
    size = next((place for place, word in enumerate(words) if word[0].isdigit()), 0)
    return " ".join([*words[: size - 1], dtype, *words[size:]]) if size and dtype else line


def migrated_problem(recipe: Any, case: str) -> str:
    """The line of a problem that was kept as JSON, and had been met in this case."""
    try:
        choices = dict(recipe)
        operation, dtype, size = (choices.pop(key) for key in ("operation", "dtype", "size"))
        words = [] if operation == "dense" else [operation]
        words += [dtype, "x".join(map(str, size))]
        own_check = choices.pop("own check", False)
        words += [f"{axis.replace(' ', '-')}={_word(axis, x)}" for axis, x in choices.items()]
        if own_check:
            words += [x for start, x in _OWN_CHECKS.items() if case.startswith(start)][:1]
        return " ".join(words)
    except (KeyError, TypeError, ValueError):
        raise ValueError(f"{json.dumps(recipe)[:80]} is not a problem") from None


def _word(axis: str, choice: Any) -> str:
    if isinstance(choice, dict):
        parts = ["column-major" if choice.get("column_major") else "row-major"]
        names = {"round_to": "round", "pad": "pad", "step": "step"}
        parts += [f"{word}{choice[key]}" for key, word in names.items() if key in choice]
        lines = {"same": ["expanded"], "overlap": ["overlapping"]}
        return "+".join([*parts, *lines.get(choice.get("lines", ""), [])])
    if axis == "batch":
        return "/".join("x".join(map(str, dimensions)) or "none" for dimensions in choice)
    if isinstance(choice, list):
        return "x".join(map(str, choice))
    if isinstance(choice, bool):
        return "yes" if choice else "no"
    return "none" if choice in (None, "") else str(choice).replace(" ", "-")
