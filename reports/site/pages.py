"""Renders every file of the site."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from importlib.resources import files
from textwrap import dedent

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from xconform.reports.gate import markdown
from xconform.reports.model.conditions import positive_conditions
from xconform.reports.model.findings import listed
from xconform.reports.model.libraries import size_text
from xconform.reports.model.results import Results
from xconform.reports.site import (
    matrix,
    measurements,
    names,
    overview,
    plots,
    regions,
    scripts,
    speeds,
    states,
    summary,
    text,
    wording,
)
from xconform.reports.site.addresses import Addresses
from xconform.reports.site.badges import badges
from xconform.reports.site.causes import Cause
from xconform.reports.site.entries import Entry, sort_out
from xconform.reports.site.history import history
from xconform.reports.site.omissions import omissions
from xconform.reports.site.verdicts import Verdict, is_dtype, topics, verdicts

_SCRIPTS = ("groups", "loading", "query", "cell", "matrix", "ranking", "compare", "view")
"""Those of the first page, each after those that it uses."""
_ASSETS = ("site.css", "copy.js", *(f"{name}.js" for name in _SCRIPTS))
Answers = Mapping[str, Mapping[str, Verdict]]
"""By a user's kernel, or "" for the device's own library, and then by topic."""


def pages(runs: Sequence[Results], addresses: Addresses) -> dict[str, str]:
    """The text of each file, by path."""
    entries = sort_out(runs)
    groups, sentences = topics(entries), matrix.requirements(entries)
    asked = [topic for group in groups.values() for topic in group]
    dtypes = list(filter(is_dtype, asked))
    answers = {entry: _answers(entry, asked) for entry in entries}
    cells = {entry: matrix.cells(entry) for entry in entries}
    findings = _findings(entries)
    tested = {entry.backend for entry in entries if not entry.device.stand_in}
    common = {
        "addresses": addresses,
        "entries": entries,
        "answers": answers,
        "findings": findings,
        "groups": groups,
        "dtypes": dtypes,
        "sentences": sentences,
        "marks": {mark: wording.MARKS[mark] for entry in entries for mark in entry.marks},
        "untested": {name: what for name, what in wording.BACKENDS.items() if name not in tested},
    }
    render = partial(_render, **common)
    source = files(__package__) / "templates"
    found = {f"assets/{name}": (source / name).read_text("utf-8") for name in _ASSETS}
    index = matrix.Index(sentences, dtypes)
    for entry in entries:
        index.add(entry, cells[entry])
        found |= _device_files(render, entry, answers[entry][""])
        found |= _details(entry, cells[entry], answers[entry][""])
        for old in entry.earlier:
            found |= _details(old, matrix.cells(old), verdicts(old, asked))
    for whole, places in findings.items():
        page = render("finding.html.jinja", places=places, whole=whole)
        found[f"findings/{whole.slug}.html"] = page
    found |= _script("assets/search.js", index.search(f for e in entries for f in e.failures))
    table = overview.table({entry: answers[entry][""] for entry in entries})
    found["matrix.md"] = render("matrix.md.jinja", cells=cells, table=table)
    found["index.html"] = render(
        "index.html.jinja",
        index=index.data(),
        scripts=_SCRIPTS,
        torch=any(names.uses_torch(entry.backend, entry.device) for entry in entries),
        empty_runs=[run for run in runs if not run.devices],
        fast_paths=[(entry, path) for entry in entries for path in speeds.fast_paths(entry)],
    )
    return found


def _answers(entry: Entry, asked: Sequence[str]) -> Answers:
    users = [name for name, kernel in entry.kernels.items() if kernel.origin == "user"]
    return {kernel: verdicts(entry, asked, kernel) for kernel in ["", *users]}


def _findings(entries: Sequence[Entry]) -> dict[Cause, list[tuple[Entry, Cause]]]:
    """Each finding with the devices that have it, worst first.

    Those in xconform's own kernels come last, since nobody's program runs them.
    """

    own = {cause for entry in entries for cause in entry.own_causes}
    places = [(entry, cause) for entry in entries for cause in entry.causes]
    found = defaultdict(list)
    for entry, cause in sorted(places, key=lambda pair: (pair[1] not in own, pair[1].rank)):
        found[cause.slug].append((entry, cause))
    return {
        Cause(slug, [one for _, cause in some for one in cause.failures]): some
        for slug, some in found.items()
    }


def _device_files(
    render: Callable[..., str], entry: Entry, answers: Mapping[str, Verdict]
) -> Iterator[tuple[str, str]]:
    own = badges(entry, answers)
    page = render(
        "device.html.jinja",
        entry=entry,
        badges=own,
        arithmetic=measurements.arithmetic(entry),
        error_plots=measurements.error_plots(entry),
        omissions=omissions(x for x in entry.cases if x.kernel not in entry.aside),
        layers=speeds.by_layer(entry),
        speeds=speeds.by_shape(entry),
        races=speeds.races(entry),
        libraries=measurements.libraries(entry),
        history=history(entry),
    )
    yield f"devices/{entry.slug}.html", page
    for name, badge in own.items():
        yield f"badges/{name}", render("badge.svg.jinja", badge=badge)


def _details(entry: Entry, cells: matrix.Cells, answers: Mapping[str, Verdict]) -> dict[str, str]:
    return _script(f"devices/{entry.slug}.js", matrix.details(entry, cells, answers))


def _script(path: str, data: object) -> dict[str, str]:
    """Data as a script, since a page that is opened from disk may not fetch JSON."""
    return {path: f'loaded.set("{path}", {text.script_data(data)});'}


def _render(template: str, /, **values: object) -> str:
    return _environment().get_template(template).render(values)


@cache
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
        "clip": text.clip,
        "counted": wording.counted,
        "dedent": dedent,
        "duration": text.duration,
        "extent": summary.extent,
        "fenced": text.fenced,
        "figure": text.figure,
        "lines": summary.lines,
        "listed": listed,
        "md": cache(markdown.escape),
        "md_target": text.markdown_target,
        "message": text.message,
        "needs_xconform": scripts.needs_xconform,
        "quoted": shlex.quote,
        "region": regions.region,
        "rounded": wording.rounded,
        "runs_as_copied": scripts.runs_as_copied,
        "script_command": scripts.command,
        "script_data": text.script_data,
        "set": set,
        "shape": text.size,
        "sides": regions.sides,
        "size": size_text,
        "spoiled": states.spoiled,
        "summary": matrix.summary,
        "tally": states.tally,
        "versions": names.of_versions,
        "positive_conditions": positive_conditions,
    }
    jinja.globals |= {
        "COLUMNS": measurements.COLUMNS,
        "EFFECTS": wording.EFFECTS,
        "IDLE": wording.IDLE,
        "PACES": wording.PACES,
        "REACHES": wording.REACHES,
        "KINDS": wording.KINDS,
        "MARKS": wording.MARKS,
        "frame": plots,
        "idle": summary.idle,
        "bug_report": partial(_render, "bug-report.md.jinja"),
    }
    return jinja
