"""The smallest Triton kernel, which needs only what every kernel needs. This imports Triton."""

import torch
import triton
import triton.language as tl


def store_one(out: tl.tensor) -> None:
    tl.store(out, 1.0)


def run(place: torch.device) -> None:
    with getattr(torch, place.type).device(place.index):
        triton.jit(store_one)[(1,)](torch.empty(1, device=place))
