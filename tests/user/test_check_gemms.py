"""Judging a live model. Faults are planted beneath the watch, where a device would have them."""

import json
import re
import runpy
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from xconform.conformance import check_gemms
from xconform.devices.torch_recorder import record_gemms
from xconform.kernels import recorded

WIDTH, HIDDEN, WORDS = 64, 1088, 67


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.up, self.down = nn.Linear(WIDTH, HIDDEN), nn.Linear(HIDDEN, WIDTH)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        return x + self.down(F.gelu(self.up(x)))


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture
def model():
    """The last block has a few outputs in the thousands, as a language model has."""
    made = nn.Sequential(nn.Embedding(WORDS, WIDTH), Block(), Block(), nn.Linear(WIDTH, WORDS))
    made[2].down.weight.data[5] *= 10_000
    return made


TOKENS = torch.arange(34).view(2, 17)


def step(model):
    model.zero_grad()
    logits = model(TOKENS)
    logits.float().square().mean().backward()
    return [logits.detach(), *(parameter.grad for parameter in model.parameters())]


class Faulty(TorchDispatchMode):
    """`fault(a, b, result)` gives another result for a product, or None."""

    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if func.overloadpacket.__name__ not in ("mm", "addmm"):
            return result
        wrong = self.fault(*args[-2:], result)
        return result if wrong is None else wrong


@pytest.mark.parametrize("mode", ["f32", "bf16", "autocast"])
def test_a_sound_step_passes_and_keeps_its_results(model, mode, capsys):
    model = model.bfloat16() if mode == "bf16" else model
    with torch.autocast("cpu", enabled=mode == "autocast"):
        plain = step(model)
        with check_gemms(model) as report:
            watched = step(model)
    assert all(map(torch.equal, plain, watched))
    layers = ["3", *(f"{block}.{name}" for block in "12" for name in ("qkv", "up", "down"))]
    assert report.checked == dict.fromkeys(layers, 1) | {f"{x}, backward": 2 for x in layers}
    assert {one.place for one in report.unseen} == {"1", "2", "1, backward", "2, backward"}
    told = " ".join(capsys.readouterr().out.split())
    assert re.search(
        r"Checked 9\d\.\d% .* Could not see: .*attention.* \(\d\.\d% of the flops", told
    )


def only_in(sides, change):
    """Of the product with this K and N."""
    return lambda a, b, result: change(a, b, result) if b.shape == sides else None


def narrow_sum(a, b, result):
    parts = (x.half().float() for x in map(torch.mm, a.chunk(8, 1), b.chunk(8)))
    return result - a @ b + sum(parts)


def one_element(a, b, result):
    result[7, 11] *= 1.01
    return result


