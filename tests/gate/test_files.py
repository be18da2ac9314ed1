"""The file formats: what must keep opening, and what is refused."""

import json
from pathlib import Path

import msgspec
import pytest

from tests.gate.samples import PLAIN, TAILS, case, results, saved
from tests.running import ROOT
from xconform.conformance.records import encode
from xconform.reports import schema
from xconform.reports.gate.baseline import LARGEST_BASELINE
from xconform.reports.model import files
from xconform.reports.model.files import Journal, Verdict

GOOD = msgspec.json.encode(results())


def test_schema_is_current():
    assert (ROOT / "docs" / "results.schema.json").read_text("utf-8") == schema.text()


@pytest.mark.parametrize(
    ("data", "says"),
    [
        (GOOD[:-20], "truncated"),
        (b"", "truncated"),
        (b"[1]", "Expected `object`"),
        (b'{"name": "left-pad"}', "`format` must be from 1 to 3"),
        (b'{"format": 4, "cases": {}}', "newer than format 3"),
        (b"\x89PNG\xff", "not UTF-8"),
        (b'{"format": 1, "x": ' + b"[" * 10**6, "nested too deeply"),
        (GOOD.replace(b'"pass"', b'"ok"'), "$.cases[0].status"),
        (GOOD.replace(b'"kernels"', b'"kernals"'), "did you mean 'kernels'"),
        (GOOD.replace(b'"shard":null', b'"shard":[5,2]'), "`shard`"),
        (msgspec.json.encode(results(case(PLAIN))), "2 times"),
        (msgspec.json.encode(results(case("gemm.plain/npu"))), "not among its devices"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_results_get_one_line(cli, data, says):
    Path("bad.json").write_bytes(data)
    for words in (["check"], ["diff", saved("r.json")], ["baseline", "--out=b.toml"]):
        status, text = cli(*words, "bad.json")
        assert (status, text.count("\n")) == (4, 1)
        assert "bad.json" in text
        assert says in text


ENTRY = '[[expect]]\nid = "gemm.*"\nreason = "listed"\n'


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (ENTRY[:-4], "Unterminated"),
        ("", "it is empty"),
        ('[project]\nname = "x"', "unknown field `project`"),
        ("format = 4", "newer than format 3"),
        (ENTRY + 'problems = "all"', "has a key of the wrong type"),
        (ENTRY + 'seen_in = "gemm.plain"\nrecipe = "{}"', "is not a problem"),
        (ENTRY + 'effect = "slow"\nwhen = ["K >= many"]', "is not a condition"),
        ("expect = [1]", "has a key of the wrong type"),
        (ENTRY + 'stauts = "crash"', "unknown field `stauts`"),
        (ENTRY + 'status = "xfail"', "'xfail' is not among"),
        (ENTRY + 'versions = {torch = "new"}', "'new'"),
        ('[[expect]]\nid = "gemm.*"', "needs a reason"),
        ("x = " + "[" * 10**5, "nested too deeply"),
        ("x" + ".x" * 10**5 + " = 1", "dotted key on line 1"),
    ],
    ids=lambda value: value[-20:],
)
def test_bad_baseline_gets_one_line_and_is_not_overwritten(cli, text, says):
    Path("bad.toml").write_text(text)
    for words in (["check", "--baseline"], *[["baseline", "--out"]] * bool(text)):
        status, told = cli(*words, "bad.toml", saved("r.json"))
        assert (status, told.count("\n")) == (4, 1)
        assert "bad.toml" in told
        assert says in told
    assert Path("bad.toml").read_text() == text


def test_oversized_files_are_refused(cli):
    for name, limit in (("big.json", files.LARGEST_RESULTS), ("big.toml", LARGEST_BASELINE)):
        with open(name, "wb") as file:
            file.truncate(limit + 1)
    assert "big.json is larger than the limit" in cli("check", "big.json")[1]
    assert "big.toml is larger" in cli("check", saved("r.json"), "--baseline=big.toml")[1]


def test_results_open_with_a_bom_and_with_keys_of_a_later_version(tmp_path):
    text = json.dumps({**json.loads(GOOD), "power draw": 3}, indent=1).replace("\n", "\r\n")
    (tmp_path / "r.json").write_bytes(text.encode("utf-8-sig"))
    assert files.load(tmp_path / "r.json") == results()


def test_journal_opens_with_its_last_line_cut_off(tmp_path):
    path = tmp_path / "r.json"
    files.save(results(), path)
    planned = [case(id, "not-run") for id in (PLAIN, TAILS)]
    journal = Journal(results(cases=planned, complete=False), path)
    journal.add(Verdict(case(PLAIN), {"input_bits": 24}))
    journal.add(Verdict(case(TAILS)))
    journal.path.write_bytes(journal.path.read_bytes()[:-9])
    for loaded in (files.load(path), files.load(journal.path)):
        assert [case.status for case in loaded.cases] == ["pass", "not-run"]
        assert loaded.devices[0].kernels["native"].arithmetic["f32"] == {"input_bits": 24}
        assert not loaded.complete


def test_write_that_fails_leaves_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    files.write(path := tmp_path / "r.json", b"old")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(files.BadInput, match="No space left"):
        files.write(path, b"new")
    assert [(file, file.read_bytes()) for file in tmp_path.iterdir()] == [(path, b"old")]


def test_measurement_of_nan_survives():
    sent = encode(Verdict(case(PLAIN, measurements={"relative L2": float("nan")})))
    assert msgspec.json.decode(sent, type=Verdict).record.measurements == {"relative L2": "nan"}


def test_a_tilde_that_names_no_user_is_part_of_the_name(cli):
    status, text = cli("check", "~no-such-user.json")
    assert (status, "~no-such-user.json" in text) == (4, True)
