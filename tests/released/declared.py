"""A declared kernel, written against the first release. Never edit it."""

from xconform.kernels import declare


@declare(
    dtypes="f32",
    layouts={"a": ("row-major", "padded"), "b": "any"},
    batch=True,
    epilogue="bias",
    multiples=(1, 4, 8),
    empty=False,
    arithmetic={"f32": {"rounds_once": False}},
)
def gemm(a, b, bias=None):
    assert a.stride(-1) == 1
    assert b.shape[-1] % 4 == b.shape[-2] % 8 == 0
    return a @ b if bias is None else a @ b + bias