DOWN, UP, HEAD = (HIDDEN, WIDTH), (WIDTH, HIDDEN), (WIDTH, WORDS)
FORWARD = {"1.down", "2.down"}
FAULTS = {
    "saturates at 256": (only_in(DOWN, lambda a, b, y: y.clamp(-256, 256)), {"2.down"}),
    "drops the last k": (only_in(DOWN, lambda a, b, y: y - a[:, -1:] @ b[-1:]), FORWARD),
    "loses the bias": (only_in(HEAD, lambda a, b, y: a @ b), {"3"}),
    "a ragged column": (only_in(HEAD, lambda a, b, y: F.pad(y[:, :-1], (0, 1))), {"3"}),
    "one element": (only_in(HEAD, one_element), {"3"}),
    "inputs in f16": (only_in(HEAD, lambda a, b, y: y + (a.half() - a) @ b), {"3"}),
    "partial sums in f16": (only_in(DOWN, narrow_sum), FORWARD),
    "rows change places": (only_in(HEAD, lambda a, b, y: y.roll(1, 0)), {"3"}),
    "a NaN": (only_in(HEAD, lambda a, b, y: y.where(y != y[3, 3], torch.nan)), {"3"}),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_put_down_to_its_layers_and_to_no_other(model, name):
    fault, layers = FAULTS[name]
    with pytest.raises(AssertionError) as failure:  # noqa: SIM117
        with Faulty(fault), check_gemms(model, reproducers=None) as report, torch.no_grad():
            model(TOKENS)
    assert {one.place for one in report.wrong} == layers
    assert all(f"\n{layer}, product 1, addmm: f32" in str(failure.value) for layer in layers)


def test_a_wrong_gradient_names_its_layer_and_saves_a_script(model):
    fault = only_in((WORDS, WIDTH), lambda a, b, y: 2 * y)
    with pytest.raises(AssertionError, match="\n3, backward, product") as failure:  # noqa: SIM117
        with Faulty(fault), check_gemms(model):
            step(model)
    script = re.search(r"repeats it: (.*)", str(failure.value))[1]
    with Faulty(fault), pytest.raises(AssertionError, match="elements wrong"):
        runpy.run_path(script)
    runpy.run_path(script)


@torch.library.custom_op("xconform_tests::see_through_mm", mutates_args=())
def see_through_mm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return x @ weight.T


@torch.library.custom_op("xconform_tests::opaque_mm", mutates_args=())
def opaque_mm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return past_torch(x, weight)


@torch.library.custom_op("xconform_tests::mm_dequant", mutates_args=())
def mm_dequant(y: torch.Tensor) -> torch.Tensor:
    return y * 2


def with_a_misleading_name(x, weight):
    return mm_dequant(x @ weight.T)


def past_torch(x, weight):
    return torch.from_numpy(x.numpy(force=True) @ weight.numpy(force=True).T.astype(np.float32))


def in_int8(x, weight):
    step = x.abs().max() / 127
    return past_torch((x / step).round() * step, weight)


def wrongly(x, weight):
    return past_torch(x, weight).flip(-1)


class Layer(nn.Linear):
    def __init__(self, multiply):
        super().__init__(256, 48, bias=False)
        self.multiply = multiply

    def forward(self, x):
        return self.multiply(x, self.weight)


def report_of(layer, mode=torch.no_grad):
    with check_gemms(nn.ModuleDict({"it": layer})) as report, mode():
        layer(torch.randn(9, 256))
    return report


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, nullcontext])
@pytest.mark.parametrize("multiply", [F.linear, see_through_mm, with_a_misleading_name])
def test_it_sees_inside_a_librarys_operator(multiply, mode):
    report = report_of(Layer(multiply), mode)
    assert (report.checked, report.from_outside, report.unseen) == ({"it": 1}, set(), [])


@pytest.mark.parametrize(
    "multiply", [opaque_mm, past_torch, in_int8, lambda *x: F.gelu(past_torch(*x))]
)
def test_a_hidden_product_is_judged_from_outside(multiply):
    report = report_of(Layer(multiply))
    assert (report.from_outside, report.unseen) == ({"it"}, [])


def test_a_hidden_fault_is_found_from_outside_and_saved():
    with pytest.raises(AssertionError, match=r"it, product 1, a Layer .* outside") as failure:
        report_of(Layer(wrongly))
    with pytest.raises(AssertionError, match="elements wrong"):
        runpy.run_path(re.search(r"repeats it: (.*)", str(failure.value))[1])


@pytest.mark.filterwarnings("ignore")  # torch is giving these up
@pytest.mark.parametrize("is_static", [False, True])
def test_torchs_quantised_layers_pass_from_outside(is_static):
    layers = torch.ao.nn.quantized if is_static else torch.ao.nn.quantized.dynamic
    layer, x = layers.Linear(256, 48), torch.randn(9, 256)
    weight = torch.quantize_per_tensor(torch.randn(48, 256), 0.1, 0, torch.qint8)
    layer.set_weight_bias(weight, torch.randn(48))
    layer.scale, layer.zero_point = 0.1, 100  # which clamps many results
    with check_gemms() as report:
        layer(torch.quantize_per_tensor(x, 0.07, 64, torch.quint8) if is_static else x)
    assert (report.from_outside, report.unseen) == ({"Linear"}, [])


def test_a_layer_whose_weight_cannot_be_had_is_listed():
    layer = Layer(opaque_mm)
    layer.weight = nn.Parameter(torch.ones(48, 256, dtype=torch.int8), requires_grad=False)
    report = report_of(layer)
    assert not report.checked
    assert "torch.int8 (100.0% of the flops), in it" in " ".join(str(report).split())


