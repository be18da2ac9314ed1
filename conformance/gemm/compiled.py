"""Kernels that compile for each problem get few, so each of these has several features at once."""

from __future__ import annotations

from xconform.conformance.engine.fitting import Fit
from xconform.kernels import Problem
from xconform.kernels.arrangement import COLUMN

_RAGGED = (261, 203, 139)  # several tiles and a part of one, each way


def ragged(fit: Fit) -> list[Problem]:
    plain = {"size": fit.snap(_RAGGED)}
    return [fit.problem(plain), fit.mix(plain, {"batch": ((3,), (3,)), "b": COLUMN})]


def fused(fit: Fit) -> list[Problem]:
    size = fit.snap(_RAGGED)
    whole = {"size": size, "bias": "full", "alpha": 2.0, "beta": -3.0}
    row = {"size": size, "bias": "row", "alpha": -0.5, "beta": 2.0}
    return [fit.problem(whole), fit.mix(row, {"a": COLUMN})]
