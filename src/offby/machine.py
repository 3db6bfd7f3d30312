"""The cores and the memory that this process may use, in a container too."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_GROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cores() -> int:
    """A quota of 1.5 cores keeps two threads busy enough."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([cores, *(math.ceil(quota / period) for quota, period in quotas)])


def usable_memory() -> int | None:
    """In bytes, or None where the system does not say."""
    limits = [limit for [limit] in (*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes"))]
    with suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    return min(limits, default=None)


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, of this process's control group and of each above it that sets a limit.

    The controller is "" in version 2 of control groups.
    """
    try:
        memberships = [line.split(":", 2) for line in _MEMBERSHIP.read_text().splitlines()]
    except OSError:
        return
    for own in (Path(path) for _, controllers, path in memberships if controller in controllers.split(",")):
        for group in (own, *own.parents):
            folder = _GROUPS / controller / group.relative_to("/")
            with suppress(OSError, ValueError):  # no limit is spelt "max"
                numbers = [int(word) for name in files for word in (folder / name).read_text().split()]
                if numbers and min(numbers) > 0:  # or -1
                    yield numbers
