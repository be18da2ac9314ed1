"""dpnp.matmul multiplies f16 matrices, but raises where it picks gemv, dot or syrk."""

import dpnp

a = dpnp.ones((2, 3), dtype="f2")
b = a.T.copy()
dpnp.matmul(a, b)
errors = []
for left, right in ((a[:1], b), (a[:1], b[:, :1]), (a, a.T)):
    try:
        dpnp.matmul(left, right)
    except ValueError as error:
        errors.append(str(error))
assert not errors, errors
