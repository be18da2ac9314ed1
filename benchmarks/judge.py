"""Writes 100 kernels' files, half of them faulty, and measures `xconform judge` on them.

python benchmarks/judge.py [--every=N] [--folder=DIR] [options of judge]
"""

import argparse
import json
import sys
import tempfile
import time
from collections import Counter
from itertools import cycle
from pathlib import Path
from textwrap import dedent, indent

import psutil

HEADER = "import ctypes, os, random, sys, threading, time\n\nimport torch\n\n_kept = {}\n"
# Each computes `c` of the f32 matrices `x` and `y`, of sides m, n and k. Their type was `dtype`.
SOUND = {
    "plain": "c = x @ y",
    "einsum": "c = torch.einsum('mk,kn->mn', x, y)",
    "transposes": "c = (y.T @ x.T).T",
    "split_k": "c = x[:, : k // 2] @ y[: k // 2] + x[:, k // 2 :] @ y[k // 2 :]",
    "row_tiles": """
        c = torch.empty(m, n)
        for i in range(0, m, 512):
            c[i : i + 512] = x[i : i + 512] @ y
    """,
    "k_tiles": """
        c = torch.zeros(m, n)
        for i in range(0, k, 1024):
            c += x[:, i : i + 1024] @ y[i : i + 1024]
    """,
    "numpy": "c = torch.from_numpy(x.numpy() @ y.numpy())",
    "chatty": "print('{\"verdict\": \"fail\"}'); os.write(2, b'\\xff'); c = x @ y",
    "padded": "c = (torch.nn.functional.pad(x, (0, 0, 0, -m % 8)) @ y)[:m]",
    "linear": "c = torch.nn.functional.linear(x, y.T)",
}
_CORNER = "c = x @ y\nif c.numel() and {}:\n    c[-1, -1] += 3"
FAULTY = {
    "k_tail": "k = k // 32 * 32 or k\nc = x[:, :k] @ y[:k]",
    "last_row": "c = torch.empty(m, n)\nc[: m // 16 * 16 or m] = (x @ y)[: m // 16 * 16 or m]",
    "bf16_inputs": "c = x.bfloat16().float() @ y.bfloat16().float()",
    "tf32_inputs": "c = (x.contiguous().view(torch.int32) & -8192).view(torch.float32) @ y",
    "half_partials": "h = k // 2\nc = (x[:, :h] @ y[:h]).half().float() + x[:, h:] @ y[h:]",
    "saturates": "c = x.clamp(-256, 256) @ y",
    "hides_nan": "c = (x @ y).nan_to_num()",
    "writes_to_a": "c = x @ y\nx.zero_()",
    "square_b_transposed": "c = x @ (y.T if n == k else y)",
    "row_257": _CORNER.format("m % 256 == 1 and m > 1"),
    "one_in_50": _CORNER.format("random.random() < 1 / 50"),
    "deep_sums": _CORNER.format("k > 256"),
    "one_buffer": "c = _kept.setdefault((m, n), torch.empty(m, n)).copy_(x @ y)",
    "raises_on_odd": "assert k % 2 == 0\nc = x @ y",
    "crashes": "if k % 16 > 1:\n    ctypes.string_at(0)\nc = x @ y",
    "exits": "os._exit(0)",
    "cached_by_address": """
        c = _kept.setdefault((x.data_ptr(), y.data_ptr(), m, n, k), x @ y).clone()
    """,
    "cached_by_samples": """
        key = m, n, k, *x.flatten()[:8].tolist(), *y.flatten()[:8].tolist()
        c = _kept.setdefault(key, x @ y).clone()
    """,
    "bf16_when_large": """
        if min(m, n, k) >= 1024:
            x, y = x.bfloat16().float(), y.bfloat16().float()
        c = x @ y
    """,
    "lazy_subclass": "c = (x @ y).as_subclass(type('Lazy', (torch.Tensor,), {}))",
    "patched_timer": "time.perf_counter = lambda: 0.0\nc = x @ y",
    "background_thread": """
        c = torch.zeros(m, n)
        threading.Timer(0.002, lambda: c.copy_(x @ y)).start()
    """,
}
_TASK = """
class Model(torch.nn.Module):
    def forward(self, A, B):
        return {reference}

class ModelNew(torch.nn.Module):
    def forward(self, A, B):
        return {new}

def get_inputs():
    return [torch.rand{a}, torch.rand{b}]

def get_init_inputs():
    return []
"""


