"""The addresses that the publisher of a site gives."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from xconform.reports.model.files import BadInput
from xconform.reports.site.text import markdown_target, web_link


@dataclass(frozen=True)
class Addresses:
    site: str = ""
    """Where the site will be."""
    send_to: str = ""
    """Where results are welcome: a web page or an email address."""
    project: str = ""
    """Where a reader can get xconform."""

    def __post_init__(self) -> None:
        if self.site and not (_is_page(self.site) and set("?#").isdisjoint(self.site)):
            raise BadInput(f"--site-url={self.site} is not the http or https address of a folder")
        if self.project and not _is_page(self.project):
            raise BadInput(f"--project-url={self.project} is not an http or https address")
        if self.send_to and not self.send_link:
            raise BadInput(f"--send-to={self.send_to} is not an http, https or email address")

    @property
    def send_link(self) -> str:
        if re.fullmatch(r"[\w.+-]+@[\w-]+(\.[\w-]+)+", self.send_to):
            return f"mailto:{self.send_to}"
        return self.send_to if _is_page(self.send_to) else ""

    def of(self, path: str) -> str:
        """The address of one of the site's files, fit for Markdown."""
        return markdown_target(
            f"{self.site.removesuffix('index.html').rstrip('/') or 'SITE'}/{path}"
        )


def _is_page(address: str) -> bool:
    try:
        return bool(address.isprintable() and web_link(address) and urlsplit(address).hostname)
    except ValueError:
        return False
