"""The plugin on the real ONNX Runtime."""

import re
from importlib.util import find_spec

import pytest

from tests.plugins.outcomes import Run, environment
from tests.running import ROOT, make_case, run_case
from tests.runtimes.checks import caught, need, without
from xconform.devices import Unavailable, registry
from xconform.kernels import DType

# Every model loses the beta of its Gemm on its way into the runtime.
LOSES_BETA = """
import onnx, onnxruntime

class Session(onnxruntime.InferenceSession):
    def __init__(self, model, *rest, **options):
        model = onnx.load_from_string(model)
        for attribute in model.graph.node[-1].attribute:
            if attribute.name == "beta" and attribute.f:
                attribute.f = 1
        super().__init__(model.SerializeToString(), *rest, **options)

onnxruntime.InferenceSession = Session
"""


@pytest.fixture(autouse=True)
def installed():
    need(find_spec("onnxruntime") and find_spec("onnx"), "pip install '.[onnxruntime]'")


def test_each_operator_is_right_without_torch(tmp_path):
    cases = [
        "gemm.plain/onnxruntime/inputs/f16",
        "gemm.plain/onnxruntime/constants/i8",
        "gemm.call.linear/onnxruntime/constants/f32",
        "gemm.quantized.options/onnxruntime/inputs/w8a16",
        "gemm.quantized.options/onnxruntime/constants/w2a16",
        "gemm.quantized.options/onnxruntime/int8-compute/w4a16",
    ]
    words = ("--device=onnxruntime", "-n0", f"--case={','.join(cases)}")
    run = Run(tmp_path, *words, env=without(tmp_path, "torch"))
    assert {id: case["status"] for id, case in run.cases.items()} == dict.fromkeys(cases, "pass")


def test_a_planted_fault_is_caught_and_repeated_by_the_runtime_alone(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(LOSES_BETA)
    words = ("--device=onnxruntime", "-n0", "--case=gemm.epilogue.scalars/onnxruntime/inputs/f32")
    finding, said = caught(tmp_path, *words, sound=environment(), faulty=environment(tmp_path))
    assert (finding["effect"], "elements wrong" in said) == ("wrong answer", True)
    assert "beta" in finding["title"]


@pytest.mark.parametrize(("kernel", "constants"), [(0, []), (1, ["b"])])
def test_weights_are_inputs_or_constants(monkeypatch, kernel, constants):
    import onnx
    import onnxruntime

    device, models, real = registry.open_device("onnxruntime"), [], onnxruntime.InferenceSession
    case = make_case("gemm.plain", device, "f32", device.kernels()[kernel])
    problem = case.fit.problem({"size": (3, 5, 7)})
    case.kernel.alone.shared_session.cache_clear()
    monkeypatch.setattr(
        onnxruntime, "InferenceSession", lambda m, *a, **k: models.append(m) or real(m, *a, **k)
    )
    assert case.attempt(problem)
    assert [x.name for x in onnx.load_from_string(models[-1]).graph.initializer] == constants


def test_a_session_has_the_threads_that_a_timing_asks_for(monkeypatch):
    device, counts = registry.open_device("onnxruntime"), []
    kernel = device.kernels()[1]
    call = make_case("gemm.plain", device, "f32", kernel).fit.plain(3, 5, 7)
    call, real = call.unguarded_call(device.allocate), kernel.alone.open_session
    monkeypatch.setattr(kernel.alone, "open_session", lambda *x: counts.append(x[2]) or real(*x))
    for count in (1, 1, 3):
        with device.using_threads(count):
            kernel.launch(call)
    assert counts == [1, 3]


@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.parametrize("provider", ["AzureExecutionProvider", "CUDAExecutionProvider"])
def test_the_cpu_does_not_stand_in_for_another_provider(provider):
    """The CPU wheel has the first, which has no kernels, and lacks the second."""
    import onnxruntime

    from xconform.devices.runtimes.onnxruntime import Node

    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        pytest.skip("this is not the CPU wheel")
    assert Node("inputs", "CPUExecutionProvider").capability_for("dense", DType.F32)
    assert Node("inputs", provider).capability_for("dense", DType.F32) is None


def test_an_index_past_the_providers_names_them():
    with pytest.raises(Unavailable, match="there is no onnxruntime:99, only CPUExecutionProvider"):
        registry.open_device("onnxruntime:99")


def test_the_manuals_example_is_right():
    page, names = (ROOT / "docs" / "plugins.md").read_text("utf-8"), {}
    exec(
        next(x for x in re.findall(r"```python\n(.*?)```", page, re.S) if "class MatMul" in x),
        names,
    )
    device = registry.open_device("onnxruntime")
    assert run_case("gemm.batch.dense", device, "f32", names["MatMul"]()).status == "pass"


def test_a_provider_that_may_copy_its_operands_passes_no_fence():
    device = registry.open_device("onnxruntime")
    device.index = 1  # the wheel has no second provider
    record = run_case("gemm.fence", device)
    assert (record.status, "may copy its operands" in record.message) == ("unsupported", True)
