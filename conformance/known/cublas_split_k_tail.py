from typing import Any

from xconform.conformance.known import KnownBug, distinct, in_dtypes, is_native, shows
from xconform.kernels import Problem
from xconform.kernels.dtypes import Array
from xconform.kernels.operation import Values
from xconform.reports.model.effects import ANYWHERE, WRONG

_TILE_BYTES, _MOST_SPLITS = 128, 256


def _kept(problem: Problem) -> range:
    """Whole tiles. Fewer terms are lost than there are splits, each of 512 or more."""
    tile, k = _TILE_BYTES // problem.dtype.itemsize, problem.k
    return range((k - 1) // tile * tile, k - min(k // 512, _MOST_SPLITS) - 1, -tile)


def trigger(problem: Problem) -> bool:
    narrow = problem.dtype.itemsize <= 2 and not problem.dtype.is_integer
    return narrow and bool(_kept(problem))


def gives(problem: Problem, values: Values) -> list[Array]:
    a, b = values["a"], values["b"]
    shorter = ({"a": a[..., :kept], "b": b[..., :kept, :]} for kept in _kept(problem))
    return [problem.reference({**values, **factors}) for factors in shorter]


def witness(device: Any) -> bool:
    """Which K it spoils depends on how many ways the GPU splits it, so many are tried."""
    import torch

    a, b = (torch.ones(size, dtype=torch.half, device=device) for size in ((8, 2**16), (2**16, 8)))
    sums, lengths = [], range(4096 + 8, 2**16, 64)
    for k in lengths:
        ends = torch.zeros_like(b[:k])
        ends[0], ends[-1] = 2, 1
        sums.append(a[:, :k].contiguous() @ ends)
    results = torch.stack(sums).flatten(1)
    if spoiled := [lengths[i] for i in results.ne(3).any(1).nonzero().flatten().tolist()]:
        print(f"8x8xK in f16 is wrong for {len(spoiled)} of these K, such as {spoiled[:5]}")
    return shows("the sums of a first term 2 and a last term 1", distinct(results), [3], [2, 3])


BUG = KnownBug(
    title="cuBLAS's split-K kernels for Hopper drop the end of K, at some sizes with a long K",
    # NVIDIA's issue 6580689, which the notes of CUDA 13.4 Update 1 list as resolved.
    link="https://docs.nvidia.com/cuda/cuda-toolkit-release-notes/index.html"
    "#cublas-release-13-4-update-1",
    package="cuda",
    backends=("cuda",),
    kernel=lambda kernel: is_native(kernel) or kernel.name == "cublaslt",
    effect=WRONG,
    context="*",
    shows=["wrong numbers", *ANYWHERE],
    when="f16, bf16 or fp8, at some sizes where K % 64 is from 1 to K / 512, or K >= 32768 "
    "(in fp8, K % 128 and 65536)",
    ordinary=True,
    trigger=trigger,
    gives=gives,
    examples=in_dtypes("f16 bf16", "{} 8x8x3585"),
    witness=witness,
)
