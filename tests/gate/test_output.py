"""What `diff`, `check` and a run print."""

from tests.gate.samples import PLAIN, TAILS, case, device, results, saved
from xconform.reports.gate import judging, terminal
from xconform.reports.gate.baseline import Baseline

DTYPES = ("f64", "f32", "tf32", "f16", "bf16", "i8", "e4m3", "e5m2")


def test_diff_puts_each_change_under_its_heading(cli):
    def run(name, statuses, error, size, **fields):
        cases = [case(f"gemm.{row}/xpu/native/f16", s) for row, s in statuses.items()]
        cases.append(case("tolerance.bound/xpu/native/f16", measurements={"relative L2": error}))
        libraries = {"libraries": [{"name": "gemm.dll", "bytes": size}]}
        return saved(name, *cases, case("footprint.libraries/xpu", series=libraries), **fields)

    before = {"broken": "pass", "old": "fail", "shaky": "pass", "mended": "crash", "gone": "pass"}
    after = {"broken": "fail", "old": "fail", "shaky": "flaky", "mended": "pass"}
    old = run("old.json", before, 1e-4, 2**30)
    new = run("new.json", after, 1e-3, 3 * 2**29, devices=[device(bits=22)])
    expected = {
        "Findings that the base had too": "gemm.old",
        "Fixes": "gemm.mended",
        "Lost coverage": "gemm.gone",
        "Weakened declarations": "xpu/native/f16",
        "Grown error": "tolerance.bound",
        "Library sizes": "xpu: gemm.dll",
    }
    for words in ([], ["--markdown"]):
        status, text = cli("diff", old, new, *words)
        assert status == 1
        assert all(part in text for part in ("2 new findings", "gemm.broken", "gemm.shaky"))
        assert "was 1.00 GiB, and is now 1.50 GiB" in text
        for heading, subject in expected.items():
            assert subject in text.partition(f"{heading} (1)")[2][:99], heading


def test_three_hundred_failures_fit_a_screen_and_a_comment(cli):
    message = "title\n  {} of 4096 elements wrong, " + "long " * 60
    many = [
        case(f"gemm.r{n}/xpu/native/f16", "fail", message=message.format(n)) for n in range(300)
    ]
    saved("r.json", *many, case(TAILS, "crash"))
    lines = cli("check", "r.json")[1].splitlines()
    assert len(lines) < 30
    assert max(map(len, lines)) <= 100
    assert [line.split()[1] for line in lines if line.startswith("NEW")] == ["fail:", "crash:"]
    assert lines[-3] == "RED: 2 new findings"
    assert lines[-1] == "  xconform baseline r.json --out=baseline.toml"
    assert len(cli("check", "r.json", "--markdown")[1]) < 10_000


def test_slow_paths_of_different_rows_are_each_told(cli):
    message = "title\n  0.2 times the speed of mm 8x8x8"
    rows = (f"performance.cliff.{name}/xpu/native/f16" for name in ("batch", "vector"))
    text = cli("check", saved("r.json", *(case(id, "fail", message=message) for id in rows)))[1]
    assert text.count("times the speed") == 2


def test_one_cause_is_told_once(cli):
    cases = [case(f"stream.r{n}/xpu", "inconclusive", message="no hold") for n in range(9)]
    assert cli("check", saved("r.json", *cases))[1].count("no hold") == 1


def test_matrix_of_every_dtype_fits():
    row = "performance.a-name-of-34-letters.."
    cases = [case(f"{row}/xpu/native/{dtype}", "crash") for dtype in DTYPES]
    text = terminal.matrices(results(*cases, case("gemm.transfer/xpu/native", "timeout")))
    assert max(map(len, text.splitlines())) <= 100
    assert text.count("CRASH") == 8


def test_backends_words_stay_text(cli):
    words = "title\n  <img src=x> | [a](b) `c` @team \x1b[2J"
    saved("r.json", case(TAILS, "fail", message=words))
    assert "\x1b" not in cli("check", "r.json")[1]
    text = cli("check", "r.json", "--markdown")[1]
    assert not any(markup in text for markup in ("<img", "> |", "[a]", " `c", "@team", "\x1b"))


def test_step_summary_is_added_to(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "step.md")
    cli("check", saved("r.json"))
    cli("diff", "r.json", saved("new.json", cases=[case(PLAIN, "fail")]))
    text = (tmp_path / "step.md").read_text()
    assert text.index("xconform: green") < text.index("xconform: red")


def test_version(cli):
    status, text = cli("--version")
    assert (status, text.split()[0]) == (0, "xconform")


def test_an_idle_kernel_is_given_the_reason_of_the_case_that_tried_it():
    unlisted = [case(f"gemm.plain/xpu/mine/{x}", "unsupported") for x in ("f32", "f16", "i8")]
    tried = case("gemm.grouped.sizes/xpu/mine/bf16", "unsupported", message="too slow", seconds=30)
    run = results(*unlisted, tried, selection={"kernel": ["mine"]})
    assert judging.judge([run], Baseline()).reasons() == [
        "kernel mine was asked for and is unsupported: too slow"
    ]
