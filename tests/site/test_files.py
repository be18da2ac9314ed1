import json
import posixpath
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from html import unescape
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from tests.running import ROOT
from tests.site.samples import (
    HOSTILE,
    case,
    device,
    finding,
    found,
    hostile,
    only,
    passes,
    published,
    released,
    run,
    runtime,
    timed,
)
from xconform.conformance.cli import main
from xconform.reports.model.files import BadInput, save
from xconform.reports.model.results import FORMAT, KernelRecord
from xconform.reports.site import build, scripts


def contents(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text("utf-8") for path in found}


def read(folder, pattern):
    (path,) = folder.glob(pattern)
    return path.read_text("utf-8")


def badge(folder, pattern):
    return ElementTree.fromstring(read(folder / "badges", pattern))[0].text


def test_a_file_with_only_the_required_fields_renders(tmp_path):
    where = {"requirement": "gemm.plain", "device": "xpu", "dtype": "f32", "known": None}
    cases = [
        {"id": kernel, "kernel": kernel, "status": status, "message": "", **where}
        for kernel, status in [("native", "pass"), ("triton", "fail")]
    ]
    least = {"format": 1, "complete": True, "devices": [{"id": "xpu", "name": "X"}], "cases": cases}
    (tmp_path / "r.json").write_text(json.dumps(least))
    assert main(["report", str(tmp_path / "r.json"), "--out", str(tmp_path / "a" / "b")]) == 0
    assert badge(tmp_path / "a" / "b", "*.f32.svg") == "f32 on X (xpu): right on 1 check"
    matrix = read(tmp_path / "a" / "b", "matrix.md")
    assert "| gemm.plain | ✓ f32 | ✕ fail f32 |" in matrix
    assert re.search(r"Untested: .*Ascend NPU \(npu\)", matrix)
    assert "Intel GPU" not in matrix


def test_a_stand_in_leaves_its_backend_untested(tmp_path):
    build([run(on=device(stand_in=True))], tmp_path)
    assert "Untested: NVIDIA GPU (cuda)" in read(tmp_path, "matrix.md")
    assert badge(tmp_path, "*.f16.svg") == "f16 on Chip A (cuda, stand-in): untested"


def test_a_device_with_no_cases_is_untested(tmp_path):
    build([only([])], tmp_path)
    assert badge(tmp_path, "*-??????.svg") == "Chip A (cuda): untested"


def test_a_badge_carries_the_warnings_of_its_row(tmp_path):
    on = device(kind="software", kernels={"tiled": KernelRecord(origin="reference")})
    build([only(passes(kernel="tiled"), on, complete=False)], tmp_path)
    name = "Chip A (cuda, software, reference kernels)"
    assert badge(tmp_path, "*.f16.svg") == f"f16 on {name}: partly checked (incomplete run)"
    assert "reference kernels" in read(tmp_path, "index.html")


def test_hostile_text_stays_text_in_markdown(tmp_path):
    def structure(runs):
        build(runs, tmp_path)
        blocks = MarkdownIt("commonmark").enable("table").parse(read(tmp_path, "matrix.md"))
        tokens = [token for block in blocks for token in [block, *(block.children or [])]]
        return [token for token in tokens if not token.type.startswith("text")]

    tame, wild = structure(hostile("a word")), structure(hostile())
    assert [token.type for token in wild] == [token.type for token in tame]
    links = [token.attrs["href"] for token in wild if token.type == "link_open"]
    assert links == ["https://a.test/%22%3E%3Cb%3E%29"]
    assert "{{" not in read(tmp_path, "matrix.md")  # Jekyll would run it


def test_hostile_text_stays_text_in_badges(tmp_path):
    build(hostile(), tmp_path)
    trees = [ElementTree.parse(path) for path in tmp_path.glob("badges/*")]
    tags = {node.tag.rpartition("}")[2] for tree in trees for node in tree.iter()}
    assert tags == {"svg", "title", "rect", "path", "text"}
    assert "</script>" in badge(tmp_path, "*.f16.svg")


@pytest.mark.parametrize("value", [0, -1, 1e-320, 1e308, 10**30, True, "nan", "inf"])
def test_odd_figures_do_not_stop_the_build(tmp_path, value):
    point = dict.fromkeys(["m", "n", "k", "error", "bound", "tflops", "bytes", "ratio"], value)
    series = {name: [point, {}] for name in ("error against K", "throughput", "libraries")}
    measurements = dict.fromkeys(["input bits", "share of bound", "fast path gain"], value)
    build([run([case("tolerance.a", series=series, measurements=measurements)])], tmp_path)
    assert "Arithmetic, measured and declared" in read(tmp_path, "devices/*.html")


def test_the_same_results_give_the_same_bytes_in_any_order(tmp_path):
    runs = [run([case("gemm.a")]), run([case("gemm.b")], device(name="B")), run(label="x")]
    build(runs, tmp_path / "a")
    build(runs[::-1], tmp_path / "b")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_a_rebuild_removes_stale_pages_and_nothing_else(tmp_path):
    out = tmp_path / "site"
    build([run([case("gemm.a", "fail")], device(name="Old"))], out)
    shutil.copy(next(out.glob("badges/*")), out / "badges" / "mine.svg")
    for name in ("notes.md", "devices/mine.html"):
        (out / name).write_text("mine")
    mine = {name: text for name, text in contents(out).items() if "mine" in name + text[:4]}
    for folder in (out, tmp_path / "fresh"):
        build([run()], folder)
    assert len(mine) == 3
    assert contents(out) == contents(tmp_path / "fresh") | mine


