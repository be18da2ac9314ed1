"""assert_gemm beside assert_close: python benchmarks/assert_gemm.py [--device=cuda] [--count=N]

It counts the alarms on drawn sound products, and then gives both verdicts on a few sound and faulty
ones. assert_close has its default tolerances, and the float64 product rounded to the output's type.
"""

import argparse
import random
from collections import Counter

import torch
from tabulate import tabulate

from xconform.conformance import assert_gemm

DATA = {
    "normal": torch.randn,
    "same sign": torch.rand,
    "outliers": lambda *size: torch.randn(*size) * (1 + 29 * (torch.rand(*size) < 0.01)),
}


def verdicts(out, a, b, bias=None):
    exact = (a.double() @ b.double() + (0 if bias is None else bias.double())).to(out.dtype)
    checks = (lambda: assert_gemm(out, a, b, bias), lambda: torch.testing.assert_close(out, exact))
    for check in checks:
        try:
            check()
        except AssertionError as error:
            yield str(error)
        else:
            yield ""


def false_alarms(device, count, seed):
    dice, alarms = random.Random(seed), Counter()
    for _ in range(count):
        dtype = dice.choice((torch.float32, torch.float16, torch.bfloat16))
        m, n, k = (round(2 ** dice.uniform(0, most)) for most in (7, 8, 12.5))
        kind = dice.choice(list(DATA))
        a, b, bias = (DATA[kind](*size).to(device, dtype) for size in ((m, k), (k, n), (n,)))
        b = b.T.contiguous().T if dice.random() < 0.5 else b
        bias = bias if dice.random() < 0.3 else None
        ours, theirs = verdicts(a @ b if bias is None else torch.addmm(bias, a, b), a, b, bias)
        alarms.update({(kind, "products"): 1, (kind, "assert_gemm"): bool(ours)})
        alarms[kind, "assert_close"] += bool(theirs)
        if ours:
            print(f"{dtype} {m}x{n}x{k}, {kind}: {ours}")
    columns = ("products", "assert_gemm", "assert_close")
    print(tabulate([[kind, *(alarms[kind, x] for x in columns)] for kind in DATA], ["", *columns]))


def partial_sums(a, b):
    return sum((x @ y).float() for x, y in zip(a.chunk(4, 1), b.chunk(4), strict=True)).to(a.dtype)


def in_tf32(a, b):
    a, b = ((x.view(torch.int32) & -8192).view(torch.float32) for x in (a, b))
    return a @ b


PRODUCTS = {
    "sound": lambda a, b: a @ b,
    "one k dropped": lambda a, b: a[:, :-1] @ b[:-1],
    "four partial sums rounded to the output's type": partial_sums,
    "inputs cut to tf32": in_tf32,
}


def side_by_side(device):
    rows = []
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        for kind in ("normal", "same sign"):
            a, b = (DATA[kind](*size).to(device, dtype) for size in ((4, 4096), (4096, 1024)))
            for name, product in PRODUCTS.items():
                if product is not (partial_sums if dtype is torch.float32 else in_tf32):
                    told = ("fails" if x else "passes" for x in verdicts(product(a, b), a, b))
                    rows.append([dtype, kind, name, *told])
    print(tabulate(rows, ["4x1024x4096", "data", "product", "assert_gemm", "assert_close"]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    torch.manual_seed(given.seed)
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    false_alarms(given.device, given.count, given.seed)
    side_by_side(given.device)


if __name__ == "__main__":
    main()
