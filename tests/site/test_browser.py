"""The site in headless Chromium, opened from disk."""

import shlex

import pytest
from playwright.sync_api import expect

from tests.running import ROOT, xconform
from tests.site.pages import EPYC, H200, PHONE, built, copied, findings
from tests.site.samples import (
    case,
    device,
    finding,
    found,
    hostile,
    passes,
    published,
    run,
    runtime,
)
from xconform.reports.model import files
from xconform.reports.model.results import KernelRecord


def timing(side, tflops, **more):
    return {"m": side, "n": side, "k": side, "tflops": tflops, **more}


def gain(value):
    series = {"throughput": [timing(512, 40.0, against="plain", ratio=value)]}
    return case("performance.fast-path", measurements={"fast path gain": value}, series=series)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    told = {"message": "row 256 is wrong", "repeat": "xconform run --case=tails"}
    series = {
        "error against K": [{"k": k, "error": 1e-6 * k, "bound": 1e-4 * k} for k in (16, 64, 256)],
        "throughput": [timing(256, 10.0), timing(1024, 80.0)],
        "libraries": [{"name": "libblas.so", "bytes": 3 * 2**29}],
    }
    tails = case("gemm.shape.tails", "fail", known="Bug 7", problems=58, failed=[4], **told)
    cases = [
        *passes(dtype="f32"),
        *passes(dtype="bf16"),
        *passes(kernel="triton"),
        tails,
        also := case("gemm.shape.tails", "fail", dtype="i8", known="Bug 7"),
        odd := case("gemm.shape.tails", "fail", dtype="bf16", message="the gap was overwritten"),
        case("gemm.plain", "unsupported", dtype="e5m2"),
        case("gemm.plain", "crash", kernel="triton"),
        case("tolerance.normwise", measurements={"accumulator bits": 11}, series=series),
        gain(8.0),
    ]
    upstream = {"title": "Bug 7", "link": "https://bugs.test/7", "upstream": True}
    upstream |= {
        "when": ["M is odd"],
        "reproducer": "python -m witness bug-7",
        "script": "assert 1 < 2",
    }
    own = {"when": ["K >= 256", "K <= 4096", "M % 16 = 1"], "problem": "mm 17x1x256"}
    findings = [
        finding([tails, also], "bug-7", problem="mm 257x2x2", **upstream, **told),
        finding([odd], "strided", "edge", "out of bounds", reproducer="my scripts/a.py", **own),
    ]
    native = KernelRecord(arithmetic={"f16": {"accumulator_bits": 24}})
    on = device(kernels=device().kernels | {"native": native}, versions={"torch": "2.13"})
    before = run(on=device(versions={"torch": "2.12"}), date="2026-02-01")
    runs = [found(cases, *findings, on=on), before]
    runs += [
        run([gain(g)], device(name=f"Chip {n}", kind="integrated")) for n, g in [("B", 2), ("C", 3)]
    ]
    addresses = {"site_url": "https://site.test/gemm/", "send_to": "https://site.test/new"}
    addresses["project_url"] = "https://site.test/xconform"
    return built(tmp_path_factory.mktemp("site"), runs, **addresses)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """The first release's results, beside a runtime with many kernels and dtypes."""
    return built(tmp_path_factory.mktemp("wide"), [*published(), runtime()])


def rows(page):
    return page.locator("#grid tbody th")


def test_the_first_screen_says_what_this_is_and_answers(page, site):
    page.goto(site)
    expect(page.get_by_text("xconform is a test suite")).to_be_in_viewport()
    expect(page.get_by_text("read the row marked PyTorch")).to_be_in_viewport()
    row = page.locator("#answers tr", has_text="Chip A")
    expect(row.locator("th")).to_contain_text(
        "PyTorch cuda driver 1.0 · Linux torch 2.13 · 2026-03"
    )
    expect(row.locator(".tile")).to_have_text(
        [
            "✓f323 checks○not timed",
            "✕f1658 inputs✓speed ok",
            "!bf163 checks○not timed",
            "✕i81 check○not timed",
            "?speed1 check",
        ]
    )
    expect(row.locator(".ordinary li")).to_have_text(
        "f16, i8 Bug 7 When: M is odd · at least 2 of 58 inputs failed"
    )
    expect(row.locator(".edge summary")).to_have_text("1 finding, in bf16")
    expect(row.locator(".edge summary")).to_be_in_viewport()
    row.get_by_role("link", name="f16: Gives wrong answers").click()
    page.locator(":target").get_by_role("link", name="1 fail, 2 pass").click()
    expect(page.locator("[name=dtype]")).to_have_value("f16")
    expect(page.locator("#count")).to_contain_text("on 1 device")


