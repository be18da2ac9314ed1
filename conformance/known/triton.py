"""Wrong results of Triton's interpreter, which has its own code for the types that NumPy lacks."""

from functools import partial

from xconform.conformance.known import KnownBug
from xconform.kernels import DType

_bug = partial(KnownBug, package="triton", versions=">=3.6,<3.11")

BUGS = [
    KnownBug(
        id="triton-interpreter-loop-bound",
        reason="Triton 3.6's interpreter cannot run a loop to an argument, from NumPy 2.4 on",
        cases="*/cpu*/triton*",
        package="triton",
        versions="==3.6.*",
        symptom="only 0-dimensional arrays can be converted",
        sporadic=True,
    ),
    _bug(
        id="triton-interpreter-bf16-dot",
        reason="Triton's interpreter multiplies the bit patterns of bf16 operands as integers",
        cases="*/cpu*/triton/bf16",
        when=lambda problem: problem.k > 0,
        symptom=r"elements wrong|relative L2 error|are kept",
    ),
    _bug(
        id="triton-interpreter-narrowing",
        reason="Triton's interpreter does not round to nearest even from f32 to bf16 or fp8",
        cases="tolerance.*/cpu*/triton/e?m?",
        when=lambda problem: problem.out_dtype in (DType.BF16, DType.E4M3),
        symptom=r": (1(\.\d+)?|2) times the bound|not rounded to nearest|L2 error of 0\.00",
    ),
    _bug(
        id="triton-interpreter-e4m3-nan",
        reason="Triton's interpreter reads an e4m3 NaN as 480",
        cases="gemm.values.nonfinite/cpu*/triton/e4m3",
        symptom=r"expected nan",
    ),
    _bug(
        id="triton-interpreter-e5m2-subnormals",
        reason="Triton's interpreter misreads subnormal e5m2 operands",
        cases="tolerance.range.subnormals/cpu*/triton/e5m2",
        symptom=r"with subnormal inputs",
    ),
]
