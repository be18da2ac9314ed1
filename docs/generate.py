"""Writes the manual's pages that come from the suite itself: python docs/generate.py"""

from pathlib import Path

from xconform.conformance.catalogue import catalogue
from xconform.conformance.engine.requirement import Requirement
from xconform.conformance.known import known_bugs
from xconform.reports.model.results import CHAPTERS

REQUIREMENTS = """\
# Requirements

Each is a row of the matrix, and has a planted fault under `tests/faults/` that it catches. A case
is one requirement on one device, kernel and dtype, such as `gemm.shape.tails/cuda/native/f16`.
Select a chapter with `-m gemm` and a case with `--case=ID`.
`python docs/generate.py` writes this page.
"""
KNOWN_BUGS = """\
# Upstream bugs that the suite finds

Each came out of a general requirement, and has a reproducer that uses the backend alone. A failure
is `known` only if its case, version, problem and symptom all match an entry in
`conformance/known/`. It stays a failure in the matrix, and does not fail the run. On a later
version the same bug is red until it is confirmed there, or put in a [baseline](ci.md).
`python docs/generate.py` writes this page.
"""


def when(requirement: Requirement) -> str:
    if requirement.sizes in ("given", "recorded"):
        return "with `--shape`"
    return "at `full`" if requirement.level == "full" else ""


def requirements() -> str:
    parts = [REQUIREMENTS]
    for chapter in CHAPTERS:
        rows = [
            (f"`{r.id}`", r.sentence, when(r)) for r in catalogue().values() if r.chapter == chapter
        ]
        parts += [f"## {chapter}\n", table(rows, "Requirement", "What must hold", "Only")]
    return "\n".join(parts)


def bugs() -> str:
    rows = [
        (
            bug.reason + (f" ([report]({bug.link}))" if bug.link else ""),
            f"{bug.package} `{bug.versions}`",
            f"[{bug.id}](reproducers/{bug.id}.py)",
        )
        for bug in known_bugs()
    ]
    return KNOWN_BUGS + "\n" + table(rows, "Bug", "Versions", "Reproducer")


def table(rows: list[tuple[str, str, str]], *headers: str) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (headers, ["---"] * 3, *rows))


PAGES = {"requirements.md": requirements, "known-bugs.md": bugs}

if __name__ == "__main__":
    for name, page in PAGES.items():
        Path(__file__).with_name(name).write_text(page(), encoding="utf-8")