def test_each_kind_of_answer_has_its_own_sign_and_colour(page, site):
    page.goto(site)
    look = "chip => [chip.textContent[0], getComputedStyle(chip).backgroundColor]"
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        looks = page.locator(".key .chip").evaluate_all(f"chips => chips.map({look})")
        assert [len(set(part)) for part in zip(*looks, strict=True)] == [8, 8]
        red = page.evaluate("+getComputedStyle(document.body).backgroundColor.match(/\\d+/)")
        assert (red < 50) == (scheme == "dark")


def test_an_untested_backend_says_how_to_add_it(page, site):
    page.goto(site)
    row = page.locator("#answers tr", has_text="Vulkan device")
    row.locator("summary").press("Enter")
    expect(row.locator("pre")).to_contain_text(["pip install '.[vulkan]'", "run --device=vulkan"])
    links = row.get_by_role("link").evaluate_all("links => links.map(link => link.href)")
    assert links == ["https://site.test/xconform", "https://site.test/new"]
    expect(page.locator("footer a").first).to_have_attribute("href", links[0])
    assert copied(page, "the command") == "pip install '.[vulkan]'"


def test_a_finding_has_a_page(page, site):
    page.goto(site)
    page.locator("#answers").get_by_role("link", name="Bug 7").click()
    story = ["torch 2.13", "A model can meet", "M is odd", "mm 257x2x2", "not say which sizes"]
    expect(page.locator(".story dd")).to_contain_text([*story, "https://bugs.test/7"])
    expect(page.locator("#devices summary")).to_contain_text("Chip A, PyTorch cuda ✕f16 ✕i8")
    assert copied(page, "the script") == "assert 1 < 2"
    report = copied(page, "the bug report")
    for part in ("### Bug 7", "mm 257x2x2", "row 256 is wrong", "torch 2.13", "assert 1 < 2"):
        assert part in report
    home = "[xconform](https://site.test/xconform): https://site.test/gemm/findings/bug-7.html"
    assert report.endswith(home)
    page.locator("#devices summary").click()
    page.get_by_role("link", name="gemm.shape.tails").first.click()
    expect(page.get_by_role("dialog")).to_contain_text("1 of 58 inputs wrong")


def test_a_finding_is_plotted_where_it_lies(page, site):
    page.goto(site.replace("index", "findings/strided"))
    assert copied(page, "the reproducer") == "python 'my scripts/a.py'"

    def ends(selector):
        box = page.locator(selector).bounding_box()
        return box["x"], box["x"] + box["width"]

    ticks = [sum(ends(f"#region .tick:text-is('{size}')")) / 2 for size in (256, 4096)]
    assert ends("[data-size=K] rect") == pytest.approx(ticks, abs=4)
    assert sum(ends("[data-size=K] circle")) / 2 == pytest.approx(ticks[0], abs=2)
    expect(page.locator("[data-size=M] rect")).to_have_attribute("fill", "url(#some)")


def test_search_covers_findings_dtypes_and_messages(page, site):
    page.goto(site)
    for words, titles, checks in [
        ("bug 7", ["Bug 7"], ["gemm.shape.tails"]),
        ("OVERWRITTEN gap", ["Title of strided"], ["gemm.shape.tails"]),
        ("i8", ["Bug 7"], ["gemm.shape.tails"]),
        ("f16 overwritten", [], []),
        ("l2 ERROR", [], ["tolerance.normwise"]),
    ]:
        page.fill("[name=q]", words)
        page.wait_for_function("loaded.has('assets/search.js')")
        for shown, texts in ((findings(page), titles), (rows(page), checks)):
            expect(shown).to_have_count(len(texts))
            expect(shown).to_contain_text(texts)


