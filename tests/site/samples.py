"""Small results, made to order."""

from xconform.reports.model.results import CaseRecord, DeviceRecord, KernelRecord, Results

SENTENCES = {
    "gemm.plain": "A small product is right.",
    "gemm.shape.tails": "Sizes beside the edges of tiles are right.",
    "tolerance.normwise": "The L2 error is within the bound.",
}
HOSTILE = (
    "</script></title>\"'><img src=x onerror=alert(1)><script>alert(1)</script>"
    "|`[a](javascript:alert(1)) {{ 7*7 }} &amp;\n# ../..\\\x00\u202e"
)


def case(requirement, status="pass", kernel="native", dtype="f16", device="cuda", **fields):
    id = "/".join(filter(None, [requirement, device, kernel, dtype]))
    where = {"requirement": requirement, "device": device, "kernel": kernel, "dtype": dtype}
    return CaseRecord(id=id, status=status, **where, **fields)


def passes(**where):
    return [case(requirement, **where) for requirement in SENTENCES]


def device(**fields):
    kernels = {"native": KernelRecord(), "triton": KernelRecord(origin="reference")}
    usual = {"id": "cuda", "type": "cuda", "name": "Chip A", "driver": "1.0", "kernels": kernels}
    return DeviceRecord(**{**usual, "os": "Linux", "kind": "discrete", "streams": "real", **fields})


def run(cases=None, on=None, **fields):
    """Three passes in f16, and `cases` beside them or in their place."""
    merged = {one.id: one for one in [*passes(), *(cases or [])]}
    usual = {"format": 1, "complete": True, "date": "2026-03-01T10:00:00+00:00"}
    usual |= {"requirements": SENTENCES, "devices": [on or device()], "cases": [*merged.values()]}
    return Results(**usual | fields)


def only(cases, on=None, **fields):
    results = run(on=on, **fields)
    results.cases = list(cases)
    return results


def hostile(text=HOSTILE):
    """Two runs with `text` in every string that a results file has."""
    series = {
        text: [{text: text}],
        "libraries": [{"name": text, "bytes": 5}],
        "error against K": [{"k": 4, "error": 0.1, "bound": 0.2}, {"k": text}],
        "throughput": [{"m": 4, "n": 4, "k": 4, "tflops": 2.0}],
    }
    measurements = {text: text, "input bits": text, "fast path gain": 2, "fast relative L2": text}
    told = {"message": text, "repeat": text, "measurements": measurements, "series": series}
    where = {"kernel": text, "device": text}
    cases = [
        *passes(**where),
        case(f"gemm.{text}", "fail", known=text, link="javascript:alert(1)", **where, **told),
        case(
            f"tolerance.{text}", "fail", dtype=text, link=f"https://a.test/{text}", **where, **told
        ),
        case("gemm.huge", "unsupported", message=text, **where),
        case("gemm.errors", "fail", known="a bug", link='https://a.test/"><b>)', **where),
    ]
    kernels = {text: KernelRecord(arithmetic={text: {text: 1}})}
    names = dict.fromkeys(["id", "name", "type", "driver", "os", "kind"], text)
    on = device(**names, matrix_units=[text], versions={text: text}, details={text: text})
    on.kernels = kernels
    fields = {
        "label": text,
        "version": text,
        "notes": [text],
        "requirements": {f"gemm.{text}": text},
    }
    return [
        only(cases[:3], on, date=text, selection={text: [text]}, **fields),
        only(cases, on, **fields),
        only([], devices=[], date=text, **fields),
    ]
