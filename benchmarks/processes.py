"""The time and memory of a whole command, including its child processes."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

# An install by pip has bytecode. Without any, each start takes three times as long.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    peak_mb: float  # of all its processes together
    largest_mb: float  # of the largest single process


def measure_command(*arguments: object) -> Cost:
    """Run Python with `arguments`, sampling its process tree."""
    start, peak, largest, cpu = time.perf_counter(), 0, 0, {}
    command = [sys.executable, *map(str, arguments)]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            tree = [process, *process.children(recursive=True)]
            sizes = [member.memory_info().rss for member in tree]
            peak, largest = max(peak, sum(sizes)), max(largest, *sizes)
            cpu |= {member.pid: sum(member.cpu_times()[:2]) for member in tree}
        time.sleep(0.05)
    if process.returncode:
        raise SystemExit(f"{arguments} ended with status {process.returncode}")
    return Cost(time.perf_counter() - start, sum(cpu.values()), peak / 1e6, largest / 1e6)
