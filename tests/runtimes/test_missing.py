"""A runtime that is not there gets one line that says how to get it."""

import pytest

from xconform.devices import Unavailable, registry


@pytest.mark.parametrize("name", ["onnxruntime"])
def test_a_missing_package_names_its_extra(monkeypatch, name):
    monkeypatch.setattr(registry, "find_spec", lambda module: None)
    with pytest.raises(Unavailable, match=rf"^{name} is not installed: pip install '.\[{name}\]'"):
        registry.open_device(name)
