"""The site in headless Chromium, opened from disk."""

import pytest
from playwright.sync_api import expect

from tests.site.samples import case, device, hostile, passes, run
from xconform.reports.model.results import KernelRecord
from xconform.reports.site import build

expect.set_options(timeout=30_000)


def gain(value):
    return case("performance.fast-path", measurements={"fast path gain": value})


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    told = {"message": "row 256 is wrong", "repeat": "xconform run --case=tails"}
    series = {
        "error against K": [{"k": k, "error": 1e-6 * k, "bound": 1e-4 * k} for k in (16, 64, 256)],
        "throughput": [{"m": n, "n": n, "k": n, "tflops": n / 100} for n in (256, 1024)],
        "libraries": [{"name": "libblas.so", "bytes": 3 * 2**29}],
    }
    cases = [
        *passes(dtype="f32"),
        *passes(kernel="triton"),
        case("gemm.shape.tails", "fail", known="Bug 7", link="https://bugs.test/7", **told),
        case("gemm.plain", "crash", kernel="triton"),
        case("tolerance.normwise", measurements={"accumulator bits": 11}, series=series),
        gain(8.0),
    ]
    kernels = device().kernels | {
        "native": KernelRecord(arithmetic={"f16": {"accumulator_bits": 24}})
    }
    runs = [run(cases, device(kernels=kernels)), run(date="2026-02-01")]
    runs += [
        run([gain(g)], device(name=f"Chip {n}", kind="integrated")) for n, g in [("B", 2), ("C", 3)]
    ]
    out = tmp_path_factory.mktemp("site")
    build(runs, out)
    return (out / "index.html").as_uri()


def rows(page):
    return page.locator("#grid tbody th")


def test_the_first_screen_answers_and_leads_to_the_failure(page, site):
    page.goto(site)
    row = page.locator("#answers tr", has_text="Chip A")
    expect(row).to_contain_text("1.0")
    expect(row).to_contain_text("2026-03-01")
    expect(row.locator("[data-topic=f32]")).to_have_text("✓Yes 3 pass")
    expect(row.locator("[data-topic=f16]")).to_be_in_viewport()
    row.get_by_role("link", name="Yes, except ragged sizes").click()
    page.locator(":target").get_by_text("Bug 7").click()
    expect(page.get_by_text("xconform run --case=tails")).to_be_visible()
    page.locator(":target").get_by_role("link", name="1 known failure, 2 pass").click()
    expect(page.locator("[name=dtype]")).to_have_value("f16")
    expect(page.locator("#count")).to_contain_text("on 1 device")


def test_filters_narrow_the_matrix_and_can_be_shared(page, site):
    page.goto(site)
    expect(rows(page)).to_have_count(4)
    page.select_option("[name=show]", "failures")
    expect(rows(page)).to_contain_text(["gemm.plain", "gemm.shape.tails"])
    page.select_option("[name=kernel]", "native")
    expect(rows(page)).to_have_count(1)
    page.reload()
    expect(rows(page)).to_have_text(["gemm.shape.tailsSizes beside the edges of tiles are right."])
    page.select_option("[name=dtype]", "f32")
    expect(page.locator("#count")).to_have_text("No case matches.")
    page.goto(site)
    page.fill("[name=q]", "l2 ERROR")
    expect(page.locator("#count")).to_have_text("1 of 4 requirements, on 3 devices")


def test_a_cell_opens_and_can_be_shared(page, site):
    page.goto(site)
    page.get_by_label("gemm.shape.tails, Chip A native, known failure").press("Enter")
    cell = page.get_by_role("dialog")
    expect(cell).to_be_visible()
    page.reload()
    for text in ("Sizes beside the edges", "row 256 is wrong", "Bug 7", "run --case=tails"):
        expect(cell).to_contain_text(text)
    expect(cell.locator("h3")).to_contain_text(["f16!known failure", "f32✓pass"])
    expect(cell.locator("[href='https://bugs.test/7']")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page).to_have_url(site + "#")
    page.get_by_label("gemm.plain, Chip A triton, crash").click()
    expect(cell).to_contain_text("reference kernel")
    page.go_back()
    expect(cell).to_be_hidden()
    page.go_forward()
    cell.get_by_role("link", name="Chip A").click()
    expect(page.locator("h1")).to_have_text("Chip A")


def test_an_outdated_link_shows_the_page(page, site):
    page.goto(site + "#cell=gone&on=gone&rows=-9&devices=99&show=constructor&group=__proto__")
    expect(rows(page)).to_have_count(4)


def test_devices_group_by_class(page, site):
    page.goto(site)
    page.select_option("[name=group]", "class")
    groups = ["discrete 1 device", "integrated 2 devices"]
    expect(page.locator("#answers .group")).to_have_text(groups)
    expect(page.locator("#gains .group")).to_contain_text(["f16 gain 8", "f16 gain 2.5"])


def test_many_devices_come_a_page_at_a_time(page, tmp_path):
    build([run(on=device(name=f"Chip {n}")) for n in range(10)], tmp_path)
    page.goto((tmp_path / "index.html").as_uri())
    page.get_by_role("link", name="next").click()
    expect(page.locator("#grid thead a")).to_have_text(["Chip 8", "Chip 9"])


def test_a_devices_page_has_its_figures(page, site):
    page.goto(site)
    page.locator("#answers").get_by_role("link", name="Chip A").click()
    expect(page.locator("#arithmetic .fail")).to_have_text("✕11 / 24")
    expect(page.locator("#libraries tr")).to_contain_text("libblas.so1.50 GiB")
    expect(page.locator("#history")).to_contain_text("gemm.shape.tails/native/f16: pass → fail")
    expect(page.locator("#other")).to_contain_text("gemm.plain triton f16")
    expect(page.locator("#throughput figure")).to_have_count(1)
    heights = "lines => lines.map(line => [...line.points].map(point => point.y))"
    bound, error = page.locator("#error g polyline").evaluate_all(heights)
    assert error[0] > error[1] > error[2] > bound[0] > bound[1] > bound[2]
    page.wait_for_load_state()
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 9


def test_hostile_text_stays_text(page, tmp_path):
    def inspect():
        expect(page.locator("main")).to_contain_text("<img src=x onerror=alert(1)>")
        expect(page.locator("img[onerror], script:not([src], #index)")).to_have_count(0)
        schemes = page.evaluate("[...document.links].map(link => link.protocol)")
        assert set(schemes) <= {"file:", "https:"}

    build([*hostile(), run()], tmp_path)
    page.goto((tmp_path / "index.html").as_uri())
    page.select_option("[name=group]", "label")
    page.select_option("[name=show]", "failures")
    expect(page.locator("#grid td a")).to_have_count(3)
    for link in page.locator("#grid td a").all():
        link.click()
        expect(page.locator("#cell article")).to_have_count(1)
        inspect()
        page.get_by_role("button", name="Close").click()
    page.locator("#answers th a", has_text="</script>").click()
    expect(page.locator("h1")).to_contain_text("</script>")
    inspect()


@pytest.mark.parametrize("width", [360, 800, 1280])
def test_no_page_scrolls_sideways(page, site, width):
    page.set_viewport_size({"width": width, "height": 740})
    page.goto(site)
    for address in (site, page.locator("#answers th a").first.evaluate("link => link.href")):
        page.goto(address)
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_dark_mode_follows_the_system(page, site):
    def brightness(scheme):
        page.emulate_media(color_scheme=scheme)
        return page.evaluate("+getComputedStyle(document.body).backgroundColor.match(/\\d+/)")

    page.goto(site)
    assert brightness("dark") < 50 < 200 < brightness("light")
