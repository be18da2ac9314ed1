"""Repeats the stream chapter and counts its verdicts: beside busy processes, or on a broken torch.

Exits 1 if the verdicts vary or one is inconclusive or a new failure; with --patch, if none fails.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from statistics import median
from unittest import mock

import torch

from xconform.conformance.catalogue import catalogue
from xconform.conformance.engine.outcome import Outcome
from xconform.conformance.engine.settings import Settings
from xconform.conformance.engine.subject import Spec
from xconform.conformance.harness.worker.running import share_cores
from xconform.devices import Device
from xconform.devices.registry import open_device

PATCHES = {
    "wait_stream": ("torch.{}.Stream.wait_stream", lambda *_: None),
    "wait_event": ("torch.{}.Stream.wait_event", lambda *_: None),
    "stream_query": ("torch.{}.Stream.query", lambda *_: True),
    "event_query": ("torch.{}.Event.query", lambda *_: True),
    "record_stream": ("torch.Tensor.record_stream", lambda *_: None),
}


def specs(device: Device, prefixes: list[str]) -> Iterator[Spec]:
    kernels = device.kernels()
    for requirement in catalogue().values():
        if not requirement.id.startswith(tuple(prefixes)):
            continue
        if requirement.per == "device":
            yield Spec(requirement, device, device.type)
            continue
        for kernel in (k for k in kernels if not k.pace(requirement.dtypes[0]).compile):
            for dtype in requirement.dtypes if requirement.per == "dtype" else [None]:
                yield Spec(requirement, device, device.type, kernel, dtype)


def repeat(cases: list[Spec], options: argparse.Namespace) -> dict[str, Counter[str]]:
    verdicts: dict[str, Counter[str]] = defaultdict(Counter)
    for seed in range(options.seed, options.seed + options.runs):
        began = time.perf_counter()
        records = [Outcome(spec, Settings(seed=seed, hold=options.hold)).record for spec in cases]
        holds = [float(r.measurements["longest hold"]) for r in records if "hold" in r.measurements]
        statuses = ["known" if record.known else record.status for record in records]
        for record, status in zip(records, statuses, strict=True):
            verdicts[record.id][status] += 1
            if status not in ("pass", "known", "unsupported"):
                print(f"  {status}: {record.id}: {' '.join(record.message.split())[:240]}")
        print(
            f"seed {seed}: {dict(Counter(statuses))} in {time.perf_counter() - began:.1f} s; "
            f"holds: median {median(holds):g} s, longest {max(holds):g} s",
            flush=True,
        )
    return verdicts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--hold", choices=("backend", "gemm"), default="backend")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0, help="of the first run")
    parser.add_argument("--busy", type=int, default=0, help="processes that spin meanwhile")
    parser.add_argument("--patch", choices=PATCHES, help="make this method of torch do nothing")
    parser.add_argument("--only", nargs="+", default=["stream."], help="starts of requirement ids")
    options = parser.parse_args()
    share_cores()
    device = open_device(options.device)
    print(f"{device.facts.name}, torch {torch.__version__}")
    with ExitStack() as stack:
        stack.callback(device.close)
        for _ in range(options.busy):
            spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"]))
            stack.callback(spinner.kill)
        if options.patch:
            target, replacement = PATCHES[options.patch]
            stack.enter_context(mock.patch(target.format(device.type), replacement))
        verdicts = repeat(list(specs(device, options.only)), options)
    if options.patch:
        return not any(counts["fail"] for counts in verdicts.values())
    steady = ({"pass"}, {"known"}, {"unsupported"})
    unsteady = {id: dict(counts) for id, counts in verdicts.items() if set(counts) not in steady}
    print(f"{len(verdicts)} cases; varying, failing or inconclusive: {unsteady or 'none'}")
    return bool(unsteady)


if __name__ == "__main__":
    sys.exit(main())
