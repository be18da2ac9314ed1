import numpy as np

from xconform.conformance.engine.run.staging import Staged


def staged(device, problem):
    rng = np.random.default_rng(0)
    inputs = {name: layout for name, layout in problem.layouts.items() if name != "out"}
    return Staged(device, problem, {k: rng.integers(-3, 4, v.shape) for k, v in inputs.items()})


def assert_exact(device, kernel, problem):
    ready = staged(device, problem)
    np.testing.assert_array_equal(ready.run(kernel), problem.reference(ready.values))
