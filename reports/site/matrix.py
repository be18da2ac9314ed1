"""The full matrix: a small index for the first page, and the details that it loads on demand."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from xconform.reports.model.results import CHAPTERS, DTYPES, CaseRecord
from xconform.reports.site.entries import Entry, in_order
from xconform.reports.site.text import clip, web_link
from xconform.reports.site.verdicts import state
from xconform.reports.site.wording import STATES

_MOST_POINTS = 100


def requirements(entries: Sequence[Entry]) -> dict[str, str]:
    """The sentence of each requirement that has a case, chapter by chapter."""
    runs = [run.results for entry in entries for run in entry.shown]
    sentences: dict[str, str] = {}
    for results in sorted(runs, key=lambda results: -len(results.requirements)):
        sentences = sentences | results.requirements | sentences
    found = in_order((c.requirement for entry in entries for c in entry.cases), list(sentences))
    chapters = in_order((id.partition(".")[0] for id in found), CHAPTERS)
    rank = {name: place for place, name in enumerate(chapters)}
    found.sort(key=lambda id: rank.get(id.partition(".")[0], len(rank)))
    return {id: sentences.get(id, "") for id in found}


def cells(entry: Entry) -> dict[str, dict[str, list[CaseRecord]]]:
    """By kernel, then by requirement. The device's own cases come last, under ""."""
    found: dict[str, dict[str, list[CaseRecord]]] = {
        name: defaultdict(list) for name in [*entry.kernels, ""]
    }
    for case in entry.cases:
        found[case.kernel or ""][case.requirement].append(case)
    return {name: dict(column) for name, column in found.items() if column}


def summary(cases: Sequence[CaseRecord]) -> str:
    """A cell as text: each state with its dtypes, worst first."""
    dtypes = defaultdict(list)
    for case in cases:
        dtypes[state(case)].append(case.dtype)
    told = []
    for name, (sign, words) in STATES.items():
        if name in dtypes:
            own = " ".join(in_order(dtypes[name], DTYPES))
            told.append(f"{sign} {own}" if own and name == "pass" else f"{sign} {words} {own}")
    return "; ".join(part.rstrip() for part in told)


def index(entries: Sequence[Entry], sentences: Mapping[str, str], dtypes: Sequence[str]) -> object:
    """Each case is one number: the place of its dtype (0 for none) * len(STATES) + its state's."""
    rows = {id: row for row, id in enumerate(sentences)}
    bases = {dtype: place * len(STATES) for place, dtype in enumerate(dtypes, 1)}
    states = {name: place for place, name in enumerate(STATES)}

    def column(entry: Entry, kernel: str, own: Mapping[str, Sequence[CaseRecord]]) -> object:
        codes = {
            rows[id]: [bases.get(case.dtype or "", 0) + states[state(case)] for case in cases]
            for id, cases in own.items()
            if id in rows
        }
        origin = entry.kernels[kernel].origin if kernel in entry.kernels else ""
        return {"kernel": kernel, "origin": origin, "cells": codes}

    return {
        "requirements": list(sentences.items()),
        "dtypes": ["", *dtypes],
        "states": [[name, *words] for name, words in STATES.items()],
        "devices": [
            {
                "slug": entry.slug,
                "name": entry.device.name,
                "about": [entry.backend, entry.device.driver, entry.device.os, entry.label],
                "marks": entry.marks,
                "columns": [column(entry, *pair) for pair in cells(entry).items()],
            }
            for entry in entries
        ],
    }


def details(entry: Entry) -> object:
    """By kernel and requirement, what an open cell shows."""
    return [
        [kernel, id, [_case(case) for case in cases]]
        for kernel, column in cells(entry).items()
        for id, cases in column.items()
    ]


def _case(case: CaseRecord) -> object:
    told = {
        "dtype": case.dtype,
        "state": state(case),
        "status": case.status if case.known else None,
        "known": clip(case.known or ""),
        "link": web_link(case.link),
        "message": clip(case.message),
        "repeat": case.repeat,
        "problems": case.problems,
        "measurements": list(case.measurements.items()),
        "series": [[name, points[:_MOST_POINTS]] for name, points in case.series.items()],
    }
    return {name: value for name, value in told.items() if value}
