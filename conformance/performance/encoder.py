"""The GEMMs of a ViT-L encoder, each fed by the one before.

With no softmax or activation the chain is linear, and with orthogonal weights it neither grows
nor shrinks. Its exact result then costs the host a few products, whatever the depth.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from math import sqrt

import numpy as np

from xconform.conformance.engine.case import Case
from xconform.conformance.engine.judge.bounds import typical
from xconform.conformance.engine.run.staging import download
from xconform.devices import Unsupported
from xconform.kernels import Call, Layout, Problem, View
from xconform.kernels.dtypes import Array, widen

LAYERS, HEADS, TOKENS, WIDTH, PATCH = 24, 16, 512, 1024, 768
_PART_ENDS = ("embed", "project", "up", "down")
_OFF_THE_CHAIN = ("query", "key", "scores")


@cache
def _orthogonal(size: int) -> Array:
    return np.linalg.qr(np.random.default_rng(size).standard_normal((size, size)))[0]


class Encoder:
    """ViT-L with its tokens and widths divided by `shrink`."""

    def __init__(self, case: Case, shrink: int) -> None:
        self.case = case
        self.tokens, self.width, self.patch = TOKENS // shrink, WIDTH // shrink, PATCH // shrink
        self.problems = self._problems()
        self.weights = {
            name: weight.astype(case.dtype.numpy) for name, weight in self._weights().items()
        }
        self._outputs = {name: self._view(p.out) for name, p in self.problems.items()}
        # Each layer has its own copy, so that weights come from memory and not from a cache.
        self._copies = {name: self._uploaded(name) for name in self.weights}
        self.calls: list[tuple[str, Call]] = []

    def _problems(self) -> dict[str, Problem]:
        fit, t, w = self.case.fit, self.tokens, self.width
        sizes = dict.fromkeys(("query", "key", "value", "project"), (t, w, w))
        sizes |= {"embed": (t, w, self.patch), "up": (t, 4 * w, w), "down": (t, w, 4 * w)}
        # A kernel without strided batches gets all heads as one product of the same flops.
        sizes |= {"scores": (t, t, w), "attend": (t, w, t)}
        found = {name: fit.problem({"size": size}) for name, size in sizes.items()}
        heads, square = (
            Layout((HEADS, t, w // HEADS), (w // HEADS, w, 1)),
            Layout.dense(HEADS, t, t),
        )
        by_head = {"scores": (heads, heads.transposed(), square), "attend": (square, heads, heads)}
        for name, (a, b, out) in by_head.items():
            problem = replace(found[name], a=a, b=b, out=out, form="bmm")
            if not self.case.kernel.refuses(problem) and problem.output == "given":
                found[name] = problem
        return found

    def _weights(self) -> dict[str, Array]:
        def turn(size: int = self.width) -> Array:
            rng = self.case.rng
            return np.asarray(_orthogonal(size)[rng.permutation(size)] * rng.choice((-1, 1), size))

        up = np.hstack([turn() for _ in range(4)]) / 2
        weights = {name: turn() for name in ("query", "key", "value", "project")}
        return weights | {
            "embed": turn()[: self.patch],
            "attend": turn(self.tokens),
            "up": up,
            "down": up.T[:, self.case.rng.permutation(self.width)],
        }

    def _view(self, layout: Layout) -> View:
        buffer = self.case.device.allocate(self.case.dtype, layout.span)
        return View(layout.shape, layout.strides, buffer=buffer, dtype=self.case.dtype)

    def _holding(self, layout: Layout, values: Array, copies: int = 1) -> list[View]:
        flat = np.empty(layout.span, self.case.dtype.numpy)
        layout.over(flat)[...] = values
        views = [self._view(layout) for _ in range(copies)]
        for view in views:
            self.case.device.upload(view.buffer, flat)
        return views

    def _uploaded(self, name: str) -> list[View]:
        problem = self.problems[name]
        layout = problem.a if name == "attend" else problem.b
        return self._holding(layout, self.weights[name], 1 if name == "embed" else LAYERS)

    def run(self, patches: Array) -> Array:
        """Queue the whole chain on new inputs, and return its result."""
        self.calls = []
        [x] = self._holding(self.problems["embed"].a, patches)
        x = self._launch("embed", x, self._copies["embed"][0])
        for layer in range(LAYERS):
            weights = {name: views[layer % len(views)] for name, views in self._copies.items()}
            q, k, v = (self._launch(name, x, weights[name]) for name in ("query", "key", "value"))
            self._launch("scores", q, k)
            x = self._launch("attend", weights["attend"], v)
            for name in ("project", "up", "down"):
                x = self._launch(name, x, weights[name])
        self.case.device.synchronize()
        return x.over(download(self.case.device, x))

    def _launch(self, name: str, a: View, b: View) -> View:
        problem = self.problems[name]
        a, b = (
            replace(view, shape=layout.shape, strides=layout.strides)
            for view, layout in ((a, problem.a), (b, problem.b))
        )
        call = Call(problem, a, b, self._outputs[name])
        self.case.kernel.launch(call)
        if call.result and not call.result.is_dense:
            raise Unsupported("each product feeds the next, so the result must be row-major")
        self.calls.append((name, call))
        return call.result or call.out

    def repeat(self, in_parts: bool) -> None:
        """Queue the last run again: whole, or waiting after the embedding and thrice a layer."""
        for name, call in self.calls:
            self.case.kernel.launch(call)
            if in_parts and name in _PART_ENDS:
                self.case.device.synchronize()

    def expected(self, inputs: list[Array]) -> Iterator[Array]:
        w = {name: widen(weight) for name, weight in self.weights.items()}
        layer = w["value"] @ w["project"] @ (w["up"] @ w["down"])
        left, right = (np.linalg.matrix_power(step, LAYERS) for step in (w["attend"], layer))
        right = w["embed"] @ right
        return (left @ widen(patches) @ right for patches in inputs)

    def bound(self) -> float:
        """The relative L2 error allowed: roundings add as independent errors, the rest in full."""
        arithmetic, ones = self.case.kernel.arithmetic(self.case.dtype), np.ones((1, 1))
        each = {n: typical(p, arithmetic, {"a": ones, "b": ones}) for n, p in self.problems.items()}
        bounds = [each[name] for name, _ in self.calls if name not in _OFF_THE_CHAIN]
        roundings = sqrt(sum(bound.rounding.item() ** 2 for bound in bounds))
        return roundings + float(sum(bound.error.item() for bound in bounds))