def test_filters_narrow_the_page_and_header_links_keep_them(page, site):
    page.goto(site)
    expect(rows(page)).to_have_count(4)
    page.select_option("[name=show]", "failures")
    expect(rows(page)).to_contain_text(["gemm.shape.tails", "gemm.plain"])
    page.select_option("[name=kernel]", "native")
    page.locator(".top").get_by_role("link", name="Checks").click()
    expect(page.locator("#grid")).to_be_in_viewport()
    page.reload()
    expect(rows(page)).to_have_text(["gemm.shape.tailsChip A, PyTorch cuda · native"])
    expect(findings(page)).to_have_count(2)
    page.select_option("[name=dtype]", "f32")
    expect(page.locator("#count")).to_have_text("No check matches.")


def test_a_cell_opens_and_can_be_shared(page, site):
    page.goto(site)
    page.get_by_label("gemm.shape.tails, Chip A, PyTorch cuda, native, 3 fail, 1 pass").press(
        "Enter"
    )
    cell = page.get_by_role("dialog")
    expect(cell).to_be_visible()
    page.reload()
    for text in ("Sizes beside the edges", "row 256 is wrong", "Bug 7"):
        expect(cell).to_contain_text(text)
    expect(cell.locator("h3")).to_contain_text(["f16✕known failure", "bf16!fail", "f32✓pass"])
    assert copied(page, "the repeat command") == "xconform run --case=tails"
    expect(cell).to_contain_text("It needs the xconform that wrote these results")
    page.keyboard.press("Escape")
    expect(page).to_have_url(site + "#at=matrix")
    page.get_by_label("gemm.plain, Chip A, PyTorch cuda, triton, 1 fail").click()
    expect(cell).to_contain_text("reference kernel")
    page.go_back()
    expect(cell).to_be_hidden()
    page.go_forward()
    cell.get_by_role("link", name="Chip A").click()
    expect(page.locator("h1")).to_have_text("Chip A, PyTorch cuda")


def test_what_the_address_asks_for_in_vain_is_said(page, site):
    page.goto(site + "#dtype=bf61&cell=gone&rows=-9&devices=99&show=constructor&colour=red&a=old")
    said = ["dtype “bf61”", "rows “-9”", "show “constructor”", "colour “red”", "row “old”"]
    said.append("cell “gone”")
    expect(page.get_by_role("alert").locator("span")).to_contain_text(said)
    expect(page.get_by_role("alert")).to_be_in_viewport()
    expect(rows(page)).to_have_count(4)
    page.select_option("[name=dtype]", "f16")
    expect(page.get_by_role("alert")).to_be_empty()


@pytest.mark.slow
def test_two_versions_and_two_devices_can_be_compared(page, site):
    page.goto(site)
    page.locator("#answers").get_by_role("link", name="Chip A").click()
    page.get_by_role("link", name="compare with others").click()
    page.select_option("#add", label="Chip A, PyTorch cuda · torch 2.12 · as of 2026-02-01")
    page.reload()
    expect(page.locator("#differences tbody tr")).to_contain_text(
        [
            "f16✕Gives wrong answers in ordinary use.✓Passes 3 checks.",
            "Bug 7✕Wrong or fails f16 i8not seen",
            "torch2.132.12",
            "gemm.shape.tails f16✕known failure✓pass",
        ]
    )
    expect(page.locator("#differences")).to_be_in_viewport()
    expect(page.locator("#differences")).not_to_contain_text("normwise")
    page.select_option("#add", label="Chip B, cuda")
    for left in (2, 1):
        page.get_by_label("Remove Chip A").first.click()
        expect(page.locator("#chosen a")).to_have_count(left)
    page.select_option("#add", label="Chip C, cuda")
    expect(page.locator("#differences > details:not(#shapes) tbody tr")).to_have_text(
        ["deviceChip BChip C"]
    )


@pytest.mark.slow
def test_devices_group_by_class(page, site):
    page.goto(site)
    page.select_option("[name=group]", "class")
    groups = ["discrete 1 device", "integrated 2 devices"]
    expect(page.locator("#answers .group")).to_have_text(groups)
    expect(page.locator("#gains .group")).to_contain_text(["f16 gain 8", "f16 gain 2.5"])


