"""The processor cores and memory available to this process, within any container's limits."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

_CGROUP_ROOT, _CGROUP_MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def _read_text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _iterate_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield this process's control group and its ancestors, for cgroup versions 1 and 2."""
    for line in _read_text(_CGROUP_MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            yield from (_CGROUP_ROOT / controllers / path for path in (group, *group.parents))


def _read_limits(directory: Path, *names: str) -> list[int]:
    """Return the positive integers in the files. "max" and -1 mean that there is no limit."""
    fields = " ".join(_read_text(directory / name) for name in names).split()
    return [int(field) for field in fields if field.isdigit()]


def get_available_cpu_count() -> int:
    count = os.process_cpu_count() or 1
    for directory in _iterate_cgroup_directories("cpu"):
        match _read_limits(directory, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                count = min(count, math.ceil(quota / period))
    return count


def get_available_memory_bytes() -> int:
    import psutil

    available = psutil.virtual_memory().available
    for directory in _iterate_cgroup_directories("memory"):
        for limit in _read_limits(directory, "memory.max", "memory.limit_in_bytes"):
            # The total usage would include the page cache, which the kernel can reclaim.
            statistics = _read_text(directory / "memory.stat")
            usage = re.search(r"^(?:anon|total_rss) (\d+)", statistics, re.MULTILINE)
            available = min(available, limit - int(usage[1] if usage else 0))
    return available
