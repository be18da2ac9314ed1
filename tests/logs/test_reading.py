"""Vendors' logs and profiler traces give the products that `record_gemms` gives.

`cublaslt.txt` is part of a real log of `on_the_gpu`, and `onednn.txt` of torch's oneDNN operators.
"""

import gzip
import json
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from msgspec.structs import replace
from torch.nn.functional import linear, scaled_dot_product_attention

from xconform.devices.logs import reading
from xconform.devices.torch_recorder import record_gemms
from xconform.kernels.recorded import Gemm

CUBLASLT, ONEDNN = (Path(__file__).with_name(x).read_text() for x in ("cublaslt.txt", "onednn.txt"))
HIPBLASLT = (
    "hipblaslt-bench --api_method c -m 200 -n 48 -k 96 --lda 96 --ldb 96 --ldc 200 --ldd 200  "
    "--stride_a 0 --stride_b 0 --stride_c 0 --stride_d 0  --alpha 1.000000 --beta 0.000000 "
    "--transA T --transB N --batch_count 1 --scaleA 0 --scaleB 0  --bias_vector --bias_source d "
    "--a_type bf16_r --b_type bf16_r --c_type bf16_r --d_type bf16_r --scale_type f32_r "
    "--bias_type bf16_r   --compute_type f32_r --algo_method index --solution_index -7 "
    "--activation_type none\n"
)
MIXED = f"loading the model\n{CUBLASLT}step 1: 100%|█|\r{HIPBLASLT}{ONEDNN}"


@pytest.fixture
def read(tmp_path):
    def read(data):
        (file := tmp_path / "log").write_bytes(data.encode() if isinstance(data, str) else data)
        return reading.read(file)

    return read


@pytest.fixture
def recording(tmp_path):
    def recording(program):
        with record_gemms(tmp_path / "model.json"):
            program()
        return dict(reading.read(tmp_path / "model.json").calls)

    return recording


def t(*shape, dtype=torch.bfloat16):
    return torch.ones(shape).to(dtype)


def on_the_gpu():
    for _ in range(3):
        t(48, 96) @ t(96, 160)
    linear(t(2, 24, 96), t(200, 96), t(200))
    linear(t(1, 96), t(200, 96))
    t(96, 40).T @ t(96, 56)
    t(40, 128)[:, :72] @ t(72, 56)
    torch.bmm(t(5, 32, 64), t(5, 24, 64).mT)
    torch.addmm(t(48, 160), t(48, 96), t(96, 160), alpha=2, beta=0.5)
    torch._addmm_activation(t(160), t(48, 96), t(96, 160), use_gelu=True)
    torch._int_mm(t(32, 64, dtype=torch.int8), t(48, 64, dtype=torch.int8).T)
    a, b = (t(rows, 64, dtype=torch.float8_e4m3fn) for rows in (32, 48))
    torch._scaled_mm(a, b.T, torch.ones(()), torch.ones(()), out_dtype=torch.bfloat16)


def test_cublaslts_log_has_all_but_the_scalars(read, recording):
    expected = {
        replace(entry, alpha=1.0, beta=1.0) if isinstance(entry, Gemm) else entry: count
        for entry, count in recording(on_the_gpu).items()
    }
    assert dict(read(CUBLASLT).calls) == expected


def test_cublaslts_addresses_give_the_alignment(read):
    line = CUBLASLT.splitlines()[2].replace("B=0X7F848FE00000", "B=0X7F848FE00206")
    [(gemm, _)] = read(line).calls
    assert (gemm.a.offset, gemm.b.offset) == (3, 0)


def test_cublaslts_row_major_operands_are_not_swapped(read):
    line = CUBLASLT.splitlines()[2]
    for rows, columns in ((160, 96), (96, 48), (160, 48)):
        line = line.replace(f"cols={columns} ld={rows}", f"cols={columns} ld=256 order=ORDER_ROW")
    [(gemm, _)] = read(line).calls
    assert (gemm.a.shape, gemm.a.strides, gemm.b.shape) == ((160, 96), (256, 1), (96, 48))


