"""Baselines as people write, layer and update them."""

from fnmatch import fnmatchcase
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.gate.samples import PLAIN, TAILS, TIMED, case, device, saved
from xconform.reports.gate.baseline import Baseline
from xconform.reports.gate.patterns import Index


def entry(id=TAILS, more="", reason="listed"):
    return f'[[expect]]\nid = "{id}"\nreason = "{reason}"\n{more}\n'


def written(text, name="b.toml"):
    Path(name).write_text(text)
    return name


def entries(name="b.toml"):
    return Baseline.load([Path(name)]).layers[0].expect


@pytest.mark.parametrize(
    ("id", "more", "covers"),
    [
        ("gemm.shape.*/xpu/*/f16", "", True),
        ("GEMM.shape.tails", 'status = "Fail"', True),
        ("*/xpu/native", 'status = ["crash", "fail"]', True),
        ("gemm.shape", "", False),
        ("*/f32", "", False),
        (TAILS, 'status = "flaky"', False),
        (TAILS, 'chip = "arc *"\nos = "linux"', True),
        (TAILS, 'chip = "Arc"', False),
        (TAILS, 'os = "Windows"', False),
        (TAILS, 'versions = {torch = ">=2.11,<2.14", driver = "25.1"}', True),
        (TAILS, 'versions = {torch = "2.1"}', False),
        (TAILS, 'versions = {triton = ">=3"}', False),
    ],
)
def test_scope_of_an_entry(cli, id, more, covers):
    results = saved("r.json", case(TAILS, "fail"), devices=[device(driver="25.1.3")])
    assert cli("check", results, "--baseline", written(entry(id, more)))[0] == (not covers)


def test_later_layer_decides(cli):
    results = saved("r.json", case(TAILS, "fail"))
    written(entry("gemm.*"), "all.toml")
    written(entry(TAILS, 'status = "pass"'), "mine.toml")
    assert cli("check", results, "--baseline=all.toml, mine.toml")[0] == 1
    assert cli("check", results, "--baseline=mine.toml", "--baseline=all.toml")[0] == 0


def test_entry_can_demand_a_pass_or_accept_its_loss(cli):
    results = saved("r.json", case(TAILS, "unsupported"))
    assert cli("check", results, "--baseline", written(entry(TAILS, 'status = "pass"')))[0] == 1
    cli("baseline", saved("old.json", case(TAILS)), "--out", "old.toml")
    written(entry(TAILS, 'status = "unsupported"'))
    assert cli("check", results, "--baseline=old.toml,b.toml")[0] == 0


def test_entry_that_now_passes_is_pointed_out(cli):
    status, text = cli("check", saved("r.json", case(TAILS)), "--baseline", written(entry()))
    assert (status, f"{TAILS}: now passes" in text) == (0, True)


def test_slack_can_be_edited(cli):
    fast, slow = ({"speed low": s, "speed high": s + 0.01} for s in (1.0, 0.7))
    cli("baseline", saved("old.json", case(TIMED, measurements=fast)), "--out", "b.toml")
    saved("new.json", case(TIMED, measurements=slow))
    written(Path("b.toml").read_text().replace("# speed_slack = 0.1", "speed_slack = 0.4"))
    assert cli("check", "new.json", "--baseline=b.toml")[0] == 0
    assert cli("diff", "old.json", "new.json", "--speed-slack=0.4")[0] == 0


@pytest.mark.parametrize(
    ("speed", "noise", "status", "says"),
    [(0.97, 0.01, 1, "Slowdowns"), (0.995, 0.01, 0, "GREEN"), (0.85, 0.2, 0, "noise of 20%")],
)
def test_without_a_slack_the_noise_decides(cli, speed, noise, status, says):
    old, new = (
        {"speed low": 0.995 * x, "speed high": 1.005 * x, "speed noise": y}
        for x, y in ((1.0, 0.01), (speed, noise))
    )
    cli("baseline", saved("old.json", case(TIMED, measurements=old)), "--out", "b.toml")
    saved("new.json", case(TIMED, measurements=new))
    for words in (("check", "new.json", "--baseline=b.toml"), ("diff", "old.json", "new.json")):
        code, text = cli(*words)
        assert (code, says in text) == (status, True), text