def test_a_users_own_index_is_not_replaced(tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(BadInput, match=r"index\.html is in the way"):
        build([run()], tmp_path)
    assert contents(tmp_path) == {"index.html": "mine"}


@pytest.mark.parametrize("out", ["file", "file/below"])
def test_an_unwritable_folder_is_bad_input(tmp_path, out):
    (tmp_path / "file").touch()
    with pytest.raises(BadInput, match="cannot be written"):
        build([run()], tmp_path / out)


def commands(page):
    return [unescape(text) for text in re.findall(r'"command"><pre>(.*?)</pre>', page, re.S)]


def test_hostile_text_stays_text_in_a_bug_report_and_in_a_command(tmp_path):
    def structure(text):
        build(hostile(text), tmp_path)
        (page,) = (x for x in contents(tmp_path / "findings").values() if "A baseline accepts" in x)
        *_, option, report = commands(page)
        blocks = MarkdownIt("commonmark").parse(report)
        tokens = [token.type for block in blocks for token in [block, *(block.children or [])]]
        return option, [token for token in tokens if not token.startswith("text")]

    (_, tame), (option, wild) = structure("word"), structure(HOSTILE)
    assert wild == tame
    assert len(shlex.split(option)) == 1
    assert len(shlex.split(scripts.command(f"{HOSTILE}.py"))) == 2


def assert_links_lead_somewhere(folder):
    site = contents(folder)
    for name, text in site.items():
        for target in set(re.findall(r'(?:href|src)="(?!https:|data:)([^"#]+)', text)):
            assert posixpath.normpath(posixpath.join(posixpath.dirname(name), target)) in site, name


def test_the_second_releases_results_build_alone(last_release):
    folder = Path(url2pathname(urlsplit(last_release).path)).parent
    assert len(list(folder.glob("devices/*.html"))) == len(released()) == 9
    pages = {path.stem for path in folder.glob("findings/*")}
    assert pages == {one.id for results in released() for one in results.findings}
    assert_links_lead_somewhere(folder)


def test_the_readmes_table_is_that_of_the_published_results():
    script = runpy.run_path(ROOT / "docs" / "readme_table.py")
    assert script["README"].read_text("utf-8") == script["readme"](), "python docs/readme_table.py"


@pytest.mark.parametrize("beside", [False, True], ids=["alone", "beside later ones"])
def test_the_first_releases_results_keep_their_pages_and_badges(tmp_path, beside):
    newer = [runtime(), run(format=FORMAT), *released()] if beside else []
    build([*published(), *newer], tmp_path)
    site = contents(tmp_path)
    slugs = ["cpu-amd-epyc-426b4e", "cuda-nvidia-h200-c03bf5", "vulkan-nvidia-h200-e6deed"]
    slugs += [
        f"vulkan-llvmpipe-llvm-{x}" for x in ("15-0-6-256-bits-d5077c", "23-1-1-256-bits-6f20cb")
    ]
    dtypes = ["f64", "f32", "tf32", "f16", "bf16", "i8", "e4m3", "e5m2"]
    for slug in slugs:
        assert {f"badges/{slug}{x}.svg" for x in ["", *(f".{d}" for d in dtypes)]} <= site.keys()
        for anchor in [*dtypes, "streams", "speed", "history", "badges"]:
            assert f'id="{anchor}"' in site[f"devices/{slug}.html"]
    assert_links_lead_somewhere(tmp_path)


def test_badges_tell_wrong_from_slow_and_ordinary_use_from_edge_cases(tmp_path):
    cases = [case("gemm.a", "fail", dtype=dtype) for dtype in ("i8", "bf16", "f32")]
    cases.append(timed(status="fail", dtype="f64"))
    findings = [finding(cases[:1], effect="spurious error"), finding(cases[1:2], "other", "edge")]
    findings.append(finding(cases[3:], "slow-path", effect="slow"))
    cases += [*passes(dtype="bf16"), *passes(dtype="f64"), *passes(problems=4)]
    build([found(cases, *findings)], tmp_path)
    expected = {
        "i8": "raises errors in ordinary use",
        "f32": "may be wrong or fail in ordinary use",
        "f64": "slow; no wrong answer",
        "bf16": "edge cases only",
        "f16": "right on 12 inputs",
    }
    assert {x: badge(tmp_path, f"*.{x}.svg").partition(": ")[2] for x in expected} == expected
    fills = (
        re.search('rx="3" fill="(.*?)"', read(tmp_path, f"badges/*.{x}.svg")) for x in expected
    )
    assert len({fill[1] for fill in fills}) == 5
    assert "| i8 | f32 | f64 | bf16 | f64 f16 |" in read(tmp_path, "matrix.md")


@pytest.mark.parametrize(
    "option",
    [
        "--site-url=example.org",
        "--site-url=https://",
        "--site-url=https://[",
        "--site-url=https://example.org/?page",
        "--send-to=javascript:alert(1)",
        "--send-to=me at home",
        "--project-url=javascript:alert(1)",
    ],
)
def test_a_bad_address_is_one_error(tmp_path, capsys, option):
    save(run(), tmp_path / "r.json")
    assert main(["report", str(tmp_path / "r.json"), f"--out={tmp_path / 'site'}", option]) == 4
    assert capsys.readouterr().err.startswith(f"xconform: error: {option} is not ")
    assert not (tmp_path / "site").exists()


def test_a_report_needs_neither_numpy_nor_torch_nor_pytest(tmp_path):
    save(runtime(), tmp_path / "r.json")
    script = (
        "import sys; sys.modules.update(numpy=None, torch=None, pytest=None);"
        "from xconform.conformance.cli import main;"
        "sys.exit(main(['report', 'r.json', '--out=site', '--send-to=me@example.org']))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert 'href="mailto:me@example.org"' in read(tmp_path, "site/index.html")
