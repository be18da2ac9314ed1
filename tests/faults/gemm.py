"""Structural faults of GEMM kernels, each the way that a real library has gone wrong."""

from dataclasses import replace
from functools import partial
from itertools import count, cycle

import numpy as np

from tests.doubles import NumpyDevice, NumpyKernel, device_with
from tests.faults import Fault
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.space.line import Line
from xconform.kernels import DType, Layout, Pace


def fault(requirement, name, dtype="f32", says="", settings=None, **steps):
    make = partial(device_with, **steps)
    return Fault(requirement, name, make, dtype, says, settings or Settings())


def only(when):
    """Says that the kernel is sound on any other problem, so that a test need not run those."""
    return {"spoils": staticmethod(when)}


def drops_last_term(when):
    def multiply(self, call, a, b):
        return a[..., :-1] @ b[..., :-1, :] if when(call.problem) else a @ b

    return {"multiply": multiply, **only(when)}


def misreads(name, change):
    """The kernel sees an operand's view, or the problem, as `change` makes it."""

    def launch(self, call, stream=None):
        own = getattr(call, name)
        NumpyKernel.launch(self, replace(call, **{name: own and change(own)}))

    return {"launch": launch}


def stores_only(region):
    def store(self, call, result):
        part = region(call.problem)
        call.out.over(call.out.buffer)[part] = result[part]

    return {"store": store}


def restrided(change):
    return lambda view: replace(view, strides=tuple(change(view)))


def capped_at_dense(view):
    dense = Layout.dense(*view.shape).strides
    return map(min, view.strides, dense) if view.strides[-1] == 1 else view.strides


def fast(self, dtype):
    return Pace(launch=0)


def stores_one_more(self, call, result):
    NumpyKernel.store(self, call, result)
    if call.problem.n % 4:
        call.out.buffer[call.out.offset + call.out.span] = 0


def reads_past_k(self, call, a, b):
    return a @ b + 0 * call.a.buffer[call.a.offset + call.a.span] * (call.problem.k % 8 == 7)


def scales_c_if_no_terms(self, call, product):
    problem = call.problem
    if call.c and not problem.k and not problem.batch:
        return product + problem.beta * self.load(call, "c")
    return NumpyKernel.epilogue(self, call, product)


def wants_c_as_empty_as_out(self, call):
    problem = call.problem
    if problem.batch and problem.c and problem.c.size and not problem.n:
        raise RuntimeError("C does not fit the output")


def scribbles_on_b(self, call, a, b):
    call.b.over(call.b.buffer)[...] = 0
    return a @ b


def multiplies_c_by_zero(self, call, product):
    result = NumpyKernel.epilogue(self, call, product)
    return result + 0 * self.load(call, "c") if call.c else result


def clears_out_first(self, call, stream=None):
    call.out.over(call.out.buffer)[...] = 0
    NumpyKernel.launch(self, call)


def remembers_b(self, call, name):
    if name != "b":
        return NumpyKernel.load(self, call, name)
    if getattr(self, "packed_from", None) is not call.b.buffer:
        self.packed_from, self.packed = call.b.buffer, NumpyKernel.load(self, call, name)
    return self.packed


