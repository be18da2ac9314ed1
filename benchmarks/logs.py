"""Times the reading of a million lines of each kind of file that `--shape` takes.

    python benchmarks/logs.py

Every line of a log is a call, of one of 1,000 products, with addresses and times that never repeat.
Each file is read in a process of its own, so that the peak of memory is that file's.
"""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from xconform.devices.logs.reading import read

LINES, PRODUCTS = 10**6, 1000


def cublaslt(call, m):
    a, b, c = (f"0X{0x7F8400000000 + 512 * (3 * call + x):X}" for x in range(3))
    out = f"[type=R_16BF rows=200 cols={m} ld=200]"
    return (
        f"[2026-01-01 00:00:{call % 60:02}][cublasLt][698][Trace][cublasLtMatmul] "
        f"A={a} Adesc=[type=R_16BF rows=96 cols=200 ld=96] "
        f"B={b} Bdesc=[type=R_16BF rows=96 cols={m} ld=96] C={c} Cdesc={out} D={c} Ddesc={out} "
        "computeDesc=[computeType=COMPUTE_32F scaleType=R_32F transa=OP_T "
        f"epilogue=EPILOGUE_BIAS biasPointer={a.lower()}] algo=[algoId=66 tile=MATMUL_TILE_64x8 "
        f"stages=MATMUL_STAGES_64xAUTO] workSpace={b} workSpaceSizeInBytes=1048576 beta=0 "
        "outOfPlace=0 stream=0X0\n"
    )


def hipblaslt(call, m):
    return (
        f"hipblaslt-bench --api_method c -m 200 -n {m} -k 96 --lda 96 --ldb 96 --ldc 200 --ldd 200 "
        "--stride_a 0 --stride_b 0 --stride_c 0 --stride_d 0 --alpha 1.000000 --beta 0.000000 "
        "--transA T --transB N --batch_count 1 --scaleA 0 --scaleB 0 --a_type bf16_r "
        "--b_type bf16_r --c_type bf16_r --d_type bf16_r --scale_type f32_r --bias_type f32_r "
        f"--compute_type f32_r --algo_method index --solution_index {m} --activation_type none\n"
    )


def onednn(call, m):
    return (
        "onednn_verbose,v1,primitive,exec,cpu,matmul,brg_matmul:avx2,undef,"
        "src:f32::blocked:ab::f0 wei:f32::blocked:ba::f0 dst:f32::blocked:ab::f0,"
        f"attr-scratchpad:user,,{m}x96:96x200,{call / 1e6}\n"
    )


def trace(call, m):
    """One event a line, where torch takes a dozen lines for each."""
    inputs = {
        "Input type": ["float", "float"],
        "Input Dims": [[m, 96], [96, 200]],
        "Input Strides": [[96, 1], [1, 96]],
        "Concrete Inputs": ["", ""],
    }
    event = {"ph": "X", "name": "aten::mm", "pid": 1, "tid": 1, "ts": 2 * call, "dur": 1}
    start, end = "," if call else '{"traceEvents": [', "]}" if call == LINES - 1 else "\n"
    return start + json.dumps(event | {"args": inputs}) + end


def measure(path):
    began = time.process_time()
    calls = dict(read(path).calls)
    assert (len(calls), sum(calls.values())) == (PRODUCTS, LINES)
    seconds, peak = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    size = path.stat().st_size / 2**20
    print(f"{path.name:10} {size:4.0f} MiB {seconds:5.1f} CPU s, at most {peak / 1024:.0f} MiB")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(Path(sys.argv[1]))
    else:
        for line in (cublaslt, hipblaslt, onednn, trace):
            with TemporaryDirectory() as folder:
                with (path := Path(folder, line.__name__)).open("w") as file:
                    file.writelines(line(call, 1 + call % PRODUCTS) for call in range(LINES))
                subprocess.run([sys.executable, __file__, path], check=True)
