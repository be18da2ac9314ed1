"""What the pages tell of a finding and of the search, from files of any release."""

import html
import re

from tests.running import ROOT
from tests.site.samples import case, device, finding, run
from xconform.reports.model import files
from xconform.reports.model.results import FORMAT, Coverage, KernelRecord
from xconform.reports.site import build


def texts(folder):
    pages = (path.read_text("utf-8") for path in folder.glob("*.html"))
    return [" ".join(html.unescape(re.sub("<[^>]+>", " ", page)).split()) for page in pages]


def test_a_finding_without_a_rule_lists_inputs_that_fail_and_that_pass(tmp_path):
    cases, line = [case("gemm.shape.tails", "fail")], "f16 5x1x1 a=column-major"
    told = {"problem": line, "recipe": line, "reduced_from": "f16 257x64x33", "repeat": "xconform"}
    told |= {"when": ["no rule found"], "failing": ["f16 65x1x1"], "passing": ["f16 64x1x1"]}
    build([run(cases, format=FORMAT, findings=[finding(cases, **told)])], tmp_path)
    (page,) = texts(tmp_path / "findings")
    assert "These fail too: f16 65x1x1 These pass: f16 64x1x1" in page
    assert "These fail too: ``` f16 65x1x1 ``` These pass: ``` f16 64x1x1 ```" in page
    assert "reduced from f16 257x64x33" in page
    assert f"--problem='{line}'" in page
    assert "It needs the xconform that wrote" not in page


def test_a_device_shows_the_share_of_triggers_that_its_runs_met_together(tmp_path):
    def covering(met, **fields):
        shares = {"dense/f16": [Coverage.of(3, 4, 0b1111), Coverage.of(4, 4, met)]}
        on = device(kernels={"native": KernelRecord(coverage=shares)})
        return run(on=on, format=FORMAT, **fields)

    later = covering(0b0110, date="2026-04-01", selection={"marker": ["gemm"]})
    build([covering(0b0011), later], tmp_path)
    (page,) = texts(tmp_path / "devices")
    assert "3 conditions 4 conditions native dense/f16 100% 75%" in page


def test_an_older_files_bare_function_is_not_offered_as_a_script(tmp_path):
    cases = [case("gemm.a", "fail")]
    told = {"script": "def witness(device):\n    return True", "reproducer": "python -m a-bug cuda"}
    build([run(cases, format=2, findings=[finding(cases, upstream=True, **told)])], tmp_path)
    (page,) = texts(tmp_path / "findings")
    assert "def witness" not in page
    assert "no script that runs as copied" in page
    assert "python -m a-bug cuda" in page


def test_a_finding_of_an_earlier_release_has_its_line(tmp_path):
    build([files.load(ROOT / "tests/gate/format-2/results.json")], tmp_path)
    (page,) = (text for text in texts(tmp_path / "findings") if "M % 4 = 3" in text)
    assert "--problem='f32 3x1x1 a=column-major'" in page
    assert "It needs the xconform that wrote these results" in page
    assert "How much was searched" not in texts(tmp_path / "devices")[0]
