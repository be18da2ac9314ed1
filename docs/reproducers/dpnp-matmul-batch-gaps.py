"""dpnp.matmul in f16 and int8 overwrites the gaps between the matrices of a batched out=."""

import dpnp

for dtype, out_dtype in (("f2", "f2"), ("i1", "i4")):
    a, whole = dpnp.ones((2, 2, 2), dtype=dtype), dpnp.full((2, 3, 2), 7, dtype=out_dtype)
    dpnp.matmul(a, a, out=whole[:, :2], dtype=out_dtype)
    assert (whole[:, 2] == 7).all(), f"{dtype}: the row between the outputs is now {whole[0, 2]}"
