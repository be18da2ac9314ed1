"""Rewrites the README's table of devices from docs/results: python docs/readme_table.py"""

import re
from pathlib import Path

from xconform.reports.model import files
from xconform.reports.site import overview

DOCS = Path(__file__).parent
README = DOCS.parent / "README.md"
_TABLE = re.compile(r"^\| Device \|.*(\n\|.*)+", re.MULTILINE)


def readme() -> str:
    """The README, with the table that the published results give."""
    table = overview.of_runs([files.load(path) for path in sorted(DOCS.glob("results/*.json"))])
    text, count = _TABLE.subn(lambda _: table, README.read_text("utf-8"))
    if count != 1:
        raise SystemExit(f"{README.name} has {count} tables that begin with | Device |, not one")
    return text


if __name__ == "__main__":
    README.write_text(readme(), encoding="utf-8")
