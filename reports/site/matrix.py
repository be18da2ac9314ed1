"""The data of the first page: a small index, and what it loads on demand."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from xconform.reports.model.results import CHAPTERS, DTYPES, CaseRecord
from xconform.reports.site.entries import Entry
from xconform.reports.site.runs import Failure, began, in_order, key
from xconform.reports.site.speeds import Speeds
from xconform.reports.site.states import STATES, State, inputs, states
from xconform.reports.site.text import clip, size
from xconform.reports.site.verdicts import Verdict
from xconform.reports.site.wording import KINDS

_MOST_POINTS, _MOST_SEARCHED = 100, 1000
_PLACES = {state: place for place, state in enumerate(STATES)}
Cells = dict[str, dict[str, list[tuple[CaseRecord, State]]]]


def requirements(entries: Sequence[Entry]) -> dict[str, str]:
    """The sentence of each requirement that has a case, chapter by chapter."""
    runs = [run.results for entry in entries for run in entry.runs]
    sentences: dict[str, str] = {}
    for results in sorted(runs, key=lambda results: -len(results.requirements)):
        sentences |= results.requirements
    for results in sorted(runs, key=began):  # the fullest run gives the order, the newest the words
        sentences |= results.requirements
    found = in_order((c.requirement for entry in entries for c in entry.cases), list(sentences))
    chapters = in_order((id.partition(".")[0] for id in found), CHAPTERS)
    rank = {name: place for place, name in enumerate(chapters)}
    found.sort(key=lambda id: rank.get(id.partition(".")[0], len(rank)))
    return {id: sentences.get(id, "") for id in found}


def cells(entry: Entry) -> Cells:
    """By kernel, then by requirement. The device's own cases come last, under ""."""
    found: Cells = {name: defaultdict(list) for name in [*entry.kernels, ""]}
    for case, state in zip(entry.cases, states(entry), strict=True):
        found[case.kernel or ""][case.requirement].append((case, state))
    return {name: dict(column) for name, column in found.items() if column}


def summary(cell: Sequence[tuple[CaseRecord, State]]) -> str:
    """A cell as text: each state with its dtypes, worst first."""
    return _summary(tuple((case.dtype, state) for case, state in cell))


@lru_cache(maxsize=4096)
def _summary(cell: tuple[tuple[str | None, State], ...]) -> str:
    dtypes = defaultdict(list)
    for dtype, state in cell:
        dtypes[state].append(dtype)
    told = []
    for state in sorted(dtypes, key=_PLACES.__getitem__):
        own = " ".join(in_order(dtypes[state], DTYPES))
        word = "" if own and state.kind == "fine" else state.word
        told.append(" ".join(filter(None, [state.sign, word, own])))
    return "; ".join(told)


class Index:
    """Each case is one number, made of the places of its message, its dtype and its state."""

    def __init__(self, sentences: Mapping[str, str], dtypes: Sequence[str]) -> None:
        self.sentences, self.dtypes = sentences, ["", *dtypes]
        self.rows = {id: row for row, id in enumerate(sentences)}
        self.places = {dtype: place for place, dtype in enumerate(self.dtypes)}
        self.texts = {"": 0}
        self.devices: list[object] = []

    def add(self, entry: Entry, columns: Cells) -> None:
        titles: dict[str, str] = defaultdict(str)
        for cause in entry.causes:
            for case in cause.cases:
                titles[key(case)] += f"{cause.title}\n"
        own = [
            {
                "kernel": kernel,
                "origin": entry.kernels[kernel].origin if kernel else "",
                "answers": not kernel or kernel in entry.basis,
                "cells": {
                    self.rows[id]: [self._code(*pair, titles) for pair in cell]
                    for id, cell in column.items()
                    if id in self.rows
                },
            }
            for kernel, column in columns.items()
        ]
        earlier = [[one.slug, one.software, one.runs[-1].day] for one in entry.earlier]
        told = {"slug": entry.slug, "name": entry.name, "about": entry.about, "marks": entry.marks}
        brief = [part for part in entry.about if part != entry.device.os]
        brief += [mark for mark in entry.marks if mark in ("stand-in", *entry.doubts)]
        more = {"brief": brief, "software": entry.software, "earlier": earlier, "columns": own}
        self.devices.append(told | more)

    def _code(self, case: CaseRecord, state: State, titles: Mapping[str, str]) -> int:
        text = 0 if case.status == "pass" else self._text(titles.get(key(case), "") + case.message)
        dtype = self.places.get(case.dtype or "", 0)
        return (text * len(self.dtypes) + dtype) * len(STATES) + _PLACES[state]

    def _text(self, text: str) -> int:
        return self.texts.setdefault(text[:_MOST_SEARCHED].lower(), len(self.texts))

    def data(self) -> object:
        return {
            "requirements": list(self.sentences.items()),
            "dtypes": self.dtypes,
            "kinds": {kind: words[:2] for kind, words in KINDS.items()},
            "states": STATES,
            "devices": self.devices,
        }

    def search(self, failures: Iterable[Failure]) -> object:
        """The messages, and which of them each finding has."""
        found: dict[str, dict[int, None]] = defaultdict(dict)
        for one in failures:
            for text in (one.case.message, one.finding.message):
                found[one.cause][self._text(text)] = None
        return {"texts": list(self.texts), "findings": {x: list(found[x]) for x in found}}


def details(entry: Entry, columns: Cells, answers: Mapping[str, Verdict], speeds: Speeds) -> object:
    """What an open cell and a comparison show."""
    causes = defaultdict(list)
    for cause in entry.causes:
        for case in cause.cases:
            causes[key(case)].append(cause.slug)
    device, newest = entry.device, entry.runs[-1]
    facts = {"device": device.name, "backend": entry.backend, "driver": device.driver}
    facts |= {"system": device.os, "level": " and ".join(entry.levels), "date": newest.day}
    return {
        "facts": list((device.versions | facts).items()),
        "basis": entry.basis,
        "answers": [[topic, one.kind, one.sentence] for topic, one in answers.items()],
        "findings": {
            cause.slug: {
                "title": clip(cause.title, 400),
                "reach": cause.reach,
                "dtypes": cause.dtypes,
                "carried": not any(one.run.has_software_of(newest) for one in cause.failures),
            }
            for cause in entry.causes
        },
        "speeds": [
            [f"{dtype} {size(shape)}", kernel, tflops]
            for dtype, shapes in speeds.items()
            for shape, kernels in shapes.items()
            for kernel, tflops in kernels.items()
        ],
        "cells": [
            [kernel, id, [_case(case, state, causes) for case, state in cell]]
            for kernel, column in columns.items()
            for id, cell in column.items()
        ],
    }


def _case(case: CaseRecord, state: State, causes: Mapping[str, list[str]]) -> object:
    told: dict[str, object] = {"dtype": case.dtype, "state": _PLACES[state], "inputs": inputs(case)}
    if case.message:
        told["message"] = clip(case.message)
    if state.kind in ("ordinary", "unrated", "edge"):
        told |= {"status": case.status, "repeat": case.repeat, "findings": causes[key(case)]}
    if case.measurements:
        told["measurements"] = list(case.measurements.items())
    if case.series:
        told["series"] = [[name, points[:_MOST_POINTS]] for name, points in case.series.items()]
    return told
