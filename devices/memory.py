"""How much of the host's memory a run may use: all of it, unless Linux sets a lower limit."""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import psutil


@dataclass(frozen=True)
class Limit:
    source: str
    size: int
    """Bytes."""

    def __str__(self) -> str:
        return f"{self.source} limits the host's memory to {self.size / 2**30:.1f} GiB"


def usable_memory() -> int:
    """In bytes. It does not depend on what is in use, so each run plans the same problems."""
    return min([psutil.virtual_memory().total, *(limit.size for limit in limits())])


def tightest_limit() -> Limit | None:
    return min(limits(), key=lambda limit: limit.size, default=None)


def limits() -> list[Limit]:
    """Those of `ulimit` and of a container."""
    found: list[Limit] = []
    if sys.platform == "linux":
        import resource

        for flag, kind in (("-v", resource.RLIMIT_AS), ("-d", resource.RLIMIT_DATA)):
            if (size := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                found.append(Limit(f"`ulimit {flag}`", size))
        allowed = cgroup_limit(Path("/proc/self"))
        if allowed and allowed < psutil.virtual_memory().total:  # v1 writes "no limit" as 2^63
            found.append(Limit("the container (cgroup)", allowed))
    return found


def cgroup_limit(process: Path) -> int | None:
    """The least limit of a process's control groups and their parents, given its /proc folder."""
    sizes: list[str] = []
    for folder in _cgroup_folders(process):
        sizes += _lines(folder / "memory.max")  # v2
        sizes += _lines(folder / "memory.limit_in_bytes")  # v1
        for line in _lines(folder / "memory.stat"):
            name, _, size = line.partition(" ")
            if name == "hierarchical_memory_limit":  # v1, of parents that a container cannot see
                sizes.append(size)
    return min((int(size) for size in sizes if size.isdecimal()), default=None)


def _cgroup_folders(process: Path) -> Iterator[Path]:
    """A container mounts only its own part of a hierarchy, so paths are taken from that root."""
    groups = {}  # by the type of their file system
    for line in _lines(process / "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers:
            groups["cgroup2"] = PurePosixPath(path)
        elif "memory" in controllers.split(","):
            groups["cgroup"] = PurePosixPath(path)
    for line in _lines(process / "mountinfo"):
        mount, _, file_system = line.partition(" - ")
        root, mount_point = map(_unescaped, mount.split(" ")[3:5])
        group = groups.get(file_system.partition(" ")[0])
        if group and group.is_relative_to(root):
            own = group.relative_to(root)
            yield from (Path(mount_point, folder) for folder in (own, *own.parents))


def _unescaped(field: str) -> str:
    """mountinfo writes spaces and backslashes in octal."""
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), field)


def _lines(path: Path) -> list[str]:
    """No lines if the file is absent, as those of the other version of cgroups are."""
    with suppress(OSError):
        return [line for line in path.read_text("utf-8", "surrogateescape").split("\n") if line]
    return []
