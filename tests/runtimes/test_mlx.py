"""The plugin on the real MLX."""

from importlib.util import find_spec

import numpy as np
import pytest

from tests.plugins.outcomes import Run, environment
from tests.runtimes.checks import caught, need, without
from xconform.conformance.engine.judge.exact import assert_result
from xconform.conformance.engine.run.staging import Staged
from xconform.conformance.engine.space.line import Line
from xconform.devices import Unavailable, registry

LOSES_BETA = """
import mlx.core as mx

def addmm(*operands, beta, real=mx.addmm, **options):
    return real(*operands, beta=float(beta != 0), **options)

mx.addmm = addmm
"""
AFFINE = "zero-points=minimum"
CALLS = {
    "f16 5x7x9 allocate=yes a=column-major batch=3/none call=matmul": "matmul",
    "bf16 1x7x9 allocate=yes call=vector": "matmul",
    "f32 5x7x9 allocate=yes bias=row alpha=2": "addmm",
    "complex c64 5x7x9 allocate=yes": "matmul",
    **{f"quantized w{bits}a16 5x7x64 {AFFINE}": "quantized_matmul" for bits in "234568"},
    f"quantized w3a16 5x7x64 {AFFINE} q=column-major+expanded": "quantized_matmul",
    "block-scaled mxfp4 5x7x64 a=overlapping": "quantized_matmul",
    "block-scaled mxfp8 5x7x64 b=column-major": "quantized_matmul",
    "block-scaled nvfp4 5x7x64 global-scales=no": "quantized_matmul",
    "routed f32 5x7x9 routing=top2": "gather_mm",
    "routed f32 5x7x9 routing=offsets": "gather_mm",
    f"routed w5a16 5x7x64 routing=top2 own-inputs=yes {AFFINE}": "gather_qmm",
    "routed mxfp4 5x7x64 routing=offsets": "gather_qmm",
}


@pytest.fixture(autouse=True)
def installed():
    need(find_spec("mlx"), "pip install '.[mlx]'")


def calls_of(monkeypatch, text):
    """The name, operands and keywords of each product that MLX is asked for. It must be right."""
    import mlx.core as mx

    def watch(name, real):
        def watched(*operands, **keywords):
            calls.append((name, operands, keywords))
            return real(*operands, **keywords)

        monkeypatch.setattr(mx, name, watched)

    calls, problem, device = [], Line.parse(text).product, registry.open_device("mlx")
    for name in set(CALLS.values()):
        watch(name, getattr(mx, name))
    (kernel,) = device.kernels()
    assert not kernel.refuses(problem)
    arithmetic = kernel.arithmetic(problem.dtype)
    staged = Staged(device, problem, problem.whole_numbers(np.random.default_rng(0), arithmetic))
    assert_result(arithmetic, staged, staged.run(kernel))
    return calls, staged


@pytest.mark.parametrize(("text", "function"), CALLS.items())
def test_a_problem_is_one_call(monkeypatch, text, function):
    ((name, _, keywords),), _ = calls_of(monkeypatch, text)
    assert name == function
    assert keywords.get("sorted_indices", False) == ("offsets" in text)


def test_mlx_reads_an_operand_where_it_lies(monkeypatch):
    text = "f32 5x7x9 allocate=yes a=column-major+pad4 a.offset=3"
    ((_, (a, _), _),), staged = calls_of(monkeypatch, text)
    seen, own = np.asarray(a), staged.call.a.over(staged.call.a.buffer)
    assert (seen.ctypes.data, seen.strides) == (own.ctypes.data, (4, 36))


@pytest.mark.parametrize(
    ("layout", "strides"), [("row-major", (6, 1)), ("pad4", (10, 1)), ("column-major", (1, 7))]
)
def test_packed_codes_keep_their_order_and_gaps(monkeypatch, layout, strides):
    ((_, (_, w, *_), _),), _ = calls_of(monkeypatch, f"quantized w3a16 5x7x64 {AFFINE} q={layout}")
    assert (w.shape, tuple(step // 4 for step in np.asarray(w).strides)) == ((7, 6), strides)


def test_a_planted_fault_is_caught_without_torch_and_repeated_by_mlx_alone(tmp_path):
    sound = without(tmp_path, "torch")
    (tmp_path / "sitecustomize.py").write_text(LOSES_BETA)
    words = ("--device=mlx", "-n0", "--problem=f32 3x5x7 allocate=yes bias=full beta=2")
    faulty = environment(tmp_path, tmp_path / "blocked")
    finding, said = caught(tmp_path, *words, sound=sound, faulty=faulty)
    assert (finding["effect"], "elements wrong" in said) == ("wrong answer", True)


def test_whole_numbers_fit_in_f32_where_operands_share_memory(tmp_path):
    """MLX adds up K in order, in f32, and so rounds any sum that has outgrown it."""
    expanded = "a=column-major+expanded q=column-major+expanded"
    lines = [
        f"quantized w4a16 1x47x128 {AFFINE} scale-values=tiny scales=overlapping data=18",
        f"quantized w8a16 5x3x259968 {AFFINE} {expanded} data=5349",
    ]
    words = ("--device=mlx", "-n0", *(f"--problem={line}" for line in lines))
    run = Run(tmp_path, *words, env=environment())
    assert [case["status"] for case in run.cases.values()] == ["pass", "pass"]


def test_a_mac_takes_the_gpu_or_nothing(monkeypatch):
    import mlx.core as mx

    monkeypatch.setattr("xconform.devices.runtimes.mlx._PLACES", ("gpu", "cpu"))
    monkeypatch.setattr(mx.metal, "is_available", lambda: False)
    with pytest.raises(Unavailable, match="no Metal device; mlx:1 is the CPU"):
        registry.open_device("mlx")
    with pytest.raises(Unavailable, match="there is no mlx:2, only the gpu and the cpu"):
        registry.open_device("mlx:2")
    assert registry.open_device("mlx:1").kernels()[0].name == "cpu"
    monkeypatch.setattr(mx.metal, "is_available", lambda: True)
    monkeypatch.setattr(mx, "device_info", lambda place: {"device_name": "Apple M3"})
    device = registry.open_device("mlx")
    assert (device.facts.name, device.kernels()[0].name) == ("Apple M3", "gpu")