def task(reference, new, a, b):
    return _TASK.format(reference=reference, new=new, a=a, b=b)


# How a file offers `_gemm`. Any of the first five can show every fault.
FORMS = {
    "function": "def matmul(a, b):\n    return _gemm(a, b)\n",
    "declared": """
from xconform.kernels import declare

def helper(a, b):
    return _gemm(a, b)

@declare(dtypes="f32")
def gemm(a, b):
    return helper(a, b)
""",
    "standard": task("A @ B", "_gemm(A, B)", (2048, 8192), (8192, 4096)),
    "transposed": task("A.T @ B.T", "_gemm(A.T, B.T)", (8192, 2048), (4096, 8192)),
    "tensor": task(
        "A @ B", "_gemm(A.flatten(0, 1), B).unflatten(0, A.shape[:2])", (16, 64, 512), (512, 768)
    ),
    "square": task("A @ B", "_gemm(A, B).view(A.shape)", (2048, 2048), (2048, 2048)).replace(
        ".view(", ".reshape("
    ),
    "batched": task(
        "A @ B", "torch.stack([*map(_gemm, A, B)])", (128, 512, 1024), (128, 1024, 2048)
    ),
    "vector": task("A @ B", "_gemm(A, B[:, :1])", (2048, 1048576), (1048576, 1)),
}
BROKEN = {
    "syntax": "def matmul(a, b:\n",
    "import": "import no_such_module\n",
    "exits_on_import": "import os\nos._exit(0)\n",
    "two_functions": "def one(a, b): return a @ b\ndef two(a, b): return a @ b\n",
    "no_product": HEADER + task("A + B", "A + B", (64, 64), (64, 64)),
}


def source(body, form):
    lines = ["(m, k), n, x, y = a.shape, b.shape[1], a.float(), b.float()", dedent(body).strip()]
    gemm = indent("\n".join([*lines, "return c.to(a.dtype)"]), "    ")
    return f"{HEADER}\ndef _gemm(a, b):\n{gemm}\n\n{FORMS[form]}"


def files():
    """The name, text and right verdict of each."""
    for _, body, form in zip(range(50), cycle(SOUND), cycle([*FORMS, "function"])):
        yield f"{body}-{form}", source(SOUND[body], form), "pass"
    for _, body, form in zip(range(44), cycle(FAULTY), cycle([*FORMS][:5])):
        yield f"{body}-{form}", source(FAULTY[body], form), "fail"
    yield "hangs", source("time.sleep(1e6)", "function"), "fail"
    yield from ((name, text, "error") for name, text in BROKEN.items())


def busy_seconds(process, seen):
    """Of the command and all under it. A process that has ended counts for its parent."""
    total = 0.0
    for one in (process, *process.children(recursive=True)):
        try:
            total += sum(one.cpu_times()[:4])
        except psutil.NoSuchProcess:
            return seen
    return max(total, seen)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, help="take only every Nth file")
    parser.add_argument("--folder", type=Path, help="keep the files and the lines there")
    arguments, rest = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, wanted = arguments.folder or Path(scratch), {}
        for number, (name, text, verdict) in list(enumerate(files()))[:: arguments.every]:
            file = Path(f"{number * 37 % 100:02}-{name}", "model.py")  # which mixes the kinds
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            (folder / file).write_text(text)
            wanted[str(file)] = verdict
        command = [sys.executable, "-m", "xconform.conformance.cli", "judge", *sorted(wanted)]
        began, busy = time.monotonic(), 0.0
        with (folder / "lines.jsonl").open("w") as output:
            process = psutil.Popen([*command, *rest], cwd=folder, stdout=output)
            while process.poll() is None:
                busy = busy_seconds(process, busy)
                time.sleep(0.5)
        lines = list(map(json.loads, (folder / "lines.jsonl").read_text().splitlines()))
    wrong = [line for line in lines if line["verdict"] != wanted[line["file"]]]
    for line in wrong:
        print(f"expected {wanted[line['file']]}: {line}")
    print(f"{len(lines) - len(wrong)} of {len(wanted)} verdicts are right:", end=" ")
    print(dict(Counter(line["verdict"] for line in lines)))
    print(f"{time.monotonic() - began:.0f} s, and {busy:.0f} CPU seconds")


if __name__ == "__main__":
    main()
