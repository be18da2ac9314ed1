"""8-bit weights on integer units, which add 128 to each code and take its share off afterwards."""

from dataclasses import replace

import numpy as np

from xconform.kernels import DType
from xconform.kernels.arithmetic import Arithmetic
from xconform.kernels.operations import Quantized


def test_weights_of_zero_leave_room_for_the_rounding_of_the_offset_alone():
    problem = Quantized.build(DType.W8A16, {"size": (1, 1, 32), "activations": "f32"})
    values = {"a": np.ones((1, 32)), "q": np.zeros((1, 32)), "scales": np.ones((1, 1))}
    exact, share = Arithmetic.standard(DType.W8A16), 128 * 32
    in_int8 = replace(exact, keeps_activations=False)
    assert 2**-22 * share <= problem.error(in_int8, values, False).item() <= 2**-20 * share
    assert not np.any(problem.error(exact, values, False))
