import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.faults.footprint import OneLibrary
from tests.running import run_case
from xconform.reports.model.libraries import libraries_in, parse_size


def wheel(sizes):
    """Its index claims the sizes, and it holds no data: unpacking it would fail."""
    with zipfile.ZipFile("backend.whl", "w") as archive:
        for name, size in sizes.items():
            archive.writestr(name, b"")
            archive.getinfo(name).file_size = size
    return "backend.whl"


@pytest.mark.parametrize(
    ("size", "status", "mark"),
    [
        (10**9, 0, "1.07 GiB"),
        (1_830_000_000, 0, "warning"),
        (2**31, 1, "OVER"),
        (5 * 2**30, 1, "-3.00 GiB"),
    ],
)
def test_wheel(cli, size, status, mark):
    found, text = cli("footprint", wheel({"lib/Gemm.DLL": size, "weights.bin": 2**33}))
    assert found == status
    assert mark in next(line for line in text.splitlines() if "Gemm.DLL" in line)
    assert "weights" not in text


@pytest.mark.parametrize(("size", "status", "warns"), [(799, 0, 0), (800, 0, 1), (1001, 1, 0)])
def test_limit(cli, size, status, warns):
    found, text = cli("footprint", wheel({"a.so": size}), "--limit=1kB")
    assert (found, "warning" in text) == (status, warns)


def test_folder_counts_a_linked_library_once(tmp_path):
    (tmp_path / "lib").mkdir()
    for name in ("lib/libgemm.so.1.2", "ext.pyd", "notes.so.txt", "lib/a.dylib"):
        (tmp_path / name).write_text(name)
    (tmp_path / "lib/libgemm.so").symlink_to("libgemm.so.1.2")
    (tmp_path / "lib/gone.so").symlink_to("nothing")
    names = [library.name for library in libraries_in(tmp_path)]
    assert names == ["lib/libgemm.so.1.2", "lib/a.dylib", "ext.pyd"]


def test_sizes():
    sizes = [parse_size(text) for text in ("2GiB", "2g", " 1.5 GB", "500mb", "77")]
    assert sizes == [2**31, 2**31, 1_500_000_000, 500_000_000, 77]


@pytest.mark.parametrize(
    "words", [["cut.whl"], ["absent"], [".", "--limit=big"], [".", "--limit=0"]]
)
def test_bad_input(cli, words):
    Path("cut.whl").write_bytes(Path(wheel({"a.so": 1})).read_bytes()[:-9])
    status, text = cli("footprint", *words)
    assert (status, text.count("\n")) == (4, 1)
    assert words[-1] in text


@pytest.mark.parametrize(
    ("name", "size", "magic", "near"),
    [
        ("a.dll", 1000, b"MZ", False),
        ("a.dll", 2**31 - 1, b"MZ", True),
        ("a.so", 2**32, b"\x7fELF", True),
    ],
)
def test_chapter_records_sizes_and_passes_what_can_be_loaded(name, size, magic, near):
    with closing(OneLibrary(name, size, magic)) as device:
        record = run_case("footprint.libraries", device)
    assert record.status == "pass"
    assert record.series["libraries"] == [{"name": name, "bytes": size}]
    assert ("near the limit" in record.measurements) == near


def test_nothing_measured_is_not_green(cli, tmp_path):
    status, text = cli("footprint", tmp_path)
    assert (status, "no native library" in text) == (4, True)
