"""Results made by hand, and real runs on the planted devices."""

from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from tests.running import make_case, xconform
from xconform.conformance.engine.causes import WorkerState
from xconform.conformance.engine.outcome import run_case
from xconform.conformance.engine.settings import Settings
from xconform.conformance.harness.worker.planning import Target
from xconform.conformance.records import verdict_of
from xconform.reports.model import files
from xconform.reports.model.findings import gathered
from xconform.reports.model.results import FORMAT, CaseRecord, DeviceRecord, KernelRecord, Results

DEVICES = Path(__file__).parent / "devices.py"
PLAIN = "gemm.plain/xpu/native/f32"
TAILS = "gemm.shape.tails/xpu/native/f16"
TIMED = "performance.cliff/xpu/native/f16"


def case(id, status="pass", **fields):
    requirement, device, kernel, dtype, *_ = *id.split("/"), None, None
    if status != "pass":
        fields.setdefault("message", f"{requirement}\n  it went wrong")
    return CaseRecord(
        id=id,
        requirement=requirement,
        device=device,
        kernel=kernel,
        dtype=dtype,
        status=status,
        **fields,
    )


def device(id="xpu", name="Arc B580", bits=24, origin="vendor", kernel="native", **fields):
    arithmetic = {"f16": {"accumulator_bits": bits, "subnormals": True}}
    fields = {"os": "Linux x86_64", "versions": {"torch": "2.13.0+xpu"}, **fields}
    kernels = {kernel: KernelRecord(origin=origin, arithmetic=arithmetic)}
    return DeviceRecord(id=id, name=name, kernels=kernels, **fields)


def results(*cases, **fields):
    """A run in which PLAIN passes, beside `cases`."""
    fields = {"complete": True, "devices": [device()], "cases": [case(PLAIN), *cases], **fields}
    return Results(format=1, **fields)


def saved(name, *cases, **fields):
    files.save(results(*cases, **fields), Path(name))
    return name


def run(folder, planted, *words, env=None):
    """The finished process, and its results if it wrote any."""
    path = folder / "results.json"
    path.unlink(missing_ok=True)
    done = xconform(
        "run", f"--device={DEVICES}:{planted}", "--results", path, *words, cwd=folder, env=env
    )
    assert "Traceback" not in done.stdout, done.stdout
    assert "INTERNALERROR" not in done.stdout, done.stdout
    return done, files.load(path) if path.exists() else None


def searching(device, rows, seed=0, baseline=None, effort=1, dtype="f32"):
    """A run in this process, with the pins of `baseline`: its results after each row."""
    settings = Settings(seed=seed, effort=effort, pins=baseline.pins() if baseline else {})
    with closing(WorkerState()) as state:
        verdicts = []
        for done, row in enumerate(rows, 1):
            spec = make_case(row, device, dtype).spec
            verdicts.append(verdict_of(run_case(spec, settings, state=state)))
            cases = [replace(verdict.record) for verdict in verdicts]
            yield Results(
                format=FORMAT,
                complete=True,
                seed=seed,
                unselected=list(rows[done:]),
                devices=[Target(device.type, "", device, device.kernels()).record()],
                cases=cases,
                findings=gathered((one for x in verdicts for one in x.findings), cases),
            )


def searched(*args, **options):
    return list(searching(*args, **options))[-1]


def statuses(results, by="dtype"):
    return {getattr(case, by): case.status for case in results.cases}
