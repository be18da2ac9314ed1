"""The data of the first page: a small index, and what it loads on demand."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from xconform.reports.model.results import CHAPTERS, DTYPES, CaseRecord
from xconform.reports.site import names, speeds, text
from xconform.reports.site.entries import Entry
from xconform.reports.site.omissions import gaps
from xconform.reports.site.runs import Failure, began, in_order, key
from xconform.reports.site.states import STATES, State, inputs, spoiled, states
from xconform.reports.site.verdicts import Verdict
from xconform.reports.site.wording import AREAS, BACKENDS, FAILING, KINDS, area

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
        device, backend = entry.device, BACKENDS.get(entry.backend)
        words = [entry.title, device.name, *entry.about, backend.words if backend else ""]
        earlier = [[one.slug, one.software, one.runs[-1].day] for one in entry.earlier]
        brief = [part for part in entry.about if part != device.os]
        brief += [mark for mark in entry.marks if mark in ("stand-in", *entry.doubts)]
        self.devices.append(
            {
                "slug": entry.slug,
                "name": entry.name,
                "title": entry.title,
                "about": entry.about,
                "brief": brief,
                "marks": entry.marks,
                "words": text.clip(" ".join(words), 600),
                "software": entry.software,
                "earlier": earlier,
                "columns": own,
            }
        )

    def _code(self, case: CaseRecord, state: State, titles: Mapping[str, str]) -> int:
        place = 0 if case.status == "pass" else self._text(titles.get(key(case), "") + case.message)
        dtype = self.places.get(case.dtype or "", 0)
        return (place * len(self.dtypes) + dtype) * len(STATES) + _PLACES[state]

    def _text(self, said: str) -> int:
        return self.texts.setdefault(said[:_MOST_SEARCHED].lower(), len(self.texts))

    def data(self) -> object:
        return {
            "requirements": [(id, words, area(id)) for id, words in self.sentences.items()],
            "areas": AREAS,
            "spellings": names.SPELLINGS,
            "failing": FAILING,
            "dtypes": self.dtypes,
            "kinds": {kind: words[:2] for kind, words in KINDS.items()},
            "states": STATES,
            "devices": self.devices,
        }

    def search(self, failures: Iterable[Failure]) -> object:
        """The messages, and which of them each finding has."""
        found: dict[str, dict[int, None]] = defaultdict(dict)
        for one in failures:
            for said in (one.message, f"{one.finding.problem}\n{one.finding.message}"):
                found[one.cause][self._text(said)] = None
        return {"texts": list(self.texts), "findings": {x: list(found[x]) for x in found}}


def details(entry: Entry, columns: Cells, answers: Mapping[str, Verdict]) -> object:
    """What an open cell and a comparison show."""
    failures: dict[str, dict[str, Failure]] = defaultdict(dict)
    shown = set(map(id, entry.cases))
    for cause in entry.causes:
        # Where several runs have met it in one case, it is told as the case that is shown has it.
        for one in sorted(cause.failures, key=lambda one: id(one.case) in shown):
            failures[key(one.case)][cause.slug] = one
    device, newest = entry.device, entry.runs[-1]
    facts = {"device": device.name, "backend": entry.backend, "driver": device.driver}
    facts |= {"system": device.os, "level": " and ".join(entry.levels), "date": newest.day}
    paced = {f"{topic} speed": one.speed for topic, one in answers.items() if one.speed}
    return {
        "facts": list((device.versions | facts).items()),
        "basis": entry.basis,
        "answers": [[topic, x.kind, x.sentence] for topic, x in {**answers, **paced}.items()],
        "findings": {
            cause.slug: {
                "title": text.clip(cause.title, 400),
                "kind": cause.kind,
                "dtypes": cause.dtypes,
                "carried": entry.is_carried(cause),
            }
            for cause in entry.causes
        },
        "times": list(speeds.times(entry).items()),
        "cells": [
            [kernel, id, [_case(case, state, failures) for case, state in cell]]
            for kernel, column in columns.items()
            for id, cell in column.items()
        ],
    }


def _case(case: CaseRecord, state: State, failures: Mapping[str, Mapping[str, Failure]]) -> object:
    told: dict[str, object] = {"dtype": case.dtype, "state": _PLACES[state], "inputs": inputs(case)}
    if state.kind in FAILING:
        own = failures[key(case)].values()
        told |= {"status": case.status, "repeat": case.repeat}
        told["caveat"] = next((one.run.caveat for one in own if one.case is case), "")
        told["findings"] = [_failure(one, case) for one in own]
        # An older file has one message for several causes, and does not say whose it is.
        if not all(one.message for one in own if one.case is case):
            told["message"] = text.message(case.message)
    elif case.message and case.status != "pass":
        told["message"] = text.clip(case.message)
    if (case.message or case.notes or case.series) and (lines := gaps(case)):
        told["gaps"] = [text.clip(line, 1000) for line in lines[:_MOST_POINTS]]
    if case.measurements:
        told["measurements"] = list(case.measurements.items())
    if case.series:
        told["series"] = [[name, points[:_MOST_POINTS]] for name, points in case.series.items()]
    return told


def _failure(one: Failure, shown: CaseRecord) -> object:
    """A cause that only another run of the case has met says which run that was."""
    when = "" if one.case is shown else f"in the run of {one.run.day}"
    return {
        "slug": one.cause,
        "count": ", ".join(filter(None, [spoiled(one), when])),
        "message": text.message(one.message),
        "repeat": "" if one.case.repeat == shown.repeat else one.case.repeat,
        "caveat": one.run.caveat,
    }