@pytest.mark.slow
def test_many_devices_and_findings_come_a_page_at_a_time(page, tmp_path):
    cases = [case(f"gemm.rule-{n}", "fail") for n in range(22)]
    page.goto(built(tmp_path, [run(cases, device(name=f"Chip {n}")) for n in range(8)]))
    page.locator("#pages").get_by_role("link", name="next").click()
    expect(page.locator("#grid thead a")).to_have_text(["Chip 6", "Chip 7"])
    page.locator("#finding-pages").get_by_role("link", name="next").click()
    expect(findings(page)).to_contain_text(["gemm.rule-20", "gemm.rule-21"])


def test_a_devices_page_has_its_causes_figures_and_badges(page, site):
    page.goto(site)
    race = ["f16", "512x512x512", "native", "40", "plain", "5", "8\N{MULTIPLICATION SIGN}"]
    expect(page.locator("#gains tr", has_text="Chip A").locator("td")).to_contain_text(race)
    page.locator("#answers").get_by_role("link", name="Chip A").click()
    expect(page.locator("#findings").get_by_text("Bug 7")).to_have_count(1)
    expect(page.locator("#other")).to_contain_text("triton fails gemm.plain")
    expect(page.locator("#arithmetic .ordinary")).to_have_text("✕11 / 24")
    expect(page.locator("#libraries tr")).to_contain_text("libblas.so1.50 GiB")
    expect(page.locator("#races td")).to_have_text(race)
    expect(page.locator(".bars th")).to_have_text(["256x256x256", "512x512x512", "1024x1024x1024"])
    widths = [bar.bounding_box()["width"] for bar in page.locator(".bars .bar").all()]
    assert [width / widths[0] for width in widths] == pytest.approx([1, 4, 8], rel=0.02)
    heights = "lines => lines.map(line => [...line.points].map(point => point.y))"
    bound, error = page.locator("#error g polyline").evaluate_all(heights)
    assert error[0] > error[1] > error[2] > bound[0] > bound[1] > bound[2]
    page.wait_for_load_state()
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 5
    home, name = "https://site.test/gemm", page.url.rpartition("/")[2].removesuffix(".html")
    markdown = f"[![xconform f16]({home}/badges/{name}.f16.svg)]({home}/devices/{name}.html#f16)"
    assert copied(page, "the badge for f16") == markdown


@pytest.mark.slow
def test_a_full_run_followed_by_a_quick_one(page, wide):
    page.goto(wide.replace("index", f"devices/{H200}"))
    expect(page.locator("#history summary").first).to_be_visible()
    for untrue in ("Fixed", "Newly failing", "No longer checked", "chapter is left out"):
        expect(page.locator("main")).not_to_contain_text(untrue)
    expect(page.locator(".facts")).to_contain_text("Levelfull; quick for performance")
    expect(page.locator("#findings")).to_contain_text("raises on an out= of stride 0")
    expect(
        page.get_by_alt_text("f64 on NVIDIA H200 (cuda): may be wrong or fail in ordinary use")
    ).to_be_visible()
    expect(page.locator("main .edge")).to_have_count(0)


def test_the_first_releases_links_to_cells_still_open(page, wide):
    page.goto(f"{wide}#dtype=i8&show=failures&cell=gemm.shape.aligned&on={H200}&with=native")
    expect(page.locator("#cell article")).to_contain_text("4 of 32 inputs failed")
    expect(page.locator("#unknown")).to_be_empty()


def test_many_kernels_fold_into_a_column(page, wide):
    page.goto(wide)
    expect(page.locator("#answers th a")).to_contain_text(["Chip R", "lavapipe 22", "lavapipe 26"])
    expect(page.locator("#grid thead [scope=col]")).to_have_count(6)
    page.locator("#grid").get_by_role("link", name="Grouped products").first.click()
    page.get_by_label("gemm.grouped.a, Chip R, ONNX Runtime, 5 kernels, 1 fail, 64 pass").click()
    expect(page.locator("#cell h3").first).to_contain_text("provider-2 mxfp4✕fail")
    page.keyboard.press("Escape")
    page.get_by_role("link", name="5 kernels", exact=True).click()
    expect(page.locator("#grid thead [scope=col]")).to_have_count(5)


