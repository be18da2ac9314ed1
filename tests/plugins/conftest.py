import sys

import pytest


@pytest.fixture(autouse=True)
def _own_import_path(monkeypatch):
    """Loading a file leaves its folder on the path."""
    monkeypatch.setattr(sys, "path", list(sys.path))
