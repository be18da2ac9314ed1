"""The Triton kernel for routed experts beside the ways that torch offers, on an NVIDIA GPU.

python benchmarks/routed.py [--profile] prints each product, and exits 1 if a target is missed.
Calls are timed by the host's clock, as a model would meet them. Each way is first checked against
the kernel, which the suite checks. What a way can do once, such as packing, is not timed.
"""

import argparse
import sys
import time
from statistics import median

import torch
import torch.nn.functional as F
from tabulate import tabulate

from xconform.devices.pytorch.tensors import view_of
from xconform.devices.registry import open_device
from xconform.kernels import DType
from xconform.kernels.arrangement import COLUMN
from xconform.kernels.operations import Routed

# Experts, top-k, N and K. The second layer of each model has its own inputs, weights and sums.
LAYERS = {
    "Mixtral 8x7B, up": (8, 2, 14336, 4096),
    "Mixtral 8x7B, down": (8, 2, 4096, 14336),
    "Qwen3 30B-A3B, up": (128, 8, 1536, 2048),
    "Qwen3 30B-A3B, down": (128, 8, 2048, 768),
}
TARGETS = {1: 1.5, 8: 1.5, 64: 1.5, 4096: 1.0}
"""By tokens: the least speed beside the best other way."""
FP8 = torch.float8_e4m3fn


def problem_of(dtype, layer, tokens):
    experts, top_k, n, k = LAYERS[layer]
    recipe = {"size": (tokens, n, k), "experts": experts, "routing": f"top{top_k}", "group": 128}
    recipe |= dict.fromkeys(("own inputs", "routing weights", "sum"), layer.endswith("down"))
    return Routed.build(dtype, {**recipe, "b": COLUMN})


def operands_of(problem):
    made = {}
    for name, (layout, dtype, *_) in problem.operands.items():
        if name == "ids":
            scores = torch.rand(problem.m, problem.experts, device="cuda")
            made[name] = scores.topk(problem.top_k).indices.int()
            continue
        flat = torch.rand(layout.span, device="cuda")
        if dtype is DType.U8:
            flat = (flat * 256).byte()
        else:
            flat = flat / 16 if "scale" in name else flat - 0.5 * (name != "gates")
            flat = flat.to({DType.E4M3: FP8, DType.F32: torch.float32}.get(dtype, torch.bfloat16))
        made[name] = flat.as_strided(layout.shape, layout.strides)
    return made


def ways(problem, x):
    """By name, a function of the rows sorted by expert, and of where each expert's end."""
    if problem.dtype is DType.W4A16:
        q, scales = x["q"], x["scales"]
        packed = [torch._convert_weight_to_int4pack(one % 16 * 16 + one // 16, 8) for one in q]
        tables = torch.stack([scales, torch.zeros_like(scales)], -1)

        def expert(e, rows):
            return torch._weight_int4pack_mm(inputs(x, "a", rows), packed[e], 128, tables[e])

        def dense(rows):
            codes = torch.stack([q & 15, q >> 4], -1).view(*q.shape[:2], -1, 128)
            weights = (codes.bfloat16() - 8) * scales.mT[..., None]
            return inputs(x, "a", rows), weights.flatten(2).mT
    else:
        b, kind = x["b"], F.ScalingType
        tables = F.pad(x["scale_b"], (0, -x["scale_b"].shape[-1] % 4))

        def expert(e, rows):  # cuBLAS takes rows in fours
            padded = F.pad(rows, (0, -len(rows) % 4)) if len(rows) % 4 else rows
            a, scale = inputs(x, "a", padded), inputs(x, "scale_a", padded).T.contiguous().T
            blocks = scale, kind.BlockWise1x128, tables[e].T, kind.BlockWise128x128
            return F.scaled_mm(a, b[e], *blocks)[: len(rows)]

        def dense(rows):
            a = inputs(x, "a", rows).bfloat16().unflatten(1, (-1, 128))
            a = a * inputs(x, "scale_a", rows).bfloat16()[..., None]
            blocks = b.mT.bfloat16().view(len(b), -1, 128, problem.k // 128, 128)
            blocks *= x["scale_b"].bfloat16()[:, :, None, :, None]
            return a.flatten(1), blocks.view(b.mT.shape).mT

    def loop(rows, ends):
        parts = enumerate(rows.tensor_split(ends[:-1].tolist()))
        return torch.cat([expert(e, own) for e, own in parts if len(own)])

    def grouped(rows, ends):
        return torch._grouped_mm(*dense(rows), ends)

    return {"a loop over the experts": loop, "dequantising for the grouped product": grouped}


def inputs(x, name, rows):
    return x[name].flatten(0, -2)[rows]


def through(way, problem, x, experts):
    ids, slots = x["ids"].flatten().sort()
    ends = torch.searchsorted(ids, experts, right=True, out_int32=True)
    results = way(slots if problem.own_inputs else slots // problem.top_k, ends)
    each = torch.empty_like(results).index_copy_(0, slots, results).view(*x["ids"].shape, -1)
    return (each * x["gates"].bfloat16()[..., None]).sum(1) if problem.summed else each


def seconds(function):
    times = []
    for _ in range(7):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(3):
            function()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / 3)
    return median(times)


def kernel_times(function):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        function()
        torch.cuda.synchronize()
    ran = [event for event in profile.events() if event.device_time]
    own = sum(event.device_time for event in ran if event.name == "routed")
    return f"routed {own:.0f} us, all else {sum(x.device_time for x in ran) - own:.0f} us"


def compare(kernel, problem, profile):
    """The kernel's seconds, and the name and the seconds of the best other way."""
    x = operands_of(problem)
    call = problem.call({name: view_of(one) for name, one in x.items()})
    ours, others = seconds(lambda: kernel.launch(call)), {}
    experts = torch.arange(problem.experts, dtype=torch.int32, device="cuda")
    for name, way in ways(problem, x).items():
        theirs = through(way, problem, x, experts).float()
        if not (theirs - x["out"]).norm() < 0.02 * theirs.norm():
            sys.exit(f"{problem}: the kernel differs from {name}")
        others[name] = seconds(lambda: through(way, problem, x, experts))  # noqa: B023
    if profile:
        print(problem.dtype, problem.size, kernel_times(lambda: kernel.launch(call)))
    return ours, *min(others.items(), key=lambda item: item[1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", action="store_true", help="list the GPU kernels of each call")
    profile, device, rows = parser.parse_args().profile, open_device("cuda"), []
    kernel = next(kernel for kernel in device.kernels() if kernel.name == "triton")
    print(device.facts.name, device.facts.driver, device.facts.versions)
    for dtype in (DType.W4A16, DType.E4M3_BLOCK):
        for layer in LAYERS:
            for tokens, target in TARGETS.items():
                ours, way, theirs = compare(kernel, problem_of(dtype, layer, tokens), profile)
                times = round(1e6 * ours), round(1e6 * theirs)
                rows.append((dtype, layer, tokens, *times, way, theirs / ours, target))
    headers = ("dtype", "layer", "tokens", "us", "torch's us", "by", "ratio", "target")
    print(tabulate(rows, headers, "github", floatfmt=".2f"))
    return any(ratio < target for *_, ratio, target in rows)


if __name__ == "__main__":
    sys.exit(main())