@pytest.mark.slow
def test_a_focused_cell_is_never_under_the_sticky_column_or_row(page, wide):
    page.set_viewport_size(PHONE)
    page.goto(wide + "#q=gemm.shape")
    page.wait_for_function("loaded.has('assets/search.js')")
    page.locator("#grid td a").last.focus()
    clear = """() => {
        const box = document.activeElement.getBoundingClientRect();
        const corner = document.querySelector("#grid .corner").getBoundingClientRect();
        return box.left >= corner.right && box.top >= corner.bottom;
    }"""
    for _ in range(20):
        page.keyboard.press("Shift+Tab")
        assert page.evaluate(clear)


def test_no_page_scrolls_sideways(page, last_release):
    def check():
        for width in (360, 1280):
            page.set_viewport_size({"width": width, "height": 740})
            assert page.evaluate("document.documentElement.scrollWidth") <= width

    page.goto(f"{last_release}#a={H200}&b={EPYC}&compare=vulkan-nvidia-h200-e6deed")
    expect(page.locator("#differences table").first).to_be_visible()
    check()
    for name in (f"devices/{H200}", "findings/cublas-split-k-tail"):
        page.goto(last_release.replace("index", name))
        check()


def test_hostile_text_stays_text(page, tmp_path):
    def inspect():
        expect(page.locator("main")).to_contain_text("<img src=x onerror=alert(1)>")
        expect(page.locator("img[onerror], script:not([src], #index)")).to_have_count(0)
        schemes = page.evaluate("[...document.links].map(link => link.protocol)")
        assert set(schemes) <= {"file:", "https:"}

    page.goto(built(tmp_path, [*hostile(), run()]))
    page.select_option("[name=group]", "label")
    page.select_option("[name=show]", "failures")
    page.select_option("#add", index=1)
    page.select_option("#add", index=2)
    expect(page.locator("#differences")).to_contain_text("</script>")
    expect(page.locator("#grid td a")).to_have_count(4)
    for link in page.locator("#grid td a").all():
        link.click()
        expect(page.locator("#cell article")).to_have_count(1)
        inspect()
        page.get_by_role("button", name="Close").click()
    pages = [*tmp_path.glob("findings/*"), *tmp_path.glob("devices/script*.html")]
    assert len(pages) == 5
    for path in pages:
        page.goto(path.as_uri())
        inspect()


@pytest.mark.slow
def test_a_copied_repeat_command_reproduces_its_failure_and_clears_it_once_fixed(page, tmp_path):
    def suite(words, name):
        done = xconform(*words, "-n0", f"--results={name}", cwd=tmp_path)
        return done.returncode, files.load(tmp_path / name)

    def plant(name, version):
        head = f"import sys\nsys.path.insert(0, {str(ROOT)!r})\nfrom tests.gate import devices\n"
        changes = f"stand_in=False, versions=dict(board={version!r})"
        facts = f"facts = devices.replace(devices.Sound.facts, {changes})"
        (tmp_path / "my board.py").write_text(f"{head}class Board(devices.{name}): {facts}\n")

    plant("Wrong", "1.0")
    words = ["run", "--device=my board.py:Board", "--dtype=f16", "-k", "gemm.plain"]
    _, first = suite(words, "first.json")
    page.goto(built(tmp_path / "site", [first]))
    page.locator("#answers li a").click()
    program, *words = shlex.split(copied(page, "the repeat command"))
    status, again = suite(words, "again.json")
    assert (program, status) == ("xconform", 1)
    assert (4096, *first.findings[0].surveys[0].size[1:]) in first.findings[0].surveys[0].failing
    assert [one.id for one in again.findings] == [one.id for one in first.findings]
    plant("Sound", "1.1")
    page.goto(built(tmp_path / "site", [first, suite(words, "fixed.json")[1]]))
    expect(page.locator("#found")).to_have_text("Nothing fails in these results.")