def remembers_by_sample(self, call, name):
    loaded = NumpyKernel.load(self, call, name)
    key = (name, loaded.shape, loaded.ravel()[:: max(loaded.size // 64, 1)].tobytes())
    return self.__dict__.setdefault(key, loaded)


def plans_by_m_and_n(self, call, a, b):
    k = self.__dict__.setdefault((call.problem.m, call.problem.n), call.problem.k)
    return a[..., :k] @ b[..., :k, :]


def returns_one_buffer(self, call, result):
    if self.__dict__.get("shape") != call.out.shape:
        self.shape, self.own = call.out.shape, replace(call.out, buffer=call.out.buffer.copy())
    out = self.own
    out.over(out.buffer)[...] = result
    call.result = out


def returns_from_a_ring(self, call, result):
    if self.__dict__.get("shape") != call.out.shape:
        own = (replace(call.out, buffer=call.out.buffer.copy()) for _ in range(8))
        self.shape, self.ring = call.out.shape, cycle(list(own))
    call.result = out = next(self.ring)
    out.over(out.buffer)[...] = result


def wrong_now_and_then(self, call, a, b):
    return a @ b + (next(self.__dict__.setdefault("calls", count())) % 29 == 28)


def skips_zeros(self, call, a, b):
    return np.where(a.any(-1, keepdims=True), a @ b, 0)


def saturates_pairs(self, call, a, b):
    pairs = (a[..., k : k + 2] @ b[..., k : k + 2, :] for k in range(0, min(a.shape[-1], 8), 2))
    return sum(np.clip(pair, -(2**15), 2**15 - 1) for pair in pairs) + a[..., 8:] @ b[..., 8:, :]


def takes_shared_for_symmetric(self, call, a, b):
    return a @ a.swapaxes(-1, -2) if call.a.buffer is call.b.buffer else a @ b


def syrk_drops_the_k_tail(self, call, a, b):
    is_shared = call.a.buffer is call.b.buffer and call.problem.k > 64
    return a[..., :-1] @ b[..., :-1, :] if is_shared else a @ b


def overruns_when_large(self, call, result):
    NumpyKernel.store(self, call, result)
    if min(call.problem.size) > 1024:
        call.out.buffer[call.out.offset + call.out.span] = 0


def overruns_each_row(self, call, result):
    NumpyKernel.store(self, call, result)
    out = call.out
    end = out.shape[-1] * out.strides[-1]
    if len(out.shape) == 2 and min(out.shape) > 1 and out.size > 2**19 and out.strides[0] > end:
        out.buffer[out.offset + end] = 0


def stores_as_usual_type(self, call, result):
    NumpyKernel.store(self, call, result if call.out.dtype is call.a.dtype else 0)


class QuietsNan(NumpyDevice):
    def upload(self, buffer, data, start=0):
        super().upload(buffer, np.where(np.isnan(data), np.nan, data), start)


class Roomy(NumpyDevice):
    facts = replace(NumpyDevice.facts, memory=2**40)


class CountsInInt32(NumpyKernel):
    """Takes tall products only, and does nothing once A's element count overflows."""

    def refuses(self, problem):
        return "N is over 2048" if problem.n > 2048 or problem.batch else None

    def launch(self, call, stream=None):
        if call.a.size < 2**31:
            super().launch(call)


FAULTS = [
    Fault("gemm.transfer", "changes-nan", QuietsNan, says="between upload and download"),
    Fault("gemm.plain", "broken-upload", QuietsNan, says="uploads or downloads are broken"),
    fault("gemm.plain", "writes-nothing", says="still hold the poison", store=lambda *_: None),
    fault("gemm.plain", "changes-input", says="input b were changed", multiply=scribbles_on_b),
    fault(
        "gemm.errors", "any-dtype", says="B of another type was accepted", validate=lambda *_: None
    ),
    fault(
        "gemm.shape.given",
        "one-shape",
        settings=Settings(shapes=((77, 3, 19),)),
        **drops_last_term(lambda p: p.m == 77),
    ),
    fault(
        "gemm.problem",
        "one-problem",
        settings=Settings(given=(Line.parse("f32 77x3x19 a=column-major"),)),
        **drops_last_term(lambda p: p.m == 77 and p.a.strides[0] == 1),
    ),
    fault("gemm.shape.small", "small-path", **drops_last_term(lambda p: p.m < 8 and p.k < 8)),
    fault("gemm.shape.aligned", "square-path", **drops_last_term(lambda p: p.m == p.n == p.k)),
    fault("gemm.shape.tails", "k-tail", "bf16", **drops_last_term(lambda p: p.k > 256 and p.k % 8)),
    fault("gemm.shape.tails", "overrun", says="1 past its end", store=stores_one_more),
    fault("gemm.shape.tails", "overread", says="they are NaN", multiply=reads_past_k),
    fault(
        "gemm.shape.tails",
        "last-row",
        says=r"all in row \d+ \(the last\); they still hold the poison",
        **stores_only(lambda p: np.s_[..., : p.m - (p.m % 64 == 1 < p.m), :]),
    ),
    fault("gemm.shape.sweep", "one-size", pace=fast, **drops_last_term(lambda p: p.n == 203)),
    fault(
        "gemm.shape.regimes",
        "skinny",
        **drops_last_term(lambda p: 1 < p.m < 9 and p.n > 1000 and p.k > 100),
    ),
    fault("gemm.shape.vectors", "gemv-path", **drops_last_term(lambda p: p.n == 1 and p.m > 32)),
    fault("gemm.shape.empty", "early-out", **stores_only(lambda p: np.s_[: p.k and None])),
    fault("gemm.shape.empty", "early-out-scales-c", epilogue=scales_c_if_no_terms),
    fault("gemm.shape.empty", "c-fuller-than-out", validate=wants_c_as_empty_as_out),
    fault("gemm.shape.tiles", "one-tile-a-core", **stores_only(lambda p: np.s_[: 4 * 128])),
    fault(
        "gemm.shape.deep", "split-k", "bf16", **drops_last_term(lambda p: p.k > 8192 and p.k % 2)
    ),
    fault("gemm.shape.long", "grid-limit", **stores_only(lambda p: np.s_[: 65535 * 16])),
    fault("gemm.shape.large", "big-tiles", **drops_last_term(lambda p: min(p.m, p.n, p.k) > 512)),
    fault(
        "gemm.layout.transposed",
        "tt",
        **drops_last_term(lambda p: p.a.strides[0] == p.b.strides[0] == 1 < p.k),
    ),
    fault("gemm.layout.padded", "ld-from-shape", **misreads("a", restrided(capped_at_dense))),
    fault(
        "gemm.layout.stepped",
        "unit-step",
        **misreads("b", restrided(lambda v: (s if s != 2 else 1 for s in v.strides))),
    ),
    fault(
        "gemm.layout.aliased",
        "ld-at-least-1",
        **misreads("a", restrided(lambda v: (max(s, 1) for s in v.strides))),
    ),
    fault(
        "gemm.layout.unit-stride",
        "ld-zero",
        "i8",
        **drops_last_term(lambda p: p.m == 1 and p.a.strides[0] == 0),
    ),
    fault(
        "gemm.alignment",
        "aligned-loads",
        **misreads("b", lambda v: replace(v, offset=v.offset // 4 * 4)),
    ),
    fault(
        "gemm.batch.dense", "first-only", **stores_only(lambda p: np.s_[: 1 if p.batch else None])
    ),
    fault("gemm.batch.strided", "stride-from-shape", **misreads("a", restrided(capped_at_dense))),
    fault(
        "gemm.batch.broadcast",
        "no-broadcast",
        **drops_last_term(lambda p: p.batches > 1 and not p.b.strides_as(3)[0]),
    ),
    fault("gemm.batch.many", "grid-limit", **stores_only(lambda p: np.s_[:65535])),
    fault(
        "gemm.epilogue.bias",
        "column-as-scalar",
        **misreads("c", restrided(lambda v: (0, 0) if v.shape[1:] == (1,) else v.strides)),
    ),
    fault(
        "gemm.epilogue.scalars",
        "no-alpha-on-gemv",
        **misreads("problem", lambda p: replace(p, alpha=1) if p.m == 1 else p),
    ),
    fault("gemm.epilogue.beta-zero", "reads-c", epilogue=multiplies_c_by_zero),
    fault(
        "gemm.epilogue.scales",
        "first-scale",
        "e4m3",
        **misreads("scale_b", restrided(lambda v: [0] * len(v.shape))),
    ),
    fault(
        "gemm.epilogue.result-scale",
        "ignored",
        "e4m3",
        "had no effect",
        **misreads("scale_out", lambda v: None),
    ),
    fault("gemm.output.dtype", "no-f32", "f16", store=stores_as_usual_type),
    fault(
        "gemm.output.strided",
        "as-dense",
        says="outside the output",
        **misreads("out", restrided(capped_at_dense)),
    ),
    fault("gemm.output.inplace", "clears-first", launch=clears_out_first),
    fault("gemm.call.matmul", "vector-route", **drops_last_term(lambda p: p.form == "vecmat")),
    fault(
        "gemm.call.linear",
        "no-bias-in-3d",
        **misreads(
            "problem", lambda p: replace(p, beta=0) if p.form == "linear" and p.batch else p
        ),
    ),
    fault(
        "gemm.combined",
        "three-conditions",
        says="a.offset=1 batch=1 bias=",
        **drops_last_term(lambda p: p.form == "baddbmm" and p.a.offset and p.k % 2),
    ),
    fault(
        "gemm.layers.decode",
        "three-row-tiles",
        "f16",
        **drops_last_term(lambda p: 32 < p.m <= 48 and p.n % 256 == 0 and p.k >= 1024),
    ),
    fault(
        "gemm.layers.other",
        "vocabulary",
        **drops_last_term(lambda p: p.n > 2**15 and p.n % 8 and min(p.m, p.k) >= 16),
    ),
    fault(
        "gemm.layers.other",
        "ragged-rows-on-the-fast-path",
        **drops_last_term(lambda p: p.m > 256 and p.m % 16 and p.n % 128 == p.k % 128 == 0),
    ),
    fault(
        "gemm.layout.padded",
        "ld-in-16-bits",
        **misreads("a", restrided(lambda v: (s % 2**16 for s in v.strides))),
    ),
    fault(
        "gemm.sweep",
        "repacks-a-critical-stride",
        **drops_last_term(lambda p: max(p.b.strides) % 1024 == 0 and max(p.size) < 512),
    ),
    fault("gemm.sweep", "five-dimensions", **drops_last_term(lambda p: len(p.batch) > 2)),
    fault("gemm.state.buffers", "sampled-key", load=remembers_by_sample),
    fault("gemm.state.buffers", "stale-packing", says="given new contents", load=remembers_b),
    fault("gemm.state.sequence", "short-cache-key", multiply=plans_by_m_and_n),
    fault(
        "gemm.state.sequence",
        "one-result-buffer",
        says="once the next call",
        store=returns_one_buffer,
    ),
    fault("gemm.state.sequence", "ring-of-results", store=returns_from_a_ring),
    fault("gemm.state.repeats", "now-and-then", multiply=wrong_now_and_then),
    fault("gemm.state.shared-input", "syrk-tail", multiply=syrk_drops_the_k_tail),
    fault(
        "gemm.sweep",
        "into-the-padding",
        pace=fast,
        store=overruns_each_row,
        **only(lambda p: p.out.size > 2**19),
    ),
    fault(
        "gemm.layers.large",
        "overrun",
        pace=fast,
        store=overruns_when_large,
        **only(lambda p: min(p.size) > 1024),
    ),
    fault("gemm.state.shared-input", "syrk", multiply=takes_shared_for_symmetric),
    fault(
        "gemm.values.zeros",
        "skips-zero-rows",
        store=lambda self, call, r: np.copyto(
            call.out.over(call.out.buffer), r, where=r.any(-1, keepdims=True)
        ),
    ),
    fault("gemm.values.nonfinite", "skips-zeros", multiply=skips_zeros),
    fault(
        "gemm.values.nonfinite",
        "saturates",
        multiply=lambda self, call, a, b: np.clip(a @ b, -3e38, 3e38),
    ),
    fault("gemm.values.int8", "saturating-pairs", "i8", multiply=saturates_pairs),
    fault(
        "gemm.values.int8",
        "f32-sums",
        "i8",
        multiply=lambda self, call, a, b: np.float64(np.float32(a @ b)),
    ),
    fault("gemm.search", "shrinks", says=r"f32 1x1x21\b", **drops_last_term(lambda p: p.k > 20)),
    Fault(
        "gemm.huge", "int32-count", lambda: Roomy(kernel=CountsInInt32()), DType.I8, r"out\[0, 0\]"
    ),
]
