"""Timing, memory and data for all benchmarks. Run one with `python -m benchmarks.NAME`."""

import os
import resource
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


def data_dir():
    if not os.environ.get("SIMNET_DATA"):
        sys.exit("Set SIMNET_DATA to the folder that holds uci/ and proben1/.")
    return Path(os.environ["SIMNET_DATA"]).resolve()


def best_time(work, repeats=3, clock=time.process_time):
    """The shortest of several runs, in CPU seconds by default, and the last result."""
    times = []
    for _ in range(repeats):
        start = clock()
        result = work()
        times.append(clock() - start)
    return min(times), result


@dataclass
class Usage:
    seconds: float
    peak_mib: float  # of the largest single process
    driver_seconds: float  # CPU time of the first process alone
    cpu_seconds: float  # of all its processes
    output: str


def watch(command, folder=None):
    """Run a command, sampling the resident memory of each of its processes."""
    start, peak, driver = time.perf_counter(), 0, 0
    before = _cpu_of_children()
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, cwd=folder)
    while True:
        with suppress(psutil.Error):
            driver = sum(process.cpu_times()[:2])
            for member in (process, *process.children(recursive=True)):
                peak = max(peak, _peak_bytes(member))
        with suppress(subprocess.TimeoutExpired):
            output, _ = process.communicate(timeout=0.2)
            break
    if process.returncode:
        sys.exit(f"{command} exited with {process.returncode}")
    seconds = time.perf_counter() - start
    return Usage(seconds, peak / 2**20, driver, _cpu_of_children() - before, output)


def cpu_of_family():
    """The CPU seconds of this process and of all its descendants, living or ended."""
    total = time.process_time() + _cpu_of_children()
    for member in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += sum(member.cpu_times()[:4])
    return total


def _cpu_of_children():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def _peak_bytes(process):
    with suppress(OSError):  # Linux keeps the true peak, which sampling could miss
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    return process.memory_info().rss


def print_table(header, rows):
    """Print Markdown, ready for the docs."""
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