@pytest.mark.parametrize(
    ("changes", "program"),
    [
        ({}, lambda: linear(t(48, 96), t(200, 96), t(200))),
        (
            {"none": "relu"},
            lambda: torch._addmm_activation(t(200), t(48, 96), t(200, 96).T),
        ),
        (
            {"--bias_vector": "", "alpha 1": "alpha -2", "beta 0.0": "beta 0.5"}
            | {"transB N": "transB T", "ldb 96": "ldb 48", "count 1": "count 3"}
            | {"_a 0": "_a 19200", "_b 0": "_b 4608", "_c 0": "_c 9600"},
            lambda: torch.baddbmm(
                t(3, 48, 200), t(3, 96, 48).mT, t(3, 200, 96).mT, alpha=-2, beta=0.5
            ),
        ),
    ],
)
def test_hipblaslts_log(read, recording, changes, program):
    line = HIPBLASLT
    for old, new in changes.items():
        line = line.replace(old, new)
    assert dict(read(line).calls) == recording(program)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN")
def test_onednns_log_of_a_training_step(read, recording, capfd):
    def step(convert):
        x = convert(torch.ones(12, 40)).requires_grad_()
        for rows, columns in ((24, 40), (24, 24), (24, 24), (8, 24)):
            weight = torch.ones(rows, columns, requires_grad=True)
            x = linear(x, weight, torch.ones(rows, requires_grad=True))
        x.to_dense().backward(torch.ones(12, 8))

    with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
        step(torch.Tensor.to_mkldnn)
    found = read(capfd.readouterr().out)
    assert (dict(found.calls), found.notes) == (recording(lambda: step(torch.clone)), [])


def test_onednns_log_of_packed_weights(read, recording):
    def program():
        x, weight, bias = torch.ones(48, 64), torch.ones(80, 64), torch.ones(80)
        torch._addmm_activation(bias, x, weight.T)
        linear(x, weight, bias)

    assert dict(read(ONEDNN).calls) == recording(program)


@pytest.mark.parametrize(
    ("tags", "attributes", "sizes", "program"),
    [
        (
            "ab:128x1 ba:",
            "attr-post-ops:sum:0.5",
            "8x16:16x4",
            lambda: torch.addmm(t(8, 4), t(8, 128)[:, :16], t(4, 16).T, beta=0.5),
        ),
        ("abcd: abdc:", "", "2x3x8x16:2x3x16x4", lambda: t(6, 8, 16) @ t(6, 4, 16).mT),
        ("abc: acb:", "", "2x8x16:1x16x4", lambda: linear(t(2, 8, 16), t(4, 16))),
    ],
)
def test_onednns_layouts(read, recording, tags, attributes, sizes, program):
    a, b = tags.split()
    memory = f"src:bf16::blocked:{a}:f0 wei:bf16::blocked:{b}:f0 dst:bf16::blocked:ab::f0"
    line = f"onednn_verbose,primitive,exec,gpu:0,matmul,jit,undef,{memory},{attributes},,{sizes},"
    assert dict(read(line + "0.1").calls) == recording(program)


def traced(program, file, record_shapes=True):
    with torch.profiler.profile(record_shapes=record_shapes) as profile:
        program()
    profile.export_chrome_trace(str(file))
    return file.read_bytes()


def test_trace(read, recording, tmp_path, monkeypatch):
    def program():
        on_the_gpu()
        weight = torch.ones(8, 16, requires_grad=True)
        for mode in (nullcontext(), torch.autocast("cpu")):
            with mode:
                (torch.ones(4, 8) @ weight).sum().backward()
        t(4, 8) @ t(8)
        query = torch.ones(1, 8, 2, 16, requires_grad=True).transpose(1, 2)
        scaled_dot_product_attention(query, query, query, is_causal=True).sum().backward()
        torch._weight_int8pack_mm(t(4, 32), t(16, 32, dtype=torch.int8), t(16))
        torch._grouped_mm(t(32, 16), t(2, 16, 16), torch.tensor([16, 32], dtype=torch.int32))

    data = traced(program, tmp_path / "trace.json")
    monkeypatch.setattr(reading, "_CHUNK", 3001)  # so that events lie across chunks
    found = read(gzip.compress(data))
    assert (dict(found.calls), found.notes) == (recording(program), [])
    cut = read(data[: data.index(b"aten::bmm")])
    assert len(cut.calls) == 5
    assert "cut short" in cut.notes[0]


