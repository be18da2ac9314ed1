"""FILE.py:NAME, as people really write and save it."""

import inspect

import pytest

from xconform.devices.files import LoadError, load_object, names_file

SOURCE = '''from __future__ import annotations
from dataclasses import dataclass
from os.path import join

@dataclass
class Tile:
    """Größe"""
    side: int = 7

def gemm():
    return Tile().side
'''


def saved(folder, text, name="mine.py"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("mine.py", SOURCE.encode()),
        ("mine.py", SOURCE.replace("\n", "\r\n").encode("utf-8-sig")),
        ("mine.py", f"# coding: latin-1\n{SOURCE}".encode("latin-1")),
        ("my kernels/v1.2-fast.PY", SOURCE.encode()),
        ("json.py", f"{SOURCE}import json".encode()),
    ],
    ids=["plain", "bom-crlf", "latin-1", "odd-name", "name-of-a-module"],
)
def test_a_file_loads_with_its_source(tmp_path, name, data):
    gemm = load_object(f" {saved(tmp_path, data, name)} : GEMM ")
    assert gemm() == 7
    assert inspect.getsource(gemm).startswith("def gemm():")


@pytest.mark.parametrize("text", [r"C:\work\gemm.py:run", "C:/a.py/b.py:run", r"d:\GEMM.PY"])
def test_a_drive_letter_is_part_of_the_path(text):
    assert names_file(text)
    with pytest.raises(LoadError) as raised:
        load_object(text)
    assert str(raised.value) == f"there is no file {text.removesuffix(':run')}"


def test_a_file_runs_once(tmp_path):
    file = saved(tmp_path, SOURCE)
    assert load_object(f"{file}:gemm") is load_object(f"{tmp_path}/./mine.py:gemm")


def test_each_file_gets_its_own_sibling(tmp_path):
    for version in ("old", "new"):
        saved(tmp_path, f"WHICH = {version!r}", f"{version}/tiling_helpers.py")
        file = saved(tmp_path, "from tiling_helpers import WHICH", f"{version}/gemm.py")
        assert load_object(f"{file}:WHICH") == version


def test_a_file_in_a_package_imports_relatively_and_late(tmp_path):
    saved(tmp_path, "", "their_ops/__init__.py")
    saved(tmp_path, "SIDE = 5", "their_ops/tiles.py")
    text = "from .tiles import SIDE\ndef f():\n import their_ops.tiles as t\n return SIDE * t.SIDE"
    assert load_object(f"{saved(tmp_path, text, 'their_ops/gemm.py')}:f")() == 25


@pytest.mark.parametrize(
    ("text", "name", "said"),
    [
        (SOURCE, ":other", "has no 'other'; it defines Tile, gemm$"),
        (SOURCE, "", "needs a name.*Tile, gemm$"),
        ("", ":f", "defines nothing"),
        ("\ndef f(:", ":f", r"SyntaxError: .*mine.py, line 2"),
        ("\n\nimport absent", ":f", r"No module named 'absent' \(mine.py, line 3\)"),
        ("import sys; sys.exit(0)", ":f", r"it calls sys.exit\(0\)"),
        ("raise ValueError('two\\nlines')", ":f", "ValueError: two lines"),
        (SOURCE.encode("utf-16"), ":gemm", "cannot be loaded"),
    ],
)
def test_a_fault_is_one_line(tmp_path, text, name, said):
    with pytest.raises(LoadError, match=said) as raised:
        load_object(f"{saved(tmp_path, text)}{name}")
    assert "\n" not in str(raised.value)
