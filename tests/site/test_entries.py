import re

import pytest

from tests.site.samples import HOSTILE, case, device, only, passes, run
from xconform.reports.model.results import CHAPTERS
from xconform.reports.site import overview
from xconform.reports.site.entries import sort_out

LATER = "2026-03-02T10:00:00+00:00"


def statuses(*runs):
    (entry,) = sort_out(runs)
    return {one.requirement: one.status for one in entry.cases}


@pytest.mark.parametrize("field", ["name", "driver", "os", "type"])
def test_strangers_keep_apart(field):
    assert len(sort_out([run(), run(on=device(**{field: "other"}))])) == 2


def test_labels_twins_and_stand_ins_keep_apart():
    twins = run(passes(device="cuda-2"), devices=[device(), device(id="cuda-2")], label="two")
    assert len(sort_out([run(), twins, run(on=device(stand_in=True))])) == 4


def test_no_two_rows_have_the_same_title():
    twins = run(passes(device="cuda-2"), devices=[device(), device(id="cuda-2")], label="two")
    runs = [twins, run(on=device(driver="2.0")), run(on=device(type="vulkan"))]
    assert {entry.title for entry in sort_out(runs)} == {
        "Chip A, cuda, driver 2.0",
        "Chip A, cuda, driver 1.0, two",
        "Chip A, cuda, driver 1.0, two, no. 2",
        "Chip A, Vulkan",
    }


def test_file_names_are_safe_and_unique():
    names = ["A/B", "a b", "A B", "", "..", "CON", "昇腾", "显卡", "x" * 999, "x" * 998, HOSTILE]
    runs = [run(on=device(name=name, driver=driver)) for name in names for driver in "123"]
    slugs = {entry.slug for entry in sort_out(runs)}
    assert len(slugs) == len(runs)
    assert all(re.fullmatch(r"[a-z0-9][a-z0-9-]{0,60}", slug) for slug in slugs)


def test_an_address_follows_the_newest_driver():
    (old,) = sort_out([run()])
    both = sort_out([run(on=device(driver="2.0"), date=LATER), run()])
    assert {entry.slug: entry.device.driver for entry in both}[old.slug] == "2.0"


def shards(**fields):
    return [only([one], shard=(i, 3), **fields) for i, one in enumerate(passes(), 1)]


def test_shards_merge_night_by_night():
    (entry,) = sort_out([*shards(date=LATER), *shards()])
    assert [len(one.cases) for one in entry.runs] == [3, 3]
    assert entry.marks == []


@pytest.mark.parametrize("fields", [{"date": LATER}, {"on": device(driver="2.0")}])
def test_a_missing_shard_is_not_taken_from_another_run(fields):
    found = sort_out([*shards()[:2], shards(**fields)[2]])
    assert {tuple(entry.marks) for entry in found} == {("incomplete",)}


def test_the_newest_whole_run_stands_alone():
    earlier = run([case("gemm.huge")], date="2026-03-02T11:00:00+02:00")
    assert "gemm.huge" not in statuses(run(date=LATER), earlier)


@pytest.mark.parametrize("date", [LATER, "2026-02-01"])
def test_a_run_of_one_chapter_adds_to_a_whole_run(date):
    timing = only([case("performance.peak")], selection={"marker": ["performance"]}, date=date)
    (entry,) = sort_out([run(), timing])
    assert (len(entry.cases), entry.marks) == (4, [])


def test_runs_that_share_out_the_chapters_are_whole():
    runs = [only([case(f"{name}.a")], selection={"marker": [name]}) for name in CHAPTERS]
    assert sort_out(runs)[0].marks == []
    assert sort_out(runs[1:])[0].marks == ["partial"]


def test_passes_on_older_software_are_not_carried_over():
    on = device(versions={"torch": "3"})
    newer = only([case("gemm.plain")], on, selection={"case": ["x"]}, date=LATER)
    assert len(statuses(run(on=device(versions={"torch": "2"})), newer)) == 1
    assert len(statuses(run(on=device(versions={"torch": "3", "triton": "3"})), newer)) == 3


def test_an_earlier_quick_run_adds_the_timings_that_a_full_run_on_several_workers_lacks():
    quick = run([case("performance.launch")])
    assert "performance.launch" in statuses(quick, run(level="full", date=LATER))


def test_a_quick_pass_does_not_replace_a_full_one():
    full, quick = (
        run([case("gemm.a", problems=90)], level="full"),
        run([case("gemm.a")], date=LATER),
    )
    assert sort_out([full, quick])[0].cases[-1].problems == 90


@pytest.mark.parametrize(
    ("name", "driver", "shown"),
    [
        ("llvmpipe (LLVM 15.0.6, 256 bits)", "llvmpipe Mesa 22.3.6 (LLVM 15.0.6)", "lavapipe 22"),
        ("Intel(R) Xeon(R) Gold 6248 CPU @ 2.50GHz", "AVX512", "Intel Xeon Gold 6248"),
        ("AMD EPYC 7763 64-Core Processor", "AVX2", "AMD EPYC 7763"),
    ],
)
def test_devices_have_the_names_that_people_use(name, driver, shown):
    assert sort_out([run(on=device(name=name, driver=driver))])[0].name == shown


def test_the_table_does_not_blame_new_software_for_a_failure_of_the_old():
    old = run([case("gemm.combined", "fail")], on=device(versions={"torch": "1"}))
    new = run(on=device(versions={"torch": "2"}), date=LATER)
    said = ["on earlier software" in overview.of_runs(runs) for runs in ([old], [old, new])]
    assert said == [False, True]
