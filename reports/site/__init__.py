"""The report: a static site, with Markdown and badges."""

from collections.abc import Sequence
from pathlib import Path

from xconform.reports.model.results import Results
from xconform.reports.site import folder, pages
from xconform.reports.site.addresses import Addresses

__all__ = ["build"]


def build(
    runs: Sequence[Results], out: Path, site_url: str = "", send_to: str = "", project_url: str = ""
) -> None:
    """Write the site of `runs` into `out`, or raise `BadInput` if that cannot be done."""
    folder.write(pages.pages(runs, Addresses(site_url, send_to, project_url)), out)
