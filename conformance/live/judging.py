"""Judges one product of a live model. Each function raises `AssertionError` if it is wrong."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xconform.conformance.asserting import assert_gemm
from xconform.conformance.engine.judge.bounds import elementwise
from xconform.conformance.engine.judge.real import assert_within
from xconform.conformance.engine.verdicts import Failure
from xconform.devices.pytorch.calls import Recognized, on_host
from xconform.devices.pytorch.settings import arithmetic_now
from xconform.kernels import Arithmetic, DType, Problem
from xconform.kernels.declaration import Promise, promised
from xconform.kernels.dtypes import Array
from xconform.kernels.formats.epilogue import FUNCTIONS

Promises = Mapping[DType, Promise]
# Sums within a block of 128 may be cut to 14 bits, and each of its steps lose two of the last.
_WITHIN_A_BLOCK = 2 * 128 * 2.0**-14
# Rounding errors of random sign: a uniform one has a deviation of 0.29 steps, and this is ten.
_STEPS = 3
_COLUMNS = 4096  # of a layer at a time, which bounds the memory


def judge_call(call: Recognized, result: Tensor, promises: Promises) -> None:
    problem, inputs = call.problem, call.inputs
    usual = arithmetic_now(problem.dtype, result.device.type)
    arithmetic = promised(problem.dtype, promises.get(problem.dtype, usual), usual)
    got = result.reshape(problem.out.shape)
    if not isinstance(problem, Problem):
        return _within_the_bound(call, on_host(got), arithmetic)
    return assert_gemm(
        *(got, inputs["a"], inputs["b"], inputs["c"] if problem.c and problem.beta else None),
        activation=getattr(problem, "activation", None),
        alpha=problem.alpha,
        beta=problem.beta,
        scale_a=inputs.get("scale_a"),
        scale_b=inputs.get("scale_b"),
        arithmetic=arithmetic,
    )


def _within_the_bound(call: Recognized, got: Array, arithmetic: Arithmetic) -> None:
    problem, values = call.problem, call.values()
    with np.errstate(all="ignore"):
        bound = elementwise(problem, replace(arithmetic, nearest=False), values, correlated=True)
        allowed = bound.total
        if problem.operation == "block-scaled":
            allowed = allowed + _WITHIN_A_BLOCK * problem.magnitude(values)
    if problem.undefined:
        allowed[problem.undefined] = np.inf
    _assert_within(got, bound.expected, allowed, problem.out_dtype.largest)


def judge_layer(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    """From outside, nothing says whether a layer quantises its input or its output to 8 bits.

    So it is allowed the noise of that: by a step for the whole tensor, or to fp8's four bits.
    """
    rows, got = (on_host(one.dequantize() if one.is_quantized else one) for one in (x, y))
    rows, got = rows.reshape(-1, x.shape[-1]), got.reshape(-1, y.shape[-1])
    step, expected, allowed = _step(rows), np.empty_like(got), np.empty_like(got)
    with np.errstate(all="ignore"):
        for start in range(0, len(weight), _COLUMNS):
            part = np.s_[start : start + _COLUMNS]
            columns = on_host(weight[part]).T
            expected[:, part] = rows @ columns
            # Equal inputs all move the same way, so their errors add up as the terms do.
            spread = np.sqrt((step**2 + (rows / 8) ** 2) @ columns**2)
            allowed[:, part] = _STEPS * spread + np.abs(expected[:, part]) / 8
        if bias is not None:
            expected += on_host(bias)
        allowed += np.abs(expected) / 2**7
    if y.is_quantized:
        codes = torch.iinfo(y.dtype)
        low, high = (y.q_scale() * (code - y.q_zero_point()) for code in (codes.min, codes.max))
        expected, allowed = expected.clip(low, high), allowed + y.q_scale()
    narrowest = min(torch.finfo(one.dtype).max for one in (weight, y) if one.is_floating_point())
    for activation in (None, *FUNCTIONS.values()):  # one may be fused in, unannounced
        with suppress(AssertionError):
            activated = activation(expected) if activation else expected
            return _assert_within(got, activated, allowed, narrowest)
    return _assert_within(got, expected, allowed, narrowest)


def _step(x: Array) -> Any:
    """Of 7 bits over its whole range, which is what torch leaves an activation on x86."""
    return 2 * np.abs(x[np.isfinite(x)]).max(initial=0) / 127


def _assert_within(got: Array, expected: Array, allowed: Array, largest: float) -> None:
    try:
        assert_within(
            got, expected, np.where(np.abs(expected) + allowed < largest, allowed, np.inf)
        )
    except Failure as failure:
        raise AssertionError(str(failure)) from None