def test_update_keeps_what_people_wrote(cli):
    fixed, new = "gemm.fixed/xpu/native/f16", "gemm.new/xpu/native/f16"
    old = [case(TAILS, "fail", draw="a", failed=[1]), case(fixed, "crash")]
    cli("baseline", saved("r.json", *old), "--out", "b.toml")
    text = Path("b.toml").read_text()
    text = text.replace('"it went wrong"', '"ours"  # inline\nlink = "https://example.org/1"', 1)
    text = text.replace(f'[[expect]]\nid = "{fixed}"', f'# above\n[[expect]]\nid = "{fixed}"')
    tail = '\n# why\n[[expect]]\nid = "stream.*"\nreason = """\n[[record]]\n"""\n# the end\n'
    written(text + tail)

    now = [case(TAILS, "fail", draw="a", failed=[1, 4]), case(fixed), case(new, "timeout")]
    assert cli("baseline", saved("r.json", *now), "--out", "b.toml")[0] == 0
    text = Path("b.toml").read_text()
    assert all(kept in text for kept in ('"ours"  # inline', "# above", tail))
    assert [(e.id, e.status, len(list(e.pins())), e.link) for e in entries()] == [
        (TAILS, "fail", 2, "https://example.org/1"),
        ("stream.*", "fail", 0, ""),
        (new, "timeout", 1, ""),
    ]
    assert cli("check", "r.json", "--baseline=b.toml")[0] == 0
    cli("baseline", "r.json", "--out", "b.toml")
    assert Path("b.toml").read_text() == text


def test_update_leaves_other_chips_and_unselected_cases_alone(cli):
    cli("baseline", saved("a.json", case(TAILS, "fail"), case(TIMED)), "--out", "b.toml")
    saved("other.json", case(TAILS), devices=[device(name="Arc [A770]")])
    saved("narrow.json", selection={"dtype": ["f32"]})
    assert cli("baseline", "other.json", "narrow.json", "--out", "b.toml")[0] == 0
    assert [r.passes() for r in Baseline.load([Path("b.toml")]).records] == [
        {PLAIN, TIMED},
        {PLAIN, TAILS},
    ]
    assert [e.chip for e in entries()] == ["Arc B580"]
    saved("other.json", case(TAILS, "fail"), devices=[device(name="Arc [A770]")])
    assert cli("check", "other.json", "--baseline=b.toml")[0] == 1


def test_repeated_runs_give_an_entry_for_all_they_saw(cli):
    runs = [saved(f"{status}.json", case(TAILS, status)) for status in ("fail", "pass")]
    cli("baseline", *runs, "--out", "b.toml")
    assert [e.statuses for e in entries()] == [{"fail", "flaky"}]


def test_no_entry_is_written_for_what_a_lower_layer_or_upstream_explains(cli):
    results = saved("r.json", case(TAILS, "fail"), case(TIMED, "fail", known="torch"))
    cli("baseline", results, "--out", "b.toml", "--baseline", written(entry(), "shared.toml"))
    assert entries() == []


def test_file_from_a_windows_editor(cli):
    Path("b.toml").write_bytes(("# ours\n\n" + entry()).replace("\n", "\r\n").encode("utf-8-sig"))
    results = saved("r.json", case(TAILS, "fail"))
    assert cli("check", results, "--baseline=b.toml")[0] == 0
    assert cli("baseline", results, "--out", "b.toml")[0] == 0
    data = Path("b.toml").read_bytes()
    assert data.count(b"\n") == data.count(b"\r\n")
    assert [e.reason for e in entries()] == ["listed"]


IDS = [f"{a}.{b}{n}/{b}/{a}" for a in ("a", "ab", "B") for b in ("a", "b") for n in range(40)]


@given(st.lists(st.sampled_from([*"ab1./*?", "[ab]", "[!a]", "[", "]"]), max_size=6).map("".join))
def test_index_finds_what_trying_every_id_finds(pattern):
    expected = {
        id for id in IDS if any(fnmatchcase(id.lower(), pattern + rest) for rest in ("", "/*"))
    }
    assert set(Index(IDS).matching(pattern)) == expected
