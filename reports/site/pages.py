"""Renders every file of the site."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from xconform.reports.gate import markdown
from xconform.reports.model.libraries import size_text
from xconform.reports.model.results import DTYPES, FAILURES, CaseRecord, Results
from xconform.reports.site import matrix, measurements, plots, text, wording
from xconform.reports.site.badges import badges
from xconform.reports.site.entries import Entry, in_order, sort_out
from xconform.reports.site.history import history
from xconform.reports.site.verdicts import Verdict, state, verdicts

_ASSETS = ("site.css", "groups.js", "matrix.js", "cell.js")


def pages(runs: Sequence[Results]) -> dict[str, str]:
    """The text of each file, by path."""
    entries = sort_out(runs)
    dtypes = in_order([*DTYPES, *(c.dtype for entry in entries for c in entry.cases)], DTYPES)
    answers = {entry.slug: verdicts(entry) for entry in entries}
    sentences = matrix.requirements(entries)
    tested = {entry.backend for entry in entries if not entry.device.stand_in}
    jinja = _environment()
    jinja.globals |= {
        "entries": entries,
        "answers": answers,
        "sentences": sentences,
        "marks": {mark: wording.MARKS[mark] for entry in entries for mark in entry.marks},
        "untested": {name: what for name, what in wording.BACKENDS.items() if name not in tested},
    }
    source = files(__package__) / "templates"
    found = {f"assets/{name}": (source / name).read_text("utf-8") for name in _ASSETS}
    for entry in entries:
        found |= _device_files(jinja, entry, answers[entry.slug])
    found["matrix.md"] = jinja.get_template("matrix.md.jinja").render()
    found["index.html"] = jinja.get_template("index.html.jinja").render(
        index=matrix.index(entries, sentences, dtypes),
        dtypes=dtypes,
        empty_runs=[run for run in runs if not run.devices],
        fast_paths=[(e, path) for e in entries for path in measurements.fast_paths(e)],
    )
    return found


def _device_files(
    jinja: Environment, entry: Entry, answers: Mapping[str, Verdict]
) -> Iterator[tuple[str, str]]:
    told = {id(case) for verdict in answers.values() for case in verdict.failures}
    page = jinja.get_template("device.html.jinja").render(
        entry=entry,
        other_failures=[c for c in entry.cases if c.status in FAILURES and id(c) not in told],
        arithmetic=measurements.arithmetic(entry),
        error_plots=measurements.error_plots(entry),
        throughput_plots=measurements.throughput_plots(entry),
        libraries=measurements.libraries(entry),
        history=history(entry),
    )
    yield f"devices/{entry.slug}.html", page
    # A script, since a page that is opened from disk may not fetch JSON.
    details = text.script_data(matrix.details(entry))
    yield f"devices/{entry.slug}.js", f'loadedDetails.set("{entry.slug}", {details});'
    for name, badge in badges(entry, answers).items():
        yield f"badges/{name}", jinja.get_template("badge.svg.jinja").render(badge=badge)


def _tally(cases: Sequence[CaseRecord]) -> str:
    counts = Counter(map(state, cases))
    told = (
        f"{counts[name]} {words}" for name, (_, words) in wording.STATES.items() if counts[name]
    )
    return ", ".join(told) or "no cases"


def _by_cause(failures: Sequence[CaseRecord]) -> list[list[CaseRecord]]:
    """Failures with one known reason go together, after those that have none."""
    groups = defaultdict(list)
    for place, case in enumerate(sorted(failures, key=lambda case: bool(case.known))):
        groups[case.known or place].append(case)
    return list(groups.values())


def _environment() -> Environment:
    jinja = Environment(
        loader=PackageLoader(__package__),
        autoescape=select_autoescape(["html.jinja", "svg.jinja"]),
        finalize=text.printable,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    jinja.filters |= {
        "by_cause": _by_cause,
        "cells": matrix.cells,
        "clip": text.clip,
        "figure": text.figure,
        "md": markdown.escape,
        "md_target": text.markdown_target,
        "script_data": text.script_data,
        "set": set,
        "size": size_text,
        "subject": wording.subject,
        "summary": matrix.summary,
        "state": state,
        "tally": _tally,
        "web_link": text.web_link,
    }
    jinja.globals |= {
        "COLUMNS": measurements.COLUMNS,
        "DTYPES": DTYPES,
        "MARKS": wording.MARKS,
        "STATES": wording.STATES,
        "frame": plots,
    }
    return jinja