def test_a_weight_that_torch_never_reads_is_listed():
    class Mixer(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Parameter(torch.ones(48, 256))

        def forward(self, x):
            return past_torch(x, self.table)

    ((place, what, flops),) = report_of(Mixer()).unseen
    assert (place, "parameter table" in what, flops) == ("it", True, 0)


def test_other_operators_are_checked_or_listed():
    a, b, c = torch.randn(8, 32), torch.randn(32, 16), torch.randn(8, 16)
    q = torch.randint(-128, 128, (16, 32), dtype=torch.int8)
    with check_gemms() as report:
        c.addmm_(a, b, beta=0.5)
        torch.mm(a, b, out=c)
        torch._addmm_activation(c[0], a, b, use_gelu=True)
        torch._weight_int8pack_mm(a, q, c[0].contiguous())
        torch._grouped_mm(a, torch.stack([b, -b]), torch.tensor([3, 7], dtype=torch.int32))
        a @ a[0]
        F.conv2d(torch.ones(1, 3, 8, 8), torch.ones(4, 3, 3, 3))
    assert report.checked.total() == 6
    assert [(x.what, x.flops) for x in report.unseen] == [("convolution", 2 * 4 * 36 * 27)]


def test_a_model_may_touch_the_data_of_a_parameter():
    layer = nn.Linear(3, 3)
    with check_gemms(layer) as report:
        layer.bias.data = layer.bias.data.clone()
        layer(torch.ones(2, 3))
    assert report.checked == {"Linear": 1}


def test_a_compiled_model_is_compiled_again_afterwards():
    runs = []

    def backend(graph, inputs):
        return lambda *x: runs.append(1) or graph(*x)

    model, x = torch.compile(Layer(F.linear), backend=backend, fullgraph=True), torch.ones(2, 256)
    with check_gemms(model) as report:
        model(x)
    model(x)
    assert (runs, "eager mode" in str(report)) == ([1], True)


@pytest.mark.filterwarnings("ignore")  # nested tensors are a prototype
def test_nested_tensors_and_transforms_get_through():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    encoder, x = nn.TransformerEncoder(layer, 1).eval(), torch.ones(2, 3, 16)
    with check_gemms() as report, torch.no_grad():
        encoder(x, src_key_padding_mask=torch.tensor([[False] * 3, [False, True, True]]))
    assert "that could be counted" in str(report)
    with check_gemms() as report:
        torch.func.grad(lambda x: layer.linear1(x).sum())(x)
    assert report.checked.total() == 2


def test_a_hidden_layer_counts_however_it_is_called_and_only_on_this_thread():
    layer, x = Layer(wrongly), torch.randn(9, 256)
    with pytest.raises(AssertionError, match="1 of 1 products"), check_gemms(reproducers=None):
        layer(x=x)
    with check_gemms() as report, ThreadPoolExecutor() as pool:
        pool.submit(layer, x).result()
        x @ x.T
    assert report.checked == {"outside any layer": 1}


def test_a_layer_that_adds_more_is_listed_and_not_judged():
    report = report_of(Layer(lambda x, weight: opaque_mm(x, weight) + x[:, :4] @ weight[:, :4].T))
    assert [one.what for one in report.unseen] == ["a part of what a Layer computes"]


def test_nothing_is_no_pass_and_an_error_of_the_model_gets_through():
    with pytest.raises(ValueError, match="no product"), check_gemms():
        torch.ones(3).sum()
    with pytest.raises(RuntimeError, match="cannot be multiplied"), check_gemms():
        nn.Linear(3, 3)(torch.ones(2, 4))
    with pytest.raises(TypeError, match=r"takes an nn\.Module"), check_gemms(torch.mm):
        pass


def test_a_looser_arithmetic_can_be_named(model):
    fault = Faulty(FAULTS["inputs in f16"][0])
    with fault, check_gemms(model, arithmetic={"f32": "tf32"}) as report, torch.no_grad():
        model(TOKENS)
    assert report.checked["3"] == 1


def test_a_recording_has_attention_and_what_is_inside_an_operator(tmp_path):
    q, k = torch.ones(2, 3, 5, 8, requires_grad=True), torch.ones(2, 3, 7, 8)
    with record_gemms(file := tmp_path / "model.json"):
        F.scaled_dot_product_attention(q, k, k).sum().backward()
        see_through_mm(torch.ones(4, 6), torch.ones(9, 6))
    found = [(product.batches, *product.size) for product, _ in recorded.load(file)]
    assert found == [(6, 5, 7, 8), (6, 5, 8, 7), (6, 7, 8, 5), (1, 4, 9, 6)]
    assert [x.get("calls", 1) for x in json.loads(file.read_text())["gemms"]] == [2, 2, 2, 1]


def test_a_recording_warns_of_the_rest(tmp_path):
    x = torch.ones(9, 256)
    with pytest.warns(match=r"not recorded \(50.0% of the flops\): the product of a Layer"):  # noqa: SIM117
        with record_gemms(tmp_path / "model.json"):
            Layer(past_torch)(x), Layer(F.linear)(x)
