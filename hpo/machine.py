"""The memory limit of this process, which in a container is lower than the machine's."""

import ctypes
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


class MemoryLimits(NamedTuple):
    """Total and available memory, in bytes."""

    total: int
    available: int


class _CgroupLayout(NamedTuple):
    limit_file: str
    usage_file: str
    statistic_prefix: str


# By controller name, which is empty in cgroup v2.
_CGROUP_LAYOUTS = {
    "": _CgroupLayout("memory.max", "memory.current", ""),
    "memory": _CgroupLayout("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def get_memory_limits() -> MemoryLimits:
    """Return the minimum of the machine's limits and those of this process's cgroups."""
    machine = psutil.virtual_memory()
    limits = [MemoryLimits(machine.total, machine.available)]
    for directory, layout in _iter_cgroups():
        with suppress(OSError, ValueError):  # the cgroup is not mounted here, or its limit is "max"
            total = int((directory / layout.limit_file).read_text())
            if total < machine.total:
                limits.append(MemoryLimits(total, total - _read_usage(directory, layout)))
    return MemoryLimits(
        total=min(limit.total for limit in limits),
        available=min(limit.available for limit in limits),
    )


def release_free_memory() -> None:
    """Return the C allocator's free pages to the system. Only glibc has a function for that."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(ctypes.c_size_t(0))


def _iter_cgroups() -> Iterator[tuple[Path, _CgroupLayout]]:
    """Yield the directory of each memory cgroup of this process, and those of its ancestors.

    A job's limit may be set on an ancestor, and a container sees its own cgroup as the root.
    """
    if not CGROUP_MEMBERSHIP_FILE.exists():
        return
    for line in CGROUP_MEMBERSHIP_FILE.read_text().splitlines():
        _, controller, path = line.split(":", 2)
        if layout := _CGROUP_LAYOUTS.get(controller):
            cgroup = Path(path.lstrip("/"))
            for ancestor in (cgroup, *cgroup.parents):
                yield CGROUP_ROOT / controller / ancestor, layout


def _read_usage(directory: Path, layout: _CgroupLayout) -> int:
    """Return the bytes that a cgroup uses, excluding page cache, which the kernel can reclaim."""
    lines = (directory / "memory.stat").read_text().splitlines()
    statistics = dict(line.split() for line in lines)
    page_cache_bytes = sum(
        int(statistics.get(layout.statistic_prefix + name, 0))
        for name in ("active_file", "inactive_file")
    )
    return int((directory / layout.usage_file).read_text()) - page_cache_bytes
