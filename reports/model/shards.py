"""Splits cases into shards, and puts the shards of a run together again."""

import copy
import zlib
from collections import defaultdict
from collections.abc import Hashable, Sequence

from msgspec.structs import replace

from xconform.reports.model.files import BadInput
from xconform.reports.model.findings import gathered
from xconform.reports.model.results import DeviceRecord, Results


def in_shard(case_id: str, shard: tuple[int, int] | None) -> bool:
    """It depends on the id alone, so machines need not agree on anything else."""
    return shard is None or zlib.crc32(case_id.encode()) % shard[1] == shard[0] - 1


def merge(runs: Sequence[Results]) -> list[Results]:
    """`runs` with the shards of each run made one, which is incomplete if a shard is missing."""
    groups: dict[Hashable, list[Results]] = defaultdict(list)
    for number, run in enumerate(runs):
        if run not in runs[:number]:
            groups[_identity(run) if run.shard else number].append(run)
    return [_merged(group) if group[0].shard else group[0] for group in groups.values()]


def _identity(run: Results) -> Hashable:
    """What the shards of one run have in common."""
    devices = [
        (d.id, d.name, d.os, sorted(v for v in d.versions.items() if v[0] != "python"))
        for d in run.devices
    ]
    options = (run.label, run.seed, run.level, sorted(run.selection.items()))
    return repr((run.shard and run.shard[1], run.version, options, devices))


def _merged(shards: list[Results]) -> Results:
    numbers = [shard.shard[0] for shard in shards if shard.shard]
    _, total = shards[0].shard or (1, 1)
    if twice := [number for number in numbers if numbers.count(number) > 1]:
        raise BadInput(
            f"two different files are shard {twice[0]}/{total}: leave one out, "
            "or give separate runs their own --label"
        )
    missing = sorted(set(range(1, total + 1)).difference(numbers))
    notes = dict.fromkeys(note for shard in shards for note in shard.notes)
    requirements = {id: text for shard in shards for id, text in shard.requirements.items()}
    place = {id: number for number, id in enumerate(requirements)}
    cases = {case.id: case for shard in shards for case in shard.cases}
    if len(cases) < sum(len(shard.cases) for shard in shards):
        raise BadInput(f"these {total} shards have cases in common, so they are not of one run")
    merged = replace(
        shards[0],
        complete=not missing and all(shard.complete for shard in shards),
        date=min(shard.date for shard in shards),
        seeds=[seed for shard in shards for seed in shard.seeds],
        unreached=[id for shard in shards for id in shard.unreached],
        shard=None,
        missing_shards=missing,
        notes=[*notes, *(f"Shard {number}/{total} is missing." for number in missing)],
        unselected=list(dict.fromkeys(id for shard in shards for id in shard.unselected)),
        requirements=requirements,
        devices=joined_devices(shards),
        cases=sorted(cases.values(), key=lambda case: (place.get(case.requirement, 0), case.id)),
    )
    merged.findings = gathered((one for shard in shards for one in shard.findings), merged.cases)
    return merged


def joined_devices(runs: Sequence[Results]) -> list[DeviceRecord]:
    return [_device(same) for same in zip(*(run.devices for run in runs), strict=True)]


def _device(records: Sequence[DeviceRecord]) -> DeviceRecord:
    device = copy.deepcopy(records[0])
    for record in records[1:]:
        for name, kernel in copy.deepcopy(record.kernels).items():
            device.kernels.setdefault(name, kernel).include(kernel)
    return device
