"""The compatibility matrix, as a static site with Markdown and badges."""

from collections.abc import Sequence
from pathlib import Path

from xconform.reports.model.results import Results
from xconform.reports.site import folder, pages

__all__ = ["build"]


def build(runs: Sequence[Results], out: Path) -> None:
    """Write the site of `runs` into `out`, or raise `BadInput` if that cannot be done."""
    folder.write(pages.pages(runs), out)
