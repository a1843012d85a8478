"""Timing two things side by side, and reporting their ratio against a target."""

import gc
import subprocess
import sys
import time
from functools import partial
from typing import NamedTuple

import simpy

# The run is a grandchild, since a child's peak starts from that of the process that forked it.
PEAK_BYTES = """
import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def peak_megabytes(*arguments, program=("-m", "tilespad")):
    """The resident memory of a command line, in a process of its own."""
    command = [sys.executable, "-c", PEAK_BYTES, *program, *map(str, arguments)]
    return int(subprocess.run(command, check=True, capture_output=True).stdout) / 1e6


class Ratio(NamedTuple):
    name: str
    measured: float
    target: float
    at_least: bool = False

    @property
    def met(self):
        return self.measured >= self.target if self.at_least else self.measured <= self.target


def best_seconds(*functions, repeats=5):
    """Each function's best time. They take turns, so that a busy machine slows them alike."""
    best = [float("inf")] * len(functions)
    for _ in range(repeats):
        for index, function in enumerate(functions):
            gc.collect()
            start = time.perf_counter()
            function()
            best[index] = min(best[index], time.perf_counter() - start)
    return best


def bare_timeouts(count):
    """One SimPy process that does nothing but wait."""
    env = simpy.Environment()

    def wait():
        for _ in range(count):
            yield env.timeout(1)

    env.process(wait())
    env.run()


def in_units(function):
    """Its time in millions of bare timeouts. It runs once, since a second run would find caches."""
    unit = partial(bare_timeouts, 10**6)
    before, seconds, after = best_seconds(unit, function, unit, repeats=1)
    return seconds / min(before, after)


def report(ratios):
    """Print each ratio as it comes. The exit code is 1 if any target is missed."""
    missed = False
    for ratio in ratios:
        bound = f"{'at least' if ratio.at_least else 'at most'} {ratio.target:g}"
        verdict = "met" if ratio.met else "MISSED"
        print(f"{ratio.name:<68}{ratio.measured:>9.3f}  {bound:<14}{verdict}", flush=True)
        missed |= not ratio.met
    return int(missed)
