"""A runtime that is not there gets one line that says how to get it."""

import pytest

from xconform.devices import Unavailable, registry


@pytest.mark.parametrize("name", ["onnxruntime", "executorch", "mlx"])
def test_a_missing_package_names_its_extra(monkeypatch, name):
    monkeypatch.setattr(registry, "find_spec", lambda module: None)
    with pytest.raises(Unavailable, match=rf"^{name} is not installed: pip install '.\[{name}\]'"):
        registry.open_device(name)


def test_a_missing_library_says_how_to_get_it(monkeypatch, tmp_path):
    monkeypatch.setenv("XCONFORM_GGML", str(tmp_path))
    with pytest.raises(Unavailable, match=r"^libggml is not found: .*llama.cpp.*XCONFORM_GGML"):
        registry.open_device("ggml")