def test_trace_without_shapes_says_how_to_get_them(read, tmp_path):
    with pytest.raises(ValueError, match=r"no GEMM that can be used: .* record_shapes=True \(1\)"):
        read(traced(lambda: t(2, 2) @ t(2, 2), tmp_path / "trace.json", record_shapes=False))


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
        lambda text: b"caf\xe9\n" + text.rstrip().encode(),
        lambda text: "".join(f"\x1b[36m[rank0]:\x1b[0m {x}" for x in text.splitlines(True)),
        lambda text: "\n".join(json.dumps({"log": x}) for x in text.splitlines(True)),
    ],
)
def test_log_reads_the_same_however_it_was_saved(read, saved, monkeypatch):
    clean = read(MIXED)
    monkeypatch.setattr(reading, "_CHUNK", 1500)
    found = read(saved(MIXED))
    assert (dict(found.calls), found.notes) == (dict(clean.calls), [])
    assert sum(count for entry, count in clean.calls if isinstance(entry, Gemm)) == 15


@pytest.mark.parametrize("log", [CUBLASLT, HIPBLASLT, ONEDNN], ids=len)
def test_line_that_is_cut_anywhere_gives_no_other_product(read, log):
    line = log.splitlines()[-1]
    beginnings = "\n".join(line[:end] for end in range(len(line) + 1))
    assert dict(read(beginnings).calls).keys() == dict(read(line).calls).keys()


def test_unusable_lines_are_counted_by_reason(read):
    mixed, huge = HIPBLASLT.replace("a_type bf16", "a_type f8"), HIPBLASLT.replace("48", "9" * 9)
    [note] = read(HIPBLASLT + mixed * 3 + huge * 2 + HIPBLASLT[:99]).notes
    assert note.startswith("Left out: 6 of the 7 calls in ")
    assert note.endswith(
        "log: there is no dense product of f8_r and bf16_r to bf16_r (3); an operand is past the "
        "limit of 2^28 elements (2); the line is cut short or garbled (1)."
    )


@pytest.mark.parametrize(
    ("data", "says"),
    [
        (b"", "is not a recording of GEMMs, a profiler's trace, or a log"),
        (bytes(range(256)) * 99, "is not a recording"),
        (gzip.compress(MIXED.encode())[:200], "cannot be read: Compressed file ended"),
        (b"\x1f\x8b\x08" + bytes(7) + b"\xff" * 99, "cannot be read"),
        (b'{"traceEvents": [' + b"[" * 10**5, "stops being JSON before its first GEMM"),
        (HIPBLASLT.replace("ldb 96", "ldb -96"), "cut short or garbled"),
        ("".join(HIPBLASLT.replace("48", str(n)) for n in range(99)), "limit of 50 distinct"),
    ],
    ids=range(7),
)
def test_bad_file_gets_one_line(read, data, says, monkeypatch):
    monkeypatch.setattr(reading, "MOST_PRODUCTS", 50)
    with pytest.raises(ValueError, match=f"^[^\n]*log .*{says}[^\n]*$"):
        read(data)


def test_file_past_the_limit_is_refused_zipped_or_not(read, monkeypatch):
    monkeypatch.setattr(reading, "LARGEST_FILE", 2**12)
    monkeypatch.setattr(reading, "_CHUNK", 2**10)
    for data in (b"x" * 2**13, gzip.compress(b"x" * 2**13)):
        with pytest.raises(ValueError, match="past the limit"):
            read(data)
