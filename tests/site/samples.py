"""Small results, made to order."""

import tarfile
from functools import cache
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from xconform.reports.model import files
from xconform.reports.model.results import (
    CaseRecord,
    Coverage,
    DeviceRecord,
    Finding,
    KernelRecord,
    Results,
    Sighting,
    Survey,
)

_REPLACED = "cuda-h200-2026-12-30.json"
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
        "throughput": [{"m": 4, "n": 4, "k": 4, "tflops": 2.0, "against": text, "call": text}],
        "layers": [{"layer": text, "m": 4, "n": 4, "k": 4, "seconds": 1, "limit": text}],
        "layers left out": [{"layer": text, "reason": text}],
    }
    measurements = {text: text, "input bits": text, "fast path gain": 2, "fast relative L2": text}
    told = {"message": text, "repeat": text, "measurements": measurements, "series": series}
    told["notes"] = [text]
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
    kernels = {
        text: KernelRecord(arithmetic={text: {text: 1}}, coverage={text: [Coverage.of(3, 8, 5)]})
    }
    names = dict.fromkeys(["id", "name", "type", "driver", "os", "kind"], text)
    on = device(**names, matrix_units=[text], versions={text: text}, details={text: text})
    on.kernels, on.untried, kernels[text].declined = kernels, text, {text: {text: text}}
    fields = {
        "label": text,
        "version": text,
        "notes": [text],
        "requirements": {f"gemm.{text}": text},
    }
    seen = Sighting(finding=f"../{text}", effect=text, problem=text, message=text, spoiled=1)
    cases.append(case("gemm.search", "fail", findings=[seen], **where))
    words = dict.fromkeys(["title", "problem", "message", "repeat", "known", "recipe"], text)
    odd = {
        "when": [text, "K = nonsense"],
        "reproducer": f"{text}.py",
        "link": "javascript:x",
        "script": f"```\n{text}",
        "reduced_from": text,
        "failing": [text],
        "passing": [text],
        "package": text,
        "surveys": [Survey(dtype=text, problem=text, size=(1, 1, 1), passing=((-1, 1, 9**20),))],
    }
    findings = [finding(cases[-1:], f"../{text}", effect=text, baselined=True, **words, **odd)]
    return [
        only(cases[:3], on, date=text, selection={text: [text]}, **fields),
        only(cases, on, findings=findings, **fields),
        only([], devices=[], date=text, **fields),
    ]


def timed(requirement="performance.throughput", status="pass", ratio=1.0, **where):
    point = {"m": 64, "n": 64, "k": 64, "tflops": 1.0, "against": "another way", "ratio": ratio}
    return case(requirement, status, series={"throughput": [point]}, **where)


def finding(cases, id="found-1", reach="ordinary", effect="wrong answer", **fields):
    usual = {"title": f"Title of {id}", "device": cases[0].device, "kernel": cases[0].kernel}
    usual |= {"cases": [one.id for one in cases], "dtypes": [one.dtype for one in cases]}
    return Finding(id=id, reach=reach, effect=effect, **usual | fields)


def found(cases, *findings, **fields):
    """A run of format 2."""
    return run(cases, format=2, findings=list(findings), **fields)


def runtime():
    """A device with many kernels, dtypes and operations."""
    kernels = {f"provider-{n}": KernelRecord() for n in range(5)}
    on = device(id="onnxruntime", type="onnxruntime", name="Chip R", kernels=kernels)
    dtypes = "f32 f16 c64 c128 w4a16 w8a16 e4m3-block mxfp8 mxfp4 nvfp4 e4m3fnuz e5m2fnuz posit8"
    ids = ["gemm.plain", "gemm.sweep", "gemm.grouped.a", "gemm.fused.a", "gemm.backward.a"]
    cases = {
        (id, kernel, dtype): case(id, "pass", kernel, dtype, on.id)
        for id, kernel, dtype in product(ids, kernels, dtypes.split())
    }
    (failing := cases["gemm.grouped.a", "provider-2", "mxfp4"]).status = "fail"
    return only(cases.values(), on, format=2, findings=[finding([failing], "lost-group")])


def published(*names):
    """The results that the first release published: those named, or all."""
    texts = _archived("14a675e")
    chosen = [f"{name}.json" for name in names] or texts
    return [msgspec.json.decode(texts[name], type=Results) for name in chosen]


@cache
def released():
    """Those of the second release, loaded as the command loads them."""
    return [_loaded(text) for name, text in _archived("9e22d2b").items() if name != _REPLACED]


def replaced():
    """An earlier run of the H200 on the same software, whose file the released one replaced."""
    return _loaded(_archived("9e22d2b")[_REPLACED])


def _loaded(text):
    with TemporaryDirectory() as folder:
        (path := Path(folder, "results.json")).write_bytes(text)
        return files.load(path)


@cache
def _archived(commit):
    with tarfile.open(Path(__file__).with_name(f"results-{commit}.tar.xz")) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}
